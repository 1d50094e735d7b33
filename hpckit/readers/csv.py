"""CSV files, also as a spreadsheet saves them again: other delimiters, decimal commas, titles above the header."""

import contextlib
import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hpckit.model.errors import HpckitError, warn
from hpckit.readers.columns import NUMBER_IN_A_CELL, names_a_measure
from hpckit.readers.metric_names import POSITIONS, read_name
from hpckit.readers.rows import Flags, Indices

_NUMBER = re.compile(r"(?i)'?[-+(\u2212]?[\d.,]*\d[\d., \xa0\u202f']*(?:e[-+]?\d+)?\)? ?%?|-?nan|-?inf|tensor\(.*")
_A_VALUE = re.compile(r"[:=]\s*-?\d|^\W*\d[\d.]*\W*$|\s-?\d+\.\d")
_GROUPED = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_POINTED = r"^-?[1-9]\d{0,2}(\.\d{3})+$"
_DECIMAL_COMMA = r"^-?(0,\d+|[\d.]+,(\d{1,2}|\d{4,}))$"
_NO_VALUE = r"(?i)^(|-+|n/?a|null|none)$"


@dataclass(frozen=True)
class Header:
    delimiter: str
    titles: list[str]
    line: int  # from 1


def find_header(start: bytes) -> Header | None:
    """One of the first lines names a measure, and the lines below it hold numbers in as many cells."""
    lines = re.split(r"\r\n|\r|\n", start[: 1 << 16].decode(errors="ignore"), maxsplit=40)[:40]
    for index, line in enumerate(lines[:20]):
        delimiter = max(",;\t|", key=line.count)
        with contextlib.suppress(csv.Error):
            titles, *below = csv.reader(lines[index : index + 12], delimiter=delimiter, skipinitialspace=True)
            titles = [title.strip().lstrip("#").strip() for title in titles]
            if len(titles) < 2 or any(_A_VALUE.search(title) for title in titles) or not names_a_measure(titles):
                continue
            filled = [[cell.strip() for cell in row if cell.strip()] for row in below]
            numeric = [sum(bool(_NUMBER.fullmatch(cell)) for cell in row) >= len(row) / 3 for row in filled if row]
            fitting = [len(row) > 1 for row, cells in zip(below, filled, strict=True) if cells]
            if sum(map(bool, titles)) > 1 and numeric and min(sum(numeric), sum(fitting)) >= len(numeric) / 2:
                return Header(delimiter, titles, index + 1)
    return None


def read_tables(path: Path, blocks: Iterable[bytes], header: Header) -> Iterator[tuple[pa.Table, Indices]]:
    """A table for each block, and about the line of each row."""
    first_line, to_skip, warned = header.line + 1, header.line, False
    for block in blocks:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
        if to_skip:
            block, to_skip = b"".join(block.split(b"\n", to_skip)[to_skip:]), 0
        cells, too_long = _cells(block, header)
        if too_long and not warned:
            warn(f"{path}: rows with more cells than the header on line {header.line} were left out.")
            warned = True
        kept, decimal_commas = _not_totals(cells, header), _has_decimal_commas(cells, header.delimiter)
        columns = {
            title: _plain(path, title, texts.filter(pa.array(kept)), header.delimiter, decimal_commas)
            for title, texts in reversed(list(zip(header.titles, cells, strict=True)))
            if title
        }
        yield pa.table(dict(reversed(columns.items()))), (np.arange(len(kept)) + first_line)[kept]
        first_line += block.count(b"\n")


def _cells(block: bytes, header: Header) -> tuple[list[pa.Array], int]:
    names = [str(index) for index in range(len(header.titles))]
    with contextlib.suppress(pa.ArrowInvalid):  # rows of other lengths
        if b' "' not in block:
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
    fitting = [row + [""] * len(names) for row in rows if not any(row[len(names) :])]
    columns = [pa.array([row[index] or None for row in fitting], pa.string()) for index in range(len(names))]
    return columns, len(rows) - len(fitting)


def _not_totals(cells: list[pa.Array], header: Header) -> Flags:
    """Leaves out a row with a word where its step or epoch should be: a repeated header, or a spreadsheet's sum."""
    kept = np.ones(len(cells[0]), bool)
    for title, texts in zip(header.titles, cells, strict=True):
        if (name := read_name(title)) and name.column in POSITIONS:
            wordy = pc.match_substring_regex(texts, r"^[^\d]*[A-Za-z]{3}[^\d]*$").fill_null(False)
            kept &= ~pc.and_not(wordy, pc.match_substring_regex(texts, "(?i)nan|null|none").fill_null(False)).to_numpy(
                False
            )
    return kept


def _has_decimal_commas(cells: list[pa.Array], delimiter: str) -> bool:
    return delimiter != "," and any(pc.any(pc.match_substring_regex(texts, _DECIMAL_COMMA)).as_py() for texts in cells)


def _plain(path: Path, title: str, texts: pa.Array, delimiter: str, decimal_commas: bool) -> pa.Array:
    """Numbers, however a spreadsheet has written them. A column of words stays as it is."""
    # Beside `0,25`, `1.000` is a thousand, unless its own column also has a fraction like `0.5`.
    pointed = decimal_commas and pc.all(pc.match_substring_regex(texts, rf"{_POINTED}|^[^.]*$")).as_py()
    with contextlib.suppress(pa.ArrowInvalid):
        return (pc.replace_substring(texts, ".", "") if pointed else texts).cast(pa.float64())
    bare = pc.replace_substring_regex(texts, r"^\s*tensor\(\[?([^,\])]*).*|[\s\x{a0}\x{202f}'\[\]]", r"\1")
    bare = pc.replace_substring_regex(pc.replace_substring(bare, "\u2212", "-"), r"^\((.*)\)$", r"-\1")
    percent = pc.ends_with(bare, "%")
    bare = pc.replace_substring_regex(bare, r"%$|^(\d+)/\d+$", r"\1")
    if pointed:
        bare = pc.if_else(pc.match_substring_regex(bare, _POINTED), pc.replace_substring(bare, ".", ""), bare)
    commas = bare.filter(pc.match_substring_regex(bare, r"^[-\d.,eE+]*,[\d.,eE+-]*$"))
    if len(commas):
        grouped = pc.all(pc.match_substring_regex(commas, _GROUPED)).as_py()
        name = read_name(title)
        has_points = pc.any(pc.match_substring(bare, ".")).as_py()
        if grouped and not has_points and name and name.measures and delimiter == "\t":
            raise HpckitError(
                f"{path}: in column '{title}', {commas[0]} could be a fraction or a thousand times that. "
                "Save the file with decimal points and without thousands separators."
            )
        if not grouped or (delimiter == ";" and not has_points and not (name and name.column in POSITIONS)):
            bare = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
        bare = pc.replace_substring(bare, ",", "")
    numbers = pc.if_else(pc.match_substring_regex(bare, NUMBER_IN_A_CELL), bare, None).cast(pa.float64())
    unread = texts.filter(pc.and_not(numbers.is_null(), pc.match_substring_regex(bare, _NO_VALUE)))
    if numbers.null_count == len(numbers):  # `cross_entropy` under `loss` is a setting, and `12 ms` a lost number
        unread = unread.filter(pc.match_substring_regex(unread, r"^\s*-?\d"))
    if len(unread) and (name := read_name(title)) and name.measures:
        warn(f"{path}: '{unread[0]!s:.40}' in column '{title}' is not a number, so it is taken as missing.")
    return texts if numbers.null_count == len(numbers) else pc.if_else(percent, pc.divide(numbers, 100.0), numbers)
