"""Turns backward calls and optimizer calls into steps. A step is one update by the first optimizer."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from ...environment import world_size
from ...guard import guarded
from ...originals import time
from ...recorder import recorder
from .clipping import ClipWatch, gradient_norm
from .collectives import WaitClock
from .fingerprints import digest_batch, digest_rows
from .gradients import GradientWatch, Update
from .loss_scale import ScaleWatch
from .losses import MIN_CERTAIN_SCALE, BackwardPass, LossRules
from .modes import ModeWatch
from .modules import ModuleIndex
from .parameters import ParameterWatch
from .passes import PassLog
from .readings import Readings
from .samples import SampleCounter, StepData
from .schedules import ScheduleWatch
from .weights import WeightWatch, is_due

STEPS_WITH_BATCH_FINGERPRINTS = 8
_MIN_PHASE_STEPS = 8  # an optimizer that appears sooner works beside the first, as in a GAN
_POLLED_EVERY = 7  # steps, for the model's mode and the scheduler


def _no_optimizer() -> None:
    return None


class StepTracker:
    def __init__(self, torch: Any) -> None:
        self.readings = Readings(torch)
        self.samples = SampleCounter()
        self.waits = WaitClock(torch, self.readings)
        self.weights = WeightWatch(torch, self.readings)
        self.modules = ModuleIndex(torch)
        self.parameters = ParameterWatch(torch, self.readings, self.modules)
        self.modes = ModeWatch(torch)
        self.schedules = ScheduleWatch(torch)
        self.gradients = GradientWatch(torch, self.readings)
        self.scaling = ScaleWatch(self.readings)
        self.clipping = ClipWatch(torch, self.readings, self.gradients, self.scaling)
        self._log = PassLog(self.readings, self.gradients)
        self.loss_rules = LossRules()
        self._is_polled = True  # the step that is under way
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
        self._backward_calls = 0
        self._used_by_another = False  # the step's passes; they are the first optimizer's too if it follows at once

    def work_begins(self) -> None:
        """Start the first step's clock. Every later step begins where the one before ended."""
        if self._since is None:
            self._since = time.perf_counter(), None
            self.waits.take()

    def add_losses(self, losses: list[Any], scale: Any = None) -> None:
        """Add the losses of a pass that the hook on backward does not see."""
        self._log.add(losses, scale)

    def backward_starts(self, losses: list[Any], scale: Any, root: Any, retains_graph: bool) -> None:
        """Add a call of backward. It has no `losses` if it starts from activations. `root` is a loss's node."""
        self.back_propagating()
        backward = self._log.add(losses, scale) if losses else None
        if backward is not None:
            self.clipping.clips = backward.clips
            if not self._log.is_plain(root):
                backward.retains_graph, backward.loading_s = retains_graph, self.loading_s
                backward.unsynced = self.weights.is_unsynced()
                self._log.describe(backward, root, self._first())
        if self.gradients.watching:
            self.gradients.pass_starts(backward)

    def backward_ends(self, result: object) -> None:
        self.waits.backward_ends(result)
        if self.gradients.watching and not self.in_pipeline:
            self.gradients.pass_ends(with_weights=self._log.may_repeat)

    def back_propagating(self) -> None:
        if self._since is None:
            self.work_begins()
        if self._used_by_another:
            self._give_losses_to_other_optimizer()
        if self._backward_calls:  # the first is followed by an update, or by this
            recorder.note_progress()
        if self._is_polled:
            self.modes.pass_starts()
        self.samples.back_propagated()
        self._backward_calls += 1

    def update_starts(self, optimizer: Any) -> None:
        if self.gradients.watching:
            self.gradients.update_starts(optimizer)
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
        update = self.gradients.updated(optimizer) if self.gradients.watching else None
        if self._is_polled:
            self.modes.updated(optimizer, recorder.step + 1)
        if optimizer is self._first() or self._starts_new_phase(optimizer):
            if applied:
                self.weights.updated(optimizer)
            # If the gradients still carry a GradScaler's scale, the program undoes that one itself.
            self._end_step(optimizer, None if self.scaling.is_still_scaled else update)
            if applied and recorder.step >= self.parameters.due:
                self._survey(optimizer)
        else:
            self.weights.another_updated(optimizer)
            if self._log.passes and not self.in_pipeline:
                self._used_by_another = True  # which may only have preconditioned the gradients, as K-FAC does
            else:
                self._give_losses_to_other_optimizer()
        self.in_pipeline = False

    @guarded
    def _survey(self, optimizer: Any) -> None:
        optimizers = [optimizer, *(each for each in self._others if each is not optimizer)]
        models = self.parameters.survey(optimizers)
        self.modes.find_models(optimizers, models)

    def _give_losses_to_other_optimizer(self) -> None:
        if self._log.passes:
            self.samples.another_optimizer_stepped()
        if (self._log.passes or self._losses_in_last_step > 1) and not self._competing:
            self._competing = True
            recorder.event("competing_losses")  # as in a GAN, whose loss need not fall
        self._log.passes, self._backward_calls, self._used_by_another = [], 0, False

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
        if recorder.step:
            recorder.event("new_optimizer", step=recorder.step + 1)
        self._first = weakref.ref(optimizer)
        return True

    def _end_step(self, optimizer: Any, update: Update | None) -> None:
        step = recorder.step = recorder.step + 1
        passes, backward_calls, averaged = self._log.take(), self._backward_calls, self.in_pipeline
        self._losses_in_last_step = len(passes[0].losses) if len(passes) == 1 else len(passes)
        self._backward_calls, self._used_by_another = 0, False
        # L-BFGS evaluates one batch many times; its step() returns the first of those losses.
        if type(optimizer).__name__ == "LBFGS":
            passes, backward_calls, update = passes[:1], 1, None
        lr = self.readings.scalar(optimizer.param_groups[0].get("lr"))
        data = self.samples.take(backward_calls, averaged)
        began, ended = self._since, (time.perf_counter(), self.readings.mark())
        waits, loading_s = self.waits.take(), self.loading_s
        self._since, self.loading_s = ended, 0.0
        timestamp = time.time()

        def report(arrived: bool) -> None:
            row = {"source": "probe", "step": step, "timestamp": timestamp, "samples": data.samples}
            row.update(_times(began, ended, waits), data_time_s=round(loading_s, 7) or None)
            if arrived:
                row.update(self._loss_and_norm(step, passes, update, averaged), lr=None if lr is None else float(lr))
            recorder.metric({name: value for name, value in row.items() if value is not None})
            if arrived and step <= STEPS_WITH_BATCH_FINGERPRINTS and (data.from_loaders or data.into_model):
                losses = sum(len(each.losses) for each in passes)
                recorder.event("batch", step=step, passes=losses, **_fingerprints(data))

        self.readings.when_arrived(report, now=self.gradients.is_urgent)
        self.gradients.step_ended(optimizer, self.loss_rules.needs_gradients)
        self.weights.step_ended()
        if self._is_polled and self.schedules.schedules:
            self.schedules.poll(optimizer, data)
        self._is_polled = step < 2 or step % _POLLED_EVERY == 0
        for listener in tuple(self.after_step):
            listener(data)

    def _loss_and_norm(
        self, step: int, passes: list[BackwardPass], update: Update | None, averaged: bool
    ) -> dict[str, float | None]:
        if averaged or not passes:
            values = [value for each in passes if (value := each.value()) is not None]
            return {"loss": sum(values) / len(values) if values and len(values) == len(passes) else None}
        flow = update.flow if update else None
        summing_ranks = world_size() if flow and not self.weights.has_wrapped_a_model else 1
        loss, clips = self.loss_rules.loss(step, passes, flow, summing_ranks), passes[-1].clips
        if not clips or loss is None:
            return {"loss": loss}
        by_hand = self.loss_rules.divisor if flow and not flow.changed_before_operation else 1.0
        if by_hand >= MIN_CERTAIN_SCALE:
            self.clipping.judge(step, clips[-1], by_hand)
        return {"loss": loss, "grad_norm": gradient_norm(clips, by_hand)}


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
