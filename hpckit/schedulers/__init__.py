"""Schedulers start, watch and stop a prepared run. Each is a module with the functions of `Scheduler`."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from hpckit.model.errors import HpckitError
from hpckit.model.site import Site
from hpckit.model.status import Status
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory

CANCEL_WAIT_S = 15  # for a cancelled job to wind up


class OutOfReachError(HpckitError):
    """This machine cannot talk to the run's scheduler at all, as when the run was copied to a laptop."""


class NotItsJobError(OutOfReachError):
    """The job that a run names is not positively its own, as in a copy of a run that had not ended."""


class UnansweredError(HpckitError):
    """A submission got no clear answer, so the scheduler may have taken the job."""


class SubmissionRefusedError(HpckitError):
    """The scheduler refused a job. `profile_keys` names the keys of a site profile that could be the cause."""

    def __init__(self, message: str, stderr: str, profile_keys: str) -> None:
        super().__init__(message)
        self.stderr, self.profile_keys = stderr, profile_keys


@dataclass(frozen=True)
class Extras:
    """What one submission asks for beyond its script."""

    time_s: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # of sbatch; they hold for a job that continues it, too
    after: Sequence[RunDirectory] = ()


class Scheduler(Protocol):
    """A job is the record that `submit` returned."""

    def describe(self, site: Site) -> Site:
        """`site` with the nodes and queues that the scheduler reports."""

    def submit(self, directory: RunDirectory, extras: Extras) -> Record:
        """Start the run's script, and return at least its `job_id`."""

    def find(self, folder: Path, since: float) -> list[Record]:
        """The user's jobs that were submitted from a run's folder since that time, the latest first."""

    def running_in(self, folder: Path) -> list[str]:
        """The ids of the user's jobs that have started for a run in that folder, and have not ended."""

    def query(self, jobs: Sequence[Record]) -> dict[str, Status]:
        """By job id, leaving out jobs that the scheduler no longer knows. Raises HpckitError if it does not answer."""

    def cancel(self, jobs: Sequence[Record]) -> None:
        """Stop those that the scheduler positively knows as these jobs. An id alone is not enough: ids are reused."""


def get_scheduler(name: str) -> Scheduler:
    return cast(Scheduler, importlib.import_module(f"{__name__}.{name}" + ".scheduler" * (name == "slurm")))
