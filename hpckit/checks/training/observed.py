"""What the checks of the training loop share: finding the ranks with an event, and wording a missing one."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hpckit.checks.no_evidence import not_recorded
from hpckit.model.finding import Finding
from hpckit.model.status import ENDED_STATES
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.events import AnyEvent
from hpckit.records.processes import Process, rank_numbers
from hpckit.records.training_events import LossScale
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData

NEEDS_ADAPTER = "compare a short run with one that uses plain DistributedDataParallel, where this can be checked"


def training_ranks(data: RunData) -> list[Process]:
    return [rank for rank in data.ranks if rank.trained]


def with_event(
    data: RunData, kind: type[AnyEvent], where: Callable[[AnyEvent], object] = lambda event: True
) -> tuple[list[Process], AnyEvent] | None:
    """Return the ranks whose last event of a kind is as asked, and the first rank's event."""
    found = [(rank, event) for rank in data.ranks if (event := rank.last(kind)) and where(event)]
    return ([rank for rank, _ in found], found[0][1]) if found else None


def on_ranks(ranks: list[Process]) -> str:
    numbers = rank_numbers(ranks)
    return f"on {name_ranks(numbers) if numbers else ranks[0].name}"


def at_line(line: str | None) -> str:
    return f" at {line}" if line else ""


def if_meant(check: str) -> str:
    return f"; if that is meant, add `{check}` to skip_checks"


def alarm(check: str, ranks: list[Process], message: str, seen: str, fix: str, reason: str) -> Finding:
    """Make a `warn` finding about `ranks`. `seen` is what the first of them recorded."""
    return Finding(check, "warn", message, rank_numbers(ranks), [ranks[0].evidence(seen)], fix, reason)


def is_from_earlier_release(ranks: list[Process]) -> bool:
    weights = [event for rank in ranks if (event := rank.last(ev.Weights))]
    return bool(weights) and all(event.rates is None for event in weights)


def all_skipped(check: str, ranks: list[Process], missing: str) -> Finding | None:
    """Make the `unknown` finding of a check that saw no update because a loss scaler let none through."""
    if any(scale.skipped == scale.steps for rank in ranks if (scale := rank.last(LossScale))):
        message = f"{missing}, as the loss scaler has skipped every update"
        return Finding(check, "unknown", message, fix="see `loss-scale`")
    return None


def not_observed(check: str, data: RunData, missing: str) -> Finding:
    """Make the `unknown` finding of a check that applies to every training loop."""
    ranks = training_ranks(data)
    if is_from_earlier_release(ranks):
        return not_recorded(check)
    if errors := [error for rank in ranks if (error := rank.last(ev.ProbeError))]:
        return Finding(check, "unknown", missing, fix=f"the probe met an error ({errors[0].error}); report that")
    if skipped := all_skipped(check, ranks, missing):
        return skipped
    if any(weights.step >= 32 for rank in ranks if (weights := rank.last(ev.Weights))):
        return Finding(check, "unknown", f"{missing}, as the program hides that from the probe", fix=NEEDS_ADAPTER)
    fix = "train for longer" if data.state in ENDED_STATES else "check again when the job has come further"
    return Finding(check, "unknown", f"{missing} in so few steps", fix=fix)


def by_step(data: RunData, name: str) -> "pd.Series[float]":
    """Return the finite values of one of the probe's metrics, indexed by the job's step."""
    steps = data.steps("probe")
    values = column(steps, name).set_axis(steps["step"].astype(int))
    return values[np.isfinite(values)]
