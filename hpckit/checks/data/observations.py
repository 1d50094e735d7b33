"""What the checks of data and checkpoints share: finding their events, comparing epochs, and wording."""

from collections.abc import Iterable, Sequence

from hpckit.checks.training.observed import at_line
from hpckit.model.finding import Finding
from hpckit.records.data_events import Epoch
from hpckit.records.events import AnyEvent
from hpckit.records.processes import Process
from hpckit.tables.run_data import RunData


def latest_events(data: RunData, kind: type[AnyEvent]) -> list[tuple[Process, AnyEvent]]:
    """Return the ranks' events of a kind, from the latest attempt that has any."""
    found = [(rank, event) for rank in data.all_processes if rank.is_rank for event in rank.events(kind)]
    return [(rank, event) for rank, event in found if rank.attempt == found[-1][0].attempt]


def least_assuring(findings: Iterable[Finding]) -> list[Finding]:
    """Pick the finding that stands for all: a part that could not be checked rules out `pass`."""
    return sorted(findings, key=lambda finding: ("fail", "warn", "unknown", "pass").index(finding.status))[:1]


def begin_alike(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two series are equal for as long as both last, and neither is empty."""
    return bool(first and second) and all(one == other for one, other in zip(first, second, strict=False))


def have_same_samples(first: Epoch, second: Epoch) -> bool | None:
    """Whether two epochs with the same indices began with the same samples. None if their tensors were not seen.

    One tensor that is equal in each batch shows it, as augmentation leaves the labels alone. A constant one does not.
    """
    if not (first.tensors and second.tensors):
        return None
    count = min(len(first.tensors), len(second.tensors))
    columns = zip(*(zip(*epoch.tensors[:count], strict=False) for epoch in (first, second)), strict=False)
    return any(one == other and (count == 1 or len(set(one)) > 1) for one, other in columns)


def name_loader(epoch: Epoch) -> str:
    return f"the DataLoader{at_line(epoch.line)}"
