"""Keeps a large `metrics` table in the user's cache directory, for as long as no file behind it changes.

The directory is the user's own, so that a read-only run is cached too, and a run from elsewhere brings no cache along.
"""

import contextlib
import json
import os
import time
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.errors import warn
from hpckit.model.plugins import load_plugins
from hpckit.model.search_path import PACKAGE
from hpckit.readers.log_file import thread_map
from hpckit.readers.text.formats import format_files
from hpckit.store.cache import digest, new_entry, user_cache
from hpckit.tables.frames import string_column

MIN_FILES = 16  # a few files, however long, are read about as fast as their table is written
MIN_BYTES = 8 << 20
_MAX_BYTES = 4 << 30
_MAX_ENTRIES = 4
_COARSEST_CLOCK_NS = 2 * 10**9  # Lustre's times are whole seconds


def cached(key: str, files: Sequence[str], read: Callable[[], tuple[pd.DataFrame, list[str]]]) -> pd.DataFrame:
    """Return the cached table, or call `read`, which builds it from `files` alone and lists what to warn of."""
    started_ns = time.time_ns()
    states = [_state(file) for file in files] if len(files) >= MIN_FILES else []
    entry = _entry(key) if sum(state[0] for state in states) >= MIN_BYTES else None
    if entry is None or load_plugins("hpckit.readers"):  # a plug-in's code may have changed
        return _with_warnings(*read())
    code = [file for package in ("tables", "readers", "records") for file in (PACKAGE / package).rglob("*.py")]
    readers = sorted(map(str, [*code, *format_files().values()]))
    stamp = digest(files, states, readers, [_checksum(file) for file in readers], pd.__version__)
    if (found := _load(entry, stamp)) is not None:
        return _with_warnings(*found)
    # A file that has only just changed can change again without a new time, so its content is noted too.
    recent = [file for file, state in zip(files, states, strict=True) if state[2] > started_ns - _COARSEST_CLOCK_NS]
    checksums = dict(zip(recent, thread_map(_checksum, recent), strict=True))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame, notes = read()
    notes = [*(str(warning.message) for warning in caught), *notes]
    if len(frame):
        _store(entry, frame, {"length": len(frame), "stamp": stamp, "checksums": checksums, "notes": notes})
    return _with_warnings(frame, notes)


def _with_warnings(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    for note in notes:
        warn(note)
    return frame


def _entry(key: str) -> Path | None:
    folder = user_cache()
    return folder and folder / f"metrics-{digest(key)}.arrow"


def _state(file: str) -> tuple[int, int, int, int]:
    """Stat through an open file, since NFS may answer a bare stat from its own cache. No program can set ctime."""
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return 0, 0, 0, 0
    state = os.fstat(descriptor)
    os.close(descriptor)
    return state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino


def _checksum(file: str) -> int:
    checksum = 0
    with contextlib.suppress(OSError), open(file, "rb", buffering=0) as stream:
        while data := stream.read(1 << 20):
            checksum = zlib.crc32(data, checksum)
    return checksum


def _load(entry: Path, stamp: str) -> tuple[pd.DataFrame, list[str]] | None:
    with (
        contextlib.suppress(OSError, pa.ArrowException, ValueError, KeyError, TypeError),
        pa.memory_map(str(entry)) as source,
    ):
        reader = pa.ipc.open_file(source)
        about = json.loads(reader.schema.metadata[b"hpckit"])
        checksums = about["checksums"]
        if about["stamp"] == stamp and list(thread_map(_checksum, checksums)) == list(checksums.values()):
            return _to_frame(reader.read_all(), about["length"]), about["notes"]
    return None


def _store(entry: Path, frame: pd.DataFrame, about: dict[str, object]) -> None:
    """Write an entry and evict old ones. Errors are ignored: a cache that cannot be written is only slower."""
    with contextlib.suppress(OSError, pa.ArrowException):
        table = _to_table(frame).replace_schema_metadata({"hpckit": json.dumps(about)})
        if table.nbytes > _MAX_BYTES:
            return
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        held = table.nbytes
        others = sorted(entry.parent.glob("metrics-*.arrow*"), key=lambda path: -path.stat().st_mtime)
        for index, other in enumerate(others, 1):
            held += other.stat().st_size
            if index >= _MAX_ENTRIES or held > _MAX_BYTES or other == entry:
                other.unlink()
        with new_entry(entry) as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)


def _to_table(frame: pd.DataFrame) -> pa.Table:
    """Pack a table for quick conversion: NaN stays a value, and a constant column is stored once."""
    columns = zip(frame.columns, thread_map(_packed, (frame[name] for name in frame.columns)), strict=True)
    return pa.table({name: pa.LargeListArray.from_arrays([0, len(values)], values) for name, values in columns})


def _packed(values: "pd.Series[Any]") -> pa.Array:
    if values.dtype == "float64":
        bits = values.to_numpy().view(np.int64)
        return pa.array(values.to_numpy()[: 1 if (bits == bits[:1]).all() else None], from_pandas=False)
    array = pa.array(values.array)
    if values.dtype == "Int64":
        with contextlib.suppress(pa.ArrowInvalid):
            return array.cast(pa.int16())
    if values.dtype != "string":
        return array
    distinct = array.unique()
    codes = pc.index_in(array, distinct) if len(distinct) > 1 else pa.array([0], pa.int32())
    codes = codes.combine_chunks() if isinstance(codes, pa.ChunkedArray) else codes
    return pa.DictionaryArray.from_arrays(codes.cast(pa.int16()), distinct, ordered=True)  # unlike a Categorical


def _to_frame(table: pa.Table, length: int) -> pd.DataFrame:
    def unpacked(column: pa.ChunkedArray) -> object:
        values = column.chunk(0).values
        if values.type == pa.float64():
            return np.broadcast_to(values.to_numpy(), length).copy()
        if pa.types.is_integer(values.type):
            missing = values.is_null().to_numpy(zero_copy_only=False)
            return pd.arrays.IntegerArray(values.fill_null(0).to_numpy().astype(np.int64), missing)
        codes, distinct = np.broadcast_to(values.indices.to_numpy(), length), values.dictionary.to_pylist()
        return (
            string_column(distinct, codes) if values.type.ordered else pd.Categorical.from_codes(codes.copy(), distinct)
        )

    return pd.DataFrame(dict(zip(table.column_names, thread_map(unpacked, table.columns), strict=True)), copy=False)
