"""Records what `compare` needs beyond the metrics: the optimizer, BatchNorm's scope, and the code."""

from __future__ import annotations

import os
import sys
import weakref
import zlib
from typing import Any

from ...environment import RUNTIME_DIRECTORY, env_int
from ...guard import guarded, observe
from ...recorder import recorder
from .untraced import untraced

_MAX_FILES = 300
_NOT_SETTINGS = ("lr", "initial_lr", "foreach", "fused", "capturable", "differentiable")


class RecipeWatch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._norms: weakref.WeakSet[Any] = weakref.WeakSet()

    def hook_batch_norms(self) -> None:
        """Track BatchNorm layers as they are made, since a program without DDP never shows its model."""
        layer = self._torch.nn.modules.batchnorm._BatchNorm
        for made_by in ("__init__", "__setstate__"):  # a copy, or a loaded model, is not constructed
            observe(layer, made_by, after=untraced(self._norm_made, dispensable=True))

    def _norm_made(self, result: object, layer: Any, /, *args: Any, **kwargs: Any) -> None:
        self._norms.add(layer)

    def first_step(self, optimizer: Any) -> None:
        group = optimizer.param_groups[0]
        settings = {
            name: group.get(name)
            for name in getattr(optimizer, "defaults", ())
            if name not in _NOT_SETTINGS and _is_plain(group.get(name))
        }
        code = None if env_int("RANK") else guarded(_own_files)()  # one reader is enough for a shared file system
        recorder.event(
            "recipe", optimizer=type(optimizer).__name__, settings=settings, batch_norm=self._batch_norm(), code=code
        )

    def _batch_norm(self) -> str | None:
        """Return whose samples the trained BatchNorm layers take their statistics over: `rank` or `job`."""
        used = [
            layer
            for layer in list(self._norms)
            if layer.training and getattr(getattr(layer, "weight", None), "grad", None) is not None
        ]
        if not used:
            return None
        return "job" if any("Sync" in type(layer).__name__ for layer in used) else "rank"


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, (tuple, list)) else isinstance(value, (int, float))


def _own_files() -> dict[str, int]:
    """Checksum each imported file beside the program or in the working directory, by its relative path."""
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    roots = [os.path.join(each, "") for each in (os.getcwd(), os.path.dirname(os.path.abspath(main or "x")))]
    not_the_programs = tuple(os.path.join(each, "") for each in (RUNTIME_DIRECTORY, os.path.dirname(os.__file__)))
    # Not getattr, which a lazy module would answer by importing.
    files = {vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys)}
    checksums: dict[str, int] = {}
    for path in sorted(os.path.abspath(file) for file in files if isinstance(file, str) and file.endswith(".py")):
        root = next((root for root in reversed(roots) if path.startswith(root)), None)
        installed = "-packages" + os.sep in path or path.startswith(not_the_programs)
        if root and not installed and len(checksums) < _MAX_FILES and os.path.isfile(path):
            with open(path, "rb") as file:
                checksums[path[len(root) :]] = zlib.crc32(file.read())
    return checksums
