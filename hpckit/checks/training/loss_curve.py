"""Checks that the loss is finite and falls. docs/training-checks.md gives the method and its thresholds."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.checks.no_evidence import no_evidence
from hpckit.checks.training.causes import with_cause
from hpckit.checks.training.observed import by_step, if_meant, with_event
from hpckit.checks.training.spikes import lasting_spike
from hpckit.model.finding import Finding, FindingStatus, by_severity
from hpckit.model.text import counted, name_ranks
from hpckit.readers.reports import GENERAL
from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.records.training_events import LossNotRecorded, NewOptimizer
from hpckit.tables.curve import non_finite_tail
from hpckit.tables.metrics import reported
from hpckit.tables.run_data import RunData

ID = "loss-curve"
NAN_ID = "nan-loss"
_MIN_POINTS = 5
_MIN_NON_FINITE = 3
_MAX_NOISE = 0.3
_LOW_LOSS = 0.5  # below the cross-entropy of a guess between two classes
_SIGNIFICANT = 3.0
_MIN_CHANGE = 0.001
_MISSED_FALL = 0.1
_JUMP = 5  # times its usual value, of the learning rate or the gradient norm
_UNCLEAR = {
    "scaled": "it is scaled by hand, and the optimizer's gradients do not show that being undone",
    "rescaled": "the program rescales the gradients by a factor that is not known",
    "micro-batches": "it is not known whether each micro-batch's loss was divided by their number",
    "gradients-replaced": "the program makes its gradients from several passes itself",
    "given-gradient": "backward() is given a gradient for the loss",
}


def check(data: RunData) -> list[Finding]:
    return [with_cause(finding, data) for finding in _judge_run(data)]


def _judge_run(data: RunData) -> list[Finding]:
    curve = data.curve[reported(data.curve, "loss")]
    if curve.empty:
        return [_no_loss(data)]
    curves = [curve]
    if data.records:  # the probe sees every step, and so what a program that logs now and then can miss
        curves.insert(0, data.steps("probe")[reported(data.steps("probe"), "loss")])
    if problems := [found for each in curves if (found := _non_finite(each, data))]:
        return by_severity(problems)[:1]
    losses = curve["loss"].to_numpy(float)
    losses = losses[np.isfinite(losses)]
    first, last = int(curve["step"].iloc[0]), int(curve["step"].iloc[-1])
    starts_late = bool(data.logs) and first > max(last / 5, 2 * (last - first) / max(len(curve) - 1, 1), 1)
    span = last - first if starts_late else last + int(data.step_unit == "epoch" and first == 0)
    finding = _spike(curve[np.isfinite(curve["loss"])], data) or judge(losses, span, data.step_unit)
    if finding.status == "warn" and (doubt := _doubt(data, finding.reason, losses, first, starts_late)):
        return [replace(finding, status="unknown", message=f"{finding.message}; but {doubt[0]}", fix=doubt[1])]
    return [finding]


def _spike(curve: pd.DataFrame, data: RunData) -> Finding | None:
    """Find a spike that the loss never recovered from, unless the loss is one that may move freely or has changed."""
    if _is_reinforcement(data) or any(rank.last(ev.CompetingLosses) or rank.last(NewOptimizer) for rank in data.ranks):
        return None
    spike = lasting_spike(curve["loss"].to_numpy(float))
    if spike is None or (data.loss_is_printed and (data.prints_partial_loss or data.prints_reward)):
        return None
    step = int(curve["step"].iloc[spike.index])
    message = (
        f"spiked from {spike.before:.4g} to {spike.peak:.4g} at {data.step_unit} {step}, and never recovered: "
        f"it ends at {spike.end:.4g}"
    )
    fix = "go back to a checkpoint from before it, and clip the gradients, lower the learning rate or skip that batch"
    if data.records and data.steps("probe")["step"].max() == curve["step"].max():  # they count alike
        for name, label in (("lr", "learning rate"), ("grad_norm", "gradient norm")):
            message += _rise(by_step(data, name), label, step)
    return Finding(ID, "warn", message, fix=f"{fix}{if_meant(ID)}", reason="spike")


def _rise(values: "pd.Series[float]", label: str, step: int) -> str:
    """Say how one of the probe's metrics jumped at a spike, if it did."""
    usual, around = values.loc[step - 25 : step - 4].median(), values.loc[step - 3 : step + 1]
    if around.empty or not around.max() > _JUMP * usual:
        return ""
    first = around[around > _JUMP * usual]
    return f"; the {label} went from {usual:.3g} to {first.iloc[0]:.3g} in step {first.index[0]}"


def _is_reinforcement(data: RunData) -> bool:
    return any(rank.training.reinforcement for rank in data.ranks)


def _no_loss(data: RunData) -> Finding:
    if found := with_event(data, LossNotRecorded):
        message = f"the loss cannot be told from the backward passes, as {_UNCLEAR[found[1].reason]}"
        return Finding(ID, "unknown", message, fix="report it with hpckit.log(loss=...)")
    if not data.logs:
        return no_evidence(ID, "no training loss was seen", data, "hpckit.log(loss=...)")
    why = "; ".join(data.logs.skip_reasons())
    if data.printed_sources:
        formats = ", ".join(source for source in data.printed_sources if source != GENERAL)
        why = f"the files have other metrics only{f' ({formats})' if formats else ''}, which `hpckit collect` shows"
    fix = "if the program prints one, describe its lines in a file in log_formats/"
    return Finding(ID, "unknown", f"no training loss was found: {why}", fix=fix)


