"""Reads CSV files, also those saved by a spreadsheet: other delimiters, decimal commas, titles above the header."""

import contextlib
import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpckit.model.errors import HpckitError, warn
from hpckit.model.limits import MAX_TABLE_LINE_BYTES
from hpckit.readers.cells import ROUNDED, parse_numbers
from hpckit.readers.columns import Tables, read_tables
from hpckit.readers.log_file import blocks
from hpckit.readers.long_tables import is_long_table, is_single_series
from hpckit.readers.reports import POSITIONS, MetricName, parse_name
from hpckit.readers.rows import Flags, InputFile, Reading

_MAX_HEADER_LINE, _SNIFFED_ROWS = 20, 12
_NUMBER = re.compile(r"(?i)'?[-+(\u2212]?[\d.,]*\d[\d., \xa0\u202f']*(?:e[-+]?\d+)?\)? ?%?|-?nan|-?inf|tensor\(.*")
_NOT_A_TITLE = re.compile(r"(?<!\d\.\d)[:=]\s*-?\d|^\W*\d[\d.]*\W*$|\s-?\d+\.\d")  # `loss: 0.5`, `12`, `loss 0.5`
_THOUSANDS_COMMAS = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_THOUSANDS_POINTS = r"^-?[1-9]\d{0,2}(\.\d{3})+$"
_DECIMAL_COMMA = r"^-?(0,\d+|[\d.]+,(\d{1,2}|\d{4,}))$"
_MISSING = r"(?i)^(|-+|n/?a|null|none|nolog)$"


class _Header(NamedTuple):
    delimiter: str
    titles: list[str]
    line: int  # from 1


def read(file: InputFile) -> Reading | None:
    """Read a file in which a line near the start names a metric, and has rows of numbers below it."""
    limit = _MAX_HEADER_LINE + _SNIFFED_ROWS
    lines = re.split(r"\r\n|\r|\n", file.text.decode(), maxsplit=limit)[:limit]
    for index, line in enumerate(lines[:_MAX_HEADER_LINE]):
        delimiter = max(",;\t|", key=line.count)
        with contextlib.suppress(csv.Error):
            titles, *rows = csv.reader(lines[index : index + _SNIFFED_ROWS], delimiter=delimiter, skipinitialspace=True)
            titles = [title.strip().lstrip("#").strip() for title in titles]
            if _are_titles(titles) and _are_data(rows):
                is_job_output = {".csv", ".tsv"}.isdisjoint(file.path.suffixes)
                return read_tables(file, "csv", _tables(file, _Header(delimiter, titles, index + 1)), is_job_output)
    return None


def _are_titles(cells: list[str]) -> bool:
    are_words = sum(map(bool, cells)) > 1 and not any(map(_NOT_A_TITLE.search, cells))
    return are_words and (
        any(_meaning(cell).is_metric for cell in cells) or is_long_table(cells) or is_single_series(cells)
    )


def _are_data(rows: list[list[str]]) -> bool:
    """Say whether at least half of the rows have several cells, and half have a number in every third cell."""
    filled = numeric = delimited = 0
    for row in rows:
        if cells := [cell.strip() for cell in row if cell.strip()]:
            filled += 1
            numeric += sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells) / 3
            delimited += len(row) > 1
    return filled > 0 and min(numeric, delimited) >= filled / 2


def _meaning(title: str) -> MetricName:
    return parse_name(title) or MetricName("")


def _holds_metric(title: str) -> bool:
    return _meaning(title).is_metric or title.lower() == "value"


def _tables(file: InputFile, header: _Header) -> Tables:
    """Yield a table for each block, and the approximate line number of each row."""
    first_line, to_skip, warned = header.line + 1, header.line, False
    for block in blocks(file.path, file.block_bytes, MAX_TABLE_LINE_BYTES):
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if to_skip:
            block, to_skip = b"".join(block.split(b"\n", to_skip)[to_skip:]), 0
        cells, overlong_rows = _split_cells(block, header)
        if overlong_rows and not warned:
            warn(f"{file.path}: rows with more cells than the header on line {header.line} were skipped.")
            warned = True
        kept = _data_rows(cells, header)
        decimal_commas = header.delimiter != "," and any(_any_match(texts, _DECIMAL_COMMA) for texts in cells)
        columns: dict[str, pa.Array] = {}
        mask = pa.array(kept)
        for title, texts in zip(header.titles, cells, strict=True):
            if title:
                unique = f"{title} {len(columns) + 1}" if title in columns else title
                columns[unique] = _parse_column(file.path, title, texts.filter(mask), header.delimiter, decimal_commas)
        yield pa.table(columns), (np.arange(len(kept)) + first_line)[kept]
        first_line += block.count(b"\n")


