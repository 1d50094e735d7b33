"""Says how far a trial came, and how long the whole job would take at its pace."""

import math
import re
import shlex

from hpckit.model.finding import NOTE, Finding
from hpckit.model.plan import Plan
from hpckit.model.text import counted
from hpckit.model.units import format_time
from hpckit.records.guard_log import GuardLog
from hpckit.records.training_events import Trial
from hpckit.tables.run_data import RunData

ID = "trial"
_COUNT = r"(?:(?:max|num|n|total)_)?(?:train_|training_)?"
_STEPS = re.compile(rf"{_COUNT}(?:steps|iters|iterations|updates)")
_EPOCHS = re.compile(rf"{_COUNT}epochs")
_OPTION = re.compile(r"(?<![\w.-])-{0,2}([a-z][\w.-]*)(?:=| +)(\d[\d_]{0,14})(?![\w.])", re.IGNORECASE)


def check(data: RunData) -> list[Finding]:
    plan = data.plan
    if not plan or not plan.trial or not data.records:
        return []
    printed = printed_steps(data)
    taken = counted(printed, data.step_unit) if printed else counted(plan.trial, "step")
    if data.state == "completed" and printed > plan.trial:
        message = f"the program ended by itself, after {taken}, before the guard had read those in its output"
    elif data.state == "completed":
        message = f"the program ended by itself, before more than {counted(plan.trial, 'step')} were counted"
    elif data.records.status.code == "trial":
        message = f"stopped after {taken}{_estimate(data, plan)}"
    else:
        return []
    return [Finding(ID, "unknown", message, reason=NOTE)]


def printed_steps(data: RunData) -> int:
    """Count the steps of a program that only prints them. The ranks themselves count all others."""
    if not data.loss_is_printed or len(data.steps("probe")) or len(data.steps("api")) or data.curve.empty:
        return 0
    first, second, last = data.curve["step"].iloc[0], data.curve["step"].iloc[:2].max(), data.curve["step"].max()
    return int(last - first + max(min(second - first, first), 1))  # with those before its first line


def _estimate(data: RunData, plan: Plan) -> str:
    step_s, length = _seconds_per_step(data), _length(data, plan)
    if step_s is None:
        return ", which could not be timed"
    if length is None:
        return f"; the whole job's length is not known, but 1,000 steps would take about {_duration(1000 * step_s)}"
    steps, source = length
    text = f"; the whole job would take about {_duration(steps * step_s)}, for {steps:,} steps ({source})"
    if 0 < plan.whole_time_s < steps * step_s:
        text += f", which is more than the {format_time(plan.whole_time_s)} that `time` allows it"
    return text


def _seconds_per_step(data: RunData) -> float | None:
    """Return the mean time of the steps in the second half, which leaves out compilation and keeps data loading."""
    for steps in (data.steps("probe"), data.steps("api")):
        timed = steps[steps["seconds"] > 0]
        if len(timed := timed.iloc[len(timed) // 2 :]):
            return float(timed["seconds"].sum() / timed["steps"].sum())
    curve = data.curve.dropna(subset="elapsed_s")
    later = curve.iloc[(len(curve) - 1) // 2 :][["elapsed_s", "step"]].astype(float)
    seconds, count = later.max() - later.min()
    if data.step_unit != "step" or not data.records or not data.records.attempts:
        return None
    if seconds > 0 and count > 0:
        return float(seconds / count)
    return GuardLog(data.records.attempts[-1]).last("pace").get("step_s")


def _length(data: RunData, plan: Plan) -> tuple[int, str] | None:
    """Return the job's number of steps, and what says so: the command, or else the learning-rate schedule."""
    epoch_steps, found = _steps_per_epoch(data), []
    for name, count in _counts(plan).items():
        word = name.rpartition(".")[2].replace("-", "_").lower()
        if _STEPS.fullmatch(word):
            found.append((count, f"{name} is {count:,}"))
        elif _EPOCHS.fullmatch(word) and epoch_steps:
            found.append((count * epoch_steps, f"{counted(count, 'epoch')} of {epoch_steps:,}"))
    # A program with two limits stops at the first. One that is below the trial was no limit.
    if limits := [each for each in found if each[0] >= plan.trial]:
        return min(limits)
    stop = next(filter(None, (rank.last(Trial) for rank in data.ranks)), None)
    if stop is None or not stop.left_at_start:
        return None
    if stop.advanced >= plan.trial / 2:
        steps = round(stop.left_at_start * plan.trial / stop.advanced)
    elif epoch_steps:  # it is stepped once an epoch
        steps = stop.left_at_start * epoch_steps
    else:
        return None
    return (steps, "the length of its learning-rate schedule") if steps >= plan.trial else None


def _counts(plan: Plan) -> dict[str, int]:
    """Return the whole numbers among the job's parameters and its command's options, by name."""
    text = " ".join([*map("=".join, plan.params.items()), plan.fill(plan.command, convert=shlex.quote)])
    return {name: int(digits.replace("_", "")) for name, digits in _OPTION.findall(text)}


def _steps_per_epoch(data: RunData) -> int | None:
    epoch = next((epoch for rank in data.ranks for epoch in rank.epochs), None)
    if epoch is None or not epoch.length or epoch.length < 0 or len(epoch.positions) < 2:
        return None
    return math.ceil(epoch.length / max(epoch.positions[1] - epoch.positions[0], 1))


def _duration(seconds: float) -> str:
    for unit, size, most in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < most * size:
            return f"{seconds / size:.2g} {unit}" if seconds < 10 * size else f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:,.1f} days"
