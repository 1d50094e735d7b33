"""The tolerance band around A's loss, and where B leaves it. docs/compare.md gives the method.

Widths are in the logarithm of the loss, so 0.03 is about 3%. The constants are empirical, and err towards `equivalent`.
benchmarks/compare_rates.py measures the error rates that they give: run it again after changing one.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hpckit.comparison.statistics import student_t
from hpckit.tables.frames import Numbers

# The allowance for batch noise.
_NOISE_STANDARD_ERRORS = 1.5  # modest, since one window outside the band is not yet a difference
_NOISE_CORRELATED = 0.2  # of one report's deviation; neighbouring batches are correlated, so not all averages out
# The allowance for another seed.
_SEED_LAG = 0.5  # a seed may be ahead or behind by this fraction of the steps so far
_SEED_SHARE_OF_DROP = 0.045  # and may end better by this fraction of the drop so far
_SEED_MARGIN, _MIN_SEED_MARGIN = 0.03, 0.01  # so that a flat, smooth loss still has a band
_SETTLING_STEPS = 300  # seeds matter less in long runs: from here those three shrink with the root of the steps
_MEMORISING_DROP = 3  # but a loss that fell to e**-3 is memorising its data, where seeds keep differing
# Factors that narrow the allowance for another seed.
_SAME_START_STEPS, _SAME_START_FACTOR = 50, 0.25  # runs with the same weights and batches stay close at first
_KNOWN_CAUSE_FACTOR = 0.4  # a gap is more likely real if the learning rates are known to differ
# What counts as leaving the band, as windows in a row and their distance in half-widths. One spike must not count.
_WINDOWS_OUTSIDE = 5
_WINDOWS_FAR_OUTSIDE, _FAR = 3, 2
_FAR_AT_END = 3  # the mean of the last two windows, as a late gap has no room for more
# With repeats.
_MIN_REPEAT_DEVIATIONS = 3  # so that erratic repeats can widen the band beyond the usual one


@dataclass(frozen=True)
class Band:
    """The band, with one entry for each window of consecutive reports."""

    starts: NDArray[np.intp]
    sizes: NDArray[np.intp]
    a: Numbers  # the mean loss of A
    b: Numbers
    low: Numbers
    high: Numbers
    distance: Numbers  # of B from the band's middle, in half-widths: beyond -1 and 1 it is outside

    def window_means(self, values: Numbers) -> Numbers:
        """Average something that has a value for each report."""
        return _window_means(values, self.starts)

    def first_departure(self) -> tuple[int, int] | None:
        """Return the first range of windows (start, stop) in which B stays outside the band on one side."""
        count = len(self.distance)
        in_a_row = min(_WINDOWS_OUTSIDE, max(count // 3, _WINDOWS_FAR_OUTSIDE))  # fewer in a short run
        departures = []
        for length, threshold in ((in_a_row, 1), (_WINDOWS_FAR_OUTSIDE, _FAR)):
            for signed in (self.distance, -self.distance):
                starts = np.flatnonzero(sliding_window_view(signed, length).min(axis=1) > threshold)
                if len(starts):
                    departures.append((int(starts[0]), int(starts[0]) + length))
        if departures:
            return min(departures)
        last_two = self.distance[-2:]
        ends_far_outside = abs(last_two.mean()) > _FAR_AT_END and np.abs(last_two).min() > _FAR
        return (count - 2, count) if ends_far_outside else None


def make_band(losses: list[Numbers], updates: Numbers, same_start: bool, known_cause: bool) -> Band:
    """Build the band from the aligned losses of A, B and any repeats of A, which have at least three reports."""
    starts = _window_starts(len(updates))
    sizes = np.diff(starts, append=len(updates))
    means = [_window_means(each, starts) for each in losses]
    offset = _log_offset(np.array(means))
    logs = [np.log(each + offset) for each in means]
    steps = _window_means(updates, starts)

    relative_noises = [_noise(losses[run], starts) / (means[run] + offset) for run in (0, 1)]
    noise = np.sqrt(np.mean(np.square(relative_noises), axis=0))
    is_paired = same_start & (steps <= _SAME_START_STEPS)
    if same_start:  # a hard batch is hard for both, so the gap is less noisy than either loss
        gap_noise = _noise(losses[0] - losses[1], starts) * np.sqrt(2) / (means[0] + means[1] + 2 * offset)
        noise = np.where(is_paired, np.minimum(gap_noise, noise), noise)
    noise_width = noise * (_NOISE_STANDARD_ERRORS * np.sqrt(2 / sizes) + _NOISE_CORRELATED)
    seed_width = _seed_allowance((logs[0] + logs[1]) / 2, steps, float(np.median(np.diff(updates))))
    narrowing = np.where(is_paired, _SAME_START_FACTOR, 1) * (_KNOWN_CAUSE_FACTOR if known_cause else 1)
    middle, width = logs[0], noise_width + seed_width * narrowing
    if len(logs) > 2:
        middle, width = _prediction_interval([logs[0], *logs[2:]], width, noise_width)

    low, high = np.exp(middle - width) - offset, np.exp(middle + width) - offset
    return Band(starts, sizes, means[0], means[1], low, high, (logs[1] - middle) / np.maximum(width, 1e-9))


def gap_start(a: Numbers, b: Numbers, band: Band, departure: tuple[int, int]) -> int:
    """Return the index of the report at which the gap that takes B out of the band begins to open."""
    bounds = np.append(band.starts, len(a))
    first, stop = bounds[departure[0]], bounds[departure[1]]
    level = np.repeat(np.abs(band.a) + np.abs(band.b) + 1e-30, band.sizes)
    gap = (np.sign(band.distance[departure[0]]) * (b - a) / level)[:stop]
    half_open = _change_point(gap, float(np.median(gap[first:])) / 2)
    width = max(int(band.sizes[departure[0]]), 2)
    before, after = gap[max(half_open - width, 0) : half_open], gap[half_open : half_open + width]
    is_jump = half_open < 3 or before.mean() < after.mean() / 4
    if is_jump:
        return half_open
    # A gradual gap began earlier, where it first rose above the noise.
    noise = 1.5 * float(np.median(np.abs(np.diff(gap[:half_open]))))
    return _change_point(gap[: half_open + width], min(noise, float(after.mean()) / 2))


def student_t_99(degrees_of_freedom: int) -> float:
    return student_t(degrees_of_freedom, 0.99)


def _change_point(values: Numbers, level: float) -> int:
    """Return the index from which the values are mostly above `level`, by Page's cumulative sum."""
    return int(np.argmax(np.cumsum((values - level)[::-1])[::-1]))


