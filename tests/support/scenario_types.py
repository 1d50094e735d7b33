"""What a scenario is: a job, and what hpckit must say about it. scenarios.py collects them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import PROGRAMS, eventually


@dataclass
class Job:
    arguments: tuple  # of `hpckit run`
    marks: tuple[str, ...] = ("slow",)  # what it needs
    on_cluster: bool = False
    cancel_when: Callable[[Path], bool] | None = None  # for a job that never ends; gets the run directory

    def run(self, machine):
        if self.cancel_when is None:
            return machine.run(*self.arguments)
        run_dir = machine.submit(*self.arguments)
        try:
            eventually(lambda: self.cancel_when(run_dir), 180)
        finally:
            machine.hpckit("cancel", run_dir)
        return machine.wait(run_dir)


@dataclass
class Fault:
    """A job, and the finding that must come first."""

    job: Job
    id: str
    status: str
    ranks: list[int]
    mentions: tuple[str, ...] = ()  # facts that the message must hold, however it is worded
    reason: str | None = None
    visible_at: int = 1  # the step of the last attempt after which anyone could first tell it from a healthy run
    also: tuple[str, ...] = ()  # other checks that may rightly raise an alarm after it
    intended: bool = False  # a healthy program that only intent tells from the fault: the fix names skip_checks


@dataclass
class Healthy:
    """A job that must raise no alarm."""

    job: Job
    resembles: tuple[str, ...]  # the checks that it could mislead
    statuses: dict[str, str | None] = field(default_factory=dict)  # None: the check does not apply
    global_batch: int | None = None  # given if the program prints its own losses
    verdict: str = "pass"


def torch_job(program, case, *options, **how):
    """Run a program of tests/programs/ on two ranks, unless `options` say otherwise."""
    marks = ("torch", "cluster") if how.get("on_cluster") else ("torch",)
    return Job(("--ranks", 2, *options, "--", "python", PROGRAMS / program, *case.split()), marks, **how)


def settings(*assignments):
    return tuple(f"--set={assignment}" for assignment in assignments)
