"""What happens when a job's Python starts."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType

from . import exits, imports, mpi_probe, stacks, stopping, used_files
from .recorder import recorder

_WRITES_BYTECODE = not sys.dont_write_bytecode  # as sitecustomize has decided for this rank


def attach() -> None:
    imports.provide_hpckit(sys.modules[__name__.rpartition(".")[0]])
    recorder.mark_descendants()
    stopping.protect_helpers()
    stopping.fail_when_stopped()
    if os.environ.get("HPCKIT_PROBE") == "0":
        return
    exits.watch()
    stacks.watch()
    mpi_probe.watch()
    used_files.watch()
    imports.when_imported("torch", _probe_torch)


def _probe_torch(torch: ModuleType) -> None:
    usual = sys.dont_write_bytecode
    sys.dont_write_bytecode = usual or not _WRITES_BYTECODE
    try:
        probe = importlib.import_module(".torch_probe", __package__)
    finally:
        sys.dont_write_bytecode = usual
    probe.attach(torch)
