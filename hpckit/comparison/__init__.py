"""Are two runs the same experiment? From their curves and their records to findings."""

from collections.abc import Sequence
from dataclasses import replace

from hpckit.checks import loss_curve
from hpckit.comparison.alignment import align, choose_axis
from hpckit.comparison.causes import differences, rate_factor, same_weights
from hpckit.comparison.curves import Curves, compare_curves
from hpckit.comparison.difference import Difference
from hpckit.comparison.frozen_part import frozen_part
from hpckit.comparison.side import Side
from hpckit.comparison.throughput import compare_rates
from hpckit.comparison.traces import Trace
from hpckit.model.errors import warn
from hpckit.model.finding import Finding, FindingStatus

_STATUS: dict[str, FindingStatus] = {
    "identical": "pass",
    "equivalent": "pass",
    "different": "fail",
    "unknown": "unknown",
}
_FINAL_METRICS = ("val.accuracy", "test.accuracy", "val.loss", "test.loss")
_ANOTHER_RATE, _WRONG_RATE = 1.5, 2.9
_NOTHING_DIFFERS = (
    "nothing that was recorded differs. Look at the data itself, and at files that the program reads; "
    "or give repeats of A, in case this recipe varies more than most"
)
_NOTHING_RECORDED = "run both with `hpckit run` or `hpckit record`, which record the batch, the seed and the versions"


def compare_sides(a: Side, b: Side, repeats: Sequence[Side]) -> tuple[Curves, list[Finding]]:
    curves = _curves(a, b, repeats)
    sides = (("B", b), ("A", a))
    faults = [replace(fault, message=f"in {name}, {fault.message}") for name, side in sides for fault in side.faults]
    causes = [_finding(difference, curves) for difference in differences(a.recipe, b.recipe, curves)]
    causes.sort(key=lambda finding: finding.status != "warn")
    fix = curves.fix
    if curves.likeness == "different" and not faults and not causes:
        fix = _NOTHING_DIFFERS if a.recorded and b.recorded else _NOTHING_RECORDED
    message = f"{curves.likeness}: {curves.reason}{_final_metric(a, b)}"
    findings = [Finding(loss_curve.ID, _STATUS[curves.likeness], message, fix=fix), *faults, *causes]
    findings += [*_length(curves), compare_rates(a, b)]
    if curves.likeness == "unknown":  # nothing passes on the strength of its throughput alone
        findings = [replace(each, status="unknown") if each.status == "pass" else each for each in findings]
    return curves, findings


def _curves(a: Side, b: Side, repeats: Sequence[Side]) -> Curves:
    traces = _comparable([a, b, *repeats])
    if lacking := [name for name, trace in zip("AB", traces, strict=False) if trace is None]:
        fix = "report one with hpckit.log(loss=...), or describe the log's lines in a file in log_formats/"
        return Curves("unknown", f"no training loss was found in {' or '.join(lacking)}", fix=fix)
    first, second, *others = filter(None, traces)
    spread = {trace.loss.tobytes(): trace for trace in others if trace.loss.tobytes() != first.loss.tobytes()}
    if unused := len(repeats) - len(spread):
        warn(f"{unused} of the repeats add nothing, having no loss or the very same one. Give runs of other seeds.")
    used = [first, second, *spread.values()]
    axis = choose_axis(used)
    if axis is None:
        units = " and the other in ".join(dict.fromkeys(f"{trace.unit}s" for trace in used))
        return Curves("unknown", f"one counts in {units}", fix="report the step and the epoch with each loss")
    aligned = align(used, axis)
    factor = rate_factor(a.recipe, b.recipe, aligned)
    curves = compare_curves(aligned, factor >= _ANOTHER_RATE, bool(same_weights(a.recipe, b.recipe)))
    return _unless_known_otherwise(curves, a, b, factor)


def _unless_known_otherwise(curves: Curves, a: Side, b: Side, rate_factor: float) -> Curves:
    """A curve can hide what the records show for certain."""
    if curves.likeness != "equivalent" or curves.first_difference is None:
        return curves
    if lone := {fault.id for fault in a.faults} ^ {fault.id for fault in b.faults}:
        why = f"only one of them fails `{min(lone)}`"
    elif rate_factor >= _WRONG_RATE:
        why = f"one learning rate is {rate_factor:.3g} times the other"
    elif frozen_part(a.recipe, b.recipe):
        why = "a part of the model learns in only one of them"
    else:
        return curves
    reason = f"{why}, although the losses alone would not show it, being {curves.reason}"
    return replace(curves, likeness="different", reason=reason)


def _comparable(sides: Sequence[Side]) -> list[Trace | None]:
    """One loss of each: of the same source if they have one in common, since a printed loss may be a running mean."""
    offers = [side.recorded for side in sides]
    if not set.intersection(*({trace.source for trace in offer} for offer in offers)):
        offers = [[*side.recorded, *side.printed()] for side in sides]
    sources = [trace.source for trace in offers[0]]
    shared = [source for source in sources if all(source in (trace.source for trace in offer) for offer in offers)]
    choices = [[next(trace for trace in offer if trace.source == source) for offer in offers] for source in shared]
    choices += [[offer[index] for offer in offers] for index in (0, -1) if all(offers)]
    chosen = next((choice for choice in choices if choose_axis(choice)), None)
    return [*chosen] if chosen else [offer[0] if offer else None for offer in offers]


def _finding(difference: Difference, curves: Curves) -> Finding:
    """A difference that left the curves alike is no fault, unless it makes the run another experiment."""
    harmless = curves.likeness != "different" and (not difference.of_recipe or curves.likeness == "identical")
    status: FindingStatus = "pass" if harmless else "warn"
    return Finding(difference.id, status, difference.message, fix="" if harmless else difference.fix)


def _length(curves: Curves) -> list[Finding]:
    shares = curves.aligned.shares[:2] if curves.aligned and curves.likeness in ("identical", "equivalent") else [1]
    if min(shares) >= 0.8:
        return []
    longer, shorter = ("B", "A") if shares[1] < shares[0] else ("A", "B")
    message = f"{shorter} covers only {min(shares):.0%} of {longer}, and the rest was not compared"
    return [Finding("length", "warn", message, fix=f"run {shorter} for as long")]


def _final_metric(a: Side, b: Side) -> str:
    """For the reader: one value of each run says too little for a verdict."""
    name = next((name for name in _FINAL_METRICS if name in a.final and name in b.final), None)
    return f". {name} is {a.final[name]:.4g} in A, {b.final[name]:.4g} in B" if name else ""
