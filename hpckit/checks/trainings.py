"""Checks each training of a run on its own, and merges what was found."""

from collections.abc import Callable
from dataclasses import replace

from hpckit.model.finding import UNVERIFIED, Finding, by_severity
from hpckit.model.text import counted
from hpckit.tables.run_data import RunData

_MAX_NAMED = 5


def in_each_training(check: Callable[[RunData], list[Finding]], data: RunData, by_position: bool) -> list[Finding]:
    """Run a check on each training, and keep the most severe finding of each id, with the training that it is from.

    With `by_position`, the check gives one finding for each item of a list, and those are merged item by item.
    """
    if len(data.trainings) == 1:
        return check(data)
    groups: dict[object, list[tuple[int, Finding]]] = {}
    for number, training in enumerate(data.trainings):
        for position, finding in enumerate(check(training) if training.counts else ()):
            groups.setdefault(position if by_position else finding.id, []).append((number, finding))
    return [_merged(group, len(data.trainings)) for group in groups.values()]


def _merged(found: list[tuple[int, Finding]], count: int) -> Finding:
    # A metric may be reported by one training only, such as a final model's test accuracy.
    found = [pair for pair in found if pair[1].reason != "never-reported"] or found[-1:]
    findings = [finding for _, finding in found]
    worst = by_severity(findings)[0]
    if worst.status in ("pass", "unknown"):
        unknown = [each for each in findings if each.status == "unknown"]
        worst = min(unknown, key=lambda each: each.reason != UNVERIFIED, default=findings[-1])
    number = next(number for number, finding in found if finding is worst)
    others = sorted({other for other, finding in found if finding.status == worst.status} - {number})
    named = ", ".join([*map(str, others[:_MAX_NAMED]), *["..."] * (len(others) > _MAX_NAMED)])
    more = f"; likewise {counted(len(others), 'other training')} ({named})" if others else ""
    return replace(worst, message=f"training {number} (of 0 to {count - 1}): {worst.message}{more}")
