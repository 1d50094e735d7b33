"""The result of reading a file. Its rows are numpy arrays: cheap for millions of rows and for thousands of files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hpckit.readers.frames import Numbers
from hpckit.readers.rank_labels import Label
from hpckit.readers.reports import Kind
from hpckit.readers.world_size import Claim

Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
SPLIT_NAMES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
_ROWS_KEPT_AT_EACH_END = 100

# A column for each metric, in which NaN means "missing". Columns that start with `_` are internal:
#   _kind, _split    indices into `Reading.kinds` and `SPLIT_NAMES`
#   _line            the line number
#   _nan_loss        1 where the loss was reported as NaN
#   _total, _out_of  the 400 of `step 50/400`, and the 50 of `accuracy 45/50`
#   _attempt, _lap   how often the step has gone back: for a restart, and for a new epoch that has no number
#   _rank, _local_rank, _task   the line's rank label
Rows = dict[str, NDArray[Any]]

SkipReason = Literal[
    "empty", "binary", "slurm-records", "stage-map", "invalid-stage-map", "no-metric-columns", "no-metric-lines"
]


@dataclass(frozen=True)
class Skipped:
    """Why a file gave no metrics. `message` continues a sentence that starts with the file's path."""

    reason: SkipReason
    message: str


@dataclass
class Reading:
    """Everything that was read from one file."""

    path: Path
    rows: Rows = field(default_factory=dict)
    kinds: list[Kind] = field(default_factory=list)
    writers: set[Label] = field(default_factory=set)  # the processes that wrote to the file
    claims: list[Claim] = field(default_factory=list)  # statements of the world size
    records: list[dict[str, Any]] = field(default_factory=list)  # from sacct or scontrol
    stages: list[list[int]] = field(default_factory=list)
    is_text: bool = True  # so it may contain error messages
    skipped: Skipped | None = None

    @property
    def lack(self) -> str:
        return self.skipped.message if self.skipped else ""

    def where(self, predicate: Callable[[Kind], object]) -> Flags:
        """Mark the rows whose kind satisfies `predicate`."""
        by_kind = np.array([bool(predicate(kind)) for kind in self.kinds])
        if by_kind.all() or not by_kind.any():
            return np.full(count(self.rows), by_kind.any())
        mask: Flags = by_kind[self.rows["_kind"]]
        return mask


@dataclass(frozen=True)
class Sample:
    """Limits on what is kept of a file, so that memory is bounded."""

    max_rows: int
    columns: frozenset[str]


class RowBuffer:
    """Collects a file's rows block by block.

    With a `sample`, the commonest kinds of row are thinned at random. Rare kinds and both ends of every kind are kept.
    """

    def __init__(self, sample: Sample | None) -> None:
        self._sample = sample
        self._parts: list[Rows] = []
        self._size = 0
        self._kept_share: dict[int, float] = {}  # by kind
        self._random: np.random.Generator | None = None  # set once thinning starts

    def wants(self, column: str) -> bool:
        return self._sample is None or column.startswith("_") or column in self._sample.columns

    def add(self, rows: Rows) -> None:
        self._parts.append(rows)
        self._size += count(rows)
        if self._sample and self._size > 2 * self._sample.max_rows:
            self._thin(self._sample.max_rows)

    def finish(self) -> Rows:
        if self._sample and self._random:
            self._thin(self._sample.max_rows)
        return {name: values for name, values in concat(self._parts).items() if name != "_draw"}

    def _thin(self, max_rows: int) -> None:
        # Each row draws one random number, and stays while that is below its kind's share. The sample stays uniform.
        self._random = self._random or np.random.default_rng(0)
        for part in self._parts:
            if count(part) and "_draw" not in part:
                part["_draw"] = self._random.random(count(part))
        rows = concat(self._parts)
        kinds, sizes = np.unique(rows["_kind"], return_counts=True)
        common_kinds = int((sizes > max_rows // len(kinds)).sum())
        quota = max_rows // max(common_kinds, 1)
        kept = np.ones(count(rows), bool)
        for kind in kinds[sizes > 2 * _ROWS_KEPT_AT_EACH_END]:
            middle = np.flatnonzero(rows["_kind"] == kind)[_ROWS_KEPT_AT_EACH_END:-_ROWS_KEPT_AT_EACH_END]
            draws, share = rows["_draw"][middle], self._kept_share.get(kind, 1.0)
            if (draws < share).sum() > quota:
                share = self._kept_share[kind] = float(np.partition(draws, quota)[quota])
            kept[middle] = draws < share
        self._parts = [take(rows, kept)]
        self._size = min(count(self._parts[0]), max_rows)


def count(rows: Rows) -> int:
    return len(rows["_kind"]) if rows else 0


def get(rows: Rows, name: str) -> Numbers:
    """Return a column, or all NaN if there is none."""
    return rows[name] if name in rows else np.full(count(rows), np.nan)


def has_value(rows: Rows, name: str) -> Flags:
    """Mark the rows that have a value in a column. A loss that was reported as NaN counts as one."""
    found = ~np.isnan(rows[name]) if name in rows else np.zeros(count(rows), bool)
    return found | (rows["_nan_loss"] == 1) if name == "loss" and "_nan_loss" in rows else found


def has_training_loss(rows: Rows) -> Flags:
    mask: Flags = (rows["_split"] == TRAIN) & has_value(rows, "loss")
    return mask


def take(rows: Rows, selection: Flags | Indices) -> Rows:
    if selection.dtype == bool and selection.all():
        return rows
    return {name: values[selection] for name, values in rows.items()}


def concat(parts: list[Rows]) -> Rows:
    parts = [part for part in parts if count(part)]
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([get(part, name) for part in parts]) for name in names}


def last_where(mask: Flags) -> Indices:
    """For each position, find the last index up to it where `mask` is true, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def group_by_writer(rows: Rows, mask: Flags) -> list[Indices]:
    """Split the marked rows by the process that wrote them. Each group is in file order."""
    indices = np.flatnonzero(mask)
    if not len(indices):
        return []
    writers = writer_numbers(rows)
    if writers is None:
        return [indices]
    indices = indices[np.argsort(writers[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(writers[indices])) + 1)


def writer_numbers(rows: Rows) -> Indices | None:
    """Give each row a number that identifies its process. Returns None if the labels show only one process."""
    numbers = None
    for name in ("_rank", "_task", "_local_rank"):
        if name in rows and len(rows[name]) and not (rows[name] == rows[name][0]).all():
            part = np.nan_to_num(rows[name], nan=-1).astype(np.intp) + 1
            numbers = part if numbers is None else numbers << 20 | part
    return numbers
