"""The interface that a run, a sweep and existing logs share.

A handle does the work behind a public `Run`, and is what the command line uses. It reports the statuses of the last
`refresh`, so that one query to the scheduler serves any number of runs.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hpckit.api import control
from hpckit.model.status import State
from hpckit.report.check_result import CheckResult
from hpckit.report.overview import LogsOverview, Overview

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hpckit.report.summary import RunSource
    from hpckit.report.terminal.chart import Series
    from hpckit.tables.run_data import RunData

TableName = Literal["metrics", "curve", "ranks"]


class Handle(ABC):
    """A run, a sweep, or the log files of one job."""

    name: str
    path: Path
    key: Hashable  # equal for two handles of the same thing
    runs: Sequence[control.TrackedRun] = ()  # existing logs have none

    def refresh(self) -> None:
        control.refresh(self.runs)

    @property
    @abstractmethod
    def jobs(self) -> Sequence["JobHandle"]:
        """A sweep's points, or else just this job."""

    @property
    @abstractmethod
    def job_id(self) -> str | None: ...

    @property
    @abstractmethod
    def state(self) -> State | None: ...

    @abstractmethod
    def describe(self) -> str:
        """Describe it in a few words, without asking the scheduler."""

    @abstractmethod
    def overview(self) -> Overview | LogsOverview: ...

    @abstractmethod
    def status_record(self) -> dict[str, Any]:
        """Return what `hpckit status --json` prints."""

    @abstractmethod
    def check(self) -> CheckResult: ...

    def check_with_series(self) -> tuple[CheckResult, list["Series"]]:
        """Check it, and also return the loss and throughput to chart, if it is a single job."""
        return self.check(), []

    def status_series(self) -> list["Series"]:
        """Return the loss and throughput that `hpckit status` charts, if it is a single job."""
        return []


class JobHandle(Handle):
    """A single job: a plain run, a point of a sweep, or existing logs."""

    @property
    def jobs(self) -> Sequence["JobHandle"]:
        return [self]

    @abstractmethod
    def read(self, sampled: bool = False) -> "RunData":
        """Read the job afresh. With `sampled`, long logs are read only as far as checks need."""

    @abstractmethod
    def table(self, name: TableName) -> "pd.DataFrame": ...

    @abstractmethod
    def secrets(self) -> set[str]:
        """Return the secret values that the job was given."""

    def read_for_comparison(self) -> "RunData":
        return self.read(sampled=True)

    def log_files(self) -> list[Path]:
        """List the existing logs that it reads, which no output may overwrite."""
        return []

    def check(self) -> CheckResult:
        return _check(self.read(sampled=True))

    def check_with_series(self) -> tuple[CheckResult, list["Series"]]:
        from hpckit.report.terminal.chart import series_of

        data = self.read(sampled=True)
        return _check(data), series_of(data)


def refresh_all(handles: Sequence[Handle], may_ask: bool = True) -> None:
    control.refresh([run for handle in handles for run in handle.runs], may_ask)


def concat_tables(jobs: Sequence[JobHandle], name: TableName) -> "pd.DataFrame":
    """Return one table of several jobs, which its `run` column tells apart."""
    import pandas as pd

    if name != "metrics":  # which is the same in any state
        refresh_all(jobs)
    frames = [job.table(name) for job in jobs]
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    return pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]


def report_sources(jobs: Sequence[JobHandle]) -> list["RunSource"]:
    """Refresh the jobs, and wrap them for plots and pages."""
    from hpckit.report.summary import RunSource

    refresh_all(jobs)
    return [RunSource(job.name, job.state, job.read) for job in jobs]


def plot_jobs(
    jobs: Sequence[JobHandle], title: str, kind: str | None, by: str | None, metric: str, ax: "Axes | None"
) -> "Figure | Axes":
    from hpckit.report.plots import catalog

    return catalog.plot(report_sources(jobs), title, kind, by, metric, ax)


def preload_checks() -> None:
    """Import the checks, and with them pandas, so that the verdict on a job that is still running comes sooner."""
    importlib.import_module("hpckit.checks.runner")


def _check(data: "RunData") -> CheckResult:
    from hpckit.checks.runner import run_checks

    return CheckResult(run_checks(data))
