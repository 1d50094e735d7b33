"""Where a job's ranks go: the queue, the kind of node, and the layout on those nodes."""

from dataclasses import dataclass

from hpckit.model.queue_limits import Violation, violations
from hpckit.model.site import Node, Queue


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
