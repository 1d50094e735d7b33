"""The scalars of a TensorBoard event file. They take a few fields of its protocol buffers, so no library is needed."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpckit.model.errors import warn
from hpckit.readers.rare_names import names_to_keep
from hpckit.readers.rows import Indices

_HEADER, _FOOTER = 12, 4  # a record's length and its checksum; the checksum of its data
_LONGEST_RECORD = 1 << 28
_FLOAT, _DOUBLE = 1, 2  # a tensor's dtype


def is_events(start: bytes) -> bool:
    return b"brain.Event:" in start[_HEADER:64] and start[2:8] == bytes(6)


def read_tables(path: Path, blocks: Iterable[bytes]) -> Iterator[tuple[pa.Table, Indices]]:
    """A table for each block, with a row for each step at which something was written."""
    rest, rows = b"", list[dict[str, float]]()
    done = 0
    for block in blocks:
        data, at = rest + block, 0
        try:
            while at + _HEADER <= len(data):
                (length,) = struct.unpack_from("<Q", data, at)
                if length > _LONGEST_RECORD:
                    raise ValueError
                if at + _HEADER + length + _FOOTER > len(data):
                    break
                _add_event(data[at + _HEADER : at + _HEADER + length], rows)
                at += _HEADER + length + _FOOTER
        except (ValueError, IndexError, TypeError, struct.error):
            warn(f"{path} is damaged, so only its start was read.")
            break
        # The last row may go on in the next block.
        rest, whole, rows = data[at:], rows[:-1], rows[-1:]
        yield _table(whole), np.arange(done, done + len(whole))
        done += len(whole)
    yield _table(rows), np.arange(done, done + len(rows))


def _table(rows: list[dict[str, float]]) -> pa.Table:
    tags = names_to_keep(rows)
    return pa.table({tag: pa.array([row.get(tag) for row in rows], pa.float64()) for tag in tags})


def _add_event(record: bytes, rows: list[dict[str, float]]) -> None:
    event = dict(_fields(record))
    step = float(int.from_bytes(event.get(2, b""), "little", signed=True))
    for number, value in _fields(event.get(5, b"")):
        entry = dict(_fields(value)) if number == 1 else {}
        if (scalar := _scalar(entry)) is not None:
            tag = entry.get(1, b"").decode(errors="replace")
            if not rows or rows[-1]["step"] != step or (tag in rows[-1] and tag not in ("step", "epoch")):
                rows.append({"step": step, "timestamp": struct.unpack("<d", event.get(1, bytes(8)))[0]})
            rows[-1].setdefault(tag, scalar)


def _scalar(entry: dict[int, bytes]) -> float | None:
    """PyTorch writes a `simple_value`, and TensorFlow 2 a tensor with one element."""
    tensor = dict(_fields(entry.get(8, b"")))
    code = "<f" if 2 in entry else {_FLOAT: "<f", _DOUBLE: "<d"}.get(tensor.get(1, b"\0")[0])
    data = entry.get(2) or tensor.get(4) or tensor.get(5) or tensor.get(6) or b""
    return float(struct.unpack(code, data)[0]) if code and len(data) == struct.calcsize(code) else None


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and bytes; a varint as eight of them."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            value, at = _varint(message, at)
            yield key >> 3, (value % 2**64).to_bytes(8, "little")
            continue
        size, at = _varint(message, at) if key & 7 == 2 else ({1: 8, 5: 4}.get(key & 7, -1), at)
        if size < 0:
            raise ValueError
        yield key >> 3, message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (message[at] & 0x7F) << shift
        at += 1
        if message[at - 1] < 0x80:
            return value, at
    raise ValueError
