"""The job's throughput over time, from recorded steps or from what a program printed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hpckit.model.units import format_throughput
from hpckit.tables.frames import Numbers
from hpckit.tables.steps import printed_global_rate

_MIN_WINDOW_STEPS = 5
_MAX_WINDOWS = 100
_MIN_RISING_REPORTS = 5
# The unit of each printed column, and whether it surely covers the whole job and not one rank.
_UNITS = {
    "samples_per_s": ("samples", False),
    "global_tokens_per_s": ("tokens", True),
    "tokens_per_s": ("tokens", False),
    "global_words_per_s": ("words", True),
    "words_per_s": ("words", False),
    "steps_per_s": ("steps", True),
}


@dataclass(frozen=True)
class Throughput:
    """The work done per second in windows of consecutive steps, with pauses taken out."""

    first_steps: Numbers
    seconds: Numbers
    rates: Numbers
    unit: str  # samples, tokens, words or steps
    timed_steps: int
    each_step: pd.DataFrame  # `step steps seconds rate`, pauses included
    step_unit: str = "step"
    of_job: bool = True  # else perhaps of one rank
    printed: bool = False
    by_clock: "Throughput | None" = None  # of a printed one: what the timestamps of its lines give
    single_steps: bool = False  # only single steps, far apart, were timed, which can alias with a data loader's cycle

    def steady_rate(self) -> float:
        """Return the median after the warm-up."""
        return float(np.median(self.rates[len(self.rates) // 10 :]))

    @property
    def counts_all_samples(self) -> bool:
        return self.unit == "samples" and self.of_job

    @property
    def global_samples_per_s(self) -> float | None:
        return self.steady_rate() if self.counts_all_samples else None

    def format(self, rate: float) -> str:
        return format_throughput(rate, self.unit) + ("" if self.of_job else " (as printed)")


def printed_throughput(steps: pd.DataFrame, step_unit: str, replicas: int | None) -> Throughput | None:
    """Measure the last attempt by the throughput or step times that it prints, else by its lines' timestamps."""
    steps = steps[steps["attempt"] == steps["attempt"].max()]
    steps = steps.assign(steps=steps["steps"].fillna(1))
    if steps.empty:
        return None
    clock_rate = _positive(steps["steps"] / steps["seconds"])
    clock_s = 1 / clock_rate.median() if clock_rate.notna().any() else np.nan
    own_s = steps["step_time_s"].median() if steps["step_time_s"].notna().any() else np.nan
    step_s = next(each for each in (own_s, clock_s, 1.0) if each > 0)  # without any clock, a step counts as a second

    def measure(rate: "pd.Series[float]", unit: str, of_job: bool) -> Throughput | None:
        rate = _positive(rate)
        if not rate.notna().mean() >= 0.5:
            return None
        seconds = steps["steps"] * step_s * rate.median() / rate
        found = measure_throughput(steps.assign(seconds=seconds, samples=rate * seconds))
        return found and replace(found, unit=unit, of_job=of_job, step_unit=step_unit, printed=True)

    by_clock = measure(clock_rate, f"{step_unit}s", True)
    rates = [
        (printed_global_rate(steps, replicas), "samples", True),
        *((steps[name], *_UNITS[name]) for name in _UNITS),
    ]
    for rate in rates:
        if reported := measure(*rate):
            return replace(reported, by_clock=by_clock)
    if reported := measure(1 / steps["step_time_s"], "steps", True):
        return replace(reported, by_clock=by_clock, single_steps=bool(steps["steps"].median() > 1))
    return by_clock


def measure_throughput(steps: pd.DataFrame) -> Throughput | None:
    """Measure it from a table of steps. Returns None if no step was timed."""
    timed = steps[steps["seconds"] > 0]
    if timed.empty:
        return None
    # A logged step is timed from the one before, so the first of them counts without a time of its own.
    timed_steps = int(timed["steps"].sum()) + int(steps["seconds"].isna().iloc[0])
    in_samples = bool(timed["samples"].between(0, np.inf, "neither").mean() >= 0.5)
    if in_samples:
        timed = timed[timed["samples"].between(0, np.inf, "neither")]
    unit = "samples" if in_samples else "steps"
    each_step = timed[["step", "steps", "seconds"]].assign(rate=timed[unit] / timed["seconds"])
    timed = timed[~_pauses(timed["seconds"] / timed["steps"])]
    starts = _window_starts(timed["seconds"].to_numpy(float))
    seconds = np.add.reduceat(timed["seconds"].to_numpy(float), starts)
    work = np.add.reduceat(timed[unit].to_numpy(float), starts)
    return Throughput(timed["step"].to_numpy(float)[starts], seconds, work / seconds, unit, timed_steps, each_step)


def logged_tokens(steps: pd.DataFrame) -> "pd.Series[float]":
    """Return the job's tokens in each logged step. None are known if they always rise, as a total so far does."""
    rises = steps["tokens"].dropna().diff().iloc[1:] > 0
    return steps["tokens"].mask(np.full(len(steps), len(rises) >= _MIN_RISING_REPORTS and rises.all()))


def recorded_token_rate(logged: pd.DataFrame, probed: pd.DataFrame) -> float | None:
    """Return the job's tokens a second after the warm-up: as logged, else from logged tokens, else from the probe's."""
    if reported := reported_token_rate(logged):
        return reported
    for steps, tokens in ((logged, logged_tokens(logged) * logged["steps"]), (probed, probed["tokens"])):
        if tokens.notna().any() and (measured := measure_throughput(steps.assign(samples=tokens))):
            return measured.global_samples_per_s
    return None


def reported_token_rate(steps: pd.DataFrame) -> float | None:
    rates = _positive(steps["global_tokens_per_s"]).dropna()
    return float(rates.iloc[len(rates) // 10 :].median()) if len(rates) else None


def rank_throughputs(metrics: Iterable[pd.DataFrame]) -> dict[int, float]:
    """Return the median of each rank's own samples a second, from the pieces of a `metrics` table."""
    found: dict[int, list[Numbers]] = {}
    for piece in metrics:
        rows = piece.loc[(piece["split"] == "train") & piece["samples_per_s"].notna(), ["rank", "samples_per_s"]]
        for rank, rates in rows.groupby("rank")["samples_per_s"]:
            found.setdefault(int(str(rank)), []).append(rates.to_numpy())
    return {rank: float(np.median(np.concatenate(found[rank]))) for rank in sorted(found)}


def _window_starts(seconds: Numbers) -> list[int]:
    """Split into windows of equally many steps, or fewer where steps are very slow."""
    usual = max(_MIN_WINDOW_STEPS, -(-len(seconds) // _MAX_WINDOWS))
    elapsed = np.concatenate([[0], np.cumsum(seconds)])
    longest_s = max(elapsed[-1] / 15, 3 * usual * float(np.median(seconds)))
    starts = [0]
    while True:
        by_time = int(np.searchsorted(elapsed, elapsed[starts[-1]] + longest_s))
        following = min(starts[-1] + usual, max(by_time, starts[-1] + 2))
        if following + 2 > len(seconds):
            return starts
        starts.append(following)


def _pauses(step_times: "pd.Series[float]") -> "pd.Series[bool]":
    """Mark rare, very slow steps, such as evaluation, checkpoints and compiling. Frequent stalls are no pauses."""
    slow = step_times > 4 * step_times.rolling(21, center=True, min_periods=1).median()
    return slow & (slow.rolling(21, center=True, min_periods=1).mean() <= 0.15)


def _positive(rate: "pd.Series[float]") -> "pd.Series[float]":
    return rate.where(rate.between(0, np.inf, "neither"))
