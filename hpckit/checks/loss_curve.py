"""Is the loss finite, and does it fall? docs/checks.md gives the method and its thresholds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.checks.missing import no_evidence
from hpckit.model.finding import Evidence, Finding, FindingStatus
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import rank_numbers
from hpckit.tables.metrics import reported
from hpckit.tables.run_data import RunData

ID = "loss-curve"
_MIN_POINTS = 5
_STAYS_NON_FINITE = 3
_SIGNIFICANT = 3.0
_SMALLEST_CHANGE = 0.001
_MISSED_FALL = 0.1


def check(observed: RunData) -> list[Finding]:
    curve = observed.curve[reported(observed.curve, "loss")]
    if curve.empty:
        return [no_evidence(ID, "no training loss was seen", observed, "hpckit.log(loss=...)")]
    # The probe sees every step, and so what a program that logs now and then can miss.
    probed = observed.steps("probe")
    curves = (curve, probed[reported(probed, "loss")])
    unit = observed.step_unit
    if alarms := [alarm for each in curves if (alarm := non_finite(each, partial(_first_non_finite, observed), unit))]:
        return [min(reversed(alarms), key=lambda alarm: alarm.status != "fail")]
    losses = curve["loss"].to_numpy(float)
    finding = judge(losses[np.isfinite(losses)], int(curve["step"].iloc[-1]), unit)
    # The probe saw torch and no loss, so what is printed is likely that of an evaluation.
    doubted = observed.loss_is_printed and (
        any(rank.last("versions") for rank in observed.ranks) or observed.printed["_part"].any()
    )
    if finding.status == "warn" and doubted:
        message = f"the printed loss {finding.message}; but it may not be the one that training lowers"
        return [replace(finding, status="unknown", message=message, fix="report that one with hpckit.log(loss=...)")]
    if finding.status == "warn" and any(rank.last("competing_losses") for rank in observed.ranks):
        message = f"{finding.message}; but several optimizers have losses of their own, and in a GAN that is normal"
        return [
            Finding(ID, "unknown", message, fix="log a measure of quality with hpckit.log(), and put it under `expect`")
        ]
    return [finding]


def final_loss(curve: pd.DataFrame) -> float | None:
    """The mean of the curve's last tenth. A lone overflow in it is skipped; a loss that ends non-finite is that."""
    losses = curve["loss"][reported(curve, "loss")].to_numpy(float)
    if not len(losses):
        return None
    tail = losses[-max(len(losses) // 10, 1) :]
    return float(tail[np.isfinite(tail)].mean() if np.isfinite(tail[-1]) else tail[-1])


@np.errstate(over="ignore", invalid="ignore")  # a loss on its way to infinity
def judge(losses: NDArray[np.float64], last_step: int, unit: str = "step") -> Finding:
    count = len(losses)
    tenth = max(count // 10, 1)
    course = f"from {losses[:tenth].mean():.4g} to {losses[-tenth:].mean():.4g} over {counted(last_step, unit)}"
    longer = "train for longer, or log the loss more often"
    if count < _MIN_POINTS:
        return Finding(ID, "unknown", f"finite, but only {counted(count, 'value')}", fix=longer)
    # The start is looked at on several scales: a quick fall shows in the first steps, a slow one only in halves.
    spans = [(min(3, tenth), tenth), (tenth, tenth), (count // 4, count // 4), (count // 2, count // 2)]
    changes = [_change(losses, first, last) for first, last in spans]
    smallest = _SMALLEST_CHANGE * abs(float(np.median(losses)))
    fell, rose = (
        [sign * change > max(_SIGNIFICANT * error, smallest) for change, error in changes] for sign in (-1, 1)
    )
    if any(fell) and (changes[0][0] < 0 or changes[1][0] < 0) and not rose[1]:
        if changes[1][0] >= 0 or not any(fell[1:]):
            course = f"from {losses[: spans[0][0]].mean():.4g} to {course.partition(' to ')[2]}"
        return Finding(ID, "pass", f"fell {course}")
    if any(rose) and changes[1][0] > 0:
        return Finding(ID, "warn", f"rose {course}", fix="lower the learning rate, and check the sign of the loss")
    # Flat needs enough steps, or so little noise that a real fall would have shown; and no hint of one.
    change, error = changes[2]
    precise = count >= 20 and 2 * error - change < _MISSED_FALL * abs(losses[: count // 4].mean())
    if precise or (count >= 50 and change > -2 * error):
        fix = "check the learning rate, the labels, and that the optimizer holds this model's parameters"
        return Finding(ID, "warn", f"stayed flat, going {course}", fix=fix)
    return Finding(ID, "unknown", f"went {course}, which is within its noise", fix=longer)


def _change(losses: NDArray[np.float64], first: int, last: int) -> tuple[float, float]:
    """The mean of the last values less that of the first, and its standard error.

    Noise is measured by how far neighbours differ, which a trend hardly affects; the median does not let the
    steep start of a short curve pass for noise, and the mean does not overlook spikes.
    """
    jumps = np.abs(np.diff(losses))
    noise = 1.05 * float(np.median(jumps))
    if len(losses) >= 20:
        noise = max(noise, float(np.sqrt(np.mean(jumps[len(jumps) // 4 :] ** 2) / 2)))
    return float(losses[-last:].mean() - losses[:first].mean()), noise * float(np.sqrt(1 / first + 1 / last))


def non_finite(
    curve: pd.DataFrame, blame: Callable[[int], tuple[list[int], list[Evidence]]], unit: str
) -> Finding | None:
    """`blame` gives the ranks and the evidence for the step at which it began."""
    bad = ~np.isfinite(curve["loss"].to_numpy(float))
    if not bad.any() or (not bad[-1] and bad.sum() < max(_STAYS_NON_FINITE, len(bad) / 10)):
        return None
    at_end = len(bad) if bad.all() else int(np.argmin(bad[::-1]))
    step = int(curve["step"].iloc[-at_end if at_end else int(np.argmax(bad))])
    ranks, evidence = blame(step)
    where = f"{unit} {step}" + (f", first on {name_ranks(ranks)}" if ranks else "")
    status: FindingStatus = "fail" if at_end >= min(_STAYS_NON_FINITE, len(bad)) else "warn"
    if status == "fail":
        message = f"stopped being finite for good at {where}"
    elif at_end:
        message = f"is not finite at the very end, from {where}; that may be a passing overflow"
    else:
        message = f"was not finite in {bad.sum()} of {counted(len(bad), 'value')}, from {where}"
    fix = "lower the learning rate, clip the gradients, use bf16 or fp32, and look at that step's batch"
    return Finding(ID, status, message, ranks, evidence, fix)


def _first_non_finite(observed: RunData, step: int) -> tuple[list[int], list[Evidence]]:
    metrics = observed.printed if observed.loss_is_printed else observed.metrics
    rows = metrics[(metrics["split"] == "train") & (metrics["step"] == step) & reported(metrics, "loss")]
    rows = rows[~np.isfinite(rows["loss"]) & (rows["attempt"] == rows["attempt"].max())]
    if observed.loss_is_printed:
        return sorted(set(map(int, rows["rank"].dropna()))), []
    if (rows["source"] == "probe").any():  # a logged loss may be the mean over all ranks
        rows = rows[rows["source"] == "probe"]
    processes = [observed.all_processes[index] for index in rows["_process"]]
    evidence = [
        each.evidence(f"loss {loss} at step {step}") for each, loss in zip(processes[:2], rows["loss"], strict=False)
    ]
    return rank_numbers(processes), evidence
