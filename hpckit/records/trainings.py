"""Splits the records of processes that trained several models one after another, as in cross-validation."""

import math
from dataclasses import dataclass, field, replace
from itertools import groupby

from hpckit.records import data_events, training_events
from hpckit.records import events as ev
from hpckit.records.processes import Interpreter, Process, Span

_NO_ROWS = Span(start=math.inf)
# What these say holds for one training. All other events hold for the whole process.
_OF_ONE_TRAINING = frozenset(
    {ev.Weights, ev.Saved, ev.Batch, ev.Traffic, ev.CompetingLosses, ev.Recipe, ev.Topology}
    | {kind for kind in ev.EVENT_TYPES.values() if kind.__module__ in (data_events.__name__, training_events.__name__)}
) - {data_events.CheckpointLoad, training_events.LossNotRecorded, training_events.Trial}


@dataclass
class _Part:
    """One training of one process."""

    log_bytes: int | None  # what its log had before
    spans: dict[int, Span] = field(default_factory=dict)  # by the index of the interpreter
    events: list[ev.Event] = field(default_factory=list)

    def of_kind(self, kind: type[ev.AnyEvent]) -> list[ev.AnyEvent]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def first_weights(self) -> ev.Fingerprint | None:
        # torch.distributed.checkpoint takes an empty step before it loads the weights.
        step = next((update.step for update in self.of_kind(data_events.FirstUpdate)), 0)
        return next((each.optimizer for each in self.of_kind(ev.Weights) if each.step == step), None)

    def has_reached(self, weights: ev.Fingerprint) -> bool:
        sampled: list[ev.Weights | ev.Saved] = [*self.of_kind(ev.Weights), *self.of_kind(ev.Saved)]
        digests = {each.optimizer.digest for each in sampled if each.step and each.optimizer}
        return weights.digest in digests and not self.began_with(weights)

    def began_with(self, weights: ev.Fingerprint) -> bool:
        return self.first_weights is not None and self.first_weights.digest == weights.digest


class Trainings:
    """The trainings of a run, numbered from 0 through its attempts."""

    def __init__(self, processes: list[Process]) -> None:
        self._processes = processes
        self._parts: dict[int, dict[int, _Part]] = {}  # by the process's id, and by number
        if any(map(_may_have_several, processes)):
            self._number_parts()
        self.count = 1 + max((number for parts in self._parts.values() for number in parts), default=0)

    def _number_parts(self) -> None:
        earlier: dict[int, _Part] = {}
        for _, of_attempt in groupby(self._processes, lambda process: process.attempt):
            parts = {id(process): _parts_of(process) for process in of_attempt}
            trainers = [own for own in parts.values() if own[0].first_weights or len(own) > 1]
            longest = max(trainers or parts.values(), key=len)
            first = _first_number(longest[0], earlier)
            self._parts |= {key: dict(enumerate(own, first)) for key, own in parts.items()}
            earlier |= dict(enumerate(longest, first)) if trainers or not earlier else {}

    @property
    def main(self) -> int:
        """The training that stands for the run: the latest attempt's last, unless only some ranks took part in it."""
        latest = [each for each in self._processes if each.attempt == self._processes[-1].attempt]
        numbers = [number for process in latest for number in self._parts.get(id(process), (0,))]
        return max(set(numbers), key=lambda number: (numbers.count(number), number), default=0)

    def processes(self, number: int) -> list[Process]:
        """Return all processes, with only the events and rows of one training."""
        if not self._parts:
            return self._processes
        return [_in_training(process, self._parts[id(process)], number) for process in self._processes]


def _may_have_several(process: Process) -> bool:
    trainers = [each for each in process.interpreters if each.last(ev.Training)]
    return len(trainers) > 1 or bool(process.last(ev.NewTraining))


def _parts_of(process: Process) -> list[_Part]:
    parts = [_Part(0)]
    for index, interpreter in enumerate(process.interpreters):
        first, *later = _split(index, interpreter)
        if _is_another_program(parts[-1], first, interpreter):
            parts.append(first)
        else:
            parts[-1].spans |= first.spans
            parts[-1].events += first.events
        parts += later
    return parts


def _split(index: int, interpreter: Interpreter) -> list[_Part]:
    parts = [_Part(interpreter.start.log_bytes, {index: Span()})]
    for event in interpreter.all_events:
        if isinstance(event, ev.NewTraining):
            parts[-1].spans[index] = replace(parts[-1].spans[index], end=event.since)
            parts.append(
                _Part(event.log_bytes, {index: Span(event.since, uncounted=((event.since, event.counted_from),))})
            )
        elif isinstance(event, ev.TrainingResumed) and event.training + 1 < len(parts):
            del parts[event.training + 1 :]
            span = parts[-1].spans[index]
            parts[-1].spans[index] = Span(span.start, uncounted=(*span.uncounted, (span.end, event.counted_from)))
        else:
            parts[-1].events.append(event)
    return parts


def _is_another_program(earlier: _Part, part: _Part, interpreter: Interpreter) -> bool:
    """Say whether `b.py` in `a.py && b.py` trains a model of its own. An earlier release recorded too little."""
    before, weights = earlier.first_weights, part.first_weights
    if not before or not weights or interpreter.start.log_bytes is None or earlier.has_reached(weights):
        return False
    hands_over = bool(earlier.of_kind(data_events.CheckpointWrite)) and bool(part.of_kind(data_events.CheckpointLoad))
    would_show = before.shapes == weights.shapes and bool(earlier.of_kind(ev.Saved))  # that it loaded those weights
    return earlier.began_with(weights) or would_show or not hands_over


def _first_number(part: _Part, earlier: dict[int, _Part]) -> int:
    """Find which training an attempt begins with: the one that it resumes or repeats, or else the next."""
    last, weights = max(earlier, default=0), part.first_weights
    if not weights or not last:
        return last
    for is_origin in (_Part.has_reached, _Part.began_with):
        if numbers := [number for number, each in earlier.items() if is_origin(each, weights)]:
            return max(numbers)
    return last if part.of_kind(data_events.CheckpointLoad) else last + 1


def _in_training(process: Process, parts: dict[int, _Part], number: int) -> Process:
    part = parts.get(number, _Part(None))
    own = set(map(id, part.events))
    interpreters = [
        replace(
            each,
            all_events=[event for event in each.all_events if type(event) not in _OF_ONE_TRAINING or id(event) in own],
            span=part.spans.get(index, _NO_ROWS),
        )
        for index, each in enumerate(process.interpreters)
    ]
    return replace(process, interpreters=interpreters, trainings={key: each.log_bytes for key, each in parts.items()})
