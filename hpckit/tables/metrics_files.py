"""Reads the files that the probe and `hpckit.log` write, in chunks and with a cursor for each."""

import copy
import itertools
import os
import stat
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hpckit.model.activity import working
from hpckit.model.limits import MAX_METRICS_BYTES, MAX_RARE_NAMES
from hpckit.readers.columns import columns_of, may_have_too_many_keys
from hpckit.readers.log_file import thread_map
from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.store.files import read_part
from hpckit.store.records import TEXT_COLUMNS, parse_metrics
from hpckit.tables.rank_summary import is_sampled
from hpckit.tables.trainings import rows_in_span

CHUNK_BYTES = 1 << 20
_NOT_FROM_FILES = ("run", "attempt", "rank", "_process", "_order", "_ranks")
_CHECKED_BYTES = 256  # before a cursor, by which a file that was appended to is told from one that was rewritten
_MAX_SAMPLE_BYTES, _ROWS_AT_THE_START = 3 << 20, 100
_RARE_SHARE = 0.01
_POOL = pa.system_memory_pool()  # the default one holds on to tens of megabytes for each thread

FileState = list[int]  # the size, inode and ctime; empty if there is no file


@dataclass
class Gaps:
    """The metrics files that could not be read in full."""

    damaged: dict[Path, Process] = field(default_factory=dict)
    short: set[Path] = field(default_factory=set)  # well-formed, but with fewer rows than their program recorded


@dataclass
class Cursor:
    """How far a file has been read."""

    state: FileState = field(default_factory=list)
    offset: int = 0  # after the last complete line
    checksum: int = 0  # of the bytes just before that
    rows: int = 0
    is_damaged: bool = False
    last_step: float = 0  # of the probe, counted on from the process's earlier programs


class MetricsFiles:
    """The metrics files of some processes, as large as they are now."""

    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes
        self.paths = [[str(each.metrics_file) for each in process.interpreters] for process in processes]
        self.states = {path: _state(path) for paths in self.paths for path in paths}
        self.cursors = {path: Cursor() for path in self.states}
        self._names: set[str] = set()

    @property
    def unread_bytes(self) -> int:
        return sum(_size(state) - self.cursors[path].offset for path, state in self.states.items())

    def is_begun(self, path: str) -> bool:
        return self.cursors[path].offset > 0

    def first_read(self, index: int) -> str | None:
        """Return the first of a process's files of which something has been read."""
        return next(filter(self.is_begun, self.paths[index]), None)

    def read_again(self) -> "MetricsFiles":
        """Return the same files, with the sizes that they had, and with new cursors."""
        files = copy.copy(self)
        files.cursors, files._names = {path: Cursor() for path in self.states}, set()
        return files

    def has_changed(self, cursors: dict[str, Cursor]) -> bool:
        return {path: cursor.state for path, cursor in cursors.items()} != self.states

    def go_on_from(self, cursors: dict[str, Cursor]) -> bool:
        """Take over the cursors of an earlier reading, if each process has only added to the end of its rows."""
        if any(cursor.offset and path not in self.states for path, cursor in cursors.items()):
            return False
        for paths in self.paths:
            begun = [path for path in paths if path in cursors and cursors[path].offset]
            for path in paths[: paths.index(begun[-1])] if begun else ():
                if self.states[path] != cursors.get(path, Cursor()).state:
                    return False
            if begun and not _has_only_grown(begun[-1], self.states[begun[-1]], cursors[begun[-1]]):
                return False
        self.cursors = {path: cursors.get(path) or Cursor() for path in self.states}
        return True

    def tables(self, chunk_bytes: int) -> Iterator[tuple[int, pa.Table]]:
        """Read on from the cursors. Yields the index of each process with its rows, in order."""
        with working("reading the ranks' metrics", self.unread_bytes) as activity:
            for index, turn, size, table, is_intact in thread_map(_parsed, self._chunks(chunk_bytes)):
                cursors = [self.cursors[path] for path in self.paths[index][: turn + 1]]
                cursor = cursors.pop()
                activity.done += size
                if cursor.rows:
                    table = self._without_new_rare_names(table)
                self._names.update(table.column_names)
                cursor.rows += table.num_rows
                cursor.is_damaged |= not is_intact
                table = rows_in_span(table, self.processes[index].interpreters[turn].span)
                if table.num_rows and "source" in table.column_names:
                    earlier_steps = next((each.last_step for each in reversed(cursors) if each.last_step), 0)
                    table, last_step = _continue_steps(table, earlier_steps)
                    cursor.last_step = max(cursor.last_step, last_step)
                    yield index, table

    def gaps(self) -> Gaps:
        """List the files that could not be read in full. A process that has logged nothing has no file."""
        gaps = Gaps()
        for process, paths in zip(self.processes, self.paths, strict=True):
            for interpreter, path in zip(process.interpreters, paths, strict=True):
                cursor = self.cursors[path]
                is_intact = not cursor.state or (0 < cursor.offset == cursor.state[0] and not cursor.is_damaged)
                if not is_intact or cursor.rows < interpreter.min_steps:
                    gaps.damaged[Path(path)] = process
                elif (ending := interpreter.last(ev.Exit)) and cursor.rows < ending.rows:
                    gaps.short.add(Path(path))
        return gaps

    def _chunks(self, chunk_bytes: int) -> Iterator[tuple[int, int, bytes]]:
        """Yield whole lines, with the numbers of their process and of its program. The last may still be on its way."""
        for index, paths in enumerate(self.paths):
            for turn, path in enumerate(paths):
                cursor, wanted = self.cursors[path], chunk_bytes
                cursor.state = self.states[path]
                while (left := _size(cursor.state) - cursor.offset) > 0:
                    data = read_part(Path(path), cursor.offset, min(left, wanted))
                    if end := data.rfind(b"\n") + 1:
                        cursor.offset += end
                        cursor.checksum = zlib.crc32(data[data.rfind(b"\n", 0, end - 1) + 1 : end][-_CHECKED_BYTES:])
                        yield index, turn, data[:end]
                    elif len(data) < wanted:
                        break
                    else:
                        wanted *= 2

    def _without_new_rare_names(self, table: pa.Table) -> pa.Table:
        """Keep the limit on rare names for a whole file, of which each chunk may bring its own."""
        if len(self._names) < MAX_RARE_NAMES:
            return table
        new = (name for name in table.column_names if name not in self._names)
        return table.drop_columns([name for name in new if table[name].null_count > (1 - _RARE_SHARE) * len(table)])


