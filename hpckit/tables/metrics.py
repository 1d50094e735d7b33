"""The `metrics` table, from the files that the probe and `hpckit.log` write.

Columns that start with `_` are for hpckit's own use. `_process` tells apart two processes that claim one rank.
`_nan_loss` and the like mark a NaN that was reported, which pandas could not tell from a missing value.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.readers.log_file import thread_map
from hpckit.records.processes import Process
from hpckit.store.records import TEXT_COLUMNS
from hpckit.tables.frames import Numbers, constant, metrics_frame, repeated_integers, step_column, string_column
from hpckit.tables.logged_names import Fill, apply_fills, choose_fills, one_row_per_split
from hpckit.tables.rules.units import accuracies_to_fractions, divide_accuracies

COUNTED = ("samples", "tokens")  # of which the job's are a sum over the ranks

Columns = dict[str, Any]


@dataclass(frozen=True)
class Conventions:
    """What only all of a run's rows can tell, and so must be known to convert a part of them."""

    fills: list[Fill]
    accuracy_factors: dict[str, float]  # by split


def with_owners(tables: Iterable[tuple[int, pa.Table]]) -> pa.Table:
    """Join tables of rows, each given with the index of its process, which becomes `_process`."""
    pairs = list(tables)
    owners = np.repeat(np.array([index for index, _ in pairs], np.int32), [len(table) for _, table in pairs])
    joined = pa.concat_tables([table for _, table in pairs], promote_options="default") if pairs else pa.table({})
    return joined.append_column("_process", pa.array(owners))


def metrics_table(
    run: str, tables: Iterable[tuple[int, pa.Table]], processes: list[Process], shares: Sequence[float]
) -> pd.DataFrame:
    """Build the table from all rows of `processes`, whose samples add up to the job's by their `shares`."""
    columns, _ = converted(one_row_per_split(with_owners(tables)))
    add_job_rates(columns, processes, shares)
    return as_frame(run, columns, processes)


def converted(table: pa.Table, conventions: Conventions | None = None) -> tuple[Columns, Conventions]:
    """Convert rows to arrays, with the standard names, accuracies as fractions, and each rank's own throughput."""
    fills = conventions.fills if conventions else choose_fills(table)
    table = apply_fills(table, fills)
    columns: Columns = {"_process": table["_process"].to_numpy()}
    unconverted = {name: table[name] for name in table.column_names if name != "_process"}
    del table  # so that each column's memory is free for the next
    for found in thread_map(lambda name: _converted(name, unconverted.pop(name)), list(unconverted)):
        columns |= found
    size = len(columns["_process"])
    missing, first = constant(np.nan, size), constant(0, size)
    columns.setdefault("source", ([None], first))
    given, codes = columns.get("split", ([None], first))
    splits: list[str] = ["train" if split is None else split for split in given]
    columns["split"], columns["step"] = (splits, codes), step_column(columns.get("step", missing))
    if conventions:
        factors = conventions.accuracy_factors
        divide_accuracies(columns, np.array([factors.get(split, 1) for split in splits], float)[codes])
    else:
        by_code = accuracies_to_fractions(columns, codes, first, constant(True, size))
        factors = {splits[code]: factor for code, factor in by_code.items()}
    with np.errstate(all="ignore"):
        samples, seconds = (columns.get(name, missing) for name in ("samples", "step_time_s"))
        _fill(columns, "samples_per_s", np.divide(samples, seconds, out=missing.copy(), where=_is_probed(columns)))
    return columns, Conventions(fills, factors)


def as_frame(run: str, columns: Columns, processes: list[Process]) -> pd.DataFrame:
    """Finish the table from `converted` columns, in which the processes' rows come one after another."""
    owners = columns["_process"]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    own, sizes = [processes[index] for index in owners[starts]], np.diff(starts, append=len(owners)).tolist()
    columns |= {
        "run": string_column([run], constant(0, len(owners))),
        "attempt": repeated_integers([process.attempt for process in own], sizes),
        "rank": repeated_integers([process.rank for process in own], sizes),
        "source": string_column(*columns["source"]),
        "split": string_column(*columns["split"]),
    }
    return metrics_frame(columns, len(owners))


