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
        # By a model's first parallel module: the id of its outermost module, and the hooks' handles.
        self._hooked: weakref.WeakKeyDictionary[Any, tuple[int, list[Any]]] = weakref.WeakKeyDictionary()

    def watch(self, optimizer: Any) -> None:
        """Hook the models of an optimizer, if they are parallel; again if they have been wrapped or compiled since."""
        firsts = set()
        for layers in self._modules.models_with(set(map(id, parameters_of(optimizer)))):
            first = next((layer for layer in layers if self._is_parallel(layer.module)), None)
            if first is None or id(first.module) in firsts:
                continue
            firsts.add(id(first.module))
            outermost, handles = self._hooked.get(first.module, (None, []))
            if outermost != id(layers[0].module):
                for handle in handles:
                    handle.remove()
                around = [layer.module for layer in layers[: layers.index(first) + 1] if _contains(layer, first)]
                self._hooked[first.module] = id(layers[0].module), self._hook(around)

    def _hook(self, chain: list[Any]) -> list[Any]:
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
        return handles


def _contains(outer: Layer, inner: Layer) -> bool:
    return not outer.name or f"{inner.name}.".startswith(f"{outer.name}.")
