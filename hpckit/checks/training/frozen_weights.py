"""Checks that optimizer steps change the weights."""

from collections.abc import Iterable
from dataclasses import dataclass

from hpckit.checks.peers import stage_of
from hpckit.checks.training import loss_curve
from hpckit.checks.training.causes import with_cause
from hpckit.checks.training.observed import all_skipped
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "frozen-weights"
_MIN_UPDATES = 8
_REBUILD = "build the optimizer from the model that computes the loss, after any copy, reload or replacement of it"
_LOST_UPDATES = (
    "look for gradients that are zeroed before step(), or a learning rate too small for the weights' precision"
)
_EXPLANATIONS = {
    "not-in-optimizer": ("a DDP model gets gradients, and no optimizer updates it", _REBUILD),
    "no-gradient": (
        "no parameter in the optimizer ever had a gradient, as when it holds another copy of the model",
        f"{_REBUILD}; and call step() before zero_grad()",
    ),
    "unchanged": ("they have gradients, but the updates have no effect", _LOST_UPDATES),
    "sample-unchanged": ("they have gradients, but the updates have no effect on the elements sampled", _LOST_UPDATES),
}


@dataclass(frozen=True)
class _Frozen:
    rank: Process
    last: ev.Weights
    reason: str  # a key of _EXPLANATIONS
    certain: bool


def check(data: RunData) -> list[Finding]:
    histories = [(rank, rank.events(ev.Weights, last_program=True)) for rank in data.ranks]
    watched = [(rank, events) for rank, events in histories if len(events) > 1]
    if not watched:
        return []
    unchanged = [(rank, events) for rank, events in watched if not _moved(events)]
    if not unchanged:
        return [Finding(ID, "pass", "the weights change")]
    frozen = [found for rank, events in unchanged if (found := _frozen(rank, events))]
    if not frozen:
        rank, (*_, last) = unchanged[0]
        if skipped := all_skipped(ID, [rank], f"no change seen in {counted(last.step, 'step')}"):
            return [skipped]
        message = f"no change seen in {counted(last.step, 'step')}, of which {last.applied} had lr > 0"
        return [Finding(ID, "unknown", message, fix="train for longer, at a learning rate above 0")]
    only_in_sample = len(unchanged) == len(watched) and all(each.reason == "sample-unchanged" for each in frozen)
    if only_in_sample and loss_curve.check(data)[0].status == "pass":
        return [Finding(ID, "unknown", "the loss falls, so weights change, though none of those sampled does")]
    first, ranks = frozen[0], rank_numbers([each.rank for each in frozen])
    stages = sorted({stage for each in frozen if (stage := stage_of(data, each.rank)) is not None})
    where = name_ranks(ranks) if ranks else first.rank.name
    if stages:
        where = f"stage {', '.join(map(str, stages))} ({where})"
    why, fix = _EXPLANATIONS[first.reason]
    message = f"the weights of {where} did not change in {counted(first.last.step, 'step')}: {why}"
    evidence = first.rank.evidence(f"the same weights before step 1 and after {first.last.applied} steps with lr > 0")
    finding = Finding(ID, "fail" if first.certain else "warn", message, ranks, [evidence], fix, first.reason)
    return [finding if first.reason == "no-gradient" else with_cause(finding, data)]


def _changed(samples: Iterable[ev.Fingerprint | None]) -> bool:
    return len({sample.digest for sample in samples if sample}) > 1


def _moved(events: list[ev.Weights]) -> bool:
    """Whether the weights changed. Where DDP shows which model gets the gradients, that model has to change."""
    models = list(zip(*(event.models for event in events), strict=False))
    if any(map(_changed, models)):  # an unchanged one beside it may be a teacher, unless an optimizer idles too
        left_out = any(not _changed(samples) and samples[-1].has_gradient for samples in models)
        return not (events[-1].idle_optimizer and left_out)
    gets_gradients = any(sample.has_gradient for samples in models for sample in samples)
    return not gets_gradients and _changed(event.optimizer for event in events)


def _frozen(rank: Process, events: list[ev.Weights]) -> _Frozen | None:
    last, sample = events[-1], events[-1].optimizer
    if not sample or last.applied - events[0].applied < _MIN_UPDATES or sample.sparse:
        return None
    only_optimizer = not last.others  # another optimizer may be training another part
    if _changed(event.optimizer for event in events):
        return _Frozen(rank, last, "not-in-optimizer", certain=False)
    if not last.saw_gradient:
        return _Frozen(rank, last, "no-gradient", certain=only_optimizer)
    if sample.complete:
        return _Frozen(rank, last, "unchanged", certain=only_optimizer)
    return _Frozen(rank, last, "sample-unchanged", certain=False)
