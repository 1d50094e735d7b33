"""The `metrics` table, from the files that the probe and `hpckit.log` write.

Columns that start with `_` are for hpckit's own use. `_process` tells apart two processes that claim one rank.
`_nan_loss` and the like mark a NaN that was reported, which pandas could not tell from a missing value.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from hpckit.model.limits import MAX_METRICS_BYTES
from hpckit.model.plan import Plan
from hpckit.readers.columns import columns_of, may_have_too_many_keys
from hpckit.readers.log_file import thread_map
from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.store.files import read_bytes
from hpckit.store.records import TEXT_COLUMNS, parse_metrics
from hpckit.tables.frames import Numbers, constant, metrics_frame, repeated_integers, step_column, string_column
from hpckit.tables.logged_names import apply_names
from hpckit.tables.rules.units import accuracies_to_fractions
from hpckit.tables.trainings import rows_in_span

_NOT_FROM_FILES = ("run", "attempt", "rank", "_process", "_order")
_PROCESSES_IN_A_BATCH = 16

Columns = dict[str, Any]


@dataclass
class Gaps:
    """The metrics files that could not be read in full."""

    damaged: dict[Path, Process] = field(default_factory=dict)
    short: set[Path] = field(default_factory=set)  # well-formed, but with fewer rows than their program recorded


def metrics_table(run: str, processes: list[Process], plan: Plan | None, gaps: Gaps) -> pd.DataFrame:
    """Read the metrics files of `processes`. Those that cannot be read in full are added to `gaps`."""
    batches = [processes[at : at + _PROCESSES_IN_A_BATCH] for at in range(0, len(processes), _PROCESSES_IN_A_BATCH)]
    of_each = [
        tables
        for batch in thread_map(lambda batch: [_read_process(each, gaps) for each in batch], batches)
        for tables in batch
    ]
    owners = np.repeat(np.arange(len(processes), dtype=np.int32), [sum(map(len, tables)) for tables in of_each])
    tables = [table for tables in of_each for table in tables]
    table = pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
    if tables:
        table = apply_names(table.append_column("_process", pa.array(owners)))
        owners, table = table["_process"].to_numpy(), table.drop_columns("_process")
    unconverted = dict(zip(table.column_names, table.columns, strict=True))
    del of_each, tables, table  # so that each column's memory is free for the next
    columns: Columns = {"_process": owners}
    for found in thread_map(lambda name: _converted(name, unconverted.pop(name)), list(unconverted)):
        columns |= found
    missing, first = constant(np.nan, len(owners)), constant(0, len(owners))
    sources, source_codes = columns.get("source", ([None], first))
    splits, split_codes = columns.get("split", ([None], first))
    splits = ["train" if split is None else split for split in splits]
    columns["step"] = step_column(columns.get("step", missing))
    accuracies_to_fractions(columns, split_codes, first, constant(True, len(owners)))
    sizes = np.bincount(owners, minlength=len(processes)).tolist()
    _add_rates(columns, np.array([source == "probe" for source in sources], bool)[source_codes], processes, plan)
    columns |= {
        "run": string_column([run], first),
        "attempt": repeated_integers([process.attempt for process in processes], sizes),
        "rank": repeated_integers([process.rank for process in processes], sizes),
        "source": string_column(sources, source_codes),
        "split": string_column(splits, split_codes),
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


def _read_process(process: Process, gaps: Gaps) -> list[pa.Table]:
    tables, earlier_steps = [], 0.0
    for interpreter in process.interpreters:
        table, is_intact = _read_file(interpreter.metrics_file)
        if not is_intact or table.num_rows < interpreter.min_steps:
            gaps.damaged[interpreter.metrics_file] = process
        elif (ending := interpreter.last(ev.Exit)) and table.num_rows < ending.rows:
            gaps.short.add(interpreter.metrics_file)
        table = rows_in_span(table, interpreter.span)
        if table.num_rows and "source" in table.column_names:
            if len(process.interpreters) > 1:
                table, earlier_steps = _continue_steps(table, earlier_steps)
            tables.append(table)
    return tables


def _continue_steps(table: pa.Table, earlier_steps: float) -> tuple[pa.Table, float]:
    """Continue the step count of earlier programs: in `a.py && b.py` the probe counts from 1 twice."""
    if "step" not in table.column_names:
        return table, earlier_steps
    probed = pc.equal(table["source"], "probe")
    if earlier_steps:
        steps = pc.if_else(probed, pc.add(table["step"], earlier_steps), table["step"])
        table = table.drop_columns("step").append_column("step", steps)
        if "_probe_step" in table.column_names:
            table = table.drop_columns("_probe_step").append_column(
                "_probe_step", pc.add(table["_probe_step"], earlier_steps)
            )
    return table, pc.max(table["step"].filter(probed)).as_py() or earlier_steps


def _read_file(path: Path) -> tuple[pa.Table, bool]:
    """Read one metrics file. Returns (table, is_intact). A process that has logged nothing has no file."""
    data = read_bytes(path, MAX_METRICS_BYTES)
    is_intact = data.endswith(b"\n") or not (data or os.path.lexists(path))
    data = data[: data.rfind(b"\n") + 1]  # the last line may still be on its way
    columns = None if may_have_too_many_keys(data) else _read_by_arrow(data)
    if columns is None:
        rows = parse_metrics(data)
        is_intact = is_intact and len(rows) == sum(map(bool, data.splitlines()))
        columns = columns_of(rows, _type)
    return pa.table({name: values for name, values in columns.items() if name not in _NOT_FROM_FILES}), is_intact


def _read_by_arrow(data: bytes) -> Columns | None:
    """Parse with Arrow, which is fast. Returns None if the file is empty or damaged."""
    try:
        options = pyarrow.json.ReadOptions(use_threads=len(data) > 8 << 20)
        table = pyarrow.json.read_json(pa.BufferReader(data), options)
        table.validate(full=not data.isascii())
        return {
            name: values if values.type == _type(name) else values.cast(_type(name), safe=False)
            for name, values in zip(table.column_names, table.columns, strict=True)
        }
    except (pa.ArrowException, UnicodeDecodeError):
        return None


def _type(name: str) -> pa.DataType:
    return pa.string() if name in TEXT_COLUMNS else pa.float64()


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


def _add_rates(columns: Columns, probed: NDArray[np.bool_], processes: list[Process], plan: Plan | None) -> None:
    """Add each rank's and the job's throughput, and `_job_samples` for the steps that all ranks have reported."""
    missing = constant(np.nan, len(probed))
    samples, seconds, owner = columns.get("samples", missing), columns.get("step_time_s", missing), columns["_process"]
    attempts = np.array([process.attempt for process in processes], np.int64)
    keys = columns["step"].to_numpy(float, na_value=0).astype(np.int64)
    if attempts.any():
        keys = keys * (attempts.max() + 1) + attempts[owner]
    if len(keys) and keys.min() >= 0 and keys.max() <= len(keys):
        group, distinct = keys, np.arange(keys.max() + 1)
    else:
        group, distinct = pd.factorize(keys)
    group[~probed | columns["step"].isna()] = len(distinct)  # a last group, of the rows that do not count

    def total(values: Numbers) -> tuple[Numbers, Numbers]:
        """Return the sum and the mean of each group's known values."""
        known = ~np.isnan(values)
        groups, values = (group, values) if known.all() else (group[known], values[known])
        sums, counts = (np.bincount(groups, weights, len(distinct) + 1) for weights in (values, None))
        return np.where(counts > 0, sums, np.nan), sums / counts

    trainers = np.bincount(attempts[[process.trained for process in processes]], minlength=attempts.max(initial=0) + 1)
    expected = np.append(trainers[distinct % len(trainers)], 0)
    complete = (np.bincount(group, minlength=len(expected)) >= expected) & (expected > 0)
    # The stages of a pipeline, and the parts of a split layer, all work on the same samples.
    first_stage, streams = _first_stage(processes, plan), _one_rank_per_input_stream(processes, plan)
    with np.errstate(all="ignore"):
        if entry := sorted(set(first_stage) & set(streams)) or first_stage or streams:
            job_samples = total(np.where(np.isin(owner, entry), samples, np.nan))[0]
        elif plan and plan.data_parallel:
            job_samples = total(samples)[1] * plan.data_parallel
        else:
            job_samples = total(samples)[0]
        job_samples = np.where(complete, job_samples, np.nan)
        own_rate = np.divide(samples, seconds, out=missing.copy(), where=probed)
        rates = {"samples_per_s": own_rate, "global_samples_per_s": (job_samples / total(seconds)[1])[group]}
    columns["_job_samples"] = job_samples[group]
    for name, rate in rates.items():
        columns[name] = np.where(np.isnan(columns[name]), rate, columns[name]) if name in columns else rate


def _first_stage(processes: list[Process], plan: Plan | None) -> list[int]:
    """Return the indices of the processes through which a pipeline's samples enter."""
    declared = set(plan.stages[0]) if plan and plan.stages else set()
    return [
        index
        for index, process in enumerate(processes)
        if process.rank in declared or (not declared and 0 in process.pipeline_stages)
    ]


def _one_rank_per_input_stream(processes: list[Process], plan: Plan | None) -> list[int]:
    """Pick one rank for each distinct input stream, so that tensor-parallel ranks are not counted twice.

    Returns none if each rank has its own stream, or if the job declares its number of replicas.
    """
    if plan and plan.data_parallel and not plan.stages:
        return []
    streams: dict[object, int] = {}
    for index, process in enumerate(processes):
        batches = tuple(event.loader for event in process.events(ev.Batch)[:3])
        may_share = len(set(batches) - {None}) > 1 and not process.ddp_models
        streams.setdefault((process.attempt, batches) if may_share else index, index)
    return list(streams.values()) if len(streams) < len(processes) else []
