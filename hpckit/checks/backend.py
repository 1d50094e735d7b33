"""Do gradients that are on a GPU travel by NCCL?"""

import re

from hpckit.checks.peers import find_peers
from hpckit.checks.replicas import fingerprints
from hpckit.model.finding import Finding
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "backend"
_FIXES = {
    "horovod": "build Horovod with HOROVOD_GPU_OPERATIONS=NCCL, or use DistributedDataParallel on the nccl backend",
    "mpi4py": "use DistributedDataParallel on the nccl backend; if your MPI is GPU-aware and as fast, skip this check",
}
_USE_NCCL = 'call init_process_group("nccl"), which is RCCL on AMD GPUs, and give DDP a group of that backend'


def check(observed: RunData) -> list[Finding]:
    ranks = [
        rank for rank in observed.ranks if rank.last("placement").get("gpu") and (rank.library_world_size or 0) > 1
    ]
    if not ranks or (ranks[0].world.get("library") == "mpi4py" and not _keep_in_step(observed)):
        return []
    slow = [rank for rank in ranks if _carrier(rank) in ("gloo", "mpi")]
    if not slow:
        return [Finding(ID, "pass", f"the weights are on GPUs, and {_carrier(ranks[0])} carries the gradients")]
    carrier = _carrier(slow[0])
    message = (
        f"the weights are on GPUs, and {carrier.replace('mpi', 'MPI')} carries the gradients, which NCCL does faster"
    )
    evidence = [rank.evidence(f"backend {carrier}, GPU {rank.last('placement')['gpu']['index']}") for rank in slow[:2]]
    fix = _FIXES.get(slow[0].world.get("library", ""), _USE_NCCL)
    return [Finding(ID, "warn", message, rank_numbers(slow), evidence, fix)]


def _carrier(rank: Process) -> str:
    """DDP's group if there is one, else the best that the rank has: programs keep a gloo group for small talk."""
    of_models = [model["backend"] for model in rank.last("weights").get("models", []) if "backend" in model]
    backends = [_for_gpus(each) for each in of_models or rank.last("training").get("backends") or [rank.backend or ""]]
    return (max if of_models else min)(backends, key=lambda backend: backend in ("gloo", "mpi"))


def _for_gpus(backend: str) -> str:
    """torch writes a backend for each device as `cpu:gloo,cuda:nccl`, and its own choice as `undefined`."""
    match = re.search(r"cuda:(\w+)", backend)
    return match[1] if match else backend.lower().replace("undefined", "nccl")


def _keep_in_step(observed: RunData) -> bool:
    """Ranks that share an MPI world may each train a model of their own."""
    of_groups = (list(fingerprints(peers).values())[1:] for peers in find_peers(observed))
    return any(steps and len({sample["digest"] for sample in steps[-1]}) == 1 for steps in of_groups)
