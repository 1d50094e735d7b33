"""Counts the updates that a loss scaler skips, and knows when the gradients carry its scale."""

from __future__ import annotations

import math
import weakref
from typing import Any, Callable

from ...recorder import recorder
from .readings import Readings
from .weights import WeightWatch, is_due


class ScaleWatch:
    def __init__(self, readings: Readings, weights: WeightWatch) -> None:
        self._readings = readings
        self._weights = weights
        self._scaler: Callable[[], Any] | None = None  # a weak reference, while the gradients carry its scale
        self._begin_training()

    def end_training(self) -> None:
        self.before_exit()
        self._begin_training()

    def _begin_training(self) -> None:
        self._steps = self._last_step = self._skipped = self._last_skip = 0
        self._skipped_at_start, self._scale_at_skip = 0, 0.0
        self._scale: float | None = None
        # Since the scale last grew: the first skipped step, the skips, and the separate runs of them.
        self._fall = {"since": 0, "skips": 0, "runs": 0}

    def scaled(self, scaler: Any) -> None:
        self._scaler = weakref.ref(scaler)

    def unscaled(self) -> None:
        self._scaler = None

    @property
    def is_still_scaled(self) -> bool:
        return self._scaler is not None

    def scale_of_gradients(self) -> Any:
        """Take a snapshot of the scale that the gradients carry. A scaler that never steps may be undone by hand."""
        scaler = self._scaler and self._scaler()
        if scaler is None:
            return 1.0
        return self._readings.scalar(scaler._scale) if self._steps else None

    def stepped(self, current_scale: Any, step: int, overflow: Any) -> None:
        """Count an update under a loss scale. `overflow` is a snapshot, as a fused optimizer skips on the device."""
        self._scaler = None
        if self._readings.capturing():  # its replays are not counted
            return
        self._steps += step != self._last_step
        self._last_step, steps = step, self._steps
        is_routine = steps == 1 or is_due(step)
        if overflow is None or (isinstance(overflow, float) and not overflow and not is_routine):
            return
        scale = self._readings.scalar(current_scale)

        def report() -> None:
            if not isinstance(overflow, float) and float(overflow) and step != self._last_skip:
                self._weights.skipped_on_gpu()
            if scale is not None and math.isfinite(float(scale)):
                self._scale = float(scale)
                is_milestone = float(overflow) and self._count_skip(step, steps, self._scale)
                if is_milestone or steps == 1 or (is_routine and self._skipped):
                    self._record(step, steps)

        self._readings.once_arrived(report)

    def before_exit(self) -> None:
        if self._scale is not None:
            self._record(self._last_step, self._steps)

    def _count_skip(self, step: int, steps: int, scale: float) -> bool:
        """Count a skipped step, once for all optimizers. Returns whether the count is worth an event."""
        if step == self._last_skip:
            return False
        is_new_run = step > self._last_skip + 1
        self._skipped += 1
        if self._skipped == steps:  # the scaler is still finding its first scale
            self._skipped_at_start = steps
        else:
            if not self._fall["skips"] or (is_new_run and scale >= self._scale_at_skip > 0):
                self._fall = {"since": step, "skips": 0, "runs": 0}
            self._fall["skips"] += 1
            self._fall["runs"] += is_new_run
        self._last_skip, self._scale_at_skip = step, scale
        skips = self._fall["skips"] or self._skipped
        return skips % 8 == 0 and skips <= 64

    def _record(self, step: int, steps: int) -> None:
        counts = {"steps": steps, "skipped": self._skipped, "skipped_at_start": self._skipped_at_start}
        recorder.event("loss_scale", step=step, scale=self._scale, **counts, last_skip=self._last_skip, fall=self._fall)
