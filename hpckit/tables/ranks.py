"""The `ranks` table."""

import pandas as pd

from hpckit.model.mesh import AXES
from hpckit.model.plan import Plan
from hpckit.records.processes import VERSION_NAMES, Process
from hpckit.records.topology import Topology, topologies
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
_PLACE_COLUMNS = ("stage", *(f"{axis}_rank" for axis in AXES if axis != "pipeline"))


def ranks_table(run: str, processes: list[Process], plan: Plan | None) -> pd.DataFrame:
    rows = [
        {name: getattr(rank, name) for name in _COLUMNS} | rank.versions | _place(topology, rank)
        for topology in topologies([process for process in processes if process.is_rank], plan)
        for rank in topology.ranks
    ]
    return ranks_frame(run, rows)


def _place(topology: Topology, rank: Process) -> Record:
    """Return a rank's index on each axis that the job has."""
    place = topology.place(rank)
    indices = {f"{axis}_rank": group.place for axis, group in place.groups.items()}
    return indices | {"stage": place.stage}


def ranks_frame(run: str, rows: list[Record]) -> pd.DataFrame:
    kinds = _COLUMNS | dict.fromkeys(VERSION_NAMES, "string") | dict.fromkeys(_PLACE_COLUMNS, "Int64")
    columns = {name: pd.Series([valid_cell(row.get(name)) for row in rows], dtype=kind) for name, kind in kinds.items()}
    return pd.DataFrame({"run": pd.Series([run] * len(rows), dtype="string"), **columns})
