"""A job that hpckit did not launch, known from its log files."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hpckit.api.run import Run
from hpckit.model.errors import HpckitError, warn
from hpckit.model.status import State
from hpckit.model.text import counted, valid_text
from hpckit.report.check_result import CheckResult
from hpckit.schedulers.monitor import Monitor
from hpckit.store.files import Record
from hpckit.store.log_paths import find_logs
from hpckit.store.output_kinds import output_kind
from hpckit.store.run_directory import RunDirectory

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.tables.run_data import RunData


_ADD_A_FORMAT = "A file in log_formats/ teaches hpckit a format"


class LoggedRun(Run):
    """Has the tables and `check()`. Folders and globs are looked into afresh each time."""

    def __init__(self, words: list[str]) -> None:
        files = find_logs(words)
        self._words, self._started_in = words, os.getcwd()
        single = len(words) == 1 and os.path.exists(words[0])
        self._path = Path(
            os.path.abspath(words[0]) if single else os.path.commonpath(list(map(os.path.abspath, files)))
        )
        self.short_path = words[0] if len(words) == 1 else counted(len(files), "file")

    @property
    def name(self) -> str:
        return valid_text(self._path.name)

    @property
    def path(self) -> Path:
        """The file, or the folder that holds them all."""
        return self._path

    @property
    def job_id(self) -> str | None:
        return self._record().get("job_id")

    @property
    def state(self) -> State | None:
        """Known only from saved output of sacct or scontrol."""
        return _state(self._record())

    @property
    def metrics(self) -> "pd.DataFrame":
        from hpckit.tables.cache import cached

        def read() -> tuple["pd.DataFrame", list[str]]:
            data = self._read(files)
            assert data.logs
            table, lacks = data.metrics, data.logs.skip_reasons()
            advice = f". {_ADD_A_FORMAT}" if table.empty and data.logs.has_unknown_format else ""
            return table, ["; ".join(lacks) + advice + "."] if lacks else []

        files = self._files()
        return cached(f"{self._path} {self._words[:2]}", [os.fspath(file) for file in files], read)

    @property
    def curve(self) -> "pd.DataFrame":
        from hpckit.tables.metrics import public

        logs = self._read(self._files())
        assert logs.logs
        if logs.curve.empty:
            warn(
                "; ".join([f"{self.short_path} has no training loss, and so no curve", *logs.logs.skip_reasons()]) + "."
            )
        return public(logs.curve)

    @property
    def ranks(self) -> "pd.DataFrame":
        return self._sampled().rank_table

    def check(self) -> CheckResult:
        from hpckit.checks.runner import run_checks

        return CheckResult(run_checks(self._sampled()))

    def _absolute_words(self) -> list[str]:
        return [os.path.join(self._started_in, os.path.expanduser(word)) for word in self._words]

    def _usual_table(self) -> str:
        """Slurm's records have no metrics."""
        from hpckit.readers.sacct import read_jobs

        return "runs" if all(map(read_jobs, self._files())) else "metrics"

    def _run_rows(self) -> list[Record]:
        """For the `runs` table: this job; or, of Slurm's records alone, each job and step."""
        from hpckit.checks.runner import run_checks

        logs = self._sampled()
        assert logs.logs
        if all(reading.records for reading in logs.logs.readings):
            return [{"run": record["job_id"], **_from_slurm(record)} for record in logs.logs.accounting]
        record = self._record()
        return [
            {
                **logs.final_values(),
                **(_from_slurm(record) if record else {}),
                "run": self.name,
                "world_size": logs.world_size,
                "verdict": CheckResult(run_checks(logs)).verdict,
                "steps": logs.curve["step"].max() if logs.step_unit == "step" else None,
            }
        ]

    @cached_property
    def _directory(self) -> RunDirectory:  # type: ignore[override]
        raise HpckitError(
            f"{self.short_path} is not a run directory: it has no run.json. Of log files, use `check` and `collect`."
        )

    @cached_property
    def _monitor(self) -> Monitor:  # type: ignore[override]
        return Monitor(self._directory)

    def _last_known(self) -> str:
        return "log files"

    def _files(self) -> list[Path]:
        return find_logs(self._words if os.getcwd() == self._started_in else self._absolute_words())

    def _read(self, files: list[Path], only: frozenset[str] | None = None) -> "RunData":

        from hpckit.tables.run_data import RunData

        tables = [file for file in files if output_kind(file) == "table"]
        if 0 < len(tables) < len(files):
            warn(f"{tables[0]} is a table of `collect`. If it is of these logs, leave it out, or they count twice.")
        return RunData.of_logs(self.name, files, only)

    def _sampled(self) -> "RunData":
        from hpckit.tables.printed import FOR_CHECKS

        return self._read(self._files(), FOR_CHECKS)

    def _records(self) -> list[Record]:
        from hpckit.readers.sacct import read_jobs

        return [record for file in self._files() for record in read_jobs(file)]

    def _record(self) -> Record:
        return next((record for record in reversed(self._records()) if "." not in record["job_id"]), {})


def _from_slurm(record: Record) -> Record:
    kept = ("job_id", "exit_code", "signal", "elapsed_s", "max_rss_bytes")
    return {
        **{name: record.get(name) for name in kept},
        **{"job_name": record["name"], "state": _state(record), "slurm_state": record["state"]},
        **{"nodes": record["node_count"], "node_list": record["nodes"], "world_size": record["tasks"]},
    }


def _state(record: Record) -> State | None:
    from hpckit.schedulers.slurm.scheduler import _STATES

    word = record.get("state")
    return next((state for state, words in _STATES.items() if word in words), "running" if word == "RUNNING" else None)
