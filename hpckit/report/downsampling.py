"""Reduces a long curve to a few hundred points that still show every spike."""

import numpy as np
from numpy.typing import NDArray

from hpckit.tables.frames import Numbers

_BINS = 600
_TREND_POINTS = 150


def bin_starts(count: int, max_bins: int = _BINS) -> NDArray[np.intp]:
    """Split `count` points into bins of nearly equal size. Returns the first index of each."""
    return np.linspace(0, count, min(count, max_bins), endpoint=False).astype(np.intp)


def extremes(x: Numbers, y: Numbers, bins: int = _BINS) -> tuple[Numbers, Numbers]:
    """Keep both ends, and the lowest and highest point of each bin. A bin without a finite value stays a gap."""
    y = np.where(np.isfinite(y), y, np.nan)
    if len(x) <= 2 * bins:
        return x, y
    starts, kept = bin_starts(len(x), bins), {0, len(x) - 1}
    for start, part in zip(starts, np.split(y, starts[1:]), strict=True):
        kept |= {start} if np.isnan(part).all() else {start + np.nanargmin(part), start + np.nanargmax(part)}
    order = sorted(kept)
    return x[order], y[order]


def envelope(x: Numbers, low: Numbers, high: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Downsample a band, so that the result still contains all of it."""
    starts = bin_starts(len(x))
    return x[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def running_mean(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    """Return the mean of each bin of finite values, or nothing if the curve is short enough to follow by eye."""
    if len(x) < 3 * _TREND_POINTS:
        return x[:0], y[:0]
    starts = bin_starts(len(x), _TREND_POINTS)
    sizes = np.diff(starts, append=len(x))
    return np.add.reduceat(x, starts) / sizes, np.add.reduceat(y / sizes.repeat(sizes), starts)
