"""`hpckit.init` and `hpckit.log`: the optional calls for a training program."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from . import trial
from .environment import world_size
from .gpus import assigned_gpu
from .originals import time
from .recorder import recorder
from .trainings import logged_losses

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_RESERVED = ("run", "attempt", "rank", "source", "timestamp")
_warned: set[str] = set()


def init(backend: str | None = None) -> Any:
    """Choose this rank's device and join the process group.

    Without a launcher the world is this one process, so the same program runs under plain `python`. Calling it
    again does no harm.

    Args:
        backend: The backend of torch.distributed. The default is NCCL on GPUs and gloo on CPUs.

    Returns:
        This rank's `torch.device`.

    Raises:
        RuntimeError: Under launcher `per-node`, if the program has not set RANK.
    """
    import torch
    import torch.distributed as dist

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", assigned_gpu(torch))
        torch.cuda.set_device(device)
    if dist.is_initialized():
        return device
    backend = backend or ("nccl" if device.type == "cuda" else "gloo")
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    elif "NNODES" in os.environ and world_size() > 1:
        raise RuntimeError(
            "hpckit.init() found no RANK: under launcher per-node the program starts its own ranks. "
            "Set RANK, WORLD_SIZE and LOCAL_RANK in each of them first, or use launcher srun."
        )
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    return device


def log(step: float | None = None, split: str = "train", epoch: float | None = None, **metrics: Any) -> None:
    """Record metrics for this rank. Outside a job it does nothing.

    What cannot be recorded is reported once on standard error, rather than ending a long job.

    Args:
        step: The training step. The default is the number of optimizer steps so far.
        split: `train`, `val` or `test`.
        epoch: The epoch, which may be a fraction.
        **metrics: Anything that `float()` takes. For a tensor on a GPU that waits for the device, as `.item()` does.
            `samples` weights the others in means over ranks and batches. A name such as `val_loss` gives its own split.
    """
    if not recorder.active:
        return
    known_split = _SPLITS.get(str(split).lower())
    if known_split is None:
        _warn_once(f"split {split!r} is left out; use train, val or test")
        return
    row: dict[str, Any] = {"source": "api", "split": known_split, "timestamp": time.time()}
    if recorder.step:
        row["_probe_step"] = recorder.step
        if step is None:
            step, row["_default_step"] = recorder.step, 1
    for name, value in {"step": step, "epoch": epoch, **metrics}.items():
        if name in _RESERVED or name.startswith("_"):
            _warn_once(f"{name!r} is left out, as hpckit uses that name itself; choose another")
        elif value is not None:
            try:
                row[name] = float(value.detach() if hasattr(value, "detach") else value)
            except (TypeError, ValueError, RuntimeError, OverflowError):
                _warn_once(f"{name!r} is left out; it must be one number, not {type(value).__name__}")
    logged_losses.add(row)
    recorder.note_progress()
    recorder.metric(row)
    recorder.flush_if_small()
    if trial.STEPS and known_split == "train":
        trial.logged(row.get("step", row.get("global_step")), row.get("epoch"), metrics)


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed it
            sys.stderr.write(f"hpckit.log: {message}\n")
