"""Places a job: chooses its partition or QOS, and lays its ranks out on that queue's nodes."""

from dataclasses import replace

from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.model.job import Job
from hpckit.model.limits import MAX_RANKS
from hpckit.model.plan import Layout, Placement
from hpckit.model.queue_limits import max_node_memory_mb, max_time_s
from hpckit.model.site import Node, Queue, Site
from hpckit.model.text import counted
from hpckit.model.units import format_memory

DEFAULT_TIME_S = 30 * 60


def fit_cluster(job: Job, source: Document, site: Site, node: Node) -> Layout:
    """Lay the job out on nodes of one kind. Raise if they cannot hold it."""
    gpus = (1 if node.gpus else 0) if job.gpus_per_rank is None else job.gpus_per_rank
    if gpus and job.gpu_type and node.gpu_type and job.gpu_type.lower() != node.gpu_type.lower():
        problem = f"these nodes have {node.gpu_type}, not {job.gpu_type}. Remove the key, or choose a partition."
        raise source.error(("gpu_type",), problem)
    if gpus > node.gpus:
        problem = (
            f"{gpus} is more than these nodes of {site.name} have. Use {node.gpus} at most, or choose a partition."
        )
        raise source.error(("gpus_per_rank",), problem)
    cpus = job.cpus_per_rank or site.cpus_per_rank
    if gpus and node.cpus and not job.cpus_per_rank:
        cpus = max(node.cpus // node.threads_per_core * gpus // node.gpus, 1) * node.threads_per_core
    limits = [node.gpus // gpus] if gpus else []
    limits += [node.cpus // cpus] if node.cpus else []
    nodes, ranks_per_node = _sizes(
        job, source, default=node.gpus // gpus if gpus else 1, maximum=min(limits, default=None)
    )
    memory = job.memory
    node_memory = node.default_memory or node.memory
    if memory is None and gpus and node_memory and site.default_memory:
        memory = node_memory * gpus * ranks_per_node // node.gpus
    layout = Layout(nodes, ranks_per_node, gpus, cpus, memory)
    _refuse_what_does_not_fit(layout, job, source, site, node)
    return layout


def fit_machine(job: Job, source: Document, node: Node) -> Layout:
    """Lay the job out on this machine, which plays all its nodes. Ranks may share cores."""
    gpus = (1 if node.gpus else 0) if job.gpus_per_rank is None else job.gpus_per_rank
    default = (node.gpus // gpus // (job.nodes or 1) or 1) if gpus else 1
    nodes, ranks_per_node = _sizes(job, source, default, maximum=None)
    ranks = nodes * ranks_per_node
    if ranks * gpus > node.gpus:
        warn(f"the job needs {counted(ranks * gpus, 'GPU')} and this machine has {node.gpus}, so it runs on the CPU.")
        gpus = 0
    return Layout(nodes, ranks_per_node, gpus, job.cpus_per_rank or max((node.cpus or 1) // ranks, 1), None)


def _sizes(job: Job, source: Document, default: int, maximum: int | None) -> tuple[int, int]:
    """Return the number of nodes and of ranks per node, given the default and the maximum for the latter."""
    nodes, per_node = _requested_sizes(job, source, default, maximum)
    if nodes * per_node > MAX_RANKS:
        raise source.error(("nodes",), f"{nodes:,} x {per_node:,} ranks are too many: the limit is {MAX_RANKS:,}.")
    return nodes, per_node


def _requested_sizes(job: Job, source: Document, default: int, maximum: int | None) -> tuple[int, int]:
    if job.ranks is None:
        return job.nodes or 1, job.ranks_per_node or default
    if job.nodes and job.ranks_per_node and job.nodes * job.ranks_per_node != job.ranks:
        problem = (
            f"{job.ranks} is not nodes x ranks_per_node ({job.nodes} x {job.ranks_per_node}). Give two of the three."
        )
        raise source.error(("ranks",), problem)
    for key, divisor in (("nodes", job.nodes), ("ranks_per_node", job.ranks_per_node)):
        if divisor and job.ranks % divisor:
            problem = (
                f"{job.ranks} does not divide by {key} ({divisor}), and all nodes run equally many. Change either."
            )
            raise source.error(("ranks",), problem)
    if job.nodes:
        too_full = maximum is not None and job.ranks // job.nodes > maximum
        if too_full and source.overridden("nodes") and not source.overridden("ranks"):
            return job.nodes, job.ranks_per_node or default  # the file's total gives way
        return job.nodes, job.ranks // job.nodes
    fullest = job.ranks if maximum is None else max(min(maximum, job.ranks), 1)
    per_node = job.ranks_per_node or next(count for count in range(fullest, 0, -1) if job.ranks % count == 0)
    return job.ranks // per_node, per_node


def _refuse_what_does_not_fit(layout: Layout, job: Job, source: Document, site: Site, node: Node) -> None:
    size_key = "ranks" if job.ranks and not job.ranks_per_node else "ranks_per_node"
    ranks = f"{counted(layout.ranks_per_node, 'rank')} on a node"
    if layout.gpus_per_node > node.gpus:
        raise source.error(
            (size_key,),
            f"{ranks} need {layout.gpus_per_node} GPUs, and a node of {site.name} has {node.gpus}. Use more nodes "
            f"with at most {node.gpus // layout.gpus_per_rank} ranks each, or set gpus_per_rank to 0.",
        )
    cpus = layout.ranks_per_node * layout.cpus_per_rank
    if node.cpus and cpus > node.cpus:
        raise source.error(
            ("cpus_per_rank" if job.cpus_per_rank else size_key,),
            f"{ranks} with {counted(layout.cpus_per_rank, 'CPU')} each need {cpus}, and a node of {site.name} "
            f"has {node.cpus}. Lower cpus_per_rank or ranks_per_node.",
        )
    if node.memory and layout.memory_mb and layout.memory_mb > node.memory:
        problem = f"a node of {site.name} has {format_memory(node.memory)}. Ask for that much at most."
        raise source.error(("memory",), f"{format_memory(layout.memory_mb)} is too much: {problem}")


def place_on_machine(job: Job, source: Document, site: Site) -> Placement:
    time_s = DEFAULT_TIME_S if job.time is None else job.time
    return Placement(Queue(), site.node, fit_machine(job, source, site.node), time_s)


def place_in_allocation(job: Job, source: Document, site: Site) -> Placement:
    """Lay the job out in the current allocation, which is the one queue of `site` and has its own memory and time."""
    (queue,) = site.queues
    layout = fit_cluster(job.model_copy(update={"memory": None}), source, site, site.node)
    if queue.max_nodes and layout.nodes > queue.max_nodes:
        problem = f"the job needs {layout.nodes} nodes, and this allocation has {queue.max_nodes}."
        raise source.error(("nodes" if job.nodes else "ranks",), f"{problem} Lower it, or leave out --here.")
    return Placement(queue, site.node, layout, job.time or 0)


def place(job: Job, source: Document, site: Site) -> Placement:
    """Choose the first queue that takes the job, or else the one that comes closest.

    A broken limit is an error if it was read from the live cluster. A profile's limits go stale, so they only warn.
    """
    placements = _fit_queues(job, source, site)
    # A queue that hands out whole nodes bills for them, so it is the last choice for a job that needs less.
    placements.sort(key=lambda placement: placement.queue.whole_nodes != placement.fills_its_nodes)
    best = max(placements, key=_suitability)
    if not best.violations:
        return best
    violation, layout = best.violations[0], best.layout
    keys = {"gpus": "nodes" if layout.nodes > 1 else "ranks_per_node", "cpus": "cpus_per_rank"}
    key, problem = keys.get(violation.resource, violation.resource), violation.describe(best.queue.label)
    if key == "nodes" and job.ranks and not job.nodes:
        key, problem = "ranks", f"at {layout.ranks_per_node} on each node (all run equally many), {problem}"
    if site.discover:
        raise source.error((key,), f"{problem}. Change it, or choose another partition.")
    warn(f"{source.where(key)}: {problem}, by the profile of {site.name}. Slurm may refuse the job or never start it.")
    return best


def _fit_queues(job: Job, source: Document, site: Site) -> list[Placement]:
    """Lay the job out on each candidate queue whose nodes can hold it. Raise if there is none."""
    placements: list[Placement] = []
    errors: list[HpckitError] = []
    errors_of_other_gpu_types: list[HpckitError] = []
    candidates = _candidates(job, source, site)
    for queue in candidates:
        node = queue.node or site.node
        try:
            layout = fit_cluster(job, source, site, node)
        except HpckitError as error:
            other_type = job.gpu_type and node.gpu_type and job.gpu_type.lower() != node.gpu_type.lower()
            (errors_of_other_gpu_types if other_type else errors).append(error)
            continue
        if job.memory is None:
            layout = _cap_default_memory(layout, queue, is_only_choice=len(candidates) == 1)
        default_s = min(DEFAULT_TIME_S, max_time_s(queue, layout.nodes) or DEFAULT_TIME_S)
        placements.append(Placement(queue, node, layout, default_s if job.time is None else job.time))
    if not placements:
        raise (errors or errors_of_other_gpu_types)[0]
    return placements


def _cap_default_memory(layout: Layout, queue: Queue, is_only_choice: bool) -> Layout:
    """Lower the memory that goes with the GPUs to what the queue allows, without Slurm adding CPUs for it."""
    if layout.memory_mb is None:
        return layout
    limits = [layout.memory_mb, max_node_memory_mb(queue, layout.ranks_per_node * layout.cpus_per_rank)]
    if is_only_choice and queue.max_memory:  # or else the job goes to a queue for larger jobs
        limits.append(queue.max_memory // layout.nodes)
    return replace(layout, memory_mb=min(filter(None, limits), default=0))


def _candidates(job: Job, source: Document, site: Site) -> list[Queue]:
    """Return the queues that the job's partition, QOS or GPU type selects, or else the automatic ones."""
    options = {**site.sbatch, **job.sbatch}
    queues, chosen = site.queues, False
    for key in ("partition", "qos"):
        offered = {getattr(queue, key) for queue in queues} - {None}
        if options.get(key, "false") != "false" and offered:
            names = options[key].split(",")
            listed = [queue for queue in queues if getattr(queue, key) in names]
            unknown = f"{key} '{options[key]}'. {suggest(options[key], offered)}"
            if not listed and site.discover:
                raise source.error(("sbatch", key), f"this cluster has no {unknown}")
            if not listed:
                warn(f"the job is planned for the usual nodes, as the profile of {site.name} has no {unknown}")
            queues, chosen = listed or _default_queues(queues, key, chosen), True
    if job.gpu_type and not chosen:  # a type that only some partition has chooses that partition
        typed = [each for each in queues if ((each.node or site.node).gpu_type or "").lower() == job.gpu_type.lower()]
        if typed and not any(queue.automatic for queue in typed):
            queues, chosen = typed, True
    automatic = [queue for queue in queues if chosen or queue.automatic]
    if site.discover and queues and not automatic:
        partitions = ", ".join(sorted({queue.partition or "" for queue in queues}))
        raise HpckitError(f"this cluster has no default partition. Give --partition, one of: {partitions}.")
    return automatic or [Queue()]


def _default_queues(queues: list[Queue], unlisted: str, chosen: bool) -> list[Queue]:
    """Return the queues for a job whose partition or QOS (`unlisted`) is not in the profile.

    An unlisted QOS still needs the default partition, and an unlisted partition the default QOS.
    """
    defaults = [queue for queue in queues if chosen or queue.automatic]
    if unlisted == "qos":
        return [Queue(partition=queue.partition, node=queue.node) for queue in defaults]
    return [queue for queue in defaults if queue.qos]


def _suitability(placement: Placement) -> tuple[bool, bool, int]:
    """Sort key: the size fits, the time fits, the time limit is long. Equal for all queues that take the job."""
    broken = {violation.resource for violation in placement.violations}
    time_limit_s = (placement.queue.max_time or 0) if "time" in broken else 0
    return broken <= {"time"}, "time" not in broken, time_limit_s
