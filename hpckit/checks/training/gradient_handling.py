"""Checks that each update is made from its own step's gradients, all of them, clipped as the program asks."""

from hpckit.checks.peers import group_by
from hpckit.checks.training import observed
from hpckit.model.finding import Finding
from hpckit.records.processes import Process
from hpckit.records.training_events import Clipping, GradientFault, GradientsWatched, Parameters
from hpckit.tables.run_data import RunData

ID = "gradient-handling"
_EXPLANATIONS = {
    "never-cleared": (
        "the gradients are not cleared {where}: backward(){line} adds to those that the last update has used",
        "call {clear} once in every step, after optimizer.step() or before the first backward()",
    ),
    "thrown-away": (
        "the gradients are cleared between micro-batches {where}: of {passes} calls of backward(){line}, only the last "
        "reaches the update",
        "call zero_grad() once for each optimizer.step(), not once for each micro-batch",
    ),
    "clipped-while-scaled": (
        "the gradients are clipped while they carry a loss scale of {scale:,.0f} {where}, so the limit of {limit:g}"
        "{line} is in effect {effective:.2g}",
        "call scaler.unscale_(optimizer), or divide the gradients by your own scale, before clipping",
    ),
}


def check(data: RunData) -> list[Finding]:
    ranks = observed.training_ranks(data)
    if not ranks:
        return []
    faults = [(rank, fault) for rank in ranks for fault in rank.events(GradientFault)]
    groups = group_by(faults, lambda pair: pair[1].cause)
    found = [_finding([rank for rank, _ in group], group[0][1]) for group in groups] + _clipped_by_shard(data)
    if found:
        return found
    if all(rank.last(GradientsWatched) for rank in ranks):
        return [Finding(ID, "pass", "in the steps sampled, each update used its own step's gradients")]
    return [observed.not_observed(ID, data, "the gradients could not be followed from one update to the next")]


def _finding(ranks: list[Process], fault: GradientFault) -> Finding:
    text, fix = _EXPLANATIONS[fault.cause]
    numbers = {"passes": fault.passes, "limit": fault.limit, "scale": fault.scale}
    numbers["effective"] = fault.limit / max(fault.scale, 1)
    where = f"{observed.on_ranks(ranks)} from step {fault.step} on"
    message = text.format(where=where, line=observed.at_line(fault.line), **numbers)
    fix = fix.format(clear=fault.clear_with or "optimizer.zero_grad()")
    seen = f"seen in several steps, first in step {fault.step}"
    return observed.alarm(ID, ranks, message, seen, fix + observed.if_meant(ID), fault.cause)


def _clipped_by_shard(data: RunData) -> list[Finding]:
    """Find the plain clip on the first FSDP's shards. Under NO_SHARD the norms are equal, and it is right."""
    found = observed.with_event(data, Clipping, lambda clip: clip.function == "clip_grad_norm_")
    ranks = [rank for rank in found[0] if (survey := rank.last(Parameters)) and survey.flat_shards] if found else []
    if not found or len(ranks) < 2 or not (difference := data.first_difference(ranks, "grad_norm")):
        return []
    step, norms = difference
    message = (
        f"clip_grad_norm_(){observed.at_line(found[1].line)} sees only each rank's own FSDP shard "
        f"{observed.on_ranks(ranks)}: in step {step} their norms range from {min(norms):.3g} to {max(norms):.3g}"
    )
    fix = "call the FSDP model's own method, model.clip_grad_norm_(limit), which takes the norm over all shards"
    return [observed.alarm(ID, ranks, message, f"gradient norm {norms[0]:.4g} in step {step}", fix, "shard-norm")]
