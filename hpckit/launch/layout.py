"""Fits a job's ranks onto a site's nodes."""

from dataclasses import dataclass

from hpckit.model.documents import Document
from hpckit.model.errors import warn
from hpckit.model.job import Job
from hpckit.model.limits import MAX_RANKS
from hpckit.model.site import Node, Site
from hpckit.model.text import counted
from hpckit.model.units import format_memory


@dataclass(frozen=True)
class Layout:
    nodes: int
    ranks_per_node: int
    gpus_per_rank: int
    cpus_per_rank: int
    memory_mb: int | None  # for each node; None leaves it to the scheduler

    @property
    def gpus_per_node(self) -> int:
        return self.ranks_per_node * self.gpus_per_rank


def fit_cluster(job: Job, source: Document, site: Site, node: Node) -> Layout:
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
    room = [node.gpus // gpus] if gpus else []
    room += [node.cpus // cpus] if node.cpus else []
    nodes, ranks_per_node = _sizes(job, source, usual=node.gpus // gpus if gpus else 1, most=min(room, default=None))
    memory = job.memory
    if memory is None and gpus and (whole := node.default_memory or node.memory) and site.default_memory:
        memory = whole * gpus * ranks_per_node // node.gpus
    layout = Layout(nodes, ranks_per_node, gpus, cpus, memory)
    _refuse_what_does_not_fit(layout, job, source, site, node)
    return layout


def fit_machine(job: Job, source: Document, node: Node) -> Layout:
    """Without a scheduler, all the nodes are this one machine, and ranks may share its cores."""
    gpus = (1 if node.gpus else 0) if job.gpus_per_rank is None else job.gpus_per_rank
    usual = (node.gpus // gpus // (job.nodes or 1) or 1) if gpus else 1
    nodes, ranks_per_node = _sizes(job, source, usual, most=None)
    ranks = nodes * ranks_per_node
    if ranks * gpus > node.gpus:
        warn(f"the job needs {counted(ranks * gpus, 'GPU')} and this machine has {node.gpus}, so it runs on the CPU.")
        gpus = 0
    return Layout(nodes, ranks_per_node, gpus, job.cpus_per_rank or max((node.cpus or 1) // ranks, 1), None)


def _sizes(job: Job, source: Document, usual: int, most: int | None) -> tuple[int, int]:
    """Nodes, and ranks on each."""
    nodes, per_node = _asked_sizes(job, source, usual, most)
    if nodes * per_node > MAX_RANKS:
        raise source.error(("nodes",), f"{nodes:,} x {per_node:,} ranks are too many: the limit is {MAX_RANKS:,}.")
    return nodes, per_node


def _asked_sizes(job: Job, source: Document, usual: int, most: int | None) -> tuple[int, int]:
    if job.ranks is None:
        return job.nodes or 1, job.ranks_per_node or usual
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
        too_full = most is not None and job.ranks // job.nodes > most
        if too_full and source.overridden("nodes") and not source.overridden("ranks"):
            return job.nodes, job.ranks_per_node or usual  # the file's total gives way
        return job.nodes, job.ranks // job.nodes
    fullest = job.ranks if most is None else max(min(most, job.ranks), 1)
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
