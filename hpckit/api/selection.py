"""Opens the runs and existing logs that a user names, and reads them together: load, runs, curves and plot."""

import glob
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from hpckit.api.handle import Handle, JobHandle, TableName, concat_tables, plot_jobs, refresh_all, report_sources
from hpckit.api.logs_handle import LogsHandle
from hpckit.api.run import NotARunError, Run, RunView, handle_of, view_of
from hpckit.api.run_handles import DirectoryHandle, open_directory
from hpckit.model.errors import HpckitError
from hpckit.model.finding import verdict
from hpckit.model.text import counted
from hpckit.schedulers.slurm.scheduler import accounted_state
from hpckit.store.known_runs import RUNS_DIRECTORY
from hpckit.store.lookup import NoSuchRunError, as_reference_list, find_runs, matches_files
from hpckit.store.output_file import OutputFile, OutputKind
from hpckit.store.run_directory import RunDirectory

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Reference = str | os.PathLike[str]
RunsOrRows: TypeAlias = "pd.DataFrame | Reference | Iterable[Reference]"
_CURVE_COLUMNS = {
    "run": "string",
    "step": "Int64",
    "elapsed_s": "float64",
    "samples": "Int64",
    "loss": "float64",
    "global_samples_per_s": "float64",
}


class Selection:
    """What some references name: runs, sweeps, directories of runs, and log files, which together are one job.

    The reference None stands for the latest run. A word that names a run means that run, even if a directory of code
    has the same name.
    """

    def __init__(self, references: Iterable[Reference | None]) -> None:
        handles: list[Handle] = []
        log_patterns: list[str] = []
        for reference in references:
            if isinstance(reference, RunView):
                handles.append(handle_of(reference))
            elif directories := _find_directories(reference):
                handles += map(open_directory, directories)
            elif reference is not None:
                log_patterns.append(os.fspath(reference))
        self.logs = LogsHandle(log_patterns) if log_patterns else None
        if self.logs:
            handles.append(self.logs)
        self._handles = list({handle.key: handle for handle in handles}.values())

    @cached_property
    def jobs(self) -> list[JobHandle]:
        """Each job once, with a sweep's points in its place."""
        return list({job.key: job for handle in self._handles for job in handle.jobs}.values())

    def one(self) -> Handle:
        """Return the only run, sweep or job of log files. Raise if there are several."""
        if len(self._handles) > 1:
            names = [handle.name for handle in self._handles if handle is not self.logs][:3]
            if self.logs:
                names.append("log files")
            raise HpckitError(
                f"these are several jobs ({', '.join(names)}). Give one run, or the log files of one job."
            )
        return self._handles[0]

    def one_run(self) -> DirectoryHandle:
        """Return the only run or sweep, for a command that cannot work on log files."""
        handle = self.one()
        if not isinstance(handle, DirectoryHandle):
            raise NotARunError(handle.overview().short_path)
        return handle

    def runs_table(self) -> "pd.DataFrame":
        from hpckit.checks.runner import run_checks
        from hpckit.tables.runs import runs_table

        refresh_all(self.jobs)
        read = (job.read(sampled=True) for job in self.jobs)
        return runs_table(((data, verdict(run_checks(data))) for data in read), accounted_state, self._secrets())

    def collect(self, name: TableName | Literal["runs"] | None) -> "pd.DataFrame":
        """Return one table of all jobs, with secrets hidden. The default is `metrics`, or `runs` for accounting."""
        from hpckit.tables.runs import without_secrets

        if name is None:
            has_no_metrics = self.logs and len(self._handles) == 1 and self.logs.is_accounting_only()
            name = "runs" if has_no_metrics else "metrics"
        if name == "runs":
            return self.runs_table()
        return without_secrets(concat_tables(self.jobs, name), self._secrets())

    def report(self) -> str:
        """Return one HTML page about all jobs."""
        from hpckit.report.html.page import render_page

        return render_page(report_sources(self.jobs))

    def output_file(self, path: Path, kind: OutputKind) -> OutputFile:
        """Return the file to write a table or a report to. Raise if that would overwrite an input or a user's file."""
        return OutputFile(path, kind, [file for job in self.jobs for file in job.log_files()])

    def _secrets(self) -> set[str]:
        return {secret for job in self.jobs for secret in job.secrets()}


def load(run: Reference | Sequence[Reference] | None = None, *more: Reference) -> Run:
    """Open a run, a sweep, or the existing logs of one job. Nothing in them is executed.

    Args:
        run: A run directory, a run's or a job's name, or a job id; None for the latest run. Or a log file, a directory
            of logs or a glob, or a list of those.
        *more: Further log files, directories or globs of the same job.

    Returns:
        The run. For existing logs it is read-only: it has the tables, `status`, `check` and `plot`.

    Raises:
        HpckitError: Nothing matches, what matches cannot be read, or it is several jobs.
    """
    references = [*as_reference_list(run), *as_reference_list(more)]
    if run is not None and not references:
        raise HpckitError("the list of log files is empty. Check the pattern that made it.")
    return view_of(Selection(references or [None]).one())


