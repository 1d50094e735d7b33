"""Reads JSON Lines, and JSON documents with a history: `trainer_state.json`, a list of records, a mapping of lists."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from hpckit.model.errors import warn
from hpckit.readers.columns import flatten, flatten_table, mappings_to_table
from hpckit.readers.metric_names import may_have_too_many
from hpckit.readers.rows import Indices
from hpckit.store.files import parse_record

_SNIFFED_BYTES, _SNIFFED_LINES = 1 << 14, 12


def is_json_lines(head: bytes) -> bool:
    """Say whether nearly all of the first lines are JSON objects. A log with only a few of them is text."""
    lines = [line for line in head[:_SNIFFED_BYTES].split(b"\n", _SNIFFED_LINES)[:_SNIFFED_LINES] if line.strip()]
    complete = lines[:-1] if len(lines) > 2 else lines
    if len(lines) > 2 and all(line.startswith(b'{"') and line.endswith(b"}") for line in complete):
        return True
    return len(lines) > 1 and sum(parse_record(line) is not None for line in complete) >= 0.8 * len(complete)


def is_document(head: bytes) -> bool:
    """Say whether a file starts like a JSON object or a list of objects."""
    return bool(re.match(rb'\s*(?:\{\s*"|\[\s*\{)', head))


def read_tables(path: Path, blocks: Iterable[bytes]) -> Iterator[tuple[pa.Table, Indices]]:
    """Yield a table for each block of JSON Lines, and the approximate line number of each row."""
    first_line, warned = 1, False
    for block in blocks:
        table, invalid = _parse_lines(block)
        if invalid and not warned:
            warn(f"{path}:{first_line + invalid[0]}: this line, and any like it, is not valid JSON and was skipped.")
            warned = True
        yield table, np.arange(first_line, first_line + len(table))
        first_line += len(table)


def parse_document(data: bytes) -> Any:
    """Parse JSON. Returns None if it is invalid."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


def document_table(document: Any) -> pa.Table:
    """Find the training history in a JSON document, and return it as a table."""
    if isinstance(document, list):
        return mappings_to_table([record for record in document if isinstance(record, dict)])
    if not isinstance(document, dict):
        return pa.table({})
    if isinstance(history := document.get("log_history"), list):  # Hugging Face; its last record is a summary
        return mappings_to_table([each for each in history if isinstance(each, dict) and "train_runtime" not in each])
    flat = flatten(document)
    lists = {name: value for name, value in flat.items() if isinstance(value, list) and value}
    if histories := [value for value in lists.values() if isinstance(value[0], dict)]:
        return document_table(max(histories, key=len))
    if not lists:
        # The first record of a JSON Lines file has a step or an epoch. A configuration has none.
        return mappings_to_table([flat] if {"step", "epoch", "iter", "iteration"} & flat.keys() else [])
    length = max(map(len, lists.values()))
    columns = {name: value for name, value in lists.items() if len(value) == length}
    return mappings_to_table([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])


def _parse_lines(block: bytes) -> tuple[pa.Table, list[int]]:
    """Parse JSON Lines. Returns the table and the indices of invalid lines, except a last one still being written."""
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    with contextlib.suppress(pa.ArrowException):  # an incomplete line, or a key whose type changes
        if not may_have_too_many(block):
            return flatten_table(pyarrow.json.read_json(pa.BufferReader(block), options)), []
    lines = block.splitlines(keepends=True)
    records = list(map(parse_record, lines))
    invalid = [at for at, line in enumerate(lines) if records[at] is None and line[:1] == b"{" and line[-1:] == b"\n"]
    return mappings_to_table([record or {} for record in records]), invalid
