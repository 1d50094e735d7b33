"""Checks that gradients on a GPU travel by NCCL."""

import re

from hpckit.checks.peers import find_peers
from hpckit.model.finding import Finding
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "backend"
_SLOW_BACKENDS = ("gloo", "mpi")
_FIXES = {
    "horovod": "build Horovod with HOROVOD_GPU_OPERATIONS=NCCL, or use DistributedDataParallel on the nccl backend",
    "mpi4py": "use DistributedDataParallel on the nccl backend; if your MPI is GPU-aware and as fast, skip this check",
}
_USE_NCCL = 'call init_process_group("nccl"), which is RCCL on AMD GPUs, and give DDP a group of that backend'


def check(data: RunData) -> list[Finding]:
    ranks = [rank for rank in data.ranks if rank.placement.gpu and (rank.library_world_size or 0) > 1]
    # Ranks that share an MPI world may each train a model of their own.
    if not ranks or (ranks[0].library == "mpi4py" and not any(peers.end_equal() for peers in find_peers(data))):
        return []
    slow = [rank for rank in ranks if _gradient_backend(rank) in _SLOW_BACKENDS]
    backend = _gradient_backend((slow or ranks)[0])
    if not backend:
        fix = "print torch.distributed.get_backend(), which should be nccl"
        return [Finding(ID, "unknown", "the weights are on GPUs, and no backend was recorded", fix=fix)]
    message = f"the weights are on GPUs, and {backend.replace('mpi', 'MPI')} carries the gradients"
    if not slow:
        return [Finding(ID, "pass", message)]
    evidence = [
        rank.evidence(f"backend {backend}, GPU {gpu.index}") for rank in slow[:2] if (gpu := rank.placement.gpu)
    ]
    fix = _FIXES.get(slow[0].world.library if slow[0].world else "", _USE_NCCL)
    return [Finding(ID, "warn", f"{message}, which NCCL does faster", rank_numbers(slow), evidence, fix)]


def _gradient_backend(rank: Process) -> str:
    """Return DDP's slowest backend. Without DDP, the fastest: a gloo group may carry only control messages."""
    of_models = [_for_gpus(model.backend) for model in rank.ddp_models if model.backend]
    if of_models:
        return max(of_models, key=_SLOW_BACKENDS.__contains__)
    return min(map(_for_gpus, rank.training.backends or [rank.backend or ""]), key=_SLOW_BACKENDS.__contains__)


def _for_gpus(backend: str) -> str:
    """Pick the GPU's backend from `cpu:gloo,cuda:nccl`. torch writes its own default as `undefined`."""
    match = re.search(r"cuda:(\w+)", backend)
    return match[1] if match else backend.lower().replace("undefined", "nccl")
