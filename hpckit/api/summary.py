"""`hpckit.summary` and `hpckit.curves`: the results of several runs, and their means over seeds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from hpckit.api.handle import JobHandle, TableName, join_tables, refresh_all
from hpckit.api.rows import results_of
from hpckit.api.selection import RunsOrRows, Selection, select
from hpckit.model.one_pass import one_pass
from hpckit.report.isolation import gathered_warnings
from hpckit.store.known_runs import RUNS_DIRECTORY

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.comparison.repeats import Configuration

_CURVE_COLUMNS = {
    "run": "string",
    "step": "Int64",
    "elapsed_s": "float64",
    "samples": "Int64",
    "loss": "float64",
    "global_samples_per_s": "float64",
}


@gathered_warnings()
def summary(runs: RunsOrRows = RUNS_DIRECTORY) -> "pd.DataFrame":
    """Average the final metrics of runs over their seeds.

    Args:
        runs: Sweeps, runs, directories of runs or existing logs; or rows of `hpckit.runs()`.

    Returns:
        One row for each configuration, with its swept values, `n`, and each metric's mean, standard deviation and 95%
        interval. Runs that must not be averaged are counted in `left_out`, and named in `left_out_runs` and a warning.

    Raises:
        HpckitError: An item is not a run.
    """
    from hpckit.comparison.summary import summary_table

    selection, parameters = select(runs)
    return summary_table(_averaged(selection.jobs, parameters))


@gathered_warnings()
def curves(runs: RunsOrRows, *, mean: bool = False) -> "pd.DataFrame":
    """Concatenate the `curve` tables of several runs, with their validation and test metrics.

    Args:
        runs: Rows of `hpckit.runs()`; or runs, sweeps and directories of runs.
        mean: Average over the seeds, with the runs that `hpckit.summary` counts.

    Returns:
        One row for each step of each run. A column such as `val.loss` has a value at the steps of its evaluations. Rows
        of `hpckit.runs()` keep their `run` names, and bring their `params.` columns along. A run that cannot be read
        gives a warning, and no rows. With `mean`, one row for each step of each configuration, with `METRIC.mean`,
        `METRIC.std` and `METRIC.n`.

    Raises:
        HpckitError: An item is not a run, or the table has no `run_dir` or `run` column.
    """
    import pandas as pd

    from hpckit.comparison.summary import mean_curves_table

    selection, parameters = select(runs)
    refresh_all(selection.jobs)
    empty = pd.DataFrame(columns=list(_CURVE_COLUMNS)).astype(_CURVE_COLUMNS)
    table = join_tables(selection.jobs, _curve_of, "curve") if selection.jobs else empty
    if mean:
        return mean_curves_table(_averaged(selection.jobs, parameters), table)
    if parameters is None:
        return table
    return pd.concat([table, parameters.loc[table["run"]].reset_index(drop=True)], axis=1)


@gathered_warnings()
def small_table(selection: Selection, name: TableName | Literal["runs", "summary"] | None, file_format: str) -> bytes:
    """Write the `summary` table in any format, or any table as `markdown` or `latex`."""
    from hpckit.comparison.summary import summary_table
    from hpckit.report import paper
    from hpckit.report.export import export

    if name != "summary":
        table = paper.plain_table(selection.collect(name))
    elif file_format in ("markdown", "latex"):
        table = paper.means_table(_averaged(selection.jobs))
    else:
        return export(summary_table(_averaged(selection.jobs)), file_format)
    return (paper.as_markdown if file_format == "markdown" else paper.as_latex)(table).encode()


def _averaged(jobs: Sequence[JobHandle], parameters: "pd.DataFrame | None" = None) -> list["Configuration"]:
    """Group jobs into configurations, and warn of all that their means leave out."""
    from hpckit.comparison.repeats import configurations
    from hpckit.comparison.summary import warn_of_caveats

    with one_pass():
        found = configurations(results_of(jobs, parameters))
    warn_of_caveats(found)
    return found


def _curve_of(job: JobHandle) -> "pd.DataFrame":
    from hpckit.tables.series import curve_with_held_out
    from hpckit.tables.trainings import joined

    table = joined(list(map(curve_with_held_out, job.read().trainings)))
    return table if len(table) else job.table("curve")  # which says why
