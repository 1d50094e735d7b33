"""Has each rank its GPU, and do torch.distributed and MPI give the right sums?"""

from hpckit.checks.peers import group_by
from hpckit.doctor.results import Examined, Results, failure
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers

_VISIBLE = "remove CUDA_VISIBLE_DEVICES and its kin from `env` and `setup`, and check `node.gpus` and `gpu_request`"
_REQUEST = "correct `gpu_request`, or the partition under `queues`"


def gpus(examined: Examined) -> Finding | None:
    plan = examined.plan
    if not plan.gpus_per_rank:
        return None
    by_torch = [(rank, found) for rank, found in examined.stage("all-reduce") if "gpus" in found]
    # MIG slices share their card's UUID.
    known = [(rank, found) for rank, found in by_torch if found.get("gpu") and "MIG" not in (rank.devices or "")]
    shared = [group for group in group_by(known, lambda pair: (pair[0].host, pair[1]["gpu"])) if len(group) > 1]
    if shared := shared or _too_few_visible(examined):
        message = f"{name_ranks(rank_numbers([rank for rank, _ in shared[0]]))} on {shared[0][0][0].host} share a GPU"
        return failure("gpus", [(rank, {}) for group in shared for rank, _ in group], message, _VISIBLE)
    if len(known) == plan.world_size:
        return Finding("gpus", "pass", f"each of {counted(plan.world_size, 'rank')} has a GPU of its own")
    driverless = [(rank, found) for rank, found in examined.stage("network") if not found.get("has_gpu_driver")]
    if nothing := [(rank, found) for rank, found in driverless if not rank.devices]:
        return failure("gpus", nothing, f"{nothing[0][0].name} was given no GPU", _REQUEST)
    blind = [(rank, found) for rank, found in by_torch if found["gpu_build"] and not found["gpus"]]
    if blind and not driverless:
        fix = "set `container.gpus`" if plan.container else "load a torch that suits the node's driver in `modules`"
        return failure("gpus", blind, f"torch finds no GPU on {blind[0][0].host}", f"{fix}, or {_REQUEST}")
    lack = "the nodes have no GPU driver" if driverless else "there is no recent torch built for GPUs"
    message = f"nothing shows two ranks on one GPU, but {lack} to confirm it"
    return Finding("gpus", "unknown", message, fix="" if driverless else "load one in `modules` or `setup`")


def _too_few_visible(examined: Examined) -> list[Results]:
    """Where Slurm binds GPUs, it may call each rank's own one 0."""

    def view(rank: Process) -> tuple[object, ...]:
        return rank.host, rank.node_rank, rank.devices

    groups = [] if examined.plan.gpu_bind else group_by([rank for rank in examined.ranks if rank.devices], view)
    return [
        [(rank, {}) for rank in group] for group in groups if len(group) > len(set((group[0].devices or "").split(",")))
    ]


def all_reduce(examined: Examined) -> Finding:
    results, size = examined.stage("all-reduce"), examined.plan.world_size
    if lacking := _lacking(examined, "all-reduce", results):
        return lacking
    backend = results[0][1].get("backend", "torch.distributed")
    if failed := [(rank, found) for rank, found in results if "right" not in found]:
        fix = "correct `interface`, `fabric` or the NCCL and gloo variables under `env`"
        if "backend" not in failed[0][1]:
            fix = "load a working torch in `modules` or `setup`"
        return failure("all-reduce", failed, f"it failed over {backend}", fix)
    if wrong := [(rank, found) for rank, found in results if not found["right"] or found["size"] != size]:
        fix = "remove the NCCL tuning from `env`; if it stays wrong, report these nodes to the cluster's staff"
        return failure("all-reduce", wrong, f"{wrong[0][0].name} got a wrong sum over {backend}", fix)
    sent, seconds = results[0][1]["bytes"], max(found["seconds"] for _, found in results)
    rate = f", bus bandwidth {sent / seconds * 2 * (size - 1) / size / 1e9:.3g} GB/s" if size > 1 else ""
    return Finding("all-reduce", "pass", f"right sum of {sent >> 20} MiB on {counted(size, 'rank')} ({backend}){rate}")


def mpi(examined: Examined) -> Finding:
    plan, results = examined.plan, examined.stage("mpi")
    if lacking := _lacking(examined, "mpi", results):
        return lacking
    wrong = [(rank, found) for rank, found in results if found.get("sum") != plan.world_size]
    found = (wrong or results)[0][1]
    family = next((name for name in ("Open MPI", "MPICH", "Intel") if name in found.get("version", "")), "MPI")
    what = f"{family.replace('Intel', 'Intel MPI')} (through {found.get('through', 'mpi4py or mpicc')})"
    if not wrong:
        return Finding("mpi", "pass", f"{what} forms one world of {plan.world_size}")
    problem = f"forms worlds of size {found['size']}" if "size" in found else "fails to start"
    plugin = {"Open MPI": "`srun: {mpi: pmix}`", "MPI": "`srun: {mpi: pmix}` (pmi2 for MPICH)"}.get(family)
    fix = f"set {plugin or '`srun: {mpi: pmi2}`'}, or `launcher: mpiexec`"
    if plan.launcher == "mpiexec":
        fix = "have `mpiexec` name the launcher of the MPI that `modules` and `setup` load, and check `mpi_flavour`"
    elif plan.scheduler == "local":
        fix = "set `launcher: mpiexec`"
    if examined.ranks[0].mpi_launcher in ("srun", "none") or plan.launcher == "torchrun":
        message = f"the profile does not say how to start MPI, and without that {what} {problem}"
        # An MPI that refuses to start misleads nobody, and most training has no use for one.
        return Finding("mpi", "warn" if "size" in found else "unknown", message, fix=f"to run MPI programs, {fix}")
    return failure("mpi", wrong, f"{what} {problem} under {plan.launcher}", fix)


def _lacking(examined: Examined, name: str, results: Results) -> Finding | None:
    if not results:
        return examined.not_reached(name)
    missing = next((found["missing"] for _, found in results if "missing" in found), None)
    return Finding(name, "unknown", missing, fix="to test it, load one in `modules` or `setup`") if missing else None
