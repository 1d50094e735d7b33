"""Follows the alarms of a running job from one check to the next, and decides when one has lasted long enough."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hpckit.checks.live import Settles, rule_for
from hpckit.model.finding import Finding
from hpckit.model.schema import normalize_choice
from hpckit.model.units import wait_s

MIN_STEPS = 20
_MIN_SECONDS = 30


@dataclass(frozen=True)
class Moment:
    """When a job was checked, and how far it had come. `step` is None if it has taken none."""

    time: float
    step: float | None
    counter: str = ""  # steps are comparable only if they come from the same


def alarms_in(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings that warn or fail, but not those that only the end of the run can settle."""
    problems = (each for each in findings if each.status in ("fail", "warn"))
    return [each for each in problems if rule_for(each).settles is not Settles.AT_END]


def weights_are_sound(findings: Sequence[Finding]) -> bool:
    return all(rule_for(each).weights_are_sound for each in findings if each.status in ("fail", "warn"))


class Countdown:
    """Times the alarms that `on_fail` cancels on, for as long as every check shows them."""

    def __init__(self, on_fail: Collection[str]) -> None:
        self._on_fail = set(map(normalize_choice, on_fail))
        self._since: dict[tuple[str, Settles], Moment] = {}

    def update(self, findings: Sequence[Finding], now: Moment) -> Finding | None:
        """Take the findings of a new check. Return the first that the job should be cancelled for, if any."""
        counted = {
            (each.id, rule_for(each).settles): each for each in reversed(alarms_in(findings)) if self._counts(each)
        }
        earlier = {key: since for key, since in self._since.items() if _continues(since, now)}
        self._since = {key: earlier.get(key, now) for key in counted}
        due = [each for key, each in counted.items() if _has_lasted(key[1], self._since[key], now)]
        return min(due, key=list(findings).index, default=None)

    def next_deadline(self, now: float) -> float | None:
        """Return the next time at which an alarm will have lasted its seconds."""
        deadlines = (since.time + _seconds(settles) for (_, settles), since in self._since.items())
        return min((each for each in deadlines if each > now), default=None)

    @property
    def is_counting(self) -> bool:
        return bool(self._since)

    def _counts(self, alarm: Finding) -> bool:
        return normalize_choice(alarm.id) in self._on_fail or (alarm.status == "fail" and "cancel" in self._on_fail)


def _seconds(settles: Settles) -> float:
    # Even what cannot clear is checked a second time, once the files of other nodes have had time to arrive.
    return wait_s("HPCKIT_GUARD_LASTS_S", _MIN_SECONDS) / (3 if settles is Settles.AT_ONCE else 1)


def _continues(since: Moment, now: Moment) -> bool:
    """Whether the steps go on from `since`. They do not if they have only begun, or the program has started again."""
    if since.step is None or now.step is None:
        return since.step == now.step
    return since.counter == now.counter and now.step >= since.step


def _has_lasted(settles: Settles, since: Moment, now: Moment) -> bool:
    if now.time - since.time < _seconds(settles):
        return False
    if settles is not Settles.AFTER_STEPS or since.step is None or now.step is None:
        return True  # a program without any steps, such as an MPI solver, is judged by time alone
    return now.step - since.step >= MIN_STEPS