def _split_cells(block: bytes, header: _Header) -> tuple[list[pa.Array], int]:
    """Split a block into columns of strings. Also returns how many rows were dropped for having too many cells."""
    names = [str(index) for index in range(len(header.titles))]
    with contextlib.suppress(pa.ArrowInvalid):  # rows of different lengths
        if b' "' not in block:  # Arrow does not skip a space before a quote
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
            return [column.combine_chunks() for column in table.columns], 0
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):
        rows.extend(csv.reader(io.StringIO(block.decode()), delimiter=header.delimiter, skipinitialspace=True))
    padded = [row + [""] * len(names) for row in rows if not any(row[len(names) :])]
    columns = [pa.array([row[index] or None for row in padded], pa.string()) for index in range(len(names))]
    return columns, len(rows) - len(padded)


def _data_rows(cells: list[pa.Array], header: _Header) -> Flags:
    """Mark the rows to keep. One with a word for its step or epoch is a repeated header, or a spreadsheet's total."""
    kept = np.ones(len(cells[0]), bool)
    for title, texts in zip(header.titles, cells, strict=True):
        if _meaning(title).column in POSITIONS:
            is_word = pc.match_substring_regex(texts, r"^[^\d]*[A-Za-z]{3}[^\d]*$")
            is_missing = pc.match_substring_regex(texts, "(?i)nan|null|none")
            kept &= ~np.asarray(pc.and_not(is_word, is_missing).fill_null(False))
    return kept


def _parse_column(path: Path, title: str, texts: pa.Array, delimiter: str, decimal_commas: bool) -> pa.Array:
    """Convert a column to numbers, however a spreadsheet formatted them. A column of words is returned as it is."""
    # In a file with `0,25`, `1.000` is a thousand, unless its own column also has a fraction like `0.5`.
    thousands_points = decimal_commas and _all_match(texts, rf"{_THOUSANDS_POINTS}|^[^.]*$")
    with contextlib.suppress(pa.ArrowInvalid):
        return (pc.replace_substring(texts, ".", "") if thousands_points else texts).cast(pa.float64())
    if _any_match(texts, ROUNDED):
        return texts
    bare = pc.replace_substring_regex(texts, r"^\s*tensor\(\[?([^,\])]*).*|[\s\x{a0}\x{202f}'\[\]]", r"\1")
    bare = pc.replace_substring_regex(pc.replace_substring(bare, "\u2212", "-"), r"^\((.*)\)$", r"-\1")  # negatives
    percent = pc.ends_with(bare, "%")
    out_of = pc.struct_field(pc.extract_regex(bare, r"^\d+/(?P<total>[1-9]\d*)$"), 0).cast(pa.float64())
    bare = pc.replace_substring_regex(bare, r"%$|^(\d+)/\d+$", r"\1")
    if thousands_points:
        bare = pc.if_else(pc.match_substring_regex(bare, _THOUSANDS_POINTS), pc.replace_substring(bare, ".", ""), bare)
    bare = _resolve_commas(path, title, bare, delimiter)
    numbers = parse_numbers(bare)
    has_numbers = numbers.null_count < len(numbers)
    unparsed = texts.filter(pc.and_not(numbers.is_null(), pc.match_substring_regex(bare, _MISSING)))
    if not has_numbers:  # `cross_entropy` under `loss` is a setting, but `12 ms` is a number that was lost
        unparsed = unparsed.filter(pc.match_substring_regex(unparsed, r"^\s*-?\d"))
    if len(unparsed) and _holds_metric(title):
        warn(f"{path}: '{unparsed[0]!s:.40}' in column '{title}' is not a number, so it is treated as missing.")
    if _meaning(title).column.startswith("accuracy"):
        numbers = pc.divide(numbers, out_of.fill_null(1.0))
        if "%" in title:  # the whole column is converted later
            return numbers if has_numbers else texts
    return pc.if_else(percent, pc.divide(numbers, 100.0), numbers) if has_numbers else texts


def _resolve_commas(path: Path, title: str, texts: pa.Array, delimiter: str) -> pa.Array:
    """Remove a column's commas if they separate thousands, or turn them into decimal points."""
    with_commas = texts.filter(pc.match_substring_regex(texts, r"^[-\d.,eE+]*,[\d.,eE+-]*$"))
    if not len(with_commas):
        return texts
    may_be_thousands = _all_match(with_commas, _THOUSANDS_COMMAS)
    ambiguous = may_be_thousands and not _any_match(texts, r"\.")
    if ambiguous and delimiter == "\t" and _holds_metric(title):
        raise HpckitError(
            f"{path}: in column '{title}', {with_commas[0]} could be a fraction or a thousand times that. "
            "Save the file with decimal points and without thousands separators."
        )
    if not may_be_thousands or (ambiguous and delimiter == ";" and _meaning(title).column not in POSITIONS):
        return pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    return pc.replace_substring(texts, ",", "")


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, pattern)).as_py())
