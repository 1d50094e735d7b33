"""Attaches the probe to a job's Python as it starts."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from types import ModuleType

from . import exits, imports, stacks, stopping, used_files
from .adapters import mpi
from .environment import RUNTIME_DIRECTORY
from .recorder import recorder

_WRITES_BYTECODE = not sys.dont_write_bytecode  # as sitecustomize has decided for this rank


def attach() -> None:
    _protect_bytecode("", "startup", "adapters")
    imports.provide_hpckit(sys.modules[__name__.rpartition(".")[0]])
    recorder.mark_descendants()
    stopping.protect_helpers()
    stopping.fail_when_stopped()
    if os.environ.get("HPCKIT_PROBE") == "0":
        return
    exits.watch()
    stacks.watch()
    mpi.watch()
    used_files.watch()
    imports.when_imported("torch", _probe_torch)


def _probe_torch(torch: ModuleType) -> None:
    usual = sys.dont_write_bytecode
    sys.dont_write_bytecode = usual or not _WRITES_BYTECODE
    try:
        probe = importlib.import_module(".adapters.torch.probe", __package__)
    finally:
        sys.dont_write_bytecode = usual
    _protect_bytecode("adapters/torch")
    probe.attach(torch)


def _protect_bytecode(*directories: str) -> None:
    """Remove write access for others: Python makes `__pycache__` by the umask, and its files run in every rank."""
    for directory in directories:
        cache = os.path.join(RUNTIME_DIRECTORY, directory, "__pycache__")
        with contextlib.suppress(OSError):
            mode = os.stat(cache).st_mode
            if mode & 0o022:
                os.chmod(cache, mode & ~0o022)
