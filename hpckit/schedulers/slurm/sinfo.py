"""Reads the nodes of a cluster or of an allocation. It parses text, as `--json` differs between Slurm releases."""

import os
import re

from hpckit.model.errors import HpckitError, warn
from hpckit.model.site import Node, Queue, Site
from hpckit.model.units import parse_time_s
from hpckit.schedulers.slurm.commands import call

# Partition, state, time limit, job size, nodes, CPUs, memory, threads a core, generic resources, node list.
FORMAT = "%P|%a|%l|%s|%D|%c|%m|%Z|%G|%N"
_MEMORY_LIMITS = {"MaxMemPerNode": "max_memory_per_node", "MaxMemPerCPU": "max_memory_per_cpu"}


def read_queues() -> list[Queue]:
    listing = call("sinfo", "--noheader", "--all", "--exact", f"--format={FORMAT}")
    hosts = sorted({first_host(row[-1]) for row in _rows(listing)})
    if not hosts:
        raise HpckitError("`sinfo` lists no partition that takes jobs. Ask the cluster's staff, or use --site local.")
    nodes = _show("what nodes reserve for the system", "--oneliner", "show", "node", ",".join(hosts))
    partitions = _by_name(_show("the partitions' limits", "--all", "--oneliner", "show", "partition"), "PartitionName")
    config = parse_config(_show("the cluster's limits", "show", "config"))
    return [_limit(queue, partitions.get(queue.partition, {}), config) for queue in parse_queues(listing, nodes)]


def parse_config(listing: str) -> dict[str, str]:
    """Parse `scontrol show config`."""
    return dict(re.findall(r"^(\w+)[ \t]*= (.*?)\s*$", listing, re.MULTILINE))


def _show(subject: str, *arguments: str) -> str:
    try:
        return call("scontrol", *arguments)
    except HpckitError as error:  # some sites hide these
        warn(f"cannot read {subject}, so a job may ask for too much: {error}")
        return ""


def _by_name(listing: str, name_field: str) -> dict[str | None, dict[str, str]]:
    """Parse what `scontrol --oneliner show` lists."""
    described = (dict(re.findall(r"(\w+)=(\S+)", line)) for line in listing.splitlines())
    return {fields.get(name_field): fields for fields in described}


def _limit(queue: Queue, partition: dict[str, str], config: dict[str, str]) -> Queue:
    """Add the limits that sinfo does not show. A partition's limit on memory, of either kind, hides the cluster's."""
    of_partition, of_cluster = (
        {key: megabytes for name, key in _MEMORY_LIMITS.items() if (megabytes := _number(fields.get(name, "")))}
        for fields in (partition, config)
    )
    node = queue.node or Node()
    if max_cpus := _number(partition.get("MaxCPUsPerNode", "")):
        node = node.model_copy(update={"cpus": min(node.cpus or max_cpus, max_cpus)})
    return queue.model_copy(update={"node": node, **(of_partition or of_cluster)})


def parse_queues(listing: str, node_details: str) -> list[Queue]:
    """Make one queue for each kind of node in each partition, the commonest kind first."""
    details = _by_name(node_details, "NodeName")
    kinds: dict[str, list[tuple[int, Node]]] = {}
    limits: dict[str, tuple[str, str]] = {}
    for partition, _, time, size, count, cpus, memory, threads, gres, hosts in _rows(listing):
        node = _node(cpus, memory, threads, gres, details.get(first_host(hosts), {}))
        kinds.setdefault(partition, []).append((_number(count), node))
        limits[partition] = time, size
    queues = []
    for partition, nodes in kinds.items():
        time, size = limits[partition]
        minimum, maximum = size.split("-")[0], size.split("-")[-1]
        for _, node in sorted(nodes, key=lambda kind: -kind[0]):
            # Any node of the partition might serve a small enough job, so only their total is a sure limit.
            total = sum(count for count, _ in nodes)
            queue = Queue(partition=partition.rstrip("*"), node=node, automatic=partition.endswith("*"))
            sizes = {"min_nodes": _number(minimum) or 1, "max_nodes": min(_number(maximum) or total, total)}
            queues.append(
                queue.model_copy(update={**sizes, "max_time": parse_time_s(time) if time[:1].isdigit() else None})
            )
    return queues


