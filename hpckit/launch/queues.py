"""Chooses the partition or QOS for a job, and with it the kind of node."""

from dataclasses import dataclass

from hpckit.launch.layout import Layout, fit_cluster
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.model.job import Job
from hpckit.model.queue_limits import Violation, max_time_s, violations
from hpckit.model.site import Node, Queue, Site

DEFAULT_TIME_S = 30 * 60


@dataclass(frozen=True)
class Placement:
    """A job laid out on the nodes of one queue."""

    queue: Queue
    node: Node
    layout: Layout
    time_s: int

    @property
    def fills_its_nodes(self) -> bool:
        return self.layout.gpus_per_node == self.node.gpus

    @property
    def violations(self) -> list[Violation]:
        """The queue's limits that the job breaks."""
        nodes = self.layout.nodes
        gpus = nodes * self.layout.gpus_per_node
        cpus = nodes * self.layout.ranks_per_node * self.layout.cpus_per_rank
        return violations(self.queue, nodes, gpus, cpus, nodes * (self.layout.memory_mb or 0), self.time_s)

    @property
    def too_large(self) -> bool:
        """Whether the job has more nodes, GPUs, CPUs or memory than the queue allows."""
        return any(violation.too_large and violation.resource != "time" for violation in self.violations)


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
    for queue in _candidates(job, source, site):
        node = queue.node or site.node
        try:
            layout = fit_cluster(job, source, site, node)
        except HpckitError as error:
            other_type = job.gpu_type and node.gpu_type and job.gpu_type.lower() != node.gpu_type.lower()
            (errors_of_other_gpu_types if other_type else errors).append(error)
            continue
        default_s = min(DEFAULT_TIME_S, max_time_s(queue, layout.nodes) or DEFAULT_TIME_S)
        placements.append(Placement(queue, node, layout, default_s if job.time is None else job.time))
    if not placements:
        raise (errors or errors_of_other_gpu_types)[0]
    return placements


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


def is_too_large(placement: Placement) -> bool:
    return placement.too_large


def longest_s(queue: Queue, layout: Layout) -> int | None:
    return max_time_s(queue, layout.nodes)
