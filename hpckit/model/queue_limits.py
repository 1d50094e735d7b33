"""Compares a job with a queue's limits and a site's account names, for the planner and for lint."""

import fnmatch
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hpckit.model.text import counted
from hpckit.model.units import format_memory, format_time

if TYPE_CHECKING:
    from hpckit.model.site import Queue, Site

Resource = Literal["nodes", "gpus", "cpus", "memory", "time"]
_NOUNS = {"nodes": "node", "gpus": "GPU", "cpus": "CPU"}


@dataclass(frozen=True)
class Violation:
    """A total that a job asks for and a queue does not allow. Memory is in megabytes, and time in seconds."""

    resource: Resource
    asked: int
    limit: int

    @property
    def too_large(self) -> bool:
        return self.asked > self.limit

    def describe(self, queue: str) -> str:
        """Word the violation, with `queue` as the queue's name."""
        if self.resource == "time":
            return f"{format_time(self.asked)} is over the {format_time(self.limit)} that {queue} allows"
        if self.resource == "memory":
            asked, limit = f"{format_memory(self.asked)} in all", format_memory(self.limit)
        else:
            asked, limit = counted(self.asked, _NOUNS[self.resource]), str(self.limit)
        bound = "allows at most" if self.too_large else "needs at least"
        return f"the job asks for {asked}, and {queue} {bound} {limit}"


def violations(
    queue: "Queue", nodes: int | None, gpus: int | None, cpus: int | None, memory_mb: int | None, time_s: int | None
) -> list[Violation]:
    """Return the queue's limits that a job breaks, with time last.

    The amounts are totals over all nodes. One that is None is not known, and breaks no limit.
    """
    bounds: list[tuple[Resource, int | None, int | None, int | None]] = [
        ("nodes", nodes, queue.min_nodes, queue.max_nodes),
        ("gpus", gpus, queue.min_gpus, queue.max_gpus),
        ("cpus", cpus, None, queue.max_cpus),
        ("memory", memory_mb, None, _max_memory_mb(queue, nodes or 1)),
        ("time", time_s, None, max_time_s(queue, nodes or 1)),
    ]
    found = []
    for resource, asked, minimum, maximum in bounds:
        if asked is not None and minimum and asked < minimum:
            found.append(Violation(resource, asked, minimum))
        elif asked is not None and maximum and asked > maximum:
            found.append(Violation(resource, asked, maximum))
    return found


def max_node_memory_mb(queue: "Queue", cpus: int | None) -> int | None:
    """Return the most memory that the queue allows on a node with this many CPUs, or None if it has no limit."""
    limits = (queue.max_memory_per_node, (queue.max_memory_per_cpu or 0) * (cpus or 0))
    return min(filter(None, limits), default=None)


def _max_memory_mb(queue: "Queue", nodes: int) -> int | None:
    # Slurm adds CPUs to a job until its memory fits, for as long as the node has some.
    per_node = max_node_memory_mb(queue, queue.node.cpus if queue.node else None)
    return min(filter(None, (queue.max_memory, nodes * (per_node or 0))), default=None)


def max_time_s(queue: "Queue", nodes: int) -> int | None:
    """Return the longest time that the queue allows a job of this many nodes, or None if it has no limit."""
    limits = (queue.max_time, (queue.max_node_time or 0) // nodes)
    return min((limit for limit in limits if limit), default=None)


def account_problem(site: "Site", account: str) -> str | None:
    """Say why this cannot be the name of an account at the site, or return None if it can be."""
    pattern = site.account_shape if account.endswith(site.account_suffix) else f"*{site.account_suffix}"
    if fnmatch.fnmatch(account, pattern):
        return None
    return f"accounts for {site.name} look like {pattern}, and '{account}' does not"
