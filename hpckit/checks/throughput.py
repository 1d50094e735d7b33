"""What was the steady rate, and did it last? docs/checks.md gives the method and its thresholds."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hpckit.checks.missing import no_evidence
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.model.units import format_rate
from hpckit.readers.frames import Numbers
from hpckit.tables.foreign import ForeignLogs
from hpckit.tables.printed_pace import printed_paces
from hpckit.tables.run_data import RunData

ID = "throughput"
_MIN_STEPS = 50
_MIN_REPORTS = 10
_SHORTEST_WINDOW = 5
_MAX_WINDOWS = 100
_DROPPED_BELOW = 0.7
_SIGNIFICANT = 6.0


@dataclass(frozen=True)
class Windows:
    """Stretches of consecutive steps, with pauses taken out."""

    first_steps: Numbers
    seconds: Numbers
    rates: Numbers
    unit: str  # of the work whose rate this is
    timed_steps: int
    each_step: pd.DataFrame  # `step steps seconds rate`, pauses included
    step_unit: str = "step"
    of_job: bool = True  # else perhaps of one rank
    printed: bool = False
    doubt: str = ""  # why a drop may not be real

    def steady_rate(self) -> float:
        return float(np.median(self.rates[len(self.rates) // 10 :]))

    @property
    def counts_all_samples(self) -> bool:
        return self.unit == "samples" and self.of_job

    def name(self, rate: float) -> str:
        return format_rate(rate, self.unit) + ("" if self.of_job else " (as printed)")


def check(observed: RunData) -> list[Finding]:
    windows = timed_windows(observed)
    if windows is None:
        return [no_evidence(ID, "no training step was timed", observed, "hpckit.log(step=...)")]
    return [judge(windows)]


def judge(windows: Windows) -> Finding:
    steady, steps = windows.name(windows.steady_rate()), counted(windows.timed_steps, windows.step_unit)
    if windows.timed_steps < _MIN_STEPS:
        return Finding(ID, "unknown", f"about {steady}, but over only {steps}", fix=f"run {_MIN_STEPS} steps or more")
    if windows.printed and len(windows.rates) < 6:
        return Finding(
            ID, "unknown", f"about {steady}, but from too few reports to see a drop", fix="report more often"
        )
    drop = _lasting_drop(windows)
    if drop is None:
        return Finding(ID, "pass", f"steady at {steady} over {steps}")
    start, stop = drop
    before, during = float(np.median(windows.rates[:start])), float(np.median(windows.rates[start:stop]))
    until = "the end" if stop == len(windows.rates) else f"about {windows.step_unit} {windows.first_steps[stop]:.0f}"
    message = (
        f"fell by {1 - during / before:.0%}, from {windows.name(before)} to {windows.name(during)}, "
        f"at about {windows.step_unit} {windows.first_steps[start]:.0f}, and stayed there until {until}"
    )
    if windows.doubt:
        return Finding(
            ID, "unknown", f"{message}; but {windows.doubt}", fix="print the mean rate since the last report"
        )
    fix = "look at what changed at that step: data loading, a busy file system, another job on the node, growing memory"
    return Finding(ID, "warn", message, fix=fix)


def steady_samples_per_s(observed: RunData | ForeignLogs) -> float | None:
    windows = timed_windows(observed)
    return windows.steady_rate() if windows and windows.counts_all_samples else None


def timed_windows(observed: RunData | ForeignLogs) -> Windows | None:
    """From the program's own rates if it logs enough of them, else from the probe, else from when it logged.

    What it printed comes last.
    """
    if isinstance(observed, ForeignLogs):
        return _printed_windows(*observed.timed_steps, observed.replicas)
    logged, probed = observed.steps("api"), observed.steps("probe")
    has_rates = logged["samples"].count() >= _MIN_REPORTS
    candidates = (logged, probed) if has_rates else (probed, logged)
    recorded = next(filter(None, map(make_windows, candidates)), None)
    return recorded or _printed_windows(*observed.printed_steps(for_rates=True), observed.printing_replicas)


def _printed_windows(steps: pd.DataFrame, step_unit: str, replicas: int | None) -> Windows | None:
    """A drop in the reported rate counts only if the log's own clock, where it has one, shows it too."""
    reported, by_clock = printed_paces(steps, step_unit, replicas)
    pace = reported or by_clock
    windows = make_windows(pace.steps) if pace else None
    if pace is None or windows is None:
        return None
    if by_clock and (clock := make_windows(by_clock.steps)):
        doubt = "" if _lasting_drop(clock) else "the times of the log's lines do not show that"
    else:
        doubt = "only single steps were timed" if pace.spot_checks else ""
    return replace(windows, unit=pace.unit, of_job=pace.of_job, step_unit=step_unit, printed=True, doubt=doubt)


def make_windows(steps: pd.DataFrame) -> Windows | None:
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
    return Windows(timed["step"].to_numpy(float)[starts], seconds, work / seconds, unit, timed_steps, each_step)


def _window_starts(seconds: Numbers) -> list[int]:
    """Equally many steps in each, but fewer where they are very slow: a collapse has few steps and much of the time."""
    usual = max(_SHORTEST_WINDOW, -(-len(seconds) // _MAX_WINDOWS))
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
    """Evaluation, checkpoints and compiling: far slower than their neighbours, and rare. Frequent stalls count."""
    slow = step_times > 4 * step_times.rolling(21, center=True, min_periods=1).median()
    return slow & (slow.rolling(21, center=True, min_periods=1).mean() <= 0.15)


def _lasting_drop(windows: Windows) -> tuple[int, int] | None:
    """The clearest stretch of windows that is slower than all before it, for long, and beyond the noise."""
    count, logs = len(windows.rates), np.log(windows.rates)
    if count < 6:
        return None
    # The standard deviation of one window, from how far neighbours differ, less the one jump that a drop makes.
    noise = max(float(np.sort(np.abs(np.diff(logs)))[:-1].mean()), 0.01)
    drops = []
    for start in range(max(3, count // 10), count - 2):
        before = float(np.median(logs[:start]))
        slow = logs[start:] < before + np.log(_DROPPED_BELOW)
        # One quick window does not end a drop; two in a row do.
        recovered = np.flatnonzero(~slow[:-1] & ~slow[1:])
        stop = start + int(recovered[0]) if len(recovered) else count
        if not slow[0] or stop - start < 3:
            continue
        depth = before - float(np.median(logs[start:stop]))
        if depth < -np.log(_DROPPED_BELOW) or not _lasts(windows, start, stop, halved=depth > np.log(2)):
            continue
        clarity = depth / noise / np.sqrt(1 / start + 1 / (stop - start))
        if clarity > _SIGNIFICANT:
            drops.append((clarity, start, stop))
    return max(drops)[1:] if drops else None


def _lasts(windows: Windows, start: int, stop: int, halved: bool) -> bool:
    count, total_s, slow_s = len(windows.rates), float(windows.seconds.sum()), float(windows.seconds[start:stop].sum())
    if stop < count:
        return slow_s >= max(30, min(0.2 * total_s, 1800))
    shortest_s = 6 if halved and stop - start >= count / 4 else 15
    return slow_s >= max(shortest_s, min(0.1 * total_s, 600))
