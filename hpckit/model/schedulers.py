"""The schedulers that exist, and the few facts about each that code below `hpckit.schedulers` needs."""

from dataclasses import dataclass
from typing import Literal

SchedulerName = Literal["slurm", "local"]


@dataclass(frozen=True)
class SchedulerTraits:
    """Facts about one scheduler.

    Attributes:
        job_id: A regular expression for its job ids, which become arguments of its commands.
        one_machine: It has no queues, and all of a job's nodes are this machine.
        supervised: A process of hpckit's runs its jobs, and records how they end.
    """

    job_id: str
    one_machine: bool = False
    supervised: bool = False


# Without a profile that recognises the machine, the first that can be reached is used.
SCHEDULERS: dict[str, SchedulerTraits] = {
    "slurm": SchedulerTraits(job_id="[0-9]{1,10}(_[0-9]{1,10})?"),
    "local": SchedulerTraits(job_id="[0-9]{1,9}", one_machine=True, supervised=True),
}