def _window_starts(count: int) -> NDArray[np.intp]:
    """Split the reports into windows: short at first, where a loss changes quickly, and at most 1/25 of them."""
    min_size = min(4, max(count // 20, 1))
    max_size = max(count // 25, min_size)
    starts = [0]
    while True:
        size = min(max(starts[-1] // 4, min_size), max_size)
        remaining = count - starts[-1] - size
        if remaining < max(min_size, size // 2):  # too few for a window of their own
            return np.array(starts)
        starts.append(starts[-1] + size)


def _window_means(values: Numbers, starts: NDArray[np.intp]) -> Numbers:
    return np.asarray(np.add.reduceat(values, starts) / np.diff(starts, append=len(values)))


def _log_offset(means: Numbers) -> float:
    """Return what to add before the logarithm, so that losses near zero count as equal and negative ones work."""
    if means.min() > 0:
        return 1e-3 * float(means[:, 0].min())
    return float(np.ptp(means) / 4 - means.min()) or 1.0


def _noise(losses: Numbers, starts: NDArray[np.intp]) -> Numbers:
    """Estimate one report's standard deviation in each window, from second differences, which ignore a trend."""
    deviations = np.pad(np.abs(np.diff(losses, 2)), 1, mode="edge") * np.sqrt(np.pi / 12)
    return pd.Series(_window_means(deviations, starts)).rolling(5, center=True, min_periods=1).median().to_numpy()


def report_noise(losses: Numbers) -> float:
    """Estimate one report's standard deviation over a stretch of at least three."""
    return float(_noise(losses, np.array([0]))[0])


def _seed_allowance(logs: Numbers, steps: Numbers, report_interval: float) -> Numbers:
    """Return the half-width for another seed: for being ahead or behind, for ending better, and a margin."""
    trend = np.minimum.accumulate(logs)
    drop, decay = logs[0] - trend, np.minimum(np.sqrt(_SETTLING_STEPS / steps), 1)
    lag = _SEED_LAG * decay * steps + max(2, report_interval / 2)
    earlier, later = np.maximum(steps - lag, steps[0]), np.minimum(steps + lag, steps[-1])
    slope = (np.interp(earlier, steps, trend) - np.interp(later, steps, trend)) / np.maximum(later - earlier, 1e-9)
    share = _SEED_SHARE_OF_DROP * np.clip((drop / _MEMORISING_DROP) ** 2, decay, 1)
    return np.asarray(slope * lag + share * drop + np.maximum(_SEED_MARGIN * decay, _MIN_SEED_MARGIN))


def _prediction_interval(logs: list[Numbers], usual_width: Numbers, noise_width: Numbers) -> tuple[Numbers, Numbers]:
    """Return the middle and half-width from repeats. Few repeats make that very wide, so the usual band caps it."""
    variance = pd.Series(np.var(logs, axis=0, ddof=1)).rolling(5, center=True, min_periods=1).mean().to_numpy()
    deviation = np.sqrt(variance * (1 + 1 / len(logs)))
    capped = np.minimum(student_t_99(len(logs) - 1) * deviation, usual_width)
    return np.mean(logs, axis=0), np.maximum.reduce([capped, _MIN_REPEAT_DEVIATIONS * deviation, noise_width])
