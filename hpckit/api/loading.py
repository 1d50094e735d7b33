"""Opening runs that exist, one or many."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpckit.api.logged_run import LoggedRun
from hpckit.api.run import Run
from hpckit.api.sweep import run_for
from hpckit.model.errors import HpckitError
from hpckit.model.finding import verdict
from hpckit.schedulers.monitor import Monitor, statuses
from hpckit.store.known_runs import RUNS_FOLDER
from hpckit.store.log_paths import names_files
from hpckit.store.lookup import NoSuchRunError, find_runs, listed
from hpckit.store.run_directory import RunDirectory
from hpckit.store.run_secrets import run_secrets
from hpckit.store.sweep_directory import Point

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.tables.run_data import RunData

_RUN_COLUMNS = {
    "run": "string",
    "site": "string",
    "state": "string",
    "nodes": "Int64",
    "world_size": "Int64",
    "verdict": "string",
    "job_id": "string",
    "run_dir": "string",
    "attempts": "Int64",
    "git_commit": "string",
    "git_dirty": "boolean",
}
# Not `007` or `3.10`, which would no longer read as they were typed.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?([eE][-+]?\d{1,2})?")


Reference = str | os.PathLike[str]


def load(run: Reference | Sequence[Reference] | None = None, *more: Reference) -> Run:
    """The run with this directory, name or job id; the latest if none is given. Executes nothing in it.

    Or anyone's log files, folders and globs, which together are one job.
    """
    references = [*listed(run), *listed(more)]
    if run is not None and not references:
        raise HpckitError("the list of log files is empty. Check the pattern that made it.")
    directories, logs = _sorted_out(references or [None], whole_sweeps=True)
    if len(directories) + bool(logs) > 1:
        names = ", ".join([*(directory.name for directory in directories[:3]), *["log files"] * bool(logs)])
        raise HpckitError(f"these are several jobs ({names}). Give one run, or the log files of one job.")
    return logs or run_for(directories[0])


def runs(folder: Reference = RUNS_FOLDER) -> "pd.DataFrame":
    """One row for each run in `folder`, with its verdict, parameters and final metrics."""
    return collect("runs", listed([folder]))


def collect(table: str | None, references: Sequence[Reference | None]) -> "pd.DataFrame":
    """A table over several runs, or folders of them. Log files among them are one more job."""
    import pandas as pd

    directories, logs = _sorted_out(references)
    table = table or (logs._usual_table() if logs and not directories else "metrics")
    if table == "runs":
        return _runs_table(directories, logs)
    runs = list(map(Run, directories))
    statuses([run._monitor for run in runs])  # one question for all
    frames: list[pd.DataFrame] = [getattr(run, table) for run in (*runs, *filter(None, [logs]))]
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    return pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]


def _sorted_out(
    references: Sequence[Reference | None], whole_sweeps: bool = False
) -> tuple[list[RunDirectory], LoggedRun | None]:
    """A word that names a run is that run, even if a folder of code has the same name."""
    directories, words = dict[Path, RunDirectory](), list[str]()
    for reference in references:
        if isinstance(reference, LoggedRun):
            words += reference._absolute_words()
        elif reference is not None and os.path.isfile(reference):
            words.append(os.fspath(reference))
        else:
            try:
                directories |= {found.path: found for found in find_runs(reference, whole_sweeps)}
            except NoSuchRunError:
                if reference is None or not names_files(word := os.fspath(reference)):
                    raise
                matched = [] if os.path.exists(word) else [Path(path) for path in sorted(glob.glob(word))]
                if matched and all(os.path.lexists(path / "run.json") for path in matched):
                    directories |= {found.path: found for path in matched for found in find_runs(path, whole_sweeps)}
                else:
                    words.append(word)
    return list(directories.values()), LoggedRun(words) if words else None


def _runs_table(directories: list[RunDirectory], logs: LoggedRun | None) -> "pd.DataFrame":
    import pandas as pd

    from hpckit.readers.frames import valid_cell
    from hpckit.report.table_secrets import without_secrets
    from hpckit.tables.run_data import RunData

    known = statuses([Monitor(directory) for directory in directories])
    rows = [_row(RunData.of_run(directory, status, True)) for directory, status in zip(directories, known, strict=True)]
    rows = [dict.fromkeys(_RUN_COLUMNS) | row for row in (*rows, *(logs._run_rows() if logs else ()))]
    rows = [{valid_cell(name): valid_cell(value) for name, value in row.items()} for row in rows]
    frame = without_secrets(pd.DataFrame(rows), set().union(*map(run_secrets, directories))).astype(_RUN_COLUMNS)
    frame = frame.astype({name: "Int64" for name in ("exit_code", "signal", "max_rss_bytes") if name in frame})
    swept = {key for directory in directories if isinstance(directory, Point) for key in directory.values}
    parameters = sorted(name for name in frame.columns if name.startswith("params.") or name in swept - {*_RUN_COLUMNS})
    for name in parameters:
        numeric = all(_PLAIN_NUMBER.fullmatch(text) for text in frame[name].dropna())
        frame[name] = pd.to_numeric(frame[name]) if numeric else frame[name].astype("string")
    first = [*_RUN_COLUMNS, *parameters, "steps", "loss", "global_samples_per_s"]
    return frame.reindex(columns=[*first, *sorted(set(frame.columns) - set(first))]).astype({"steps": "Int64"})


def _row(observed: "RunData") -> dict[str, Any]:
    from hpckit.checks.runner import run_checks

    assert observed.records
    plan, directory = observed.plan, observed.records.directory
    swept = {key: str(value) for key, value in directory.values.items()} if isinstance(directory, Point) else {}
    of_one_step = ("samples", "samples_per_s", "step_time_s", "own_time_s", "data_time_s")
    return {
        **{
            name: value
            for name, value in observed.final_values(observed.loss_is_printed).items()
            if name not in of_one_step
        },
        **{f"params.{name}": text for name, text in (plan.params if plan else {}).items()},
        **{name: getattr(plan, name, None) for name in ("site", "nodes", "world_size")},
        **{key: text for key, text in swept.items() if key not in _RUN_COLUMNS and not key.startswith("params.")},
        **{f"git_{name}": value for name, value in (directory.git or {}).items()},
        "attempts": len(directory.attempts()),
        "run": directory.name,
        "state": observed.state,
        "verdict": verdict(run_checks(observed)),
        "job_id": directory.scheduler_job().get("job_id"),
        "run_dir": str(directory.path),
        "steps": observed.curve["step"].max(),
    }
