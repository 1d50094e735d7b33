"""From a choice of runs, such as some rows of the `runs` table, to those runs and their curves."""

import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from hpckit.api.loading import Reference, _sorted_out
from hpckit.api.logged_run import LoggedRun
from hpckit.api.run import Run
from hpckit.model.errors import HpckitError
from hpckit.model.status import Status
from hpckit.schedulers.monitor import statuses

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.report.subject import Subject
    from hpckit.tables.run_data import RunData

Choice: TypeAlias = "pd.DataFrame | Reference | Iterable[Reference]"
_CURVE = {"run": "string", "step": "Int64", "elapsed_s": "float64", "samples": "Int64", "loss": "float64"}
_CURVE |= {"global_samples_per_s": "float64"}


def curves(runs: Choice) -> "pd.DataFrame":
    """The `curve` tables of several runs, one below the other.

    `runs` are rows of `hpckit.runs()`, whose `params.` columns come along; or runs, sweeps and folders of runs.
    """
    import pandas as pd

    found = chosen(runs)
    statuses([run._monitor for run in found if not isinstance(run, LoggedRun)])  # one question for all
    frames = [run.curve for run in found]
    empty = pd.DataFrame(columns=list(_CURVE)).astype(_CURVE)
    table = pd.concat([frame for frame in frames if len(frame)] or [empty], ignore_index=True)
    if not isinstance(runs, pd.DataFrame):
        return table
    rows = runs.loc[~pd.Index(_references(runs)).duplicated()].filter(regex=r"^params\.").reset_index(drop=True)
    repeated = rows.loc[rows.index.repeat([len(frame) for frame in frames])]
    return pd.concat([table, repeated.reset_index(drop=True)], axis=1)


def chosen(runs: "Choice | None") -> list[Run]:
    """Plain runs, each once, with a sweep's points in its place. Log files are one job, and so is each loaded one."""
    import pandas as pd

    if isinstance(runs, pd.Series) and "run_dir" in runs.index:  # one row
        runs = runs.to_frame().T
    if isinstance(runs, pd.DataFrame):
        runs = _references(runs)
    given: list[Reference | None] = [runs] if runs is None or isinstance(runs, str | os.PathLike) else list(runs)
    if strange := [each for each in given if not isinstance(each, str | os.PathLike | None)]:
        raise HpckitError(f"{strange[0]!r} is not a run. Give runs, their directories, or rows of hpckit.runs().")
    directories, logs = _sorted_out([each for each in given if not isinstance(each, LoggedRun)])
    loaded = [each for each in given if isinstance(each, LoggedRun)]
    return [*map(Run, directories), *loaded, *filter(None, [logs])]


def _references(table: "pd.DataFrame") -> list[Reference]:
    """Their directories; or their names, where only those are left."""
    for name in ("run_dir", "run"):
        if name in table.columns:
            return list(table[name])
        if name in table.index.names:
            return list(table.index.get_level_values(name))
    raise HpckitError("this table names no runs. Give rows of hpckit.runs(), and keep their `run_dir` column.")


def subjects_of(runs: list[Run]) -> list["Subject"]:
    from hpckit.report.subject import Subject

    ours = [run for run in runs if not isinstance(run, LoggedRun)]
    found = dict(zip(ours, statuses([run._monitor for run in ours]), strict=True))
    return [
        Subject(run.name, run.state, partial(_read_logs, run))
        if isinstance(run, LoggedRun)
        else Subject(run.name, found[run].state, partial(_observe, run, found[run]))
        for run in runs
    ]


def _observe(run: Run, status: Status, sampled: bool) -> "RunData":
    from hpckit.tables.run_data import RunData

    return RunData.of_run(run._directory, status, sampled)


def _read_logs(run: LoggedRun, sampled: bool) -> "RunData":
    return run._sampled() if sampled else run._read(run._files())
