"""Do the steps move the weights?"""

from dataclasses import dataclass

from hpckit.checks import loss_curve
from hpckit.checks.peers import stage_of
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers
from hpckit.store.files import Record
from hpckit.tables.run_data import RunData

ID = "frozen-weights"
_MIN_UPDATES = 8
_SAMPLED = " in the elements sampled"
_REBUILD = "build the optimizer from the model that computes the loss, after any copy, reload or replacement of it"


@dataclass(frozen=True)
class _Frozen:
    rank: Process
    last: Record
    certain: bool
    why: str
    fix: str


def check(observed: RunData) -> list[Finding]:
    watched = [
        (rank, events) for rank in observed.ranks if len(events := rank.events("weights", last_program=True)) > 1
    ]
    if not watched:
        return []
    still = [(rank, events) for rank, events in watched if not _moved(events)]
    if not still:
        return [Finding(ID, "pass", "the weights move")]
    frozen = [found for rank, events in still if (found := _frozen(rank, events))]
    sampled = all(each.why.endswith(_SAMPLED) for each in frozen)
    if frozen and sampled and len(still) == len(watched) and loss_curve.check(observed)[0].status == "pass":
        return [Finding(ID, "unknown", "the loss falls, so weights move, though none of those sampled does")]
    if not frozen:
        last = still[0][1][-1]
        message = (
            f"no change seen in {counted(last['step'], 'step')}, of which {last['applied']} updated at a rate above 0"
        )
        return [Finding(ID, "unknown", message, fix="train for longer, at a learning rate above 0")]
    first, ranks = frozen[0], rank_numbers([each.rank for each in frozen])
    stages = sorted({stage for each in frozen if (stage := stage_of(observed, each.rank)) is not None})
    where = name_ranks(ranks) if ranks else first.rank.name
    if stages:
        where = f"stage {', '.join(map(str, stages))} ({where})"
    message = f"the weights of {where} did not change in {counted(first.last['step'], 'step')}: {first.why}"
    evidence = [
        first.rank.evidence(
            f"the same weights before step 1 and after {first.last['applied']} updates at a rate above 0"
        )
    ]
    return [Finding(ID, "fail" if first.certain else "warn", message, ranks, evidence, first.fix)]


def _changed(samples: list[Record | None]) -> bool:
    return len({sample["digest"] for sample in samples if sample}) > 1


def _moved(events: list[Record]) -> bool:
    """Where DDP shows which model gets the gradients, it is that model that has to move."""
    count = min(len(event.get("models", [])) for event in events)
    models = [[event["models"][index] for event in events] for index in range(count)]
    if any(map(_changed, models)):  # one that stands still beside it may be a teacher, unless an optimizer idles too
        return not (
            events[-1].get("idle_optimizer") and any(not _changed(each) and each[-1]["has_gradient"] for each in models)
        )
    learning = any(sample["has_gradient"] for samples in models for sample in samples)
    return not learning and _changed([event.get("optimizer") for event in events])


def _frozen(rank: Process, events: list[Record]) -> _Frozen | None:
    last, held = events[-1], events[-1].get("optimizer")
    if not held or last["applied"] - events[0]["applied"] < _MIN_UPDATES or held["sparse"]:
        return None
    alone = not last["others"]  # another optimizer may be training another part
    if _changed([event.get("optimizer") for event in events]):
        return _Frozen(rank, last, False, "a DDP model gets gradients, and no optimizer updates it", _REBUILD)
    if not last["saw_gradient"]:
        why = "no parameter in the optimizer ever had a gradient, as when it holds another copy of the model"
        return _Frozen(rank, last, alone, why, f"{_REBUILD}; and call step() before zero_grad()")
    why = "they have gradients, but the updates leave no trace" + ("" if held["complete"] else _SAMPLED)
    fix = "look for gradients that are zeroed before step(), or a learning rate too small for the weights' precision"
    return _Frozen(rank, last, alone and held["complete"], why, fix)
