"""Chooses the partition or QOS for a job, and with it the kind of node."""

from dataclasses import dataclass, replace

from hpckit.launch.layout import Layout, fit_cluster
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.model.job import Job
from hpckit.model.site import Node, Queue, Site
from hpckit.model.text import counted
from hpckit.model.units import format_memory, format_time

DEFAULT_TIME_S = 30 * 60


@dataclass(frozen=True)
class Placement:
    queue: Queue
    node: Node
    layout: Layout
    time_s: int

    @property
    def fills_its_nodes(self) -> bool:
        return self.layout.gpus_per_node == self.node.gpus


def place_in_allocation(job: Job, source: Document, site: Site) -> Placement:
    """`site` has one queue, which stands for the allocation. Its memory is already decided, and so is its end."""
    (queue,) = site.queues
    layout = fit_cluster(job.model_copy(update={"memory": None}), source, site, site.node)
    if queue.max_nodes and layout.nodes > queue.max_nodes:
        problem = f"the job needs {layout.nodes} nodes, and this allocation has {queue.max_nodes}."
        raise source.error(("nodes" if job.nodes else "ranks",), f"{problem} Lower it, or leave out --here.")
    return Placement(queue, site.node, layout, job.time or 0)


def place(job: Job, source: Document, site: Site) -> Placement:
    """The first queue that takes the job. A live cluster's limits are facts; a profile's go stale, and only warn."""
    fitting: list[Placement] = []
    refusals: list[HpckitError] = []
    for queue in _candidates(job, source, site):
        node = queue.node or site.node
        try:
            layout = fit_cluster(job, source, site, node)
        except HpckitError as refusal:
            refusals.append(refusal)
            continue
        usual_s = min(DEFAULT_TIME_S, longest_s(queue, layout) or DEFAULT_TIME_S)
        fitting.append(Placement(queue, node, layout, usual_s if job.time is None else job.time))
    if not fitting:
        raise next((each for each in refusals if not str(each).startswith(source.where("gpu_type"))), refusals[0])
    # A queue that hands out whole nodes bills for them, so it is the last choice for a job that needs less.
    fitting.sort(key=lambda placement: placement.queue.whole_nodes != placement.fills_its_nodes)
    nearest = max(fitting, key=_nearness)
    key, problem = _size_problem(nearest) or _time_problem(nearest) or ("", "")
    if not problem:
        return nearest
    if key == "nodes" and job.ranks and not job.nodes:
        key, problem = "ranks", f"at {nearest.layout.ranks_per_node} on each node (all run equally many), {problem}"
    if site.discover:
        raise source.error((key,), f"{problem}. Change it, or choose another partition.")
    warn(f"{source.where(key)}: {problem}, by the profile of {site.name}. Slurm may refuse the job or never start it.")
    return nearest


def _candidates(job: Job, source: Document, site: Site) -> list[Queue]:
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
            queues, chosen = listed or _other_half(queues, key, chosen), True
    if job.gpu_type and not chosen:  # a type that only some partition has chooses that partition
        typed = [each for each in queues if ((each.node or site.node).gpu_type or "").lower() == job.gpu_type.lower()]
        if typed and not any(queue.automatic for queue in typed):
            queues, chosen = typed, True
    automatic = [queue for queue in queues if chosen or queue.automatic]
    if site.discover and queues and not automatic:
        partitions = ", ".join(sorted({queue.partition or "" for queue in queues}))
        raise HpckitError(f"this cluster has no default partition. Give --partition, one of: {partitions}.")
    return automatic or [Queue()]


def _other_half(queues: list[Queue], unlisted: str, chosen: bool) -> list[Queue]:
    """A QOS that the profile does not know still needs the usual partition, and such a partition the usual QOS."""
    usual = [queue for queue in queues if chosen or queue.automatic]
    if unlisted == "qos":
        return [Queue(partition=queue.partition, node=queue.node) for queue in usual]
    return [queue for queue in usual if queue.qos]


def _nearness(placement: Placement) -> tuple[bool, bool, int]:
    """Equal for all queues that take the job, so that the first of them wins."""
    too_long = bool(_time_problem(placement))
    return not _size_problem(placement), not too_long, (placement.queue.max_time or 0) if too_long else 0


def is_too_large(placement: Placement) -> bool:
    unbounded_below = placement.queue.model_copy(update={"min_nodes": 1, "min_gpus": None})
    return _size_problem(replace(placement, queue=unbounded_below)) is not None


def _size_problem(placement: Placement) -> tuple[str, str] | None:
    """The job's key to change, and why."""
    queue, layout = placement.queue, placement.layout
    nodes, gpus = layout.nodes, layout.nodes * layout.gpus_per_node
    cpus, memory_mb = nodes * layout.ranks_per_node * layout.cpus_per_rank, nodes * (layout.memory_mb or 0)
    for key, amount, least, most, noun in (
        ("nodes", nodes, queue.min_nodes, queue.max_nodes, "node"),
        ("nodes" if nodes > 1 else "ranks_per_node", gpus, queue.min_gpus, queue.max_gpus, "GPU"),
        ("cpus_per_rank", cpus, None, queue.max_cpus, "CPU"),
    ):
        if least and amount < least:
            return key, f"the job has {counted(amount, noun)}, and {queue.label} takes no fewer than {least}"
        if most and amount > most:
            return key, f"the job needs {counted(amount, noun)}, and {queue.label} gives it at most {most}"
    if queue.max_memory and memory_mb > queue.max_memory:
        limit = format_memory(queue.max_memory)
        return "memory", f"the job needs {format_memory(memory_mb)} in all, and {queue.label} gives it at most {limit}"
    return None


def _time_problem(placement: Placement) -> tuple[str, str] | None:
    queue, limit_s = placement.queue, longest_s(placement.queue, placement.layout)
    if limit_s and placement.time_s > limit_s:
        return "time", f"{format_time(placement.time_s)} is over the {format_time(limit_s)} that {queue.label} allows"
    return None


def longest_s(queue: Queue, layout: Layout) -> int | None:
    return min(filter(None, (queue.max_time, (queue.max_node_time or 0) // layout.nodes)), default=None)
