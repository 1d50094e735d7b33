"""Decides whether two runs are the same experiment, from their loss curves, their recipes and their checks."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from hpckit.checks import data as data_checks
from hpckit.checks import throughput, training, world_size
from hpckit.checks.data import checkpoint_write
from hpckit.checks.runner import run_checks
from hpckit.checks.training import loss_curve
from hpckit.comparison.align import align, choose_axis
from hpckit.comparison.curves import CurveComparison, compare_curves
from hpckit.comparison.differences import (
    Difference,
    differences,
    frozen_part,
    have_same_inputs,
    learning_rate_factor,
    list_some,
    same_weights,
)
from hpckit.comparison.endings import HELD_OUT_METRICS, judge_endings
from hpckit.comparison.first_loss import first_loss
from hpckit.comparison.inputs import Recipe, Trace, printed_traces, recipe_of, recorded_traces
from hpckit.comparison.loop import loop_differences
from hpckit.model.errors import warn
from hpckit.model.finding import CHECK_ERROR, UNVERIFIED, Finding, FindingStatus
from hpckit.model.units import format_throughput
from hpckit.store.files import Record
from hpckit.tables.run_data import RunData
from hpckit.tables.secrets import secrets_behind
from hpckit.tables.throughput import rank_throughputs

_STATUS: dict[str, FindingStatus] = {
    "identical": "pass",
    "equivalent": "pass",
    "different": "fail",
    "unknown": "unknown",
}
# A run with an alarm from one of these does not train what its recipe says. A bad checkpoint changes no loss.
_TRAINING_CHECKS = {world_size.ID, *(check.id for check in (*training.CHECKS, *data_checks.CHECKS))} - {
    checkpoint_write.ID
}
_SUSPECT_LR_FACTOR = 1.5  # narrows the band
_DIFFERENT_LR_FACTOR = 2.9  # `different` whatever the band says; 3, less the rounding of a printed learning rate
_MIN_COVERAGE = 0.8  # of the longer run, below which `length` warns
_SLOWDOWN_RATIO = 0.7  # shared file systems and networks make smaller slowdowns common
_MIN_TIMED_S = 30  # a shorter run is mostly warm-up


@dataclass(frozen=True)
class ComparedRuns:
    curves: CurveComparison
    findings: list[Finding]  # the curves, failed checks, differences, length and throughput, in this order
    throughputs: dict[str, Record]  # of `a` and `b`, as in the JSON
    repeats: list[str]  # the names of those that were used
    secrets: set[str] = field(repr=False)

    def rank_throughput(self) -> pd.DataFrame:
        """Return a row for each rank, with its median samples/s in `a` and in `b`."""
        table = pd.DataFrame({name: each["ranks"] for name, each in self.throughputs.items()}, dtype=float)
        return table.rename(index=int).sort_index().rename_axis("rank").reset_index().astype({"rank": "Int64"})

    def throughput_dict(self) -> dict[str, Record]:
        return copy.deepcopy(self.throughputs)


def compare_runs(a: RunData, b: RunData, repeats: Sequence[RunData]) -> ComparedRuns:
    """Compare B with A. `repeats` are runs of A with other seeds, whose spread then sets the tolerance."""
    recipes = recipe_of(a), recipe_of(b)
    recorded = [recorded_traces(data) for data in (a, b, *repeats)]
    faults_a = _training_faults(a, "A") if recorded[0] else []
    faults_b = _training_faults(b, "B") if recorded[1] else []
    failed_a, failed_b = ({each.id for each in faults if each.status == "fail"} for faults in (faults_a, faults_b))
    faults_a, faults_b = _unshared(faults_a, faults_b), _unshared(faults_b, faults_a)
    trace_a, trace_b, *others = _choose_traces([a, b, *repeats], recorded)
    used = _usable_repeats(trace_a, trace_b, dict(zip(repeats, others, strict=True)))
    curves = _compare_losses(trace_a, trace_b, list(used.values()), *recipes, failed_a ^ failed_b)
    curves = judge_endings(curves, [data.final_values(printed=True) for data in (a, b, *used)])

    first = first_loss(*recipes, curves, have_same_inputs(*recipes))
    causes = [_as_finding(each, curves) for each in differences(*recipes, curves, loop_differences(a, b), first)]
    causes.sort(key=lambda finding: finding.status != "warn")
    fix = curves.fix
    if curves.outcome == "different" and not (faults_a or faults_b or causes):
        fix = _unexplained_fix(both_recorded=all(recorded[:2]))
    message = f"{curves.outcome}: {curves.message}{_final_metric(a, b)}"
    throughputs = _job_throughput(a, recipes[0], bool(recorded[0])), _job_throughput(b, recipes[1], bool(recorded[1]))
    findings = [
        Finding(loss_curve.ID, _STATUS[curves.outcome], message, fix=fix),
        *faults_b,
        *faults_a,
        *causes,
        *_length_warning(curves),
        _compare_throughput(a, b, *(each["samples_per_s"] for each in throughputs)),
    ]
    if curves.outcome == "unknown":  # the verdict must not be `pass` on throughput alone
        findings = [replace(each, status="unknown") if each.status == "pass" else each for each in findings]
    secrets = secrets_behind(a) | secrets_behind(b)
    return ComparedRuns(
        curves, findings, {"a": throughputs[0], "b": throughputs[1]}, [data.name for data in used], secrets
    )


def _training_faults(data: RunData, name: str) -> list[Finding]:
    """Return the alarms of the training checks, and the checks that crashed and so may have missed a fault."""
    findings = run_checks(data, _TRAINING_CHECKS)
    faults = [each for each in findings if each.status in ("fail", "warn") or each.reason == CHECK_ERROR]
    return [replace(fault, message=f"in {name}, {fault.message}") for fault in faults]


def _unshared(faults: list[Finding], of_other: list[Finding]) -> list[Finding]:
    """Leave out the warnings that the other run gets too, as they explain no difference."""
    shared = {(each.id, each.reason) for each in of_other if each.status == "warn"}
    return [each for each in faults if each.status != "warn" or (each.id, each.reason) not in shared]


def _choose_traces(runs: Sequence[RunData], recorded: list[list[Trace]]) -> list[Trace | None]:
    """Choose one loss of each run, from the same source if possible, since a printed loss may be a running mean."""
    available = recorded
    if not _common_sources(recorded):  # only then are the logs read
        available = [[*traces, *printed_traces(data)] for data, traces in zip(runs, recorded, strict=True)]
    by_source = [{trace.source: trace for trace in reversed(traces)} for traces in available]
    choices = [[traces[source] for traces in by_source] for source in _common_sources(available)]
    if all(available):
        choices += [[traces[0] for traces in available], [traces[-1] for traces in available]]
    for choice in choices:
        if choose_axis(choice):
            return [*choice]
    return [traces[0] if traces else None for traces in available]


def _common_sources(available: list[list[Trace]]) -> list[str]:
    common = set.intersection(*({trace.source for trace in traces} for traces in available))
    return [trace.source for trace in available[0] if trace.source in common]


def _usable_repeats(a: Trace | None, b: Trace | None, repeats: Mapping[RunData, Trace | None]) -> dict[RunData, Trace]:
    """Keep the repeats that have a loss of their own, for about as long as A has."""
    if a is None or b is None:
        return {}
    seen, used, ignored = {a.loss.tobytes(): "A", b.loss.tobytes(): "B"}, {}, []
    for data, trace in repeats.items():
        if trace is None:
            ignored.append(f"{data.name} (no loss)")
        elif trace.loss.tobytes() in seen:
            ignored.append(f"{data.name} (the same losses as {seen[trace.loss.tobytes()]})")
        elif trace.unit == a.unit and trace.step[-1] < _MIN_COVERAGE * a.step[-1]:
            ignored.append(f"{data.name} (stops at {trace.unit} {trace.step[-1]:,.0f})")
        else:
            seen[trace.loss.tobytes()], used[data] = data.name, trace
    if ignored:
        warn(f"ignoring {len(ignored)} of the repeats: {list_some(ignored)}. Give whole runs of A with other seeds.")
    return used


def _compare_losses(
    trace_a: Trace | None, trace_b: Trace | None, repeats: list[Trace], a: Recipe, b: Recipe, failed_in_one: set[str]
) -> CurveComparison:
    if trace_a is None or trace_b is None:
        names = " or ".join(name for name, trace in (("A", trace_a), ("B", trace_b)) if trace is None)
        fix = "report one with hpckit.log(loss=...), or describe the log's lines in a file in log_formats/"
        return CurveComparison("unknown", f"no training loss was found in {names}", fix=fix)
    used = [trace_a, trace_b, *repeats]
    axis = choose_axis(used)
    if axis is None:
        units = " and the other in ".join(dict.fromkeys(f"{trace.unit}s" for trace in used))
        return CurveComparison("unknown", f"one counts in {units}", fix="report the step and the epoch with each loss")
    aligned = align(used, axis)
    lr_factor = learning_rate_factor(a, b, aligned)
    curves = compare_curves(aligned, lr_factor >= _SUSPECT_LR_FACTOR, bool(same_weights(a, b)))
    if curves.outcome != "equivalent" or curves.first_difference is None:
        return curves
    # The curves can hide what the records show for certain.
    if failed_in_one:
        cause = f"only one of them fails `{min(failed_in_one)}`"
    elif lr_factor >= _DIFFERENT_LR_FACTOR:
        cause = f"one learning rate is {lr_factor:.3g} times the other"
    elif frozen_part(a, b):
        cause = "a part of the model learns in only one of them"
    else:
        return curves
    return replace(curves, outcome="different", message=f"{cause}. The losses alone do not show it: {curves.message}")


def _as_finding(difference: Difference, curves: CurveComparison) -> Finding:
    """Warn of a difference if the curves differ, or if it changes the experiment and they are not identical."""
    if difference.status:
        reason = UNVERIFIED if difference.status == "unknown" else ""
        return Finding(difference.id, difference.status, difference.message, fix=difference.fix, reason=reason)
    if curves.outcome == "different" or (difference.changes_experiment and curves.outcome != "identical"):
        return Finding(difference.id, "warn", difference.message, fix=difference.fix)
    return Finding(difference.id, "pass", difference.message)


def _unexplained_fix(both_recorded: bool) -> str:
    if not both_recorded:
        return "run both with `hpckit run` or `hpckit record`, which record the batch, the seed and the versions"
    return (
        "nothing that was recorded differs. Look at the data itself, and at files that the program reads; "
        "or give repeats of A, in case this recipe varies more than most"
    )


def _length_warning(curves: CurveComparison) -> list[Finding]:
    if curves.aligned is None or curves.outcome not in ("identical", "equivalent"):
        return []
    a, b = curves.aligned.coverage[:2]
    if min(a, b) >= _MIN_COVERAGE:
        return []
    longer, shorter = ("B", "A") if b < a else ("A", "B")
    message = f"{shorter} covers only {min(a, b):.0%} of {longer}, and the rest was not compared"
    return [Finding("length", "warn", message, fix=f"run {shorter} for as long as {longer}")]


def _final_metric(a: RunData, b: RunData) -> str:
    """Quote one held-out metric. Without repeats it decides nothing, as a single value of each says too little."""
    final_a, final_b = a.final_values(printed=True), b.final_values(printed=True)
    for name in HELD_OUT_METRICS:
        if name in final_a and name in final_b:
            return f". {name} is {final_a[name]:.4g} in A, {final_b[name]:.4g} in B"
    return ""


def _job_throughput(data: RunData, recipe: Recipe, has_recorded_loss: bool) -> Record:
    total = data.throughput.global_samples_per_s if data.throughput else None
    is_per_rank = data.records or data.printing_replicas  # what existing logs print may be the whole job's throughput
    by_rank = rank_throughputs(data.recorded_pieces() if has_recorded_loss else [data.printed]) if is_per_rank else {}
    return {
        "global_samples_per_s": total,
        # Not the ranks' own figures, as each stage of a pipeline counts all samples.
        "samples_per_s": total / recipe.world_size if total and recipe.world_size else None,
        "ranks": {str(rank): value for rank, value in by_rank.items()},
    }


def _compare_throughput(a: RunData, b: RunData, per_rank_a: float | None, per_rank_b: float | None) -> Finding:
    in_a, in_b = a.throughput, b.throughput
    if in_a is None or in_b is None:
        names = " or ".join(name for name, measured in (("A", in_a), ("B", in_b)) if measured is None)
        return Finding(throughput.ID, "unknown", f"no throughput is known for {names}")
    message = f"{in_a.format(in_a.steady_rate())} in A, {in_b.format(in_b.steady_rate())} in B"
    if (in_a.unit, in_a.of_job) != (in_b.unit, in_b.of_job):
        return Finding(throughput.ID, "unknown", f"{message}, which are not comparable")
    ratio = in_b.steady_rate() / in_a.steady_rate()
    message += f" ({ratio:.2f}x)"
    if per_rank_a and per_rank_b:
        per_rank = f"{format_throughput(per_rank_a, 'samples')} and {format_throughput(per_rank_b, 'samples')}"
        message += f"; for each rank {per_rank} ({per_rank_b / per_rank_a:.2f}x)"
    layouts = [(plan.site, plan.nodes, plan.ranks_per_node) for plan in (a.plan, b.plan) if plan]
    same_hardware = len(layouts) == 2 and layouts[0] == layouts[1]
    if same_hardware and ratio < _SLOWDOWN_RATIO and min(in_a.seconds.sum(), in_b.seconds.sum()) >= _MIN_TIMED_S:
        fix = "run `hpckit check` on B to look for a straggler, and compare the nodes, the versions and the variables"
        return Finding(throughput.ID, "warn", f"{message}, on the same site and layout", fix=fix)
    return Finding(throughput.ID, "pass", message)