def _doubt(
    data: RunData, reason: str, losses: NDArray[np.float64], first_step: int, starts_late: bool
) -> tuple[str, str] | None:
    """Say why a flat or rising loss may be healthy, and what would settle that."""
    # If the probe saw torch and no loss, what is printed is likely the loss of an evaluation.
    if data.records and data.loss_is_printed and (data.prints_partial_loss or any(map(_uses_torch, data.ranks))):
        return "this printed loss may not be the one that training lowers", "report that one with hpckit.log(loss=...)"
    if any(rank.last(ev.CompetingLosses) for rank in data.ranks):
        fix = "log a measure of quality with hpckit.log(), and put it under `expect`"
        return "several optimizers have losses of their own, and in a GAN that is normal", fix
    if _is_reinforcement(data):
        return "in reinforcement learning that is normal", "log the reward with hpckit.log(), and put it under `expect`"
    if not data.logs:
        return None
    is_flat, misses_start = reason == "flat", first_step > 10 or data.step_unit != "step"
    doubts = {
        "the log begins late in the training": is_flat and starts_late,
        "it may have fallen before the first report": is_flat and misses_start and losses.mean() < _LOW_LOSS,
        "it is too noisy to be sure": is_flat and losses.std() > _MAX_NOISE * abs(losses.mean()),
        "this is one loss of several": data.prints_partial_loss,
        "in reinforcement learning that is normal": data.prints_reward,
        "the files may be of different jobs": data.unranked_training_files > 1,
    }
    return next(((text, "") for text, applies in doubts.items() if applies), None)


def _uses_torch(rank: Process) -> bool:
    return rank.last(ev.Versions) is not None


@np.errstate(over="ignore", invalid="ignore")  # a loss on its way to infinity
def judge(losses: NDArray[np.float64], last_step: int, unit: str = "step") -> Finding:
    """Judge whether finite losses fell, rose or stayed flat."""
    count = len(losses)
    tenth = max(count // 10, 1)
    ending = f"to {losses[-tenth:].mean():.4g} over {counted(last_step, unit)}"
    course = f"from {losses[:tenth].mean():.4g} {ending}"
    longer = "train for longer, or log the loss more often"
    if count < _MIN_POINTS:
        return Finding(ID, "unknown", f"finite, but only {counted(count, 'value')}", fix=longer)
    # The start is looked at on several scales: a quick fall shows in the first steps, a slow one only in halves.
    spans = [(min(3, tenth), tenth), (tenth, tenth), (count // 4, count // 4), (count // 2, count // 2)]
    changes = [_change(losses, first, last) for first, last in spans]
    smallest = _MIN_CHANGE * abs(float(np.median(losses)))
    fell, rose = (
        [sign * change > max(_SIGNIFICANT * error, smallest) for change, error in changes] for sign in (-1, 1)
    )
    if any(fell) and (changes[0][0] < 0 or changes[1][0] < 0) and not rose[1]:
        if changes[1][0] >= 0 or not any(fell[1:]):
            course = f"from {losses[: spans[0][0]].mean():.4g} {ending}"
        return Finding(ID, "pass", f"fell {course}", reason="fell")
    if any(rose) and changes[1][0] > 0:
        return Finding(
            ID, "warn", f"rose {course}", fix="lower the learning rate, and check the sign of the loss", reason="rose"
        )
    # Flat needs enough steps, or so little noise that a real fall would have shown; and no hint of one.
    change, error = changes[2]
    precise = count >= 20 and 2 * error - change < _MISSED_FALL * abs(losses[: count // 4].mean())
    if precise or (count >= 50 and change > -2 * error):
        fix = "check the learning rate, the labels, and that the optimizer holds this model's parameters"
        return Finding(ID, "warn", f"stayed flat, going {course}", fix=fix, reason="flat")
    return Finding(ID, "unknown", f"went {course}, which is within its noise", fix=longer)


def _change(losses: NDArray[np.float64], first: int, last: int) -> tuple[float, float]:
    """Return the mean of the last values less that of the first, and its standard error.

    Noise is measured by how far neighbours differ, which a trend hardly affects; the median does not let the
    steep start of a short curve pass for noise, and the mean does not overlook spikes.
    """
    jumps = np.abs(np.diff(losses))
    noise = 1.05 * float(np.median(jumps))
    if len(losses) >= 20:
        noise = max(noise, float(np.sqrt(np.mean(jumps[len(jumps) // 4 :] ** 2) / 2)))
    return float(losses[-last:].mean() - losses[:first].mean()), noise * float(np.sqrt(1 / first + 1 / last))


def _non_finite(curve: pd.DataFrame, data: RunData) -> Finding | None:
    losses = curve["loss"].to_numpy(float)
    bad = ~np.isfinite(losses)
    if not bad.any() or (not bad[-1] and bad.sum() < max(_MIN_NON_FINITE, len(bad) / 10)):
        return None
    at_end = non_finite_tail(losses)
    step = int(curve["step"].iloc[-at_end if at_end else int(np.argmax(bad))])
    ranks, evidence = data.non_finite_losses(step)
    since, first_on = f"from {data.step_unit} {step} on", f", first on {name_ranks(ranks)}" if ranks else ""
    status: FindingStatus = "fail" if at_end >= min(_MIN_NON_FINITE, len(bad)) else "warn"
    value = "Inf" if np.isinf(losses[bad]).all() else "NaN"
    if status == "fail":
        message = f"loss is {value} {since}{first_on}"
    elif at_end:
        message = f"loss is {value} at the very end, {since}{first_on}; that may be a passing overflow"
    else:
        message = f"loss is {value} in {bad.sum()} of {counted(len(bad), 'value')}, {since}{first_on}"
    fix = "lower the learning rate, clip the gradients, use bf16 or fp32, and look at that step's batch"
    return Finding(NAN_ID, status, message, ranks, evidence, fix, "non-finite")
