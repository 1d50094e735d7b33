"""Means over seeds, and differences between them, with Student's intervals.

benchmarks/interval_coverage.py measures how often the intervals hold the true value.
"""

import bisect
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

LEVEL = 0.95
MAX_SEEDS = 1000  # beyond which `seeds_needed` gives up
_POWER = 0.8  # the chance that the seeds that are asked for decide the question
_MIN_SHARED_SEEDS = 3


@lru_cache(4096)
def student_t(degrees_of_freedom: float, level: float = LEVEL) -> float:
    """Return the half-width of a two-sided interval, in standard errors."""
    from scipy import stats  # slow to import

    return float(stats.t.ppf((1 + level) / 2, degrees_of_freedom))


@dataclass(frozen=True)
class Mean:
    """A mean over seeds. One value has no deviation and no interval, and a NaN or Inf leaves nothing known."""

    n: int
    mean: float = math.nan
    std: float = math.nan  # of one run, with n - 1 in the denominator
    ci_low: float = math.nan
    ci_high: float = math.nan

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        n = len(values)
        if n == 0 or not all(map(math.isfinite, values)):
            return cls(n)
        if n == 1:
            return cls(n, values[0])
        offsets = np.subtract(values, values[0])  # so that equal values have a deviation of exactly 0
        with np.errstate(over="ignore", invalid="ignore"):
            mean, std = values[0] + float(offsets.mean()), float(offsets.std(ddof=1))
        half_width = student_t(n - 1) * std / math.sqrt(n)
        return cls(n, mean, std, mean - half_width, mean + half_width)


@dataclass(frozen=True)
class MeanDifference:
    """B's mean less A's. Without two finite values on each side, the standard error and all after it are NaN."""

    a: Mean
    b: Mean
    paired: bool
    standard_error: float = math.nan
    degrees_of_freedom: float = math.nan

    @classmethod
    def of(cls, a: Mapping[Hashable, float], b: Mapping[Hashable, float]) -> "MeanDifference":
        """Compare values by their seeds: in pairs if the sides share their seeds or most of them, else as Welch does.

        The seeds decide that and the values do not, since choosing the narrower interval would spoil its coverage.
        """
        shared = [seed for seed in a if seed in b]
        paired = len(shared) >= (2 if a.keys() == b.keys() else max(_MIN_SHARED_SEEDS, min(len(a), len(b)) / 2))
        in_a, in_b = (Mean.of([side[seed] for seed in (shared if paired else side)]) for side in (a, b))
        if not math.isfinite(in_a.std + in_b.std):
            return cls(in_a, in_b, paired)
        if paired:
            gaps = Mean.of([b[seed] - a[seed] for seed in shared])
            return cls(in_a, in_b, paired, gaps.std / math.sqrt(gaps.n), gaps.n - 1)
        error_a, error_b = in_a.std / math.sqrt(in_a.n), in_b.std / math.sqrt(in_b.n)
        error = math.hypot(error_a, error_b)
        share_a = (error_a / error) ** 2 if error else 0.5
        return cls(in_a, in_b, paired, error, 1 / (share_a**2 / (in_a.n - 1) + (1 - share_a) ** 2 / (in_b.n - 1)))

    @property
    def difference(self) -> float:
        return self.b.mean - self.a.mean

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.standard_error)

    @property
    def interval(self) -> tuple[float, float]:
        half_width = student_t(self.degrees_of_freedom) * self.standard_error if self.has_interval else math.nan
        return self.difference - half_width, self.difference + half_width

    @property
    def p_value(self) -> float:
        """The chance of so large a difference if the true means are equal."""
        from scipy import stats

        if not self.has_interval or not self.difference:
            return 1.0
        t = abs(self.difference) / self.standard_error if self.standard_error else math.inf
        return float(2 * stats.t.sf(t, self.degrees_of_freedom))

    def seeds_needed(self, margin: float, comparisons: int = 1) -> int | None:
        """Estimate the seeds on each side that would show a difference, or none beyond `margin`; None if too many.

        That takes the difference and the deviations to stay as they are.
        """
        gap, have = abs(self.difference), min(self.a.n, self.b.n)
        deviation = self.standard_error * math.sqrt(have) if self.paired else math.hypot(self.a.std, self.b.std)

        def decides(n: int) -> bool:
            degrees = n - 1 if self.paired else round(self.degrees_of_freedom / (self.a.n + self.b.n - 2) * 2 * (n - 1))
            degrees, error = max(degrees, n - 1), deviation / math.sqrt(n)
            for_power = student_t(degrees, 2 * _POWER - 1)
            for_different = student_t(degrees, 1 - (1 - LEVEL) / comparisons)
            return (for_different + for_power) * error < gap or (student_t(degrees) + for_power) * error < margin - gap

        counts = range(have + 1, MAX_SEEDS + 1)
        index = bisect.bisect_left(counts, True, key=decides)
        return counts[index] if index < len(counts) else None


def significant(p_values: Sequence[float]) -> list[bool]:
    """Say which differences are real, by Holm's method: the chance that any is wrongly called so is 1 - LEVEL."""
    found = [False] * len(p_values)
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > (1 - LEVEL) / (len(p_values) - place):
            break
        found[index] = True
    return found
