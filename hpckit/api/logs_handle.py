"""The handles of existing logs: the log files of jobs that hpckit did not launch."""

import os
import shlex
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpckit.api.handle import Handle, JobHandle, TableName, check_together
from hpckit.model.errors import HpckitError, HpckitWarning, warn
from hpckit.model.status import State
from hpckit.model.text import counted, valid_text
from hpckit.report.check_result import CheckResult
from hpckit.report.isolation import gathered_warnings
from hpckit.report.overview import LogsOverview
from hpckit.schedulers.slurm.scheduler import accounted_state
from hpckit.store.files import Record
from hpckit.store.lookup import find_logs
from hpckit.store.output_file import output_kind
from hpckit.store.run_secrets import environment_secrets

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.report.terminal.chart import Series
    from hpckit.tables.run_data import RunData


class LogsHandle(Handle):
    """Log files, directories and globs. They are one job, unless they turn out to be of several unrelated ones."""

    def __init__(self, patterns: list[str]) -> None:
        self._whole = whole = LogJob(patterns)
        self.name, self.path, self.key, self.short_path = whole.name, whole.path, whole.key, whole.short_path
        self._split: tuple[object, list[LogJob]] = (None, [])

    @property
    def jobs(self) -> list["LogJob"]:
        """The jobs that the files are of now. Telling that may take reading them, so it is kept until they change."""
        files = self._whole.log_files()
        version = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        if version != self._split[0]:
            _refuse_runs_among(files, self.short_path)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", HpckitWarning)  # each job gives them when it is read
                groups = {self.name: files}
            jobs = [LogJob(list(map(str, own)), name) for name, own in groups.items()] if len(groups) > 1 else []
            self._split = version, jobs or [self._whole]
        return self._split[1]

    @property
    def is_group(self) -> bool:
        return len(self.jobs) > 1

    @property
    def job_id(self) -> str | None:
        return self.overview().job_id

    @property
    def state(self) -> State | None:
        return self.overview().state

    def describe(self) -> str:
        return self._whole.describe()

    def overview(self) -> LogsOverview:
        return LogsOverview(self.name, self.short_path, None, None) if self.is_group else self._whole.overview()

    def status_record(self) -> dict[str, Any]:
        if not self.is_group:
            return self._whole.status_record()
        return {**self.overview().identity(), "points": [job.status_record() for job in self.jobs]}

    def check(self) -> CheckResult:
        jobs = self.jobs
        return check_together(jobs, [job.name for job in jobs], "job") if len(jobs) > 1 else jobs[0].check()

    def check_with_series(self) -> tuple[CheckResult, list["Series"]]:
        return (self.check(), []) if self.is_group else self._whole.check_with_series()


