"""Reads JSON Lines, and JSON documents with a history: `trainer_state.json`, a list of records, a mapping of lists."""

import contextlib
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from hpckit.model.errors import warn
from hpckit.model.limits import MAX_TABLE_LINE_BYTES
from hpckit.model.stages import read_pipedream
from hpckit.readers.columns import MAX_NESTING, Tables, flatten, mappings_to_table, may_have_too_many_keys, read_tables
from hpckit.readers.log_file import blocks, read_document_bytes
from hpckit.readers.reports import LossKind, parse_name
from hpckit.readers.rows import InputFile, Reading, Skipped
from hpckit.readers.splits import split_of_name
from hpckit.store.files import parse_record

_SNIFFED_LINES = 12


def read_lines(file: InputFile) -> Reading | None:
    """Read JSON Lines. A structured log has its metrics inside message strings, so it is left to the text reader."""
    if not _is_json_lines(file.text):
        return None
    reading = read_tables(file, "json", _tables(file), is_text=True)
    return reading if reading.rows.size else None


def _is_json_lines(head: bytes) -> bool:
    """Say whether nearly all of the first lines are JSON objects. A log with only a few of them is text."""
    lines = [line for line in head.split(b"\n", _SNIFFED_LINES)[:_SNIFFED_LINES] if line.strip()]
    complete = lines[:-1] if len(lines) > 2 else lines
    if len(lines) > 2 and all(line.startswith(b'{"') and line.endswith(b"}") for line in complete):
        return True
    return len(lines) > 1 and sum(parse_record(line) is not None for line in complete) >= 0.8 * len(complete)


def _tables(file: InputFile) -> Tables:
    first_line, warned = 1, False
    for block in blocks(file.path, file.block_bytes, MAX_TABLE_LINE_BYTES):
        table, invalid = _parse_lines(block)
        if invalid and not warned:
            where = f"{file.path}:{first_line + invalid[0]}"
            warn(f"{where}: this line, and any like it, is not valid JSON and was skipped.")
            warned = True
        yield table, np.arange(first_line, first_line + len(table))
        first_line += len(table)


def _parse_lines(block: bytes) -> tuple[pa.Table, list[int]]:
    """Parse JSON Lines. Returns the table and the indices of invalid lines, except a last one still being written."""
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    with contextlib.suppress(pa.ArrowException):  # an incomplete line, or a key whose type changes
        if not may_have_too_many_keys(block):
            table = pyarrow.json.read_json(pa.BufferReader(block), options)
            for _ in range(MAX_NESTING):
                table = table.flatten()
            return table, []
    lines = block.splitlines(keepends=True)
    records = list(map(parse_record, lines))
    invalid = [at for at, line in enumerate(lines) if records[at] is None and line[:1] == b"{" and line[-1:] == b"\n"]
    return mappings_to_table([record or {} for record in records]), invalid


def read_document(file: InputFile) -> Reading | None:
    """Read a file that is one JSON object, or a list of them."""
    if not re.match(rb'\s*(?:\{\s*"|\[\s*\{|\[\s*\[\s*\d{10}\.)', file.text):
        return None
    try:
        document = json.loads(read_document_bytes(file.path))
    except (ValueError, RecursionError):
        return None
    keys = document.keys() if isinstance(document, dict) else ()
    if "stage_to_rank_map" in keys:
        try:
            stages, skipped = read_pipedream(file.path), Skipped("stage-map", "is a stage map, for the `ranks` table")
        except ValueError as error:
            stages, skipped = [], Skipped("invalid-stage-map", f"is not a valid stage map: {error}".rstrip("."))
        return Reading(file.path, stages=stages, is_text=False, skipped=skipped)
    table = _history(document)
    is_text = "message" in keys  # as in torchrun's error.json
    reading = read_tables(file, "json", [(table, np.arange(len(table)))], is_text)
    if reading.rows.size:
        reading.rows["_line"] = np.zeros(reading.rows.size, np.intp)  # unknown
    return reading


def _history(document: list[Any] | dict[str, Any]) -> pa.Table:
    """Find the training history in a JSON document. A list of triples is TensorBoard's export."""
    if isinstance(document, list) and all(isinstance(each, list) and len(each) == 3 for each in document):
        return mappings_to_table([dict(zip(("Wall time", "Step", "Value"), each, strict=True)) for each in document])
    if isinstance(document, list):
        return mappings_to_table([record for record in document if isinstance(record, dict)])
    if isinstance(history := document.get("log_history"), list):  # Hugging Face; its last record is a summary
        return mappings_to_table([each for each in history if isinstance(each, dict) and "train_runtime" not in each])
    flat = flatten(document)
    lists = {name: value for name, value in flat.items() if isinstance(value, list) and value}
    histories = {name: value for name, value in lists.items() if isinstance(value[0], dict)}
    if histories and not any(_is_loss(key) for key in lists.keys() - histories.keys()):
        return _history(_records(histories))
    if not lists:
        # The first record of a JSON Lines file has a step or an epoch, and final results name their split.
        if {"step", "epoch", "iter", "iteration"} & flat.keys():
            return mappings_to_table([flat])
        return mappings_to_table([{key: value for key, value in flat.items() if _is_held_out_metric(key)}])
    # Lists of different lengths were filled at different intervals, so they share no rows.
    records: list[dict[str, Any]] = []
    longest = max(map(len, lists.values()))
    for length in sorted(set(map(len, lists.values())), reverse=True):
        columns = {name: value for name, value in lists.items() if len(value) == length}
        if length == longest or any((name := parse_name(key)) and name.is_metric for key in columns):
            records += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return mappings_to_table(records)


def _records(histories: dict[str, list[Any]]) -> list[Any]:
    """Join the lists of records if there is one for each split, and else take the longest."""
    by_split = {split: records for name, records in histories.items() if (split := split_of_name(name)[0])}
    if len(by_split) < 2:
        return max(histories.values(), key=len)
    return [{"split": split} | each for split in by_split for each in by_split[split] if isinstance(each, dict)]


def _is_loss(key: str) -> bool:
    name = parse_name(key)
    return bool(name and name.loss is not None)


def _is_held_out_metric(key: str) -> bool:
    name = parse_name(key)
    return bool(name and name.is_metric and name.split in ("val", "test") and name.loss != LossKind.PART)
