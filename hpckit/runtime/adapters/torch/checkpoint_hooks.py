"""Hooks on saving checkpoints."""

from __future__ import annotations

from typing import Any

from ...guard import observe
from .steps import StepTracker
from .training_hooks import observe_operator
from .untraced import untraced


class CheckpointHooks:
    def __init__(self, torch: Any, steps: StepTracker) -> None:
        self._torch = torch
        self._steps = steps
        self.installers = (self._hook_saving,)

    def _hook_saving(self) -> None:
        torch = self._torch
        saving = untraced(lambda *args, **kwargs: self._steps.saving())
        observe(torch.optim.Optimizer, "state_dict", before=saving)
        observe_operator(torch.serialization, "save", saving)
        torch.save = torch.serialization.save
