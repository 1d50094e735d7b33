"""What every reader takes and returns. Rows are numpy arrays: cheap for millions of rows and for thousands of files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hpckit.readers import log_file
from hpckit.readers.rank_labels import RankLabel, WorldSizeClaim
from hpckit.readers.reports import RowKind, parse_name

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
SkipReason = Literal[
    "empty", "binary", "slurm-records", "stage-map", "invalid-stage-map", "no-metric-columns", "no-metric-lines"
]

SPLIT_NAMES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
LABEL_COLUMNS = ("_rank", "_task", "_local_rank")
_ROWS_KEPT_AT_EACH_END = 100


@dataclass
class InputFile:
    """A file to read. With `only`, just those columns and about `max_rows` rows are kept, so that memory is bounded."""

    path: Path
    head: bytes
    block_bytes: int
    only: frozenset[str] | None
    max_rows: int

    @cached_property
    def text(self) -> bytes:
        """The head as UTF-8."""
        return b"".join(log_file.to_utf8([self.head]))

    def blocks(self) -> Iterator[bytes]:
        return log_file.blocks(self.path, self.block_bytes)

    def wants(self, column: str) -> bool:
        """Say whether to keep a column. Scores such as `f1` are always kept, for the `runs` table."""
        if self.only is None or column.startswith("_") or column in self.only:
            return True
        meaning = parse_name(column.removesuffix("_mean"))
        return bool(meaning and meaning.is_metric and meaning.loss is None)


class Rows(dict[str, NDArray[Any]]):
    """A column for each metric, in which NaN means "missing". Columns that start with `_` are internal.

    _kind, _split    indices into `Reading.kinds` and `SPLIT_NAMES`
    _line            the line number
    _nan_loss        1 where the loss was reported as NaN
    _total, _out_of  the 400 of `step 50/400`, and the 50 of `accuracy 45/50`
    _running         1 where the values are means over the batches so far
    _attempt         how often the program had been started again
    _rank, _task, _local_rank   the line's rank label
    """

    @staticmethod
    def concat(parts: list["Rows"]) -> "Rows":
        parts = [part for part in parts if part.size]
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part)
        return Rows({name: np.concatenate([part.column(name) for part in parts]) for name in names})

    @property
    def size(self) -> int:
        return len(next(iter(self.values()), ()))

    def column(self, name: str) -> Numbers:
        """Return a column, or a read-only one of NaN if there is none."""
        return self[name] if name in self else np.broadcast_to(np.nan, self.size)

    def has_value(self, name: str) -> Flags:
        """Mark the rows that have a value in a column. A loss that was reported as NaN counts as one."""
        found = ~np.isnan(self.column(name))
        return found | (self["_nan_loss"] == 1) if name == "loss" and "_nan_loss" in self else found

    def has_training_loss(self) -> Flags:
        is_training: Flags = self["_split"] == TRAIN
        return is_training & self.has_value("loss")

    def blank(self, name: str, mask: Flags) -> None:
        """Make the marked values of a column missing."""
        if name in self and mask.any():
            self[name] = np.where(mask, np.nan, self[name])

    def take(self, selection: Flags | Indices) -> "Rows":
        if selection.dtype == bool and selection.all():
            return self
        return Rows({name: values[selection] for name, values in self.items()})

    def by_writer(self, mask: Flags) -> list[Indices]:
        """Split the marked rows by the process that wrote them. Each group is in file order."""
        indices = np.flatnonzero(mask)
        if not len(indices):
            return []
        writers = writer_numbers(self)
        if writers is None:
            return [indices]
        indices = indices[np.argsort(writers[indices], kind="stable")]
        return np.split(indices, np.flatnonzero(np.diff(writers[indices])) + 1)


@dataclass(frozen=True)
class Skipped:
    """Why a file gave no metrics. `message` continues a sentence that starts with the file's path."""

    reason: SkipReason
    message: str


@dataclass
class Reading:
    """Everything that was read from one file."""

    path: Path
    rows: Rows = field(default_factory=Rows)
    kinds: list[RowKind] = field(default_factory=list)
    writers: set[RankLabel] = field(default_factory=set)  # the processes that wrote to the file
    claims: list[WorldSizeClaim] = field(default_factory=list)  # statements of the world size
    records: list[dict[str, Any]] = field(default_factory=list)  # from sacct or scontrol
    stages: list[list[int]] = field(default_factory=list)
    is_text: bool = True  # so it may contain error messages
    skipped: Skipped | None = None

    def where(self, predicate: Callable[[RowKind], object]) -> Flags:
        """Mark the rows whose kind satisfies `predicate`."""
        return np.array([bool(predicate(kind)) for kind in self.kinds]).take(self.rows["_kind"])


class RowBuffer:
    """Collects a file's rows block by block.

    In a sample, the commonest kinds of row are thinned at random. Rare kinds and both ends of every kind are kept.
    """

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._parts: list[Rows] = []
        self._size = 0
        self._kept_share: dict[int, float] = {}  # by kind
        self._random: np.random.Generator | None = None  # set once thinning starts

    def add(self, rows: Rows) -> None:
        self._parts.append(rows)
        self._size += rows.size
        if self._file.only is not None and self._size > 2 * self._file.max_rows:
            self._thin()

    def finish(self) -> Rows:
        if self._random:
            self._thin()
            del self._parts[0]["_draw"]
        return Rows.concat(self._parts)

    def _thin(self) -> None:
        # Each row draws one random number, and stays while that is below its kind's share. The sample stays uniform.
        self._random = self._random or np.random.default_rng(0)
        for part in self._parts:
            if part.size and "_draw" not in part:
                part["_draw"] = self._random.random(part.size)
        rows = Rows.concat(self._parts)
        kinds, sizes = np.unique(rows["_kind"], return_counts=True)
        common_kinds = int((sizes > self._file.max_rows // len(kinds)).sum())
        quota = self._file.max_rows // max(common_kinds, 1)
        kept = np.ones(rows.size, bool)
        at_each_end = min(_ROWS_KEPT_AT_EACH_END, self._file.max_rows // 2)
        for kind in kinds[sizes > 2 * at_each_end]:
            middle = np.flatnonzero(rows["_kind"] == kind)[at_each_end:-at_each_end]
            draws, share = rows["_draw"][middle], self._kept_share.get(kind, 1.0)
            if (draws < share).sum() > quota:
                share = self._kept_share[kind] = float(np.partition(draws, quota)[quota])
            kept[middle] = draws < share
        self._parts = [rows.take(kept)]
        self._size = min(self._parts[0].size, self._file.max_rows)


def last_where(mask: Flags) -> Indices:
    """For each position, find the last index up to it where `mask` is true, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def writer_numbers(rows: Mapping[str, NDArray[Any]]) -> Indices | None:
    """Give each row a number that identifies its process. Returns None if the labels show only one process."""
    numbers = None
    for name in LABEL_COLUMNS:
        if name in rows and len(rows[name]) and not (rows[name] == rows[name][0]).all():
            part = np.nan_to_num(rows[name], nan=-1).astype(np.intp) + 1
            numbers = part if numbers is None else numbers << 20 | part
    return numbers
