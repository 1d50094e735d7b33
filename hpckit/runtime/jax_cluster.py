"""Tells `jax.distributed.initialize()` about its world under the launchers that JAX does not know.

JAX reads srun's variables. A local run has none, and under torchrun and mpiexec they describe an agent.
"""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from .environment import env_int

_FIRST_PORT, _PORTS = 61440, 4096  # JAX's own range. MASTER_PORT itself may be torchrun's
_NOT_SRUN = ("TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "PALS_RANKID")


def register(clusters: ModuleType) -> None:
    """Add a cluster to those that JAX detects, ahead of its own."""
    members = {name: staticmethod(function) for name, function in _DETECTION.items()}
    cluster = type("HpckitCluster", (clusters.ClusterEnv,), {"name": "hpckit", **members})
    known = clusters.ClusterEnv._cluster_types
    known[:] = [cluster, *(each for each in known if each is not cluster)]


def _is_present() -> bool:
    if "HPCKIT_RECORDED" in os.environ or not os.environ.get("MASTER_ADDR") or None in _place():
        return False
    is_sruns = _place() == (env_int("SLURM_PROCID"), env_int("SLURM_NTASKS")) and "SLURM_STEP_NODELIST" in os.environ
    # JAX would take the GPU with the local rank's number, also if the process has a whole node or sees just its own.
    has_right_gpu = "RANK" in os.environ and not _sees_one_gpu()
    return not (is_sruns and has_right_gpu) or any(name in os.environ for name in _NOT_SRUN)


def _place() -> tuple[int | None, int | None]:
    """Return this process's number, and how many there are."""
    names = ("RANK", "WORLD_SIZE") if "RANK" in os.environ else ("NODE_RANK", "NNODES")
    return env_int(names[0]), env_int(names[1])


def _coordinator(timeout_secs: Any = None, override_coordinator_port: str | None = None) -> str:
    port = override_coordinator_port or _FIRST_PORT + (env_int("MASTER_PORT") or 0) % _PORTS
    return f"{os.environ['MASTER_ADDR']}:{port}"


def _sees_one_gpu() -> bool:
    devices = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    return bool(devices and "," not in devices)


def _own_device() -> int | None:
    """Return the index of this process's GPU, or None for all that it sees."""
    return None if _sees_one_gpu() or (env_int("LOCAL_WORLD_SIZE") or 1) == 1 else env_int("LOCAL_RANK")


_DETECTION: dict[str, Any] = {
    "is_env_present": _is_present,
    "get_coordinator_address": _coordinator,
    "get_process_id": lambda: _place()[0],
    "get_process_count": lambda: _place()[1],
    "get_local_process_id": _own_device,
}
