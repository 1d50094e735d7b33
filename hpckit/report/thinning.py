"""Fewer points than steps, for a plot that still shows every spike."""

import numpy as np
from numpy.typing import NDArray

from hpckit.readers.frames import Numbers

_STRETCHES = 600
_TREND_POINTS = 150


def stretch_starts(count: int, most: int = _STRETCHES) -> NDArray[np.intp]:
    """Where each of at most `most` stretches of nearly equal length begins."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.intp)


def extremes(x: Numbers, y: Numbers, stretches: int = _STRETCHES) -> tuple[Numbers, Numbers]:
    """Both ends, and the lowest and the highest point of each stretch. A stretch without a number stays a gap."""
    y = np.where(np.isfinite(y), y, np.nan)
    if len(x) <= 2 * stretches:
        return x, y
    starts, kept = stretch_starts(len(x), stretches), {0, len(x) - 1}
    for start, part in zip(starts, np.split(y, starts[1:]), strict=True):
        kept |= {start} if np.isnan(part).all() else {start + np.nanargmin(part), start + np.nanargmax(part)}
    order = sorted(kept)
    return x[order], y[order]


def envelope(x: Numbers, low: Numbers, high: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """A band that holds all of the given one."""
    starts = stretch_starts(len(x))
    return x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def running_mean(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    """The mean of each stretch of finite values; nothing where the steps are few enough to follow by eye."""
    if len(x) < 3 * _TREND_POINTS:
        return x[:0], y[:0]
    starts = stretch_starts(len(x), _TREND_POINTS)
    sizes = np.diff(starts, append=len(x))
    return np.add.reduceat(x, starts) / sizes, np.add.reduceat(y / sizes.repeat(sizes), starts)