def first_host(host_list: str) -> str:
    """Return the first name of a host list: `gpu07` for `gpu[07-09],big1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", host_list).partition(",")[0]


def parse_gpus(gres: str) -> tuple[int, str | None]:
    """Parse GRES such as `gpu:4` or `gpu:a100:4(S:0-1)`. Return the number of GPUs, and their type if it is one."""
    entries = [entry.split(":") for entry in re.sub(r"\([^)]*\)|gres[:/]", "", gres).split(",")]
    gpus = [entry for entry in entries if entry[0] == "gpu"]
    types = {entry[1] if len(entry) > 2 and entry[1] else None for entry in gpus}
    return sum(_number(entry[-1]) for entry in gpus), types.pop() if len(types) == 1 else None


def _rows(listing: str) -> list[list[str]]:
    rows = ([field.strip() for field in line.split("|")] for line in listing.splitlines())
    return [row for row in rows if len(row) == FORMAT.count("%") and row[1] in ("up", "down") and _number(row[4])]


def _node(cpus: str, memory: str, threads: str, gres: str, details: dict[str, str]) -> Node:
    gpus, gpu_type = parse_gpus(gres)
    threads_per_core = _number(threads) or 1
    reserved_cpus = _number(details.get("CoreSpecCount", "")) * threads_per_core
    memory_mb = _number(memory) - _number(details.get("MemSpecLimit", ""))
    node = Node(
        cpus=_number(details.get("CPUEfctv", "")) or max(_number(cpus) - reserved_cpus, 1),
        threads_per_core=threads_per_core,
        gpus=gpus,
        gpu_type=gpu_type,
        gpu_vendor="amd" if re.search(r"(?i)(^|_)(amd|mi\d)", gpu_type or "") else "nvidia",
    )
    return node.model_copy(update={"memory": memory_mb if memory_mb > 1 else None})  # 1 is Slurm's "not configured"


def _number(text: str) -> int:
    """Parse one of sinfo's numbers, which may end in `+` or `K`. `infinite` and the like give 0."""
    match = re.match(r"(\d+(?:\.\d+)?)(K?)", text)
    return round(float(match[1]) * (1024 if match[2] else 1)) if match else 0


def describe_allocation(site: Site) -> Site:
    """Return `site` reduced to the allocation that this process is in, which becomes its one queue."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdecimal():
        raise HpckitError("--here needs a Slurm allocation, and this shell is in none. Start one with `salloc`.")
    try:
        details = call("scontrol", "--details", "show", "job", job_id)
    except HpckitError as error:
        raise HpckitError(f"cannot read allocation {job_id}: {error}. Start a new one with `salloc`.") from error
    if "JobState=RUNNING" not in details:
        raise HpckitError(f"allocation {job_id} is not running. Start a new one with `salloc`.")
    partition = os.environ.get("SLURM_JOB_PARTITION")
    whole = next((queue.node for queue in site.queues if queue.partition == partition), None) or site.node
    node = _allocated_node(whole, details, gpus_are_listed=site.gpu_request not in ("none", "srun"))
    queue = Queue(partition=partition, max_nodes=int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
    return site.model_copy(update={"name": f"{site.name} (this allocation)", "node": node, "queues": [queue]})


def _allocated_node(whole: Node, details: str, gpus_are_listed: bool) -> Node:
    """Return the resources that the allocation has on every one of its nodes."""
    counts = re.sub(r"\(x\d+\)", "", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cpus = min(map(int, re.findall(r"\d+", counts)), default=whole.cpus)
    listed = [parse_gpus(gres) for gres in re.findall(r"^\s*Nodes=.* GRES=(\S*)", details, re.MULTILINE)]
    gpus = min((count for count, _ in listed), default=0) or (0 if gpus_are_listed else whole.gpus)
    changes: dict[str, object] = {"cpus": cpus, "gpus": gpus, "cpu_masks": []}
    changes |= dict.fromkeys(("gpu_type", "memory", "default_memory"))
    return whole.model_copy(update=changes | ({} if gpus == whole.gpus else {"gpu_order": []}))
