"""JSON Lines, and JSON documents that hold a history: `trainer_state.json`, a list of records, Keras's columns."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from hpckit.model.errors import warn
from hpckit.readers.rare_names import may_have_too_many, names_to_keep
from hpckit.readers.rows import Indices
from hpckit.store.files import Record, parse_record

_DEEPEST = 4


def is_json_lines(start: bytes) -> bool:
    """Nearly every line is an object. A log with a few such lines among others is text."""
    lines = [line for line in start[: 1 << 14].split(b"\n", 12)[:12] if line.strip()]
    whole = lines[:-1] if len(lines) > 2 else lines
    if len(lines) > 2 and all(line.startswith(b'{"') and line.endswith(b"}") for line in whole):
        return True
    return len(lines) > 1 and sum(parse_record(line) is not None for line in whole) >= 0.8 * len(whole)


def read_tables(path: Path, blocks: Iterable[bytes]) -> Iterator[tuple[pa.Table, Indices]]:
    """A table for each block, and about the line of each row."""
    first_line, warned = 1, False
    for block in blocks:
        table, broken = _lines_table(block)
        if broken is not None and not warned:
            warn(f"{path}:{first_line + broken}: this line, and any like it, is not valid JSON and was left out.")
            warned = True
        yield table, np.arange(first_line, first_line + len(table))
        first_line += len(table)


def document_table(document: Any) -> pa.Table:
    if isinstance(document, dict) and isinstance(history := document.get("log_history"), list):
        records = [record for record in history if isinstance(record, dict)]
        return records_table([record for record in records if "train_runtime" not in record])
    if isinstance(document, list):
        return records_table([record for record in document if isinstance(record, dict)])
    if not isinstance(document, dict):
        return pa.table({})
    flat = _flat(document)
    lists = {name: value for name, value in flat.items() if isinstance(value, list) and value}
    if histories := [value for value in lists.values() if isinstance(value[0], dict)]:
        return document_table(max(histories, key=len))
    if not lists:
        # One record of a JSON Lines file that has just begun. Without a step or an epoch, it is a configuration.
        return records_table([flat] if {"step", "epoch", "iter", "iteration"} & flat.keys() else [])
    length = max(map(len, lists.values()))
    columns = {name: value for name, value in lists.items() if len(value) == length}
    return records_table([dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)])


def parse_document(data: bytes) -> Any:
    """None if it is not JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


def records_table(records: list[Record]) -> pa.Table:
    """Of strings, since a column may hold anything."""
    flat = [_flat(record) for record in records]
    titles = names_to_keep(flat)
    return pa.table(
        {_printable(title): pa.array([_text(record.get(title)) for record in flat], pa.string()) for title in titles}
    )


def _lines_table(block: bytes) -> tuple[pa.Table, int | None]:
    """Also the first line that starts as a record and is none. A last line without its end is still on its way."""
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    with contextlib.suppress(pa.ArrowException):  # a torn line, or a key whose type changes
        if not may_have_too_many(block):
            table = pyarrow.json.read_json(pa.BufferReader(block), options)
            for _ in range(_DEEPEST):
                if any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
            return table, None
    lines = block.splitlines(keepends=True)
    records = list(map(parse_record, lines))
    broken = (at for at, line in enumerate(lines) if records[at] is None and line[:1] == b"{" and line[-1:] == b"\n")
    return records_table([record or {} for record in records]), next(broken, None)


def _flat(record: Record, prefix: str = "", depth: int = 0) -> Record:
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEEPEST:
            flat |= _flat(value, f"{prefix}{key}.", depth + 1)
        else:
            flat[prefix + key] = value
    return flat


def _text(value: object) -> str | None:
    return _printable(str(value)) if isinstance(value, str | int | float) and not isinstance(value, bool) else None


def _printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()
