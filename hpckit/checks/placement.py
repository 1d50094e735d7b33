"""Checks that the ranks got the nodes, GPUs and cores that were planned for them."""

from hpckit.checks.peers import group_by
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted, name_ranks, parse_ranges
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "placement"
_MAX_CPUS = 100_000
_OWN_GPU = "use the device LOCAL_RANK in each rank, and leave CUDA_VISIBLE_DEVICES as the job got it"


def check(data: RunData) -> list[Finding]:
    ranks = data.ranks
    if not ranks:
        return []
    # On `local`, one host plays several nodes.
    nodes = group_by(ranks, lambda rank: (rank.host, rank.node_rank))
    found = (
        _too_few_nodes(data),
        _same_gpu(ranks) or _too_few_gpus(data, nodes),
        _same_cores(data, nodes),
        _too_many_threads(data),
    )
    if problems := [finding for finding in found if finding]:
        return problems
    seen = [rank for rank in ranks if rank.last(ev.Placement)]
    if not seen:
        return []  # the wrapper alone cannot say what the program did with its devices
    who = name_ranks(rank_numbers(seen)) or "the program"
    shared = "GPU or core" if all(map(_gpu_uuid, seen)) else "core"
    return [Finding(ID, "pass", f"the binding of {who} oversubscribes no {shared}")]


def _too_few_nodes(data: RunData) -> Finding | None:
    plan, ranks = data.plan, data.ranks
    hosts = group_by(ranks, lambda rank: rank.host)
    if not plan or plan.one_machine or len(ranks) < plan.world_size or len(hosts) >= plan.nodes:
        return None
    crowded = [on_host for on_host in hosts if len(on_host) > plan.ranks_per_node]
    message = f"the plan has {plan.nodes} nodes, but the ranks ran on {counted(len(hosts), 'node')}"
    evidence = [
        Evidence(str(on_host[0].record), 1, f"{on_host[0].host}: {name_ranks(rank_numbers(on_host))}")
        for on_host in crowded[:2]
    ]
    fix = "remove whatever overrides the layout: the profile's `srun`, or a launcher inside `command`"
    return Finding(ID, "fail", message, rank_numbers([rank for on_host in crowded for rank in on_host]), evidence, fix)


def _same_gpu(ranks: list[Process]) -> Finding | None:
    """Find ranks whose weights are on one GPU."""
    # MIG slices share their card's UUID, and have names of their own in the variable.
    known = [rank for rank in ranks if _gpu_uuid(rank) and "MIG" not in _devices(rank)]
    shared = [group for group in group_by(known, lambda rank: (rank.host, _gpu_uuid(rank))) if len(group) > 1]
    if not shared:
        return None
    message = f"{name_ranks(rank_numbers(shared[0]))} on {shared[0][0].host} keep their weights on the same GPU"
    evidence = [rank.evidence(f"GPU {_gpu_uuid(rank)}") for rank in shared[0][:2]]
    return Finding(ID, "fail", message, rank_numbers([rank for group in shared for rank in group]), evidence, _OWN_GPU)


def _gpu_uuid(rank: Process) -> str | None:
    return rank.placement.gpu.uuid if rank.placement.gpu else None


def _devices(rank: Process) -> str:
    return (rank.placement.devices if rank.last(ev.Placement) else rank.devices) or ""


def _too_few_gpus(data: RunData, nodes: list[list[Process]]) -> Finding | None:
    """Find ranks that see fewer GPUs than they need. Where Slurm binds GPUs, each rank's own may be number 0."""
    plan = data.plan
    if not plan or not plan.gpus_per_rank or plan.gpu_bind:
        return None
    groups = [group for node in nodes for group in group_by(node, _devices) if _devices(group[0])]
    shared = [group for group in groups if len(group) > len(set(_devices(group[0]).split(",")))]
    if not shared:
        return None
    first = shared[0]
    visible = _devices(first[0])
    message = (
        f"{name_ranks(rank_numbers(first))} on {first[0].host} can see only GPU {visible} between them, "
        f"and the plan gives each {'one' if plan.gpus_per_rank == 1 else plan.gpus_per_rank} of its own"
    )
    evidence = [rank.evidence(f"visible devices {visible}") for rank in first[:2]]
    return Finding(ID, "fail", message, rank_numbers([rank for group in shared for rank in group]), evidence, _OWN_GPU)


def _cpu_set(text: str | None) -> frozenset[int]:
    return frozenset(cpu for cpus in parse_ranges(text or "") for cpu in cpus[:_MAX_CPUS])


def _cpus(rank: Process) -> frozenset[int]:
    return frozenset(rank.placement.cpus or _cpu_set(rank.cpus))


def _same_cores(data: RunData, nodes: list[list[Process]]) -> Finding | None:
    """Find ranks that are pinned to one set of cores that is too small for them. Unbound ranks are no fault."""
    attempt = data.records.attempt if data.records else None
    of_job = len(_cpu_set(attempt.batch_events().get("start", {}).get("cpus"))) if attempt else 0
    cpus_per_rank = data.plan.cpus_per_rank if data.plan else 1
    shared = []
    for node in nodes:
        available = max(of_job, len(frozenset().union(*(_cpu_set(rank.cpus) for rank in node))))
        for group in group_by(node, _cpus):
            size = len(_cpus(group[0]))
            if (
                len(group) > 1
                and 0 < size < available
                and (size < len(group) or 2 * size <= len(group) * cpus_per_rank)
            ):
                shared.append(group)
    if not shared:
        return None
    first, cpus = shared[0], sorted(_cpus(shared[0][0]))
    listed = name_ranks(cpus).replace("rank", "CPU")
    message = f"{name_ranks(rank_numbers(first))} on {first[0].host} are all bound to {listed}"
    fix = "remove the pinning (taskset, numactl, OMP_PROC_BIND, --cpu-bind), or give each local rank cores of its own"
    evidence = [rank.evidence(f"may run on {listed}") for rank in first[:2]]
    return Finding(ID, "warn", message, rank_numbers([rank for group in shared for rank in group]), evidence, fix)


def _too_many_threads(data: RunData) -> Finding | None:
    plan = data.plan
    oversubscribed = [rank for rank in data.ranks if plan and rank.placement.threads > plan.cpus_per_rank]
    if not plan or not oversubscribed:
        return None
    threads = oversubscribed[0].placement.threads
    who = name_ranks(rank_numbers(oversubscribed))
    message = f"torch uses {threads} threads on {who}, and cpus_per_rank is {plan.cpus_per_rank}"
    fix = "raise cpus_per_rank, or lower OMP_NUM_THREADS or the number in torch.set_num_threads()"
    return Finding(
        ID, "warn", message, rank_numbers(oversubscribed), [oversubscribed[0].evidence(f"{threads} threads")], fix
    )
