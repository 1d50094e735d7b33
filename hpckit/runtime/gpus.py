"""Finds a rank's own GPU."""

from __future__ import annotations

from typing import Any

from .environment import env_int

_in_use: int | None = None


def assigned_gpu(torch: Any) -> int:
    """Return the index of the first GPU that the job's layout gives this rank."""
    each = env_int("HPCKIT_GPUS_PER_RANK") or 1
    sees_only_its_own = torch.cuda.device_count() <= each  # as with `gpu_bind`
    return 0 if sees_only_its_own else (env_int("LOCAL_RANK") or 0) * each


def gpu_in_use(torch: Any) -> Any:
    """Return the GPU that the program works on, without making a context on any.

    The current device is GPU 0 on every rank of a program that moves its model with `to(rank)` alone.
    """
    global _in_use
    cuda = torch.cuda
    if _in_use is not None:
        return torch.device("cuda", _in_use)
    if not cuda.is_initialized():
        return torch.device("cuda", assigned_gpu(torch) % cuda.device_count())
    used = [index for index in range(cuda.device_count()) if cuda.memory_reserved(index)]
    current, assigned = cuda.current_device(), assigned_gpu(torch)
    if current or not used:
        return torch.device("cuda", current)
    # Memory on GPU 0 may be only a checkpoint that was loaded without map_location.
    _in_use = assigned if assigned in used else next(filter(None, used), 0)
    return torch.device("cuda", _in_use)
