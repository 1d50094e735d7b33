"""Names the one cause of replicas drifting apart, where the probe has seen it."""

from typing import NamedTuple

from hpckit.checks.peers import Peers, odd_ones_out
from hpckit.checks.training import lr_schedule
from hpckit.checks.training.observed import at_line, on_ranks
from hpckit.records import events as ev
from hpckit.records.data_events import FirstUpdate
from hpckit.records.training_events import Clipping, GradientFault, Parameters, Unsynced
from hpckit.tables.run_data import RunData

_UNSYNCED = {
    "bypassed": ("the DDP wrapper is not called", "call the DDP wrapper, and not the module inside it"),
    "no-sync": (
        "every forward pass is under no_sync()",
        "run the last micro-batch of each step, forward and backward, outside no_sync()",
    ),
}


class Cause(NamedTuple):
    reason: str
    text: str
    fix: str


def find_drift_cause(data: RunData, peers: Peers, equal_at: int, apart_at: int) -> Cause | None:
    """Explain why weights that were equal after step `equal_at` differ after step `apart_at`."""
    for rank in peers.ranks if peers.model is not None else ():
        for event in rank.events(Unsynced):
            if equal_at < event.step <= apart_at:
                text, fix = _UNSYNCED[event.cause]
                return Cause(event.cause, f"{text} in step {event.step}, so the gradients are not averaged", fix)
    if rates := lr_schedule.differing_rates(data, peers):
        return Cause("rates", "their learning rates differ", rates.fix)
    return _clipping(peers, apart_at) or _settings(peers) or _loaded_state(peers) or _handling(peers, apart_at)


def _clipping(peers: Peers, step: int) -> Cause | None:
    clips = [(rank, [clip for clip in rank.events(Clipping) if clip.step <= step]) for rank in peers.ranks]
    odd = odd_ones_out(clips, lambda pair: frozenset((clip.function, clip.limit) for clip in pair[1]))
    if not odd:
        return None
    clipping = [(rank, events) for rank, events in clips if events]
    fix = "clip the gradients on every rank, with the same limit"
    if len(clipping) < len(clips):
        where = on_ranks([rank for rank, _ in clipping])
        return Cause("clipping", f"the gradients are clipped{at_line(clipping[0][1][0].line)} only {where}", fix)
    limits = " and ".join(f"{limit:g}" for limit in sorted({events[-1].limit for _, events in clips})[:3])
    return Cause("clipping", f"they clip the gradients{at_line(clipping[0][1][-1].line)} differently, at {limits}", fix)


def _settings(peers: Peers) -> Cause | None:
    recipes = [{"class": each.optimizer, **each.settings} for rank in peers.ranks if (each := rank.last(ev.Recipe))]
    first = recipes[0] if recipes else {}
    names = [name for name in first if any(each.get(name) != first[name] for each in recipes)]
    if not names:
        return None
    return Cause("settings", f"their optimizers differ in {', '.join(names)}", "build the same optimizer on every rank")


def _loaded_state(peers: Peers) -> Cause | None:
    without = [rank for rank in peers.ranks if (first := rank.last(FirstUpdate)) and not first.states]
    if not 0 < len(without) < len(peers.ranks):
        return None
    text = f"the optimizer began without the loaded state {on_ranks(without)}"
    return Cause("state", text, "load the optimizer's state on every rank")


def _handling(peers: Peers, step: int) -> Cause | None:
    """Find a fault that only some of the ranks have."""
    mishandling = [rank for rank in peers.ranks if any(fault.step <= step for fault in rank.events(GradientFault))]
    if 0 < len(mishandling) < len(peers.ranks):
        fix = "clear, unscale and clip the gradients in the same way on every rank"
        return Cause("gradients", f"the gradients are mishandled {on_ranks(mishandling)} alone", fix)
    partial = [rank for rank in peers.ranks if (survey := rank.last(Parameters)) and survey.untrained]
    if 0 < len(partial) < len(peers.ranks):
        fix = "give the optimizer the same parameters on every rank"
        return Cause("parameters", f"part of the model is not trained {on_ranks(partial)}", fix)
    return None
