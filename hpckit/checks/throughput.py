"""Checks that the throughput held steady. docs/checks.md gives the method and its thresholds."""

import numpy as np

from hpckit.checks.no_evidence import RECORD_IT, no_evidence
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.tables.run_data import RunData
from hpckit.tables.throughput import Throughput

ID = "throughput"
_MIN_STEPS = 50
_DROPPED_BELOW = 0.7
_SIGNIFICANT = 6.0


def check(data: RunData) -> list[Finding]:
    if data.throughput:
        finding = judge(data.throughput)
        steps_may_grow = data.throughput.unit == "steps" and any(rank.training.reinforcement for rank in data.ranks)
        if finding.status == "warn" and steps_may_grow:
            message = f"{finding.message}; but in reinforcement learning a step grows with its episodes"
            fix = "report the environment's steps a second with hpckit.log(samples_per_s=...)"
            return [Finding(ID, "unknown", message, fix=fix)]
        return [finding]
    if data.logs:
        fix = f"print the throughput or the time with each step, or {RECORD_IT}"
        return [Finding(ID, "unknown", "no throughput or time was found with the training steps", fix=fix)]
    return [no_evidence(ID, "no training step was timed", data, "hpckit.log(step=...)")]


def judge(windows: Throughput) -> Finding:
    steady, steps = windows.format(windows.steady_rate()), counted(windows.timed_steps, windows.step_unit)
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
        f"fell by {1 - during / before:.0%}, from {windows.format(before)} to {windows.format(during)}, "
        f"at about {windows.step_unit} {windows.first_steps[start]:.0f}, and stayed there until {until}"
    )
    if doubt := _doubt(windows):
        return Finding(ID, "unknown", f"{message}; but {doubt}", fix="print the mean throughput since the last report")
    fix = "look at what changed at that step: data loading, a busy file system, another job on the node, growing memory"
    return Finding(ID, "warn", message, fix=fix, reason="drop")


def _doubt(windows: Throughput) -> str:
    """Say why a printed drop may not be real. The log's own timestamps, where it has them, must show it too."""
    if windows.by_clock:
        return "" if _lasting_drop(windows.by_clock) else "the times of the log's lines do not show that"
    return "only single steps were timed" if windows.single_steps else ""


def _lasting_drop(windows: Throughput) -> tuple[int, int] | None:
    """Find the clearest range of windows that is slower than all before it, for long, and beyond the noise."""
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


def _lasts(windows: Throughput, start: int, stop: int, halved: bool) -> bool:
    count, total_s, slow_s = len(windows.rates), float(windows.seconds.sum()), float(windows.seconds[start:stop].sum())
    if stop < count:
        return slow_s >= max(30, min(0.2 * total_s, 1800))
    shortest_s = 6 if halved and stop - start >= count / 4 else 15
    return slow_s >= max(shortest_s, min(0.1 * total_s, 600))
