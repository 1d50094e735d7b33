"""Turns backward calls and optimizer calls into steps. A step is one update by the first optimizer."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from ...originals import time
from ...recorder import recorder
from .collectives import WaitClock
from .fingerprints import digest_batch, digest_rows
from .readings import Readings
from .samples import SampleCounter, StepData
from .weights import WeightWatch, is_due

STEPS_WITH_BATCH_FINGERPRINTS = 8
_MIN_PHASE_STEPS = 8  # an optimizer that appears sooner works beside the first, as in a GAN


def _no_optimizer() -> None:
    return None


class StepTracker:
    def __init__(self, torch: Any) -> None:
        self.readings = Readings(torch)
        self.samples = SampleCounter()
        self.waits = WaitClock(torch, self.readings)
        self.weights = WeightWatch(torch, self.readings)
        self.in_pipeline = False  # a schedule computes the losses, and they are averaged
        self.loading_s = 0.0
        # Listeners must be `guarded`. One that has seen enough removes itself, and then costs nothing.
        self.before_update: list[Callable[[Any], None]] = []  # get the optimizer that counts steps
        self.after_step: list[Callable[[StepData], None]] = []
        self._first: Callable[[], Any] = _no_optimizer  # weak references to optimizers
        self._displaced: Callable[[], Any] = _no_optimizer
        self._losses_in_last_step = 0
        self._others: weakref.WeakSet[Any] = weakref.WeakSet()
        self._competing = False
        self._since: tuple[float, Any] | None = None  # on the host's clock, and as a mark
        self._losses: list[tuple[Any, Any]] = []  # snapshots of a loss and of the scale that it carries
        self._backward_calls = 0
        self._used_by_another = False  # those losses; they are the first optimizer's too if it follows at once

    def work_begins(self) -> None:
        """Start the first step's clock. Every later step begins where the one before ended."""
        if self._since is None:
            self._since = time.perf_counter(), None
            self.waits.take()

    def add_losses(self, losses: list[Any], scale: Any = None) -> None:
        if len(self._losses) < 100_000:  # a program may back-propagate for ever and have no optimizer
            scale_now = 1.0 if scale is None else self.readings.scalar(scale)
            for loss in losses:
                self._losses.append((self.readings.scalar(loss), scale_now))

    def back_propagating(self) -> None:
        if self._since is None:
            self.work_begins()
        if self._used_by_another:
            self._give_losses_to_other_optimizer()
        if self._backward_calls:  # the first is followed by an update, or by this
            recorder.note_progress()
        self.samples.back_propagated()
        self._backward_calls += 1

    def update_starts(self, optimizer: Any) -> None:
        if self._first() not in (None, optimizer):
            return
        if is_due(recorder.step):
            self.weights.update_starts(optimizer, other_optimizers=bool(self._others))
        for listener in tuple(self.before_update):
            listener(optimizer)

    def optimizer(self) -> Any:
        """Return the optimizer that counts steps; None before the first step."""
        return self._first()

    def saving(self) -> None:
        if (optimizer := self._first()) is not None:
            self.weights.saving(optimizer)

    def updated(self, optimizer: Any, applied: bool) -> None:
        recorder.note_progress()
        if optimizer is self._first() or self._starts_new_phase(optimizer):
            if applied:
                self.weights.updated(optimizer)
            self._losses_in_last_step = len(self._losses)
            self._end_step(optimizer)
            self._forget_backward()
        else:
            self.weights.another_updated(optimizer)
            if self._losses and not self.in_pipeline:
                self._used_by_another = True  # which may only have preconditioned the gradients, as K-FAC does
            else:
                self._give_losses_to_other_optimizer()
        self.in_pipeline = False

    def _give_losses_to_other_optimizer(self) -> None:
        if self._losses:
            self.samples.another_optimizer_stepped()
        if (self._losses or self._losses_in_last_step > 1) and not self._competing:
            self._competing = True
            recorder.event("competing_losses")  # as in a GAN, whose loss need not fall
        self._forget_backward()

    def _forget_backward(self) -> None:
        self._losses, self._backward_calls, self._used_by_another = [], 0, False

    def _starts_new_phase(self, optimizer: Any) -> bool:
        """Make a new optimizer with a loss of its own the one that counts steps, unless the one before it goes on."""
        first = self._first()
        if first is not None and optimizer is self._displaced():
            self._others.add(first)
            self._displaced = _no_optimizer
        elif first is not None:
            own_loss = self._backward_calls and not self._used_by_another
            if optimizer in self._others or not own_loss or recorder.step < _MIN_PHASE_STEPS:
                self._others.add(optimizer)
                return False
            self._displaced = self._first
        self._first = weakref.ref(optimizer)
        return True

    def _end_step(self, optimizer: Any) -> None:
        recorder.step += 1
        # L-BFGS evaluates one batch many times; its step() returns the first of those losses.
        repeats = type(optimizer).__name__ == "LBFGS"
        losses, averaged = self._losses[:1] if repeats else self._losses, self.in_pipeline
        lr = self.readings.scalar(optimizer.param_groups[0].get("lr"))
        data = self.samples.take(1 if repeats else self._backward_calls, self.in_pipeline)
        began, ended = self._since, (time.perf_counter(), self.readings.mark())
        waits, loading_s = self.waits.take(), self.loading_s
        self._since, self.loading_s = ended, 0.0
        step = recorder.step
        timestamp = time.time()

        def report(arrived: bool) -> None:
            row = {"source": "probe", "step": step, "timestamp": timestamp, "samples": data.samples}
            row.update(_times(began, ended, waits), data_time_s=round(loading_s, 7) or None)
            if arrived:
                row.update(loss=_combine(losses, averaged), lr=None if lr is None else float(lr))
            recorder.metric({name: value for name, value in row.items() if value is not None})
            if arrived and step <= STEPS_WITH_BATCH_FINGERPRINTS and (data.from_loaders or data.into_model):
                recorder.event("batch", step=step, passes=len(losses), **_fingerprints(data))

        self.readings.when_arrived(report)
        for listener in tuple(self.after_step):
            listener(data)


def _fingerprints(data: StepData) -> dict[str, int | None]:
    return {
        "loader": digest_batch(data.from_loaders),
        "model": digest_batch(data.into_model),
        "loader_rows": digest_rows(data.from_loaders),
        "model_rows": digest_rows(data.into_model),
    }


def _times(began: tuple[float, Any] | None, ended: tuple[float, Any], waits: list[Any] | None) -> dict[str, float]:
    if began is None:
        return {}
    marked_s = Readings.seconds_between(began[1], ended[1])
    times = {"step_time_s": round(marked_s or ended[0] - began[0], 7)}
    if marked_s and waits is not None:
        waited = [Readings.seconds_between(*wait) for wait in waits]
        if None not in waited:
            times["own_time_s"] = round(max(marked_s - sum(filter(None, waited)), 0), 7)
    return times


def _combine(losses: list[tuple[Any, Any]], averaged: bool) -> float | None:
    total = 0.0
    for loss, scale in losses:
        if loss is None or scale is None or float(scale) == 0:
            return None
        total += float(loss) / float(scale)
    return (total / len(losses) if averaged else total) if losses else None
