"""Tables for other programs: CSV, JSON or Parquet, written piece by piece."""

import csv
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# Where the decimal mark is a comma, a spreadsheet starts a cell at each semicolon, even inside quotes.
_FORMULA_START = re.compile(rf'(?:^|(?<=[;\t\n]))(?=(?:[^\S\t\n]|")*(?!{_NUMBER}(?:[;\t\n]|\Z))[-+=@])')
_CELLS_AT_ONCE = 1 << 17
_PLAIN_RANGE = 1e-4, 1e10  # in which neither Arrow nor Python writes a float with an exponent


def export(table: pd.DataFrame, file_format: str) -> bytes:
    """Serialise a table as `csv`, `json` or `parquet`."""
    return b"".join(export_pieces([table], file_format))


def export_pieces(tables: Iterable[pd.DataFrame], file_format: str) -> Iterator[bytes]:
    """Serialise one or more tables with the same columns as one, and hold only one of them at a time."""
    return {"csv": _csv, "json": _json, "parquet": _parquet}[file_format](iter(tables))


def _parquet(tables: Iterator[pd.DataFrame]) -> Iterator[bytes]:
    import pyarrow.parquet as pq

    sink, writer = _Pieces(), None
    for table in tables:
        rows = pa.Table.from_pandas(table, writer and writer.schema, preserve_index=False)
        # Measurements rarely repeat, and trying dictionary encoding on them takes half the time. Nor are they in order.
        repeating = [name for name, kind in table.dtypes.items() if kind != "float64"]
        writer = writer or pq.ParquetWriter(sink, rows.schema, use_dictionary=repeating, write_statistics=repeating)
        writer.write_table(rows)
        yield sink.take()
    if writer:
        writer.close()
        yield sink.take()


class _Pieces(io.RawIOBase):
    """A file that gives away what has been written to it."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def _csv(tables: Iterator[pd.DataFrame]) -> Iterator[bytes]:
    first = next(tables)
    yield b",".join(map(_csv_cell, first.columns)) + b"\n"
    for rows in _in_slices(itertools.chain([first], tables)):
        cells = [_cells(values, _csv_cell) for _, values in rows.items()]
        yield _joined([part for each in cells for part in (b",", each)][1:], b"\n") + b"\n"


def _json(tables: Iterator[pd.DataFrame]) -> Iterator[bytes]:
    yield b"["
    for number, rows in enumerate(_in_slices(tables)):
        parts = [
            part
            for at, (name, values) in enumerate(rows.items())
            for part in (b"%b%b: " % (b", " if at else b"{", _json_cell(str(name))), _cells(values, _json_cell))
        ]
        yield (b",\n" if number else b"") + _joined([*parts, b"}"], b",\n")
    yield b"]\n"


def _in_slices(tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    for table in tables:
        size = _CELLS_AT_ONCE // (len(table.columns) + 1) + 1
        yield from (table.iloc[start : start + size] for start in range(0, len(table), size))


def _joined(parts: list[Any], separator: bytes) -> bytes:
    """Join the parts of each row, and then the rows."""
    rows = pc.binary_join_element_wise(*parts, b"")
    joined: bytes = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), separator)[0].as_py()
    return joined


def _cells(values: "pd.Series[Any]", as_text: Callable[[Any], bytes]) -> pa.Array:
    """Write each value as `as_text` would. Arrow does that for ordinary numbers, ten times as fast as Python."""
    if values.dtype == object:
        return pa.array(list(map(as_text, values)), pa.binary())
    if values.dtype != "float64":
        codes, distinct = pd.factorize(values)
        if pd.api.types.is_integer_dtype(values):
            texts = pa.array(distinct.to_numpy(np.int64)).cast(pa.string()).cast(pa.binary())
        else:
            texts = pa.array(list(map(as_text, distinct.tolist())), pa.binary())
        return texts.take(pa.array(codes, mask=codes < 0)).fill_null(as_text(None))
    numbers = values.to_numpy()
    is_plain = (np.abs(numbers) >= _PLAIN_RANGE[0]) & (np.abs(numbers) < _PLAIN_RANGE[1])
    texts = pa.array(numbers, mask=~is_plain).cast(pa.string()).cast(pa.binary())
    if (is_whole := is_plain & (numbers == np.rint(numbers))).any():
        texts = pc.binary_join_element_wise(texts, pc.if_else(is_whole, b".0", b""), b"")
    if is_plain.all():
        return texts
    codes, bits = pd.factorize(numbers[~is_plain].view(np.int64))  # by their bits, as NaN and -0.0 count too
    others = pa.array(list(map(as_text, bits.view(float).tolist())), pa.binary()).take(codes)
    return pc.replace_with_mask(texts, pa.array(~is_plain), others)


def _csv_cell(value: object) -> bytes:
    if isinstance(value, str):
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow([_escape_formula(value), ""])
        return line.getvalue().removesuffix(",\n").encode(errors="surrogateescape")
    return b"" if value is None or value is pd.NA or value != value else str(value).encode()


def _escape_formula(cell: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    return _FORMULA_START.sub("'", re.sub(r"\r\n?", "\n", cell))  # before Python 3.12, csv leaves a lone CR unquoted


def _json_cell(value: object) -> bytes:
    """Replace NaN and infinity, which JSON lacks, with null."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return repr(value).encode() if math.isfinite(value) else b"null"
    return json.dumps(None if value is pd.NA else value).encode()