def runs(folder: Reference = RUNS_DIRECTORY) -> "pd.DataFrame":
    """Check every run in a directory, and list them in a table.

    Args:
        folder: A directory of runs, or a sweep.

    Returns:
        One row for each run or point, with its state, verdict, parameters and final metrics.

    Raises:
        HpckitError: `folder` holds no run and no log file.
    """
    return Selection(as_reference_list([folder])).runs_table()


def curves(runs: RunsOrRows) -> "pd.DataFrame":
    """Concatenate the `curve` tables of several runs.

    Args:
        runs: Rows of `hpckit.runs()`; or runs, sweeps and directories of runs.

    Returns:
        One row for each step of each run. Rows of `hpckit.runs()` bring their `params.` columns along.

    Raises:
        HpckitError: An item is not a run, or the table has no `run_dir` or `run` column.
    """
    import pandas as pd

    jobs = _select(runs).jobs
    refresh_all(jobs)
    frames = [job.table("curve") for job in jobs]
    empty = pd.DataFrame(columns=list(_CURVE_COLUMNS)).astype(_CURVE_COLUMNS)
    table = pd.concat([frame for frame in frames if len(frame)] or [empty], ignore_index=True)
    if not isinstance(runs, pd.DataFrame):
        return table
    is_repeat = pd.Index(_references_in(runs)).duplicated()
    parameters = runs.loc[~is_repeat].filter(regex=r"^params\.").reset_index(drop=True)
    for_each_step = parameters.loc[parameters.index.repeat([len(frame) for frame in frames])]
    return pd.concat([table, for_each_step.reset_index(drop=True)], axis=1)


def plot(
    runs: RunsOrRows, kind: str | None = None, *, by: str | None = None, metric: str = "loss", ax: "Axes | None" = None
) -> "Figure | Axes":
    """Plot one run or several.

    A new figure displays as a cell's last line, and pyplot does not know of it. For a window, pass `ax=plt.gca()`.

    Args:
        runs: A run, a sweep, a list or a directory of runs, or rows of `hpckit.runs()`.
        kind: `loss`; for one run also `validation`, `throughput` or `ranks`; for several `sweep` or `scaling`.
        by: The parameter that tells several runs apart.
        metric: The final metric that the `sweep` plot shows.
        ax: The matplotlib axes to draw on.

    Returns:
        Without `kind` and `ax`, a figure with every plot that applies. Otherwise the axes of one plot, by default
        `loss`.

    Raises:
        HpckitError: `runs` is empty, `kind`, `by` or `metric` is unknown, or the runs lack the data for that plot.
    """
    if isinstance(runs, RunView):
        return runs.plot(kind, by=by, metric=metric, ax=ax)
    jobs = _select(runs).jobs
    if not jobs:
        raise HpckitError("no run was chosen, so there is nothing to plot. Check the filter that made the table.")
    return plot_jobs(jobs, jobs[0].name if len(jobs) == 1 else counted(len(jobs), "run"), kind, by, metric, ax)


def _find_directories(reference: Reference | None) -> list[RunDirectory]:
    """Return the runs and sweeps that `reference` names, or [] if it names log files."""
    if reference is not None and os.path.isfile(reference):
        return []
    try:
        return find_runs(reference, whole_sweeps=True)
    except NoSuchRunError:
        if reference is None or not matches_files(os.fspath(reference)):
            raise
    matches = [] if os.path.exists(reference) else sorted(glob.glob(os.fspath(reference)))
    if not all(os.path.lexists(Path(path, "run.json")) for path in matches):
        return []
    return [directory for path in matches for directory in find_runs(path, whole_sweeps=True)]


def _select(runs: "RunsOrRows | None") -> Selection:
    import pandas as pd

    if isinstance(runs, pd.Series) and "run_dir" in runs.index:  # one row
        runs = runs.to_frame().T
    if isinstance(runs, pd.DataFrame):
        runs = _references_in(runs)
    references: list[Reference | None] = [runs] if runs is None or isinstance(runs, str | os.PathLike) else list(runs)
    for reference in references:
        if not isinstance(reference, str | os.PathLike | None):
            raise HpckitError(f"{reference!r} is not a run. Give runs, their directories, or rows of hpckit.runs().")
    return Selection(references)


def _references_in(table: "pd.DataFrame") -> list[Reference]:
    """Return the run directories in rows of the `runs` table, or the runs' names if that column was dropped."""
    for name in ("run_dir", "run"):
        if name in table.columns:
            return list(table[name])
        if name in table.index.names:
            return list(table.index.get_level_values(name))
    raise HpckitError("this table names no runs. Give rows of hpckit.runs(), and keep their `run_dir` column.")