def column(frame: pd.DataFrame, name: str) -> "pd.Series[float]":
    """Return a metric's column, which is all NaN if it was never reported."""
    return frame[name] if name in frame else pd.Series(np.nan, index=frame.index)


def reported_nan(frame: pd.DataFrame, name: str) -> "pd.Series[bool]":
    return column(frame, f"_nan_{name}").eq(1)


def reported(frame: pd.DataFrame, name: str) -> "pd.Series[bool]":
    return column(frame, name).notna() | reported_nan(frame, name)


def public(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=[name for name in frame.columns if name.startswith("_")])


def _converted(name: str, values: pa.ChunkedArray) -> Columns:
    """Convert a column to numpy; text becomes its distinct values and an index into them."""
    if name in TEXT_COLUMNS:
        distinct = values.unique()
        codes = constant(0, len(values)) if len(distinct) == 1 else pc.index_in(values, distinct).to_numpy()
        return {name: (distinct.to_pylist(), codes)}
    numbers = np.require(values.to_numpy(), requirements="W")
    if np.isnan(numbers).sum() == values.null_count:
        return {name: numbers}
    return {name: numbers, f"_nan_{name}": pc.is_nan(values).cast(pa.float64()).to_numpy()}


def _is_probed(columns: Columns) -> NDArray[np.bool_]:
    sources, codes = columns["source"]
    is_probed: NDArray[np.bool_] = np.array([source == "probe" for source in sources], bool)[codes]
    return is_probed


def _fill(columns: Columns, name: str, values: Numbers) -> None:
    columns[name] = np.where(np.isnan(columns[name]), values, columns[name]) if name in columns else values


@np.errstate(all="ignore")
def add_job_rates(columns: Columns, processes: list[Process], shares: Sequence[float]) -> None:
    """Add the job's throughput, and `_job_samples` and `_job_tokens`, for the steps that all ranks have reported."""
    owner, ranks = columns["_process"], columns.get("_ranks")
    missing = constant(np.nan, len(owner))
    attempts = np.array([process.attempt for process in processes], np.int64)
    keys = columns["step"].to_numpy(float, na_value=0).astype(np.int64)
    if attempts.any():
        keys = keys * (attempts.max() + 1) + attempts[owner]
    if len(keys) and keys.min() >= 0 and keys.max() <= len(keys):
        group, distinct = keys, np.arange(keys.max() + 1)
    else:
        group, distinct = pd.factorize(keys)
    group[~_is_probed(columns) | columns["step"].isna()] = len(distinct)  # a last group, of the rows that do not count

    def total(values: Numbers) -> tuple[Numbers, Numbers]:
        """Return the sum and the mean of each group's known values."""
        known = ~np.isnan(values)
        groups, values = (group, values) if known.all() else (group[known], values[known])
        counts = None if ranks is None else ranks[known]
        sums = np.bincount(groups, values if counts is None else values * counts, len(distinct) + 1)
        sizes = np.bincount(groups, counts, len(distinct) + 1)
        return np.where(sizes > 0, sums, np.nan), sums / sizes

    trainers = np.bincount(attempts[[process.trained for process in processes]], minlength=attempts.max(initial=0) + 1)
    expected = np.append(trainers[distinct % len(trainers)], 0)
    complete = (np.bincount(group, ranks, len(expected)) >= expected) & (expected > 0)
    seconds = total(columns.get("step_time_s", missing))[1]
    for name in (name for name in COUNTED if name == "samples" or name in columns):
        if ranks is None:
            parts = columns.get(name, missing) * np.array([share or np.nan for share in shares])[owner]
        else:
            parts = columns.pop(f"_part_{name}", missing)
        of_job = np.where(complete, total(parts)[0], np.nan)
        columns[f"_job_{name}"] = of_job[group]
        _fill(columns, f"global_{name}_per_s", (of_job / seconds)[group])