def sampled_tables(files: MetricsFiles) -> Iterator[tuple[int, pa.Table]]:
    """Yield enough rows for a chart: of long files a share of the steps, their highest losses, and all of their ends.

    The ends tell where one attempt resumed another.
    """
    share = _MAX_SAMPLE_BYTES / max(files.unread_bytes, 1)
    for index, own in itertools.groupby(files.tables(CHUNK_BYTES), lambda pair: pair[0]):
        recent: deque[pa.Table] = deque()
        for number, (_, table) in enumerate(own):
            recent.append(table)
            if len(recent) > 2:
                yield index, _thinned(recent.popleft(), share, _ROWS_AT_THE_START if number == 2 else 0)
        yield from ((index, table) for table in recent)


def _thinned(table: pa.Table, share: float, first_rows: int) -> pa.Table:
    if "step" not in table.column_names:
        return table
    steps = table["step"].to_numpy()
    if "_probe_step" in table.column_names:  # the program's own may start again
        steps = pc.coalesce(table["_probe_step"], table["step"]).to_numpy()
    kept = is_sampled(steps, share) | np.isnan(steps)
    kept[:first_rows] = True
    if "loss" in table.column_names:
        losses = np.nan_to_num(table["loss"].fill_null(-np.inf).to_numpy(), nan=np.inf)
        kept[losses.argmax()] = True
    return table.filter(kept)


def _state(path: str) -> FileState:
    try:
        state = os.lstat(path)
    except OSError:
        return []
    return [state.st_size if stat.S_ISREG(state.st_mode) else 0, state.st_ino, state.st_ctime_ns]


def _size(state: FileState) -> int:
    """Return how much of a file is to be read."""
    return state[0] if state and state[0] <= MAX_METRICS_BYTES else 0


def _has_only_grown(path: str, state: FileState, cursor: Cursor) -> bool:
    if state == cursor.state:
        return True
    if _size(state) <= cursor.state[0] or state[1] != cursor.state[1]:
        return False
    start = max(cursor.offset - _CHECKED_BYTES, 0)
    data = read_part(Path(path), start, cursor.offset - start)
    return zlib.crc32(data[data.rfind(b"\n", 0, -1) + 1 :]) == cursor.checksum


def _continue_steps(table: pa.Table, earlier_steps: float) -> tuple[pa.Table, float]:
    """Continue the step count of earlier programs: in `a.py && b.py` the probe counts from 1 twice.

    Also returns the probe's last step.
    """
    if "step" not in table.column_names:
        return table, 0
    probed = pc.equal(table["source"], "probe")
    if earlier_steps:
        steps = pc.if_else(probed, pc.add(table["step"], earlier_steps), table["step"])
        table = table.drop_columns("step").append_column("step", steps)
        if "_probe_step" in table.column_names:
            table = table.drop_columns("_probe_step").append_column(
                "_probe_step", pc.add(table["_probe_step"], earlier_steps)
            )
    return table, pc.max(table["step"].filter(probed)).as_py() or 0


def _parsed(chunk: tuple[int, int, bytes]) -> tuple[int, int, int, pa.Table, bool]:
    """Put a chunk's size, its table and whether it is intact in the place of its bytes."""
    index, turn, data = chunk
    columns, is_intact = None if may_have_too_many_keys(data) else _read_by_arrow(data), True
    if columns is None:
        rows = parse_metrics(data)
        is_intact = len(rows) == sum(map(bool, data.splitlines()))
        columns = columns_of(rows, _type)
    table = pa.table({name: values for name, values in columns.items() if name not in _NOT_FROM_FILES})
    return index, turn, len(data), table, is_intact


def _read_by_arrow(data: bytes) -> dict[str, pa.ChunkedArray] | None:
    """Parse with Arrow, which is fast. Returns None if the text is empty or damaged."""
    try:
        is_long = len(data) > 8 << 20
        options = pyarrow.json.ReadOptions(use_threads=is_long, block_size=1 << 20 if is_long else len(data) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(data), options, memory_pool=_POOL)
        table.validate(full=not data.isascii())
        return {
            name: values if values.type == _type(name) else values.cast(_type(name), safe=False)
            for name, values in zip(table.column_names, table.columns, strict=True)
        }
    except (pa.ArrowException, UnicodeDecodeError):
        return None


def _type(name: str) -> pa.DataType:
    return pa.string() if name in TEXT_COLUMNS else pa.float64()