class LogJob(JobHandle):
    """The log files, directories and globs of one job. They are searched again for each read."""

    def __init__(self, patterns: list[str], name: str | None = None) -> None:
        files = find_logs(patterns)
        self._patterns, self._opened_in = patterns, os.getcwd()
        self._absolute_patterns = [os.path.join(self._opened_in, os.path.expanduser(each)) for each in patterns]
        self.key = tuple(self._absolute_patterns)
        if len(patterns) == 1 and os.path.exists(patterns[0]):
            self.path = Path(os.path.abspath(patterns[0]))
        else:
            self.path = Path(os.path.commonpath([os.path.abspath(file) for file in files]))
        self.name = name or valid_text(self.path.name)
        self.parent = self.path if name and self.path.is_dir() else self.path.parent
        self.short_path = patterns[0] if len(patterns) == 1 else name or counted(len(files), "file")

    @property
    def job_id(self) -> str | None:
        return self._accounting().get("job_id")

    @property
    def state(self) -> State | None:
        return accounted_state(self._accounting())

    def describe(self) -> str:
        return "log files"

    def overview(self) -> LogsOverview:
        record = self._accounting()
        return LogsOverview(self.name, self.short_path, record.get("job_id"), accounted_state(record))

    def status_record(self) -> dict[str, Any]:
        from hpckit.report.terminal.status import logs_as_dict

        return logs_as_dict(self.overview(), self.status_series())

    def status_series(self) -> list["Series"]:
        from hpckit.report.terminal.chart import series_of

        with gathered_warnings(self.name):
            return series_of(self.read(sampled=True))

    def facts(self) -> Record:
        return {"logs": shlex.join(self._absolute_patterns)}

    def log_files(self) -> list[Path]:
        # Relative paths read better in findings, but hold only until the process changes its directory.
        return find_logs(self._patterns if os.getcwd() == self._opened_in else self._absolute_patterns)

    def is_accounting_only(self) -> bool:
        """Tell whether every file is a scheduler's saved accounting, which has no metrics."""
        from hpckit.readers.sacct import read_jobs

        return all(map(read_jobs, self.log_files()))

    def read(self, sampled: bool = False) -> "RunData":
        from hpckit.tables.printed import FOR_CHECKS

        data = self._read(self.log_files(), FOR_CHECKS if sampled else None)
        if data.logs and sampled and (unreadable := data.logs.unreadable()):  # the verdict must not seem to cover them
            warn(f"not checked: {'; '.join(unreadable[:3])}.")
        return data

    def read_for_comparison(self) -> "RunData":
        from hpckit.comparison.inputs import FOR_TRACES

        return self._read(self.log_files(), FOR_TRACES)

    def table(self, name: TableName) -> "pd.DataFrame":
        from hpckit.tables.cache import cached

        if name == "ranks":
            return self.read(sampled=True).rank_table
        if name == "curve":
            return self._read_curve()
        files = self.log_files()
        return cached(
            f"{self.name} {self.path} {self._patterns[:2]}", list(map(str, files)), lambda: self._read_metrics(files)
        )

    def secrets(self) -> set[str]:
        return environment_secrets()

    def _read(self, files: list[Path], only: frozenset[str] | None = None) -> "RunData":
        from hpckit.tables.run_data import RunData

        exported = [file for file in files if output_kind(file) == "table"]
        if 0 < len(exported) < len(files):
            warn(f"{exported[0]} was written by `collect`. If made from these logs, leave it out, or they count twice.")
        return RunData.of_logs(self.name, files, only)

    def _read_metrics(self, files: list[Path]) -> tuple["pd.DataFrame", list[str]]:
        """Return the `metrics` table, and a warning if some files gave no rows."""
        data = self._read(files)
        table = data.metrics
        if not data.logs or not (reasons := data.logs.skip_reasons()):
            return table, []
        warning = "; ".join(reasons) + "."
        if table.empty and data.logs.has_unknown_format:
            warning += " To read another format, describe it in a file in log_formats/."
        return table, [warning]

    def _read_curve(self) -> "pd.DataFrame":
        from hpckit.tables.metrics import public

        data = self.read()
        if data.logs and data.curve.empty:
            problem = f"{self.short_path} has no training loss, and so no curve"
            warn("; ".join([problem, *data.logs.skip_reasons()]) + ".")
        return public(data.curve)

    def _accounting(self) -> Record:
        """Return the job's record, if a scheduler's saved accounting is among the files, or else {}."""
        from hpckit.readers.sacct import read_jobs
        from hpckit.tables.runs import last_job_record

        return last_job_record([record for file in self.log_files() for record in read_jobs(file)])


def _refuse_runs_among(files: list[Path], short_path: str) -> None:
    """Refuse a directory with several runs deeper down, whose ranks' logs would be read as those of one job."""
    candidates = {file.parents[3] for file in files if file.parts[-4:-3] == ("attempts",)}
    if len(runs := sorted(path for path in candidates if os.path.lexists(path / "run.json"))) > 1:
        problem = f"{short_path} holds the logs of {len(runs):,} runs, which are not one job."
        raise HpckitError(f"{problem} Give the runs, or the directory that they are in, such as {runs[0].parent}.")
