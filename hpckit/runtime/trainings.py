"""Marks where one training of a process ends and the next begins, as in cross-validation or a loop over seeds."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, NamedTuple

from .originals import time
from .recorder import recorder

_MAX_TRAININGS = 1000
_MIN_REPORTS = 3
_LABELS = ("fold", "trial")
_FALLEN_SHARE, _RESET_SHARE = 0.7, 0.85  # of the first loss, as for printed steps


class Moment(NamedTuple):
    """A point in this process's rows, by their timestamps, and in its log."""

    time: float
    log_bytes: int | None
    step: int


def now() -> Moment:
    return Moment(time.time(), recorder.log_bytes(), recorder.step)


def begin(since: Moment) -> bool:
    """Count steps from 1 again, and give the new training all that was reported `since`. Returns whether it did."""
    if recorder.training + 1 >= _MAX_TRAININGS:
        return False
    _switch(recorder.training + 1, 0)
    recorder.event("new_training", since=since.time, counted_from=time.time(), log_bytes=since.log_bytes)
    return True


def resume(training: int, step: int) -> None:
    """Go back to an earlier training. Those since were only interludes in it, such as a linear evaluation."""
    _switch(training, step)
    recorder.event("training_resumed", training=training, counted_from=time.time())


def _switch(training: int, step: int) -> None:
    for callback in recorder.on_new_training:
        callback()
    recorder.training, recorder.step = training, step


class _Report(NamedTuple):
    position: tuple[float, float]  # the epoch and the step
    loss: float
    labels: list[Any]


class LoggedLosses:
    """Finds a new training in the losses given to `hpckit.log`, where the probe sees no optimizer."""

    def __init__(self) -> None:
        self.went_back: Moment | None = None  # when the steps last returned to their start
        self._first: _Report | None = None
        self._recent: deque[_Report] = deque(maxlen=_MIN_REPORTS)
        self._candidate: tuple[_Report, Moment] | None = None

    def add(self, row: dict[str, Any]) -> None:
        """Look at a row that is about to be recorded."""
        loss = row.get("loss", row.get("train_loss", row.get("train/loss")))
        step = None if "_default_step" in row else row.get("step", row.get("global_step"))
        if loss is None or row["split"] != "train" or (step is None and "epoch" not in row):
            return
        report = _Report((row.get("epoch", -1.0), step or 0.0), loss, [row.get(name) for name in _LABELS])
        candidate, self._candidate = self._candidate, None
        # A single report that goes back may be a summary, with the epoch's number as its step.
        if candidate and candidate[0].position <= report.position <= self._recent[-1].position:
            self._recent.clear()
            self._recent.append(candidate[0])
            if not recorder.step and begin(candidate[1]):
                self._first = candidate[0]
        if self._first is None:
            self._first = report
        elif report.position <= self._first.position < self._recent[-1].position:
            self.went_back = now()._replace(time=row["timestamp"])
            if self._starts_over(report, self._first):
                self._candidate = report, self.went_back
                return
        self._recent.append(report)

    def _starts_over(self, report: _Report, first: _Report) -> bool:
        """Say whether steps that have gone back begin a training, and not an epoch or a second phase."""
        last = self._recent[-1]
        if report.labels != last.labels:
            return True
        before = sorted(each.loss for each in self._recent)[len(self._recent) // 2]
        if report.loss == first.loss != last.loss or not math.isfinite(before + last.loss):
            return math.isfinite(report.loss)
        if 0 <= report.position[0] < last.position[0]:  # the epochs start again too
            return not report.loss < min(_RESET_SHARE * first.loss, (first.loss + before) / 2)
        return 0 <= before < _FALLEN_SHARE * first.loss and report.loss > (first.loss + before) / 2


logged_losses = LoggedLosses()
