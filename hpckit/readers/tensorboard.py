"""Reads the scalars of a TensorBoard event file. They need only a few protobuf fields, so no library is used."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hpckit.model.errors import warn
from hpckit.readers.columns import Tables, columns_of, read_tables
from hpckit.readers.log_file import raw_blocks
from hpckit.readers.rows import InputFile, Reading

# A TFRecord is its length (8 bytes), a checksum (4), the data, and a checksum (4).
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_MAX_RECORD_BYTES = 1 << 28

# Field numbers from TensorBoard's event.proto, summary.proto and tensor.proto.
_EVENT_WALL_TIME, _EVENT_STEP, _EVENT_SUMMARY = 1, 2, 5
_SUMMARY_VALUE = 1
_VALUE_TAG, _VALUE_SIMPLE_VALUE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_DTYPE, _TENSOR_CONTENT, _TENSOR_FLOAT_VAL, _TENSOR_DOUBLE_VAL = 1, 4, 5, 6
_FORMAT_OF_DTYPE = {1: "<f", 2: "<d"}  # DT_FLOAT and DT_DOUBLE in types.proto

# Protobuf's wire types.
_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}


def read(file: InputFile) -> Reading | None:
    """Read a file that starts with a short record of the event file's version."""
    is_event_file = b"brain.Event:" in file.head[_HEADER_BYTES:64] and file.head[2:8] == bytes(6)
    return read_tables(file, "tensorboard", _tables(file), is_text=False) if is_event_file else None


def _tables(file: InputFile) -> Tables:
    """Yield a table for each block, with a row for each step."""
    rest, done = b"", 0
    rows: list[dict[str, float]] = []
    for block in raw_blocks(file.path, file.block_bytes):
        try:
            rest = _add_records(rest + block, rows)
        except (ValueError, IndexError, struct.error):
            warn(f"{file.path} is damaged, so only its start was read.")
            break
        complete, rows = rows[:-1], rows[-1:]  # the last step may continue in the next block
        yield _table(complete), np.arange(done, done + len(complete))
        done += len(complete)
    yield _table(rows), np.arange(done, done + len(rows))


def _table(rows: list[dict[str, float]]) -> pa.Table:
    return pa.table(columns_of(rows, lambda _: pa.float64()))


def _add_records(data: bytes, rows: list[dict[str, float]]) -> bytes:
    """Add the complete records in `data` to `rows`. Returns the bytes that are left."""
    offset = 0
    while offset + _HEADER_BYTES <= len(data):
        (length,) = struct.unpack_from("<Q", data, offset)
        if length > _MAX_RECORD_BYTES:
            raise ValueError("record too long")
        end = offset + _HEADER_BYTES + length
        if end + _FOOTER_BYTES > len(data):
            break
        _add_event(dict(_fields(data[offset + _HEADER_BYTES : end])), rows)
        offset = end + _FOOTER_BYTES
    return data[offset:]


def _add_event(event: dict[int, bytes], rows: list[dict[str, float]]) -> None:
    step = float(int.from_bytes(event.get(_EVENT_STEP, b""), "little", signed=True))
    for number, data in _fields(event.get(_EVENT_SUMMARY, b"")):
        value = dict(_fields(data)) if number == _SUMMARY_VALUE else {}
        if (scalar := _scalar(value)) is not None:
            tag = value.get(_VALUE_TAG, b"").decode(errors="replace")
            if not rows or rows[-1]["step"] != step or (tag in rows[-1] and tag not in ("step", "epoch")):
                (wall_time,) = struct.unpack("<d", event.get(_EVENT_WALL_TIME, bytes(8)))
                rows.append({"step": step, "timestamp": wall_time})
            rows[-1].setdefault(tag, scalar)


def _scalar(value: dict[int, bytes]) -> float | None:
    """Return a value's number, if it has one. PyTorch writes `simple_value`, and TensorFlow 2 a one-element tensor."""
    layout: str | None = "<f"
    data = value.get(_VALUE_SIMPLE_VALUE)
    if data is None:
        tensor = dict(_fields(value.get(_VALUE_TENSOR, b"")))
        layout = _FORMAT_OF_DTYPE.get(int.from_bytes(tensor.get(_TENSOR_DTYPE, b""), "little"))
        data = tensor.get(_TENSOR_CONTENT) or tensor.get(_TENSOR_FLOAT_VAL) or tensor.get(_TENSOR_DOUBLE_VAL) or b""
    return float(struct.unpack(layout, data)[0]) if layout and len(data) == struct.calcsize(layout) else None


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the bytes of each field of a protobuf message. A varint is given as eight bytes."""
    offset = 0
    while offset < len(message):
        key, offset = _varint(message, offset)
        number, wire_type = key >> 3, key & 7
        if wire_type == _VARINT:
            value, offset = _varint(message, offset)
            yield number, (value % 2**64).to_bytes(8, "little")
            continue
        if wire_type == _LENGTH_DELIMITED:
            size, offset = _varint(message, offset)
        elif wire_type in _FIXED_BYTES:
            size = _FIXED_BYTES[wire_type]
        else:
            raise ValueError("unknown wire type")
        yield number, message[offset : offset + size]
        offset += size


def _varint(message: bytes, offset: int) -> tuple[int, int]:
    """Decode the varint at `offset`. Returns it and the offset after it."""
    value = 0
    for shift in range(0, 70, 7):
        value |= (message[offset] & 0x7F) << shift
        offset += 1
        if message[offset - 1] < 0x80:
            return value, offset
    raise ValueError("varint too long")
