"""The `ranks` table."""

import pandas as pd

from hpckit.records.processes import VERSION_NAMES, Process
from hpckit.store.files import Record
from hpckit.tables.frames import valid_cell

_COLUMNS = {
    "attempt": "Int64",
    "rank": "Int64",
    "local_rank": "Int64",
    "node_rank": "Int64",
    "host": "string",
    "pid": "Int64",
    "world_size": "Int64",
    "library_rank": "Int64",
    "library_world_size": "Int64",
    "backend": "string",
    "exit_code": "Int64",
    "devices": "string",
    "cpus": "string",
    "started": "float64",
    "ended": "float64",
    "peak_gpu_memory_bytes": "Int64",
}


def ranks_table(run: str, processes: list[Process]) -> pd.DataFrame:
    ranks = [process for process in processes if process.is_rank]
    return ranks_frame(run, [{name: getattr(rank, name) for name in _COLUMNS} | rank.versions for rank in ranks])


def ranks_frame(run: str, rows: list[Record]) -> pd.DataFrame:
    kinds = _COLUMNS | dict.fromkeys(VERSION_NAMES, "string")
    columns = {name: pd.Series([valid_cell(row.get(name)) for row in rows], dtype=kind) for name, kind in kinds.items()}
    return pd.DataFrame({"run": pd.Series([run] * len(rows), dtype="string"), **columns})
