"""Builds the `metrics` table from arrays, without the copies that pandas would make of millions of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hpckit.model.text import valid_text

Numbers = NDArray[np.float64]

KEYS = ("run", "attempt", "rank", "source", "split", "epoch", "step", "timestamp")
MEASURES = ("loss", "accuracy", "samples_per_s", "global_samples_per_s")
_CHUNK = 1 << 16
_LARGEST = 2**53


def metrics_frame(columns: Mapping[str, Any], length: int) -> pd.DataFrame:
    """With the promised columns first, missing where nothing was reported."""
    names = [*KEYS, *MEASURES, *sorted(columns.keys() - {*KEYS, *MEASURES})]
    return pd.DataFrame(
        {name: columns[name] if name in columns else np.full(length, np.nan) for name in names}, copy=False
    )


def valid_cell(value: Any) -> Any:
    return valid_text(value) if isinstance(value, str) else value


def texts(choices: Sequence[str | None], codes: NDArray[Any]) -> Any:
    distinct = pd.array(list(choices), dtype="string")
    if len(codes) <= _CHUNK or pd.StringDtype().storage != "pyarrow" or (codes != codes[0]).any():
        return distinct.take(codes)
    # One chunk, over and over, takes no memory.
    chunk = pa.array(distinct.take(codes[:_CHUNK]))
    return pd.arrays.ArrowStringArray(
        pa.chunked_array([chunk[: len(codes) - at] for at in range(0, len(codes), _CHUNK)])
    )


def whole_numbers(values: NDArray[Any]) -> Any:
    """Missing also where a number is too large to be exact."""
    if len(values) and -_LARGEST < values.min() <= values.max() < _LARGEST:
        numbers = np.rint(values, out=np.empty(len(values), np.int64), casting="unsafe")
        return pd.arrays.IntegerArray(numbers, np.zeros(len(values), bool))
    missing = ~(np.abs(values) < _LARGEST)
    return pd.arrays.IntegerArray(np.rint(np.where(missing, 0, values)).astype(np.int64), missing)


def repeated(numbers: Sequence[int | None], times: Sequence[int]) -> Any:
    missing = np.array([number is None for number in numbers], bool)
    known = np.array([number or 0 for number in numbers], np.int64)
    return pd.arrays.IntegerArray(known.repeat(times), missing.repeat(times))


def constant(value: float, length: int) -> NDArray[Any]:
    """Read-only, and takes no memory."""
    return np.broadcast_to(value, length)
