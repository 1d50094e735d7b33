"""Did the ranks get the nodes, GPUs and cores that were planned for them?"""

import re

from hpckit.checks.peers import group_by
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "placement"
_OWN_GPU = "use the device LOCAL_RANK in each rank, and leave CUDA_VISIBLE_DEVICES as the job got it"


def check(observed: RunData) -> list[Finding]:
    ranks = observed.ranks
    if not ranks:
        return []
    # On `local`, one host plays several nodes.
    nodes = group_by(ranks, lambda rank: (rank.host, rank.node_rank))
    found = (
        _too_few_nodes(observed),
        _same_gpu(ranks) or _too_few_gpus(observed, nodes),
        _same_cores(observed, nodes),
        _too_many_threads(observed),
    )
    if alarms := [finding for finding in found if finding]:
        return alarms
    if not all(rank.last("placement") for rank in ranks):
        return []  # the wrapper alone cannot say what the program did with its devices
    return [Finding(ID, "pass", "no ranks crowd onto one node, GPU or core")]


def _too_few_nodes(observed: RunData) -> Finding | None:
    plan, ranks = observed.plan, observed.ranks
    hosts = group_by(ranks, lambda rank: rank.host)
    if not plan or plan.scheduler == "local" or len(ranks) < plan.world_size or len(hosts) >= plan.nodes:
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
    """From the device that holds each rank's weights."""
    # MIG slices share their card's UUID, and have names of their own in the variable.
    known = [
        rank for rank in ranks if (rank.last("placement").get("gpu") or {}).get("uuid") and "MIG" not in _devices(rank)
    ]
    groups = group_by(known, lambda rank: (rank.host, rank.last("placement")["gpu"]["uuid"]))
    shared = [group for group in groups if len(group) > 1]
    if not shared:
        return None
    message = f"{name_ranks(rank_numbers(shared[0]))} on {shared[0][0].host} keep their weights on the same GPU"
    evidence = [rank.evidence(f"GPU {rank.last('placement')['gpu']['uuid']}") for rank in shared[0][:2]]
    return Finding(ID, "fail", message, rank_numbers([rank for group in shared for rank in group]), evidence, _OWN_GPU)


def _devices(rank: Process) -> str:
    placement = rank.last("placement")
    return (placement.get("devices") if placement else rank.devices) or ""


def _too_few_gpus(observed: RunData, nodes: list[list[Process]]) -> Finding | None:
    """From the devices that the ranks can see. Where Slurm binds GPUs, it may call each rank's own one 0."""
    plan = observed.plan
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
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", text or "")
    return frozenset(cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1))


def _cpus(rank: Process) -> frozenset[int]:
    return frozenset(rank.last("placement").get("cpus") or _cpu_set(rank.cpus))


def _same_cores(observed: RunData, nodes: list[list[Process]]) -> Finding | None:
    """Ranks that were narrowed down to one set of cores, too small for them. Unbound ranks are no fault."""
    of_job = len(_cpu_set(observed.attempt.batch_events().get("start", {}).get("cpus"))) if observed.attempt else 0
    cpus_per_rank = observed.plan.cpus_per_rank if observed.plan else 1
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


def _too_many_threads(observed: RunData) -> Finding | None:
    plan = observed.plan
    greedy = [rank for rank in observed.ranks if plan and rank.last("placement").get("threads", 0) > plan.cpus_per_rank]
    if not plan or not greedy:
        return None
    threads = greedy[0].last("placement")["threads"]
    message = (
        f"torch uses {threads} threads on {name_ranks(rank_numbers(greedy))}, and cpus_per_rank is {plan.cpus_per_rank}"
    )
    fix = "raise cpus_per_rank, or lower OMP_NUM_THREADS or the number in torch.set_num_threads()"
    return Finding(ID, "warn", message, rank_numbers(greedy), [greedy[0].evidence(f"{threads} threads")], fix)
