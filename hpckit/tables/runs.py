"""The `runs` table: one row for each run, with its verdict, parameters and final metrics."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

import pandas as pd

from hpckit.model.finding import FindingStatus
from hpckit.model.secrets import hide_secrets, hide_value
from hpckit.model.status import State
from hpckit.records.run_records import RunRecords
from hpckit.store.files import Record
from hpckit.store.sweep_directory import Point
from hpckit.tables.existing_logs import ExistingLogs
from hpckit.tables.frames import valid_cell
from hpckit.tables.run_data import RunData

_COLUMNS = {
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
_OPTIONAL_INTEGERS = ("steps", "exit_code", "signal", "max_rss_bytes")
_PER_STEP_METRICS = ("samples", "samples_per_s", "step_time_s", "own_time_s", "data_time_s")
# The column for each field of a record of sacct or scontrol.
_ACCOUNTING_COLUMNS = {
    "job_id": "job_id",
    "name": "job_name",
    "state": "slurm_state",
    "node_count": "nodes",
    "nodes": "node_list",
    "tasks": "world_size",
    "exit_code": "exit_code",
    "signal": "signal",
    "elapsed_s": "elapsed_s",
    "max_rss_bytes": "max_rss_bytes",
}
# Not `007` or `3.10`, which would no longer read as they were typed.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?([eE][-+]?\d{1,2})?")

StateOf = Callable[[Record], State | None]


def runs_table(
    jobs: Iterable[tuple[RunData, FindingStatus]], state_of: StateOf, secrets: Collection[str]
) -> pd.DataFrame:
    """Build the `runs` table.

    Args:
        jobs: Each job with its verdict. Only one is held at a time.
        state_of: Gives the state of a scheduler's accounting record.
        secrets: Values to hide, besides those that can be recognised.
    """
    rows: list[Record] = []
    swept_keys: set[str] = set()
    for data, verdict in jobs:
        if data.records:
            swept = _swept_values(data.records)
            swept_keys.update(swept)
            rows.append(_run_row(data, data.records, verdict) | swept)
        elif data.logs:
            rows += _log_rows(data, data.logs, verdict, state_of)
    rows = [{valid_cell(name): valid_cell(value) for name, value in row.items()} for row in rows]
    frame = without_secrets(pd.DataFrame([dict.fromkeys(_COLUMNS) | row for row in rows]), secrets)

    parameters = sorted(name for name in frame.columns if name.startswith("params.") or name in swept_keys)
    for name in parameters:
        is_numeric = all(_PLAIN_NUMBER.fullmatch(text) for text in frame[name].dropna())
        frame[name] = pd.to_numeric(frame[name]) if is_numeric else frame[name].astype("string")
    leading = [*_COLUMNS, *parameters, "steps", "loss", "global_samples_per_s"]
    frame = frame.reindex(columns=[*leading, *sorted(set(frame.columns) - set(leading))])
    return frame.astype(_COLUMNS | {name: "Int64" for name in _OPTIONAL_INTEGERS if name in frame})


def last_job_record(accounting: Sequence[Record]) -> Record:
    """Return the last record that is of a job and not of one of its steps, such as `123.batch`; {} if there is none."""
    jobs = [record for record in accounting if "." not in record["job_id"]]
    return jobs[-1] if jobs else {}


def without_secrets(table: pd.DataFrame, known: Collection[str]) -> pd.DataFrame:
    """Return a copy of any table, with the secrets in its text cells and parameters hidden."""
    hidden = table.copy(deep=False)
    for name, column in table.items():
        is_setting = str(name).startswith(("params.", "env."))  # a password may be all digits
        if is_setting or not pd.api.types.is_numeric_dtype(column):
            cells = map(str, column.dropna().unique())
            shown = {
                cell: hide_value(str(name), cell, known) if is_setting else hide_secrets(cell, known) for cell in cells
            }
            if any(cell != text for cell, text in shown.items()):
                hidden[name] = column.astype(object).map(str, na_action="ignore").map(shown).astype("string")
    return hidden


def _swept_values(records: RunRecords) -> dict[str, str]:
    """Return what a sweep set for this point, apart from parameters and keys that always have a column."""
    values = records.directory.values if isinstance(records.directory, Point) else {}
    return {key: str(value) for key, value in values.items() if key not in _COLUMNS and not key.startswith("params.")}


def _run_row(data: RunData, records: RunRecords, verdict: FindingStatus) -> Record:
    plan, directory = records.plan, records.directory
    final_values = data.final_values(data.loss_is_printed)
    row: Record = {name: value for name, value in final_values.items() if name not in _PER_STEP_METRICS}
    if plan:
        row |= {f"params.{name}": text for name, text in plan.params.items()}
        row |= {"site": plan.site, "nodes": plan.nodes, "world_size": plan.world_size}
    row |= {f"git_{name}": value for name, value in (directory.git or {}).items()}
    return row | {
        "run": directory.name,
        "state": data.state,
        "verdict": verdict,
        "job_id": directory.scheduler_job().get("job_id"),
        "run_dir": str(directory.path),
        "attempts": len(records.attempts),
        "steps": data.curve["step"].max(),
    }


def _log_rows(data: RunData, logs: ExistingLogs, verdict: FindingStatus, state_of: StateOf) -> list[Record]:
    """Return the job's row. If the files are only saved accounting, return one for each job and step in them."""
    if all(reading.records for reading in logs.readings):
        return [{"run": record["job_id"], **_accounting_row(record, state_of)} for record in logs.accounting]
    row: Record = dict(data.final_values())
    if record := last_job_record(logs.accounting):
        row |= _accounting_row(record, state_of)
    steps = data.curve["step"].max() if data.step_unit == "step" else None
    return [row | {"run": data.name, "world_size": data.world_size, "verdict": verdict, "steps": steps}]


def _accounting_row(record: Record, state_of: StateOf) -> Record:
    return {column: record.get(field) for field, column in _ACCOUNTING_COLUMNS.items()} | {"state": state_of(record)}
