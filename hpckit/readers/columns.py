"""Converts tables of named columns, from CSV, JSON, TensorBoard or a plug-in, to rows of metrics."""

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.errors import warn
from hpckit.model.limits import MAX_RARE_NAMES
from hpckit.readers.reports import BUILT_IN_SOURCES, SPLITS, RowKind, assign_columns, parse_name
from hpckit.readers.rows import SPLIT_NAMES, TRAIN, Indices, InputFile, Reading, RowBuffer, Rows, Skipped

Tables = Iterable[tuple[pa.Table, Indices]]  # each with the line numbers of its rows

MAX_NESTING = 4
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_MAY_BE_NUMBER = re.compile(r"(?i)\d|nan|inf|^\W*(?:n/?a|none|null)?\W*$")
_WRAPPED_NUMBER = r"^\s*(?:tensor\(\[?([^,\])]*).*|\[(.*)\])\s*$|^\s+|\s+$"  # `tensor(0.5, ...)`, `[0.5]`, padding
_SPLIT_TITLES = ("split", "phase", "mode", "stage", "subset", "set", "loader")
_SAMPLED_CELLS = 5  # a column of strings is text if none of its first cells may be a number
_JSON_KEY = re.compile(rb'"([^"]{0,200})" ?:')
_SAMPLE_BYTES, _MAX_KEYS_IN_A_SAMPLE = 2048, 20


def read_tables(file: InputFile, source: str, tables: Tables, is_text: bool) -> Reading:
    """Make one row of metrics for each split that a row of a table has a value for."""
    reading, buffer = Reading(file.path, is_text=is_text), RowBuffer(file)
    titles: list[str] = []
    for table, lines in tables:
        titles = titles or table.column_names
        parts = list(_rows_by_split(file, source, table, lines, reading.kinds))
        rows = Rows.concat(parts)
        buffer.add(rows.take(np.argsort(rows["_line"], kind="stable")) if len(parts) > 1 and rows else rows)
    reading.rows = buffer.finish()
    if not reading.rows.size:
        columns = f" (its columns: {', '.join(titles[:6])[:200]})" if titles else ""
        message = f"is a {source} file with no values of a loss, an accuracy or a throughput{columns}"
        reading.skipped = Skipped("no-metric-columns", message)
    return reading


def _rows_by_split(
    file: InputFile, source: str, table: pa.Table, lines: Indices, kinds: list[RowKind]
) -> Iterator[Rows]:
    converted = zip(table.column_names, map(_to_numeric, table.columns), strict=True)
    columns = {title: values for title, values in converted if values is not None}
    names = {title: name for title in columns if (name := parse_name(title))}
    # Any CSV or JSON file has numbers. A plug-in's are metrics whatever their names.
    if source in BUILT_IN_SOURCES and not any(name.is_metric for name in names.values()):
        return
    shared = [title for title, name in names.items() if name.is_shared or name.column == "timestamp"]
    for number, split in enumerate(SPLIT_NAMES):
        own = [title for title, name in names.items() if title not in shared and (name.split or "train") == split]
        if not own:
            continue
        titles = shared + own
        indices, kind = assign_columns([names[title] for title in titles], RowKind(source, split))
        if kind not in kinds:
            kinds.append(kind)
        rows = Rows(_kind=np.full(len(lines), kinds.index(kind), np.int16), _line=lines)
        rows["_split"] = _named_splits(table) if number == TRAIN else np.full(len(lines), number, np.int8)
        for column in filter(file.wants, indices):
            title = titles[indices[column]]
            values, scale = np.asarray(columns[title].to_numpy(), float), names[title].scale
            rows[column] = values if scale == 1 else values * scale
            if column == "loss" and np.isnan(values).sum() > columns[title].null_count:
                rows["_nan_loss"] = np.asarray(pc.is_nan(columns[title]).to_numpy(), float)
        if all(columns[title].null_count for title in own):
            rows = rows.take(np.logical_or.reduce([np.asarray(columns[title].is_valid()) for title in own]))
        yield rows


def _named_splits(table: pa.Table) -> Indices:
    """Read each row's split from a column such as `phase`. A row that names none is training."""
    for title, column in zip(table.column_names, table.columns, strict=True):
        if title.strip().lower() in _SPLIT_TITLES and pa.types.is_string(column.type):
            encoded = column.fill_null("").combine_chunks().dictionary_encode()
            splits = [SPLITS.get(re.sub(r"[^a-z]", "", word.lower())) for word in encoded.dictionary.to_pylist()]
            if any(splits):
                return np.array([SPLIT_NAMES.index(split or "train") for split in splits]).take(
                    np.asarray(encoded.indices)
                )
    return np.full(len(table), TRAIN, np.int8)


def _to_numeric(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return a column as numbers, also if they were written as strings. Returns None if it has none."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    if not pa.types.is_string(column.type):
        return None
    if not any(map(_MAY_BE_NUMBER.search, column.drop_null()[:_SAMPLED_CELLS].to_pylist())):
        return None
    try:
        values = column.cast(pa.float64())
    except pa.ArrowInvalid:
        values = parse_numbers(pc.replace_substring_regex(column, _WRAPPED_NUMBER, r"\1\2"))
    return values if values.null_count < len(values) else None


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Convert strings to floats, with null for a string that is not a number."""
    return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())


def mappings_to_table(mappings: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Make a table from a mapping for each row. Its columns are strings, since a key may hold any type."""
    rows = [flatten(mapping) for mapping in mappings]
    columns = {_to_text(title): [_to_text(row.get(title)) for row in rows] for title in names_to_keep(rows)}
    return pa.table({title: pa.array(cells, pa.string()) for title, cells in columns.items()})


def _to_text(value: object) -> str | None:
    if value is None or isinstance(value, bool) or not isinstance(value, str | float | numbers.Real):
        return None
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def flatten(mapping: Mapping[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Turn `{"train": {"loss": 1}}` into `{"train.loss": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, dict) and depth < MAX_NESTING:
            flat |= flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def may_have_too_many_keys(json_lines: bytes) -> bool:
    """Say whether JSON Lines may have too many distinct keys to give to Arrow, which makes a column of each."""
    middle = len(json_lines) // 2
    sample = json_lines[middle : middle + _SAMPLE_BYTES] + json_lines[-_SAMPLE_BYTES:]
    if len(set(_JSON_KEY.findall(sample))) <= _MAX_KEYS_IN_A_SAMPLE:
        return False
    return len({key[1] for key in _JSON_KEY.finditer(json_lines)}) > MAX_RARE_NAMES


def names_to_keep(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """List the keys of `rows` in order of appearance, with at most `MAX_RARE_NAMES` that under 1% of rows have.

    A program that puts the step into a metric's name would otherwise make a column for every row.
    """
    uses = Counter(name for row in rows for name in row)
    rare = [name for name, count in uses.items() if count * 100 < len(rows)]
    rare.sort(key=lambda name: (any(map(str.isdigit, name)), -uses[name]))
    if dropped := rare[MAX_RARE_NAMES:]:
        warn(
            f"a file has more than the limit of {MAX_RARE_NAMES} rarely reported names, so some were left out, "
            f"such as '{dropped[0][:60]}'. Keep the step out of a metric's name."
        )
    for name in dropped:
        del uses[name]
    return list(uses)
