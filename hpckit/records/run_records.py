"""The records of one run."""

import copy
from functools import cached_property
from pathlib import Path

from hpckit.model.status import Status
from hpckit.records.attempts import read_processes
from hpckit.records.clocks import on_one_clock
from hpckit.records.processes import Process
from hpckit.records.trainings import Trainings
from hpckit.store.run_directory import RunDirectory


class RunRecords:
    """A run's plan, status and processes at one moment. The processes are read when first used."""

    def __init__(self, directory: RunDirectory, status: Status, two_hosts: bool = False) -> None:
        """Open a run; with `two_hosts`, only the processes of each attempt's first and last host."""
        self.directory, self.plan, self.status, self.two_hosts = directory, directory.plan, status, two_hosts
        self.attempts = directory.attempts()
        self.attempt = self.attempts[-1] if self.attempts else None

    @cached_property
    def trainings(self) -> Trainings:
        by_attempt = (read_processes(attempt, self.plan, self.two_hosts) for attempt in self.attempts)
        return Trainings([process for processes in by_attempt for process in on_one_clock(processes)])

    @cached_property
    def all_processes(self) -> list[Process]:
        """The processes of all attempts, in order. Of several trainings, they show the main one."""
        return self.trainings.processes(self.trainings.main)

    def of_training(self, number: int) -> "RunRecords":
        """Return the records of one training, with only the processes that took part in it."""
        processes = [each for each in self.trainings.processes(number) if number in (each.trainings or (number,))]
        own = copy.copy(self)
        own.all_processes = processes
        own.attempts = [each for each in self.attempts if processes and each.number <= processes[-1].attempt]
        own.attempt = own.attempts[-1] if own.attempts else None
        for derived in ("processes", "ranks"):
            vars(own).pop(derived, None)
        return own

    @cached_property
    def processes(self) -> list[Process]:
        """The processes of the latest attempt."""
        return [process for process in self.all_processes if self.attempt and process.attempt == self.attempt.number]

    @cached_property
    def ranks(self) -> list[Process]:
        """The ranks of the latest attempt."""
        return [process for process in self.processes if process.is_rank]

    def job_logs(self) -> list[Path]:
        """List the logs that belong to no rank: the batch script's, then the scheduler's."""
        logs = (self.attempt.batch_log if self.attempt else None, self.directory.scheduler_log())
        return [log for log in logs if log is not None]
