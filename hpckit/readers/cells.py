"""Converts the cells of a table to numbers and times, however they were written."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.errors import warn
from hpckit.readers.reports import MULTIPLIERS
from hpckit.readers.rows import Numbers

ROUNDED = rf"^\s*(?P<digits>\d+(?:\.\d+)?)(?P<suffix>[{''.join(MULTIPLIERS)}])\s*$"  # `1.5K`
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_MAY_BE_NUMBER = re.compile(r"(?i)\d|nan|inf|^\W*(?:n/?a|none|null)?\W*$")
_WRAPPED_NUMBER = r"^\s*(?:tensor\(\[?([^,\])]*).*|\[(.*)\])\s*$|^\s+|\s+$"  # `tensor(0.5, ...)`, `[0.5]`, padding
_SAMPLED_CELLS = 5  # a column of strings is text if none of its first cells may be a number

_YEAR_2000_S, _YEAR_2100_S = 946_684_800, 4_102_444_800
_DAY_S = 86_400
_SPREADSHEET_DAY_OF_1970 = 25_569
_MAX_TRAINING_DAYS = 366


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Convert strings to floats, with null for a string that is not a number."""
    return pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())


def to_floats(texts: pa.Array) -> Numbers:
    """Convert strings that are nearly always numbers, with NaN for one that is not."""
    try:
        return np.asarray(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        return np.asarray(parse_numbers(texts))


def to_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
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
        digits, factors = _split_suffix(column)
        plain = parse_numbers(pc.replace_substring_regex(column, _WRAPPED_NUMBER, r"\1\2"))
        values = pc.coalesce(plain, pc.multiply(digits.cast(pa.float64()), factors))
    return values if values.null_count < len(values) else None


def rounding_of(column: pa.ChunkedArray) -> Numbers | None:
    """Find the unit of the last digit of each cell like `1.5K`. Returns None if there is no such cell."""
    if not pa.types.is_string(column.type):
        return None
    digits, factors = _split_suffix(column)
    if digits.null_count == len(digits):
        return None
    return np.asarray(factors.to_numpy() / 10.0 ** count_decimals(digits.fill_null("")))


def count_decimals(texts: pa.Array) -> Numbers:
    """Count the digits after each number's decimal mark."""
    return np.asarray(pc.binary_length(pc.replace_substring_regex(texts, r"^[^.,]*[.,]?", "")), float)


def _split_suffix(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    parts = pc.extract_regex(column, ROUNDED)
    suffixes = pc.index_in(pc.struct_field(parts, "suffix"), pa.array(list(MULTIPLIERS)))
    return pc.struct_field(parts, "digits"), pc.take(pa.array(list(MULTIPLIERS.values())), suffixes)


def to_timestamps(path: Path, title: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert dates, a spreadsheet's day numbers or Unix times to seconds. What is unclear is left out."""
    numbers = to_numbers(column)
    if numbers is not None:
        seconds = _numbers_to_seconds(np.asarray(numbers.to_numpy(), float))
    elif pa.types.is_string(column.type) or pa.types.is_temporal(column.type):
        seconds = _dates_to_seconds(column.cast(pa.string()))
    else:
        seconds = np.full(len(column), np.nan)
    lost = column.filter(pa.array(np.isnan(seconds))).drop_null()
    if len(lost) and str(lost[0]).strip().lower() not in ("", "nan"):
        warn(
            f"{path}: it is not clear which time '{lost[0]!s:.40}' in column '{title}' is, so it is treated as "
            "missing. Write times like 2024-03-01 12:00:00, or as Unix seconds."
        )
    return pa.chunked_array([pa.array(seconds, from_pandas=True)])


def _numbers_to_seconds(values: Numbers) -> Numbers:
    """Recognise a clock's unit by its size. Small numbers are seconds since the start, and stay as they are."""
    known = values[np.isfinite(values)]
    if not len(known):
        return values
    for per_second in (1, 1e3, 1e6, 1e9):
        if _YEAR_2000_S <= known.max() / per_second < _YEAR_2100_S:
            return values / per_second
    first, last = ((day - _SPREADSHEET_DAY_OF_1970) * _DAY_S for day in (known.min(), known.max()))
    may_be_days = _YEAR_2000_S <= first <= last < _YEAR_2100_S
    if may_be_days and np.ptp(known) <= _MAX_TRAINING_DAYS:
        return np.round((values - _SPREADSHEET_DAY_OF_1970) * _DAY_S, 3)
    return np.full(len(values), np.nan) if may_be_days or known.max() >= _YEAR_2100_S else values


def _dates_to_seconds(texts: pa.ChunkedArray) -> Numbers:
    """Parse dates that start with the year; `03/01/2024` could be either of two. Without a zone, UTC is assumed."""
    import pandas as pd  # Arrow refuses a whole column for one bad cell, and a mix of zones

    iso = pc.replace_substring_regex(
        pc.utf8_trim_whitespace(texts), r"^(\d{4})[-/.](\d+)[-/.](\d+)[ T_]?", r"\1-\2-\3 "
    )
    iso = pc.replace_substring_regex(pc.replace_substring(iso, ",", "."), r" (?:UTC)?$", "")
    times = pd.to_datetime(iso.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)
