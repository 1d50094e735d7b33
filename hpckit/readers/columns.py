"""Rows from named columns, which is what CSV, JSON and TensorBoard files hold."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.frames import Numbers
from hpckit.readers.metric_names import POSITIONS, SPLITS, Name, read_name
from hpckit.readers.rows import SPLIT_NAMES, Indices, Reading, Rows, join, take
from hpckit.readers.text.reports import Kind, column_names

_SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "subset", "set", "loader")
NUMBER_IN_A_CELL = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_LOOKED_AT = 5  # of a column of strings, before it is taken for words
_may_be_a_number = re.compile(r"(?i)\d|nan|inf|^\W*(?:n/?a|none|null)?\W*$").search


def names_a_measure(titles: list[str]) -> bool:
    return any(name and name.measures for name in map(read_name, titles))


def table_rows(table: pa.Table, source: str, lines: Indices, reading: Reading, wanted: Callable[[str], bool]) -> Rows:
    """A row for each split that a row of the table has a value for. Adds to `reading.kinds`."""
    numeric = zip(table.column_names, map(_numeric, table.columns), strict=True)
    columns = {title: values for title, values in numeric if values is not None}
    said = _said_splits(table)
    parts = []
    for kind, named, own in _groups(tuple(columns), source):
        if kind not in reading.kinds:
            reading.kinds.append(kind)
        rows: Rows = {name: _values(columns[title], scale) for name, (title, scale) in named.items() if wanted(name)}
        if "loss" in rows and np.isnan(rows["loss"]).sum() > (loss := columns[named["loss"][0]]).null_count:
            rows["_nan_loss"] = _values(pc.is_nan(loss), 1)
        split = np.full(len(lines), SPLIT_NAMES.index(kind.split or "train"), np.int8)
        if said is not None:
            split = np.where(said >= 0, said, split) if not kind.split else split
        rows |= {"_kind": np.full(len(lines), reading.kinds.index(kind), np.int16), "_line": lines, "_split": split}
        if all(columns[title].null_count for title in own):
            valid = [columns[title].is_valid().to_numpy(zero_copy_only=False) for title in own]
            rows = take(rows, np.logical_or.reduce(valid))
        parts.append(rows)
    rows = join(parts)
    return take(rows, np.argsort(rows["_line"], kind="stable")) if len(parts) > 1 and rows else rows


@functools.lru_cache(256)
def _groups(titles: tuple[str, ...], source: str) -> list[tuple[Kind, dict[str, tuple[str, float]], list[str]]]:
    """For each split: its kind, the title and scale of each column, and the titles that are its own."""
    named = [(title, name) for title in titles if (name := read_name(title))]
    if not any(name.measures for _, name in named):
        return []
    places = (*POSITIONS, "timestamp")
    shared = [(title, name) for title, name in named if name.column in places or name.column.startswith("_")]
    by_split: dict[str, list[tuple[str, Name]]] = {}
    for title, name in named:
        if (title, name) not in shared:
            by_split.setdefault(name.split or "train", []).append((title, name))
    groups = []
    for split, own in sorted(by_split.items(), key=lambda item: SPLIT_NAMES.index(item[0])):
        group = shared + own
        columns, loss = column_names([name for _, name in group])
        cells = {column: (group[index][0], group[index][1].scale) for index, column in columns.items()}
        kind = Kind(source, split, loss=loss, stepped="step" in cells, has_epoch="epoch" in cells)
        groups.append((replace(kind, split=None) if split == "train" else kind, cells, [title for title, _ in own]))
    return groups


def _numeric(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """None for a column that holds no number. Some programs write their numbers as strings."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    if not pa.types.is_string(column.type):
        return None
    if not any(map(_may_be_a_number, column.drop_null()[:_LOOKED_AT].to_pylist())):
        return None
    try:
        numbers = column.cast(pa.float64())
    except pa.ArrowInvalid:
        bare = pc.replace_substring_regex(column, r"^\s*(?:tensor\(\[?([^,\])]*).*|\[(.*)\])\s*$|^\s+|\s+$", r"\1\2")
        numbers = pc.if_else(pc.match_substring_regex(bare, NUMBER_IN_A_CELL), bare, None).cast(pa.float64())
    return numbers if numbers.null_count < len(numbers) else None


def _values(column: pa.ChunkedArray, scale: float) -> Numbers:
    values: Numbers = column.to_numpy().astype(float, copy=False)
    return values if scale == 1 else values * scale


def _said_splits(table: pa.Table) -> Indices | None:
    """From a column such as `phase`; -1 where it names none."""
    for index, title in enumerate(table.column_names):
        if title.strip().lower() in _SPLIT_COLUMNS and pa.types.is_string(table.column(index).type):
            encoded = table.column(index).fill_null("").combine_chunks().dictionary_encode()
            splits = [SPLITS.get(re.sub(r"[^a-z]", "", word.lower())) for word in encoded.dictionary.to_pylist()]
            if any(splits):
                codes: Indices = np.array([SPLIT_NAMES.index(split) if split else -1 for split in splits])
                return codes.take(np.asarray(encoded.indices))
    return None
