"""A file's reports as arrays, which stay cheap for millions of rows and for thousands of small files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpckit.readers.frames import Numbers
from hpckit.readers.rank_labels import Label
from hpckit.readers.text.reports import Kind
from hpckit.readers.world_size import Claim

Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
SPLIT_NAMES = ("train", "val", "test")

# A column for each metric, in which NaN is "missing". Those that start with `_` are for hpckit's own use:
#   _kind, _split   indices of a `Kind` and of `SPLIT_NAMES`
#   _line           where in the file
#   _nan_loss       1 where the loss was reported as NaN
#   _total          what the step counts up to;  _out_of: what an accuracy's count is a share of
#   _attempt, _lap  how often the steps have gone back: for a restart, and for a new epoch that has no number
#   _rank, _local_rank, _task   as in a `Label`
Rows = dict[str, NDArray[Any]]


@dataclass
class Reading:
    """What one file holds."""

    path: Path
    rows: Rows = field(default_factory=dict)
    kinds: list[Kind] = field(default_factory=list)
    writers: set[Label] = field(default_factory=set)
    claims: list[Claim] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # of sacct or scontrol
    stages: list[list[int]] = field(default_factory=list)
    is_text: bool = True  # so it may tell of a failure
    sampled: bool = False
    lack: str = ""  # why there are no rows

    def where(self, holds: Callable[[Kind], object]) -> Flags:
        """The rows whose kind passes a test."""
        of_kind = np.array([bool(holds(kind)) for kind in self.kinds])
        if of_kind.all() or not of_kind.any():
            return np.full(count(self.rows), of_kind.any())
        chosen: Flags = of_kind[self.rows["_kind"]]
        return chosen


def count(rows: Rows) -> int:
    return len(rows["_kind"]) if rows else 0


def get(rows: Rows, name: str) -> Numbers:
    return rows[name] if name in rows else np.full(count(rows), np.nan)


def known(rows: Rows, name: str) -> Flags:
    """Also true of a loss that was reported as NaN."""
    found = ~np.isnan(rows[name]) if name in rows else np.zeros(count(rows), bool)
    return found | (rows["_nan_loss"] == 1) if name == "loss" and "_nan_loss" in rows else found


def take(rows: Rows, chosen: Flags | Indices) -> Rows:
    if chosen.dtype == bool and chosen.all():
        return rows
    return {name: values[chosen] for name, values in rows.items()}


def join(parts: list[Rows]) -> Rows:
    parts = [part for part in parts if count(part)]
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([get(part, name) for part in parts]) for name in names}


def last_where(flags: Flags) -> Indices:
    """For each position, the last flagged one up to it; -1 before the first."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))


def filled(values: Numbers) -> Numbers:
    """Each missing value replaced by the last one before it."""
    present = ~np.isnan(values)
    return values if present.all() else values[np.maximum(last_where(present), 0)]


def by_writer(rows: Rows, chosen: Flags) -> list[Indices]:
    """The chosen rows of each process that wrote some, in the order of the file."""
    indices = np.flatnonzero(chosen)
    writers = writer_numbers(rows)
    if writers is None or not len(indices):
        return [indices] if len(indices) else []
    indices = indices[np.argsort(writers[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(writers[indices])) + 1)


def writer_numbers(rows: Rows) -> Indices | None:
    """Equal for the rows of one process. None if all are of one, as far as can be told."""
    numbers = None
    for name in ("_rank", "_task", "_local_rank"):
        if name in rows and len(rows[name]) and not (rows[name] == rows[name][0]).all():
            part = np.nan_to_num(rows[name], nan=-1).astype(np.intp) + 1
            numbers = part if numbers is None else numbers << 20 | part
    return numbers


def same_as_before(values: Numbers) -> Flags:
    """For all but the first value. One missing value is the same as another."""
    missing = np.isnan(values)
    same: Flags = (values[1:] == values[:-1]) | (missing[1:] & missing[:-1])
    return same
