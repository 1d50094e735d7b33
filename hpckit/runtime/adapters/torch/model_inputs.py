"""Sees what goes into a model that FSDP or parallelize_module has changed in place, and that no DDP wraps."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from .modules import Layer, ModuleIndex
from .optimizers import parameters_of
from .untraced import untraced


class InputWatch:
    def __init__(
        self, modules: ModuleIndex, is_parallel: Callable[[Any], bool], on_inputs: Callable[[Any, Any], None]
    ) -> None:
        self._modules = modules
        self._is_parallel = is_parallel
        self._on_inputs = on_inputs
        self._hooked: weakref.WeakSet[Any] = weakref.WeakSet()

    def watch(self, optimizer: Any) -> None:
        """Hook the models of an optimizer, if they are parallel."""
        for layers in self._modules.models_with(set(map(id, parameters_of(optimizer)))):
            first = next((layer for layer in layers if self._is_parallel(layer.module)), None)
            if first is not None and first.module not in self._hooked:
                self._hooked.add(first.module)
                around = layers[: layers.index(first) + 1]
                self._hook([layer.module for layer in around if _contains(layer, first)])

    def _hook(self, chain: list[Any]) -> None:
        """Hook modules that lie one inside another, and keep the outermost that is called: it may be none of them."""
        handles: list[Any] = []

        def hook_at(depth: int) -> Callable[..., None]:
            def forward_starts(module: Any, args: Any, kwargs: Any) -> None:
                while len(handles) > depth + 1:
                    handles.pop().remove()
                self._on_inputs(args, kwargs)

            return untraced(forward_starts, dispensable=True)

        for depth, module in enumerate(chain):
            # First, before FSDP casts the inputs or a style makes DTensors of them.
            handles.append(module.register_forward_pre_hook(hook_at(depth), prepend=True, with_kwargs=True))


def _contains(outer: Layer, inner: Layer) -> bool:
    return not outer.name or f"{inner.name}.".startswith(f"{outer.name}.")
