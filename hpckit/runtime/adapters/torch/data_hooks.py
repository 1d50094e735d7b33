"""Hooks on the ways by which a batch reaches a model: DataLoaders, DDP and pipeline schedules."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ...guard import observe
from ...imports import when_imported
from ...originals import time
from ...recorder import recorder
from .fingerprints import arrays_in, sample_batch
from .samples import Batch
from .steps import STEPS_WITH_BATCH_FINGERPRINTS, StepTracker
from .untraced import untraced

_MAX_FINGERPRINTS = 2048  # a program that takes no steps never gets past the first few


class DataHooks:
    def __init__(self, torch: Any, steps: StepTracker) -> None:
        self._torch = torch
        self._steps = steps
        self._samples = steps.samples
        self._fingerprints = 0
        self._fetch_began = 0.0
        self._stages: list[int] = []
        self.installers = (self.hook_loaders, self.hook_models, self.hook_pipelines)

    def _describe(self, data: Any) -> Batch:
        first = data[0] if type(data) in (list, tuple) and data else data
        if type(first) is not self._torch.Tensor or not first.dim():
            first = next(arrays_in(data), None)
        wanted = recorder.step < STEPS_WITH_BATCH_FINGERPRINTS and self._fingerprints < _MAX_FINGERPRINTS
        sample = sample_batch(self._steps.readings, data) if wanted and self._torch.is_grad_enabled() else []
        self._fingerprints += bool(sample)
        return Batch(None if first is None else int(first.shape[0]), sample)

    def hook_loaders(self) -> None:
        iterator = self._torch.utils.data.dataloader._BaseDataLoaderIter
        observe(iterator, "_reset", before=untraced(self._pass_starts))
        observe(iterator, "_next_index", after=untraced(self._indices_drawn))
        observe(iterator, "__next__", untraced(self._fetch_starts), untraced(self._fetch_ends))

    def _pass_starts(self, iterator: Any, *args: Any, **kwargs: Any) -> None:
        self._samples.restarted(iterator)

    def _indices_drawn(self, indices: Any, iterator: Any) -> None:
        # Exact whatever the collate function makes of a batch. An iterable data set draws only placeholders.
        if iterator._auto_collation and iterator._dataset_kind == 0 and not isinstance(indices, BaseException):
            self._samples.requested(iterator, len(indices))

    def _fetch_starts(self, iterator: Any) -> None:
        if not recorder.step:
            self._steps.work_begins()
        self._fetch_began = time.perf_counter()

    def _fetch_ends(self, data: Any, iterator: Any) -> None:
        self._steps.loading_s += time.perf_counter() - self._fetch_began
        recorder.note_progress()
        if isinstance(data, BaseException):
            self._samples.exhausted(iterator)
        else:
            self._samples.fetched(iterator, self._describe(data), self._torch.is_grad_enabled())

    def hook_models(self) -> None:
        observe(
            self._torch.nn.parallel.DistributedDataParallel,
            "forward",
            before=untraced(self._forward_starts, dispensable=True),
        )

    def _forward_starts(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        if not self._torch.is_grad_enabled():
            recorder.note_progress()
        elif not self._steps.in_pipeline:
            if not recorder.step:
                self._steps.work_begins()
            self._samples.forwarded(self._describe([*args, *kwargs.values()]))

    def hook_pipelines(self) -> None:
        when_imported("torch.distributed.pipelining.schedules", self._hook_schedules)

    def _hook_schedules(self, schedules: ModuleType) -> None:
        for schedule in (schedules.PipelineScheduleSingle, schedules.PipelineScheduleMulti):
            observe(schedule, "step", before=untraced(self._schedule_starts))
        # Not at backward: a zero-bubble schedule goes through autograd.grad instead.
        observe(schedules._PipelineSchedule, "_compute_loss", after=untraced(self._loss_computed))

    def _schedule_starts(self, schedule: Any, /, *args: Any, target: Any = None, **kwargs: Any) -> None:
        recorder.note_progress()
        if not schedule._has_backward:
            return
        stages = getattr(schedule, "_stages", None) or [schedule._stage]
        if self._stages != [stage.stage_index for stage in stages]:
            self._stages = [stage.stage_index for stage in stages]
            recorder.event("pipeline", stages=self._stages)
        self._steps.in_pipeline = True
        self._samples.forwarded(self._describe([*args, target]))
        self._steps.back_propagating()

    def _loss_computed(self, loss: Any, schedule: Any, *args: Any, **kwargs: Any) -> None:
        if schedule._has_backward and self._steps.in_pipeline and not isinstance(loss, BaseException):
            self._steps.add_losses([loss])
