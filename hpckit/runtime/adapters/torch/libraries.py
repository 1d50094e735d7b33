"""Loads the adapter of each training library that the program imports, and gives it the parts of the probe."""

from __future__ import annotations

import sys
from functools import partial
from types import ModuleType
from typing import Any, Callable

from ...imports import load_adapter, when_imported
from .data_hooks import DataHooks
from .steps import StepTracker
from .training_hooks import TrainingHooks

_ADAPTERS = {"deepspeed": "deepspeed", "megatron.core": "megatron", "torchtitan": "torchtitan", "trl": "trl"}
_SHARDING_LIBRARIES = ("deepspeed", "megatron", "fairscale", "colossalai")
_is_in_use: dict[str, Callable[[], bool]] = {}  # by adapter


class Libraries:
    """An adapter is a module with `attach(libraries)`, which returns a function that says whether it is in use."""

    def __init__(self, torch: Any, steps: StepTracker, training: TrainingHooks, data: DataHooks) -> None:
        self.torch, self.steps, self.training, self.data = torch, steps, training, data

    def hook(self) -> None:
        for module, adapter in _ADAPTERS.items():
            when_imported(module, partial(self._attach, adapter))

    def _attach(self, name: str, module: ModuleType) -> None:
        _is_in_use[name] = load_adapter(name).attach(self)

    def count(self, column: str, number: int) -> None:
        """Add to the step's `samples` or `tokens`, in place of what the probe would count."""
        self.steps.stated[column] = self.steps.stated.get(column, 0) + number

    def stage_called(self, args: Any, kwargs: Any) -> None:
        """Note the inputs of a pipeline's first stage, which runs several forward passes before a backward pass."""
        if self.data.model_called(args, kwargs):
            self.steps.samples.back_propagated()


def may_shard() -> bool:
    """Whether a library may have split the parameters. Accelerate and PEFT import those that are installed."""
    return any(name not in _is_in_use or _is_in_use[name]() for name in _SHARDING_LIBRARIES if name in sys.modules)


class Quotient:
    """A sum of snapshots over another, which `float()` can read once they have arrived."""

    def __init__(self, parts: list[Any], divisors: list[Any]) -> None:
        self._parts, self._divisors = parts, divisors

    def __float__(self) -> float:
        return sum(map(float, self._parts)) / (sum(map(float, self._divisors)) or 1)


def quotient(parts: list[Any], divisors: list[Any]) -> Quotient | None:
    """Return None if there is nothing to add up, or a snapshot could not be taken."""
    return Quotient(parts, divisors) if parts and all(each is not None for each in (*parts, *divisors)) else None
