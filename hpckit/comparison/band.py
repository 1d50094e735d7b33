"""How far one curve may stray from another, and where it strays further. docs/compare.md gives the method."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hpckit.readers.frames import Numbers

_LAG = 0.5  # another seed may be this share of the steps ahead or behind
_SHARE_OF_FALL = 0.045
_FLOOR, _LOWEST_FLOOR = 0.03, 0.01
_SETTLES_AFTER = 300  # steps, from which those three shrink with the root of the steps
_MEMORISED = 3  # a fall of the logarithm after which seeds differ as much in a long run as in a short one
_STANDARD_ERRORS = 1.5
_OF_ONE_REPORT = 0.2
_IN_A_ROW = 5
_SAME_START_STEPS, _SAME_START = 50, 0.25
_KNOWN_CAUSE = 0.4
_STUDENT = (63.7, 9.9, 5.8, 4.6, 4.0, 3.7, 3.5, 3.4, 3.2, 3.0)  # 99% on both sides, by degrees of freedom


@dataclass(frozen=True)
class Band:
    """One entry for each window of reports. The losses are the windows' means."""

    starts: NDArray[np.intp]
    sizes: NDArray[np.intp]
    a: Numbers
    b: Numbers
    low: Numbers
    high: Numbers
    excess: Numbers  # B's distance from the band's middle, in half-widths

    def stretch_outside(self) -> tuple[int, int] | None:
        """The first windows in which B stays out on one side: several in a row, or fewer at twice the distance."""
        count = len(self.excess)
        usual = min(_IN_A_ROW, max(count // 3, 3))
        found = [
            (int(index), int(index) + length)
            for length, distance in ((usual, 1), (3, 2))
            for side in (self.excess, -self.excess)
            for index in np.flatnonzero(sliding_window_view(side, length).min(axis=1) > distance)[:1]
        ]
        ends_far_out = abs(self.excess[-2:].sum()) > 6 and np.abs(self.excess[-2:]).min() > 2
        return min(found, default=(count - 2, count) if ends_far_out else None)


def make_band(losses: list[Numbers], updates: Numbers, same_start: bool, known_cause: bool) -> Band:
    """`losses` are those of A, B and any repeats of A, report by report. At least three reports."""
    starts = _window_starts(len(updates))
    sizes = np.diff(starts, append=len(updates))
    means = [np.add.reduceat(each, starts) / sizes for each in losses]
    offset = _offset(np.array(means))
    logs = [np.log(each + offset) for each in means]
    steps = np.add.reduceat(updates, starts) / sizes
    noises = [_noise(each, starts, sizes) / (mean + offset) for each, mean in zip(losses[:2], means, strict=False)]
    noise = np.sqrt(np.mean(np.square(noises), axis=0))
    paired = same_start & (steps <= _SAME_START_STEPS)
    if same_start:  # a hard batch is hard for both
        of_gap = _noise(losses[0] - losses[1], starts, sizes) * np.sqrt(2) / (means[0] + means[1] + 2 * offset)
        noise = np.where(paired, np.minimum(of_gap, noise), noise)
    of_batches = noise * (_STANDARD_ERRORS * np.sqrt(2 / sizes) + _OF_ONE_REPORT)
    of_seeds = _seed_allowance((logs[0] + logs[1]) / 2, steps, float(np.median(np.diff(updates))))
    narrowed = np.where(paired, _SAME_START, 1) * (_KNOWN_CAUSE if known_cause else 1)
    middle, width = logs[0], of_batches + of_seeds * narrowed
    if repeats := logs[2:]:
        middle, width = _from_repeats([logs[0], *repeats], width, of_batches)
    low, high = (np.exp(middle + side * width) - offset for side in (-1, 1))
    return Band(starts, sizes, means[0], means[1], low, high, (logs[1] - middle) / np.maximum(width, 1e-9))


def where_gap_opens(a: Numbers, b: Numbers, band: Band, stretch: tuple[int, int]) -> int:
    """The report at which the gap that takes B out of the band begins."""
    bounds = np.append(band.starts, len(a))
    first, stop = bounds[stretch[0]], bounds[stretch[1]]
    level = np.repeat(np.abs(band.a) + np.abs(band.b) + 1e-30, band.sizes)
    gap = (np.sign(band.excess[stretch[0]]) * (b - a) / level)[:stop]
    half_open = _rises_above(gap, float(np.median(gap[first:])) / 2)
    width = max(int(band.sizes[stretch[0]]), 2)
    before, after = gap[max(half_open - width, 0) : half_open], gap[half_open : half_open + width]
    if half_open < 3 or before.mean() < after.mean() / 4:  # a jump
        return half_open
    noise = 1.5 * float(np.median(np.abs(np.diff(gap[:half_open]))))
    return _rises_above(gap[: half_open + width], min(noise, float(after.mean()) / 2))


def _rises_above(values: Numbers, level: float) -> int:
    """The index from which they are above that level on the whole (Page's cumulative sum)."""
    return int(np.argmax(np.cumsum((values - level)[::-1])[::-1]))


def _window_starts(count: int) -> NDArray[np.intp]:
    """Short at first, where a loss changes quickly, and a twenty-fifth of the reports at most."""
    shortest = min(4, max(count // 20, 1))
    starts = [0]
    while True:
        size = min(max(starts[-1] // 4, shortest), max(count // 25, shortest))
        if count - starts[-1] - size < max(shortest, size // 2):
            return np.array(starts)
        starts.append(starts[-1] + size)


def _offset(means: Numbers) -> float:
    """Added before the logarithm, so that losses which have all but vanished are equal, and negative ones work."""
    if means.min() > 0:
        return 1e-3 * float(means[:, 0].min())
    return float(np.ptp(means) / 4 - means.min()) or 1.0


def _noise(losses: Numbers, starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> Numbers:
    """The standard deviation of one report in each window, from second differences, which a trend hardly affects."""
    bends = np.pad(np.abs(np.diff(losses, 2)), 1, mode="edge") * np.sqrt(np.pi / 12)
    of_windows = pd.Series(np.add.reduceat(bends, starts) / sizes)
    return of_windows.rolling(5, center=True, min_periods=1).median().to_numpy()


def _seed_allowance(logs: Numbers, steps: Numbers, spacing: float) -> Numbers:
    """What the loss falls in the time that another seed may be ahead, and a share of all that it has fallen."""
    trend = np.minimum.accumulate(logs)
    fall, unsettled = logs[0] - trend, np.minimum(np.sqrt(_SETTLES_AFTER / steps), 1)
    lag = _LAG * unsettled * steps + max(2, spacing / 2)
    earlier, later = np.maximum(steps - lag, steps[0]), np.minimum(steps + lag, steps[-1])
    slope = (np.interp(earlier, steps, trend) - np.interp(later, steps, trend)) / np.maximum(later - earlier, 1e-9)
    share = _SHARE_OF_FALL * np.clip((fall / _MEMORISED) ** 2, unsettled, 1)
    return np.asarray(slope * lag + share * fall + np.maximum(_FLOOR * unsettled, _LOWEST_FLOOR))


def _from_repeats(logs: list[Numbers], usual: Numbers, of_batches: Numbers) -> tuple[Numbers, Numbers]:
    """A prediction interval. Few repeats make that very wide, so the usual band bounds it, unless they leave that."""
    variance = pd.Series(np.var(logs, axis=0, ddof=1)).rolling(5, center=True, min_periods=1).mean().to_numpy()
    spread = np.sqrt(variance * (1 + 1 / len(logs)))
    student = _STUDENT[min(len(logs) - 2, len(_STUDENT) - 1)]
    return np.mean(logs, axis=0), np.maximum.reduce([np.minimum(student * spread, usual), 3 * spread, of_batches])
