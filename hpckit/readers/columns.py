"""Converts a table of named columns, from CSV, JSON, TensorBoard or a plug-in, to rows of metrics."""

import functools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.frames import Numbers
from hpckit.readers.metric_names import POSITIONS, SPLITS, MetricName, names_to_keep, parse_name
from hpckit.readers.reports import BUILT_IN_SOURCES, Kind, assign_columns
from hpckit.readers.rows import SPLIT_NAMES, Indices, Rows, concat, take

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_MAY_BE_NUMBER = re.compile(r"(?i)\d|nan|inf|^\W*(?:n/?a|none|null)?\W*$")
_WRAPPED_NUMBER = r"^\s*(?:tensor\(\[?([^,\])]*).*|\[(.*)\])\s*$|^\s+|\s+$"  # `tensor(0.5, ...)`, `[0.5]`, padding
_SPLIT_TITLES = ("split", "phase", "mode", "stage", "subset", "set", "loader")
_SAMPLED_CELLS = 5  # a column of strings is text if none of its first cells may be a number
_MAX_NESTING = 4


class _SplitColumns(NamedTuple):
    """The columns of a table that make up the rows of one split."""

    kind: Kind
    sources: dict[str, tuple[str, float]]  # the title and scale behind each column of the result
    metric_titles: list[str]  # all but the step, epoch and the like, which the splits share


def table_rows(table: pa.Table, source: str, lines: Indices, kinds: list[Kind], wanted: Callable[[str], bool]) -> Rows:
    """Make one row for each split that a row of `table` has a value for. Appends new kinds to `kinds`."""
    converted = zip(table.column_names, map(_to_numeric, table.columns), strict=True)
    columns = {title: values for title, values in converted if values is not None}
    named_splits = _split_column(table)
    parts = []
    for kind, sources, metric_titles in _columns_by_split(tuple(columns), source):
        if kind not in kinds:
            kinds.append(kind)
        rows: Rows = {
            name: _to_array(columns[title], scale) for name, (title, scale) in sources.items() if wanted(name)
        }
        if "loss" in rows:
            loss = columns[sources["loss"][0]]
            if np.isnan(rows["loss"]).sum() > loss.null_count:
                rows["_nan_loss"] = _to_array(pc.is_nan(loss), 1)
        split = np.full(len(lines), SPLIT_NAMES.index(kind.split or "train"), np.int8)
        if named_splits is not None and not kind.split:
            split = np.where(named_splits >= 0, named_splits, split)
        rows |= {"_kind": np.full(len(lines), kinds.index(kind), np.int16), "_line": lines, "_split": split}
        if all(columns[title].null_count for title in metric_titles):
            present = [columns[title].is_valid().to_numpy(zero_copy_only=False) for title in metric_titles]
            rows = take(rows, np.logical_or.reduce(present))
        parts.append(rows)
    rows = concat(parts)
    return take(rows, np.argsort(rows["_line"], kind="stable")) if len(parts) > 1 and rows else rows


def mappings_to_table(mappings: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Make a table from a mapping for each row. Its columns are strings, since a key may hold any type."""
    rows = [flatten(mapping) for mapping in mappings]
    return pa.table(
        {
            _to_text(title): pa.array([_to_text(row.get(title)) for row in rows], pa.string())
            for title in names_to_keep(rows)
        }
    )


def flatten(mapping: Mapping[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Turn `{"train": {"loss": 1}}` into `{"train.loss": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, dict) and depth < _MAX_NESTING:
            flat |= flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def flatten_table(table: pa.Table) -> pa.Table:
    """Flatten struct columns as `flatten` does mappings."""
    for _ in range(_MAX_NESTING):
        if any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
    return table


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Convert strings to floats, with null for a string that is not a number."""
    return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())


def _to_text(value: object) -> str | None:
    if value is None or isinstance(value, bool) or not isinstance(value, str | float | numbers.Real):
        return None
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


@functools.lru_cache(256)
def _columns_by_split(titles: tuple[str, ...], source: str) -> list[_SplitColumns]:
    named = [(title, name) for title in titles if (name := parse_name(title))]
    # Any CSV or JSON file has numbers. A plug-in's are metrics whatever their names.
    if source in BUILT_IN_SOURCES and not any(name.is_metric for _, name in named):
        return []
    shared: list[tuple[str, MetricName]] = []
    by_split: dict[str, list[tuple[str, MetricName]]] = {}
    for title, name in named:
        if name.column in (*POSITIONS, "timestamp") or name.column.startswith("_"):
            shared.append((title, name))
        else:
            by_split.setdefault(name.split or "train", []).append((title, name))
    result = []
    for split in sorted(by_split, key=SPLIT_NAMES.index):
        group = shared + by_split[split]
        columns, loss = assign_columns([name for _, name in group])
        sources = {column: (group[index][0], group[index][1].scale) for index, column in columns.items()}
        named_split = None if split == "train" else split  # a `phase` column may still change it
        kind = Kind(source, named_split, loss=loss, has_step="step" in sources, has_epoch="epoch" in sources)
        result.append(_SplitColumns(kind, sources, [title for title, _ in by_split[split]]))
    return result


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


def _to_array(column: pa.ChunkedArray, scale: float) -> Numbers:
    values: Numbers = column.to_numpy().astype(float, copy=False)
    return values if scale == 1 else values * scale


def _split_column(table: pa.Table) -> Indices | None:
    """Read each row's split from a column such as `phase`, with -1 where it names none."""
    for title, column in zip(table.column_names, table.columns, strict=True):
        if title.strip().lower() in _SPLIT_TITLES and pa.types.is_string(column.type):
            encoded = column.fill_null("").combine_chunks().dictionary_encode()
            splits = [SPLITS.get(re.sub(r"[^a-z]", "", word.lower())) for word in encoded.dictionary.to_pylist()]
            if any(splits):
                codes: Indices = np.array([SPLIT_NAMES.index(split) if split else -1 for split in splits])
                return codes.take(np.asarray(encoded.indices))
    return None
