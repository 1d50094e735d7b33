"""Applies what was parsed from one line of each shape to all lines of a block, with array operations."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpckit.model.limits import MAX_NAMES_AT_ONCE, MAX_RARE_NAMES
from hpckit.readers.cells import count_decimals, to_floats
from hpckit.readers.reports import POSITIONS, NumberSpan
from hpckit.readers.rows import LABEL_COLUMNS, Indices, InputFile, Numbers, Rows, last_where
from hpckit.readers.text import formats
from hpckit.readers.text.commas import AS_FRACTION, as_fractions, as_thousands
from hpckit.readers.text.shapes import Place, Shapes

_ESSENTIAL_COLUMNS = ("loss", "step", "epoch", "accuracy")


class _Cell(NamedTuple):
    """The number at `place`, times `factor`. For a word such as `nan` there is no place, and `factor` is the value."""

    place: Place | None
    factor: float
    has_comma: bool = False


_Cells = list[_Cell | None]  # one column's, for each report
_Converter = Callable[[pa.Array], Numbers]


class Template:
    """A `ParsedLine` whose positions hold for every line of the same shape."""

    def __init__(self, parsed: formats.ParsedLine, kinds: list[int], shapes: Shapes, line: int) -> None:
        text = shapes.text(line)

        def cell(value: NumberSpan) -> _Cell:
            place = shapes.place(line, len(text[: value.start].encode()), len(text[: value.end].encode()))
            written = text[value.start : value.end]
            try:
                return _Cell(place, value.scale if place else float(written), "," in written)
            except ValueError:  # a group in a user's pattern matched something else
                return _Cell(None, np.nan)

        self.kinds, self.starts_section, self.states_world_size = kinds, parsed.starts_section, parsed.states_world_size
        self.has_unread_loss = parsed.has_unread_loss
        self.label = {name: cell(value) for name, value in parsed.label.items()}
        self.timestamp = cell(parsed.timestamp).place if parsed.timestamp and parsed.reports else None
        self.reports = [{name: cell(value) for name, value in report.values.items()} for report in parsed.reports]
        self.held_out = {  # a line with no split and no step may stand below `Validating`
            name
            for report in parsed.reports
            for name in report.values
            if report.kind.split in ("val", "test") or not (report.kind.split or report.kind.has_step)
        }
        self.with_points = {  # or with two commas, which also shows that they separate thousands
            name
            for report in parsed.reports
            for name, value in report.values.items()
            if "." in (written := text[value.start : value.end]) or written.count(",") > 1
        }


@dataclass(frozen=True)
class Block:
    """Some lines of a file, each with its template."""

    shapes: Shapes
    templates: list[Template]
    template_of_line: Indices
    line_numbers: Indices

    @cached_property
    def columns(self) -> tuple[list[str], list[str]]:
        """The columns to keep, and those to leave out. A step in a name would make a new one in every line."""
        reports = [cells for template in self.templates for cells in template.reports]
        uses = Counter(name for cells in reports for name in cells)
        widest: dict[str, _Cell] = max(reports, key=len, default={})
        at_once = set(list(widest)[:MAX_NAMES_AT_ONCE])
        others = sorted(
            (name for name in uses if name not in at_once),
            key=lambda name: (name not in _ESSENTIAL_COLUMNS and not name.startswith("_"), -uses[name]),
        )
        left_out = others[MAX_RARE_NAMES:]
        return sorted(uses.keys() - left_out), left_out

    def rows(self, file: InputFile, labels: Rows) -> Rows:
        """Extract a row for each report of each line."""
        reports = [cells for template in self.templates for cells in template.reports]
        if not reports:
            return Rows()
        per_template = np.array([len(template.reports) for template in self.templates])
        per_line = per_template[self.template_of_line]
        lines = np.repeat(np.arange(len(per_line)), per_line)
        first_report, first_row = np.cumsum(per_template) - per_template, np.cumsum(per_line) - per_line
        report_of_row = first_report[self.template_of_line[lines]] + np.arange(len(lines)) - first_row[lines]
        kinds = np.array([kind for template in self.templates for kind in template.kinds])
        rows = Rows(_kind=kinds[report_of_row], _line=self.line_numbers[lines])
        first_numbers = self.shapes.first_number[lines]
        has_points = any("loss" in template.with_points for template in self.templates)
        held_out = set().union(*(template.held_out for template in self.templates))
        for name in [name for name in self.columns[0] if file.wants(name) or name in held_out]:
            cells = [report.get(name) for report in reports]
            for column, (own_cells, convert) in _extractions(name, cells, has_points).items():
                rows[column] = _values(self.shapes, first_numbers, own_cells, report_of_row, convert)
        defaults = labels.take(lines)
        if any(template.timestamp for template in self.templates):
            nth_number = np.array([each.timestamp.first if each.timestamp else -1 for each in self.templates])
            defaults["timestamp"] = _timestamps(self.shapes, lines, nth_number[self.template_of_line[lines]])
        for name, values in defaults.items():
            rows[name] = np.where(np.isnan(rows[name]), values, rows[name]) if name in rows else values
        return rows

    def unread_losses(self) -> Indices:
        """Find the numbers of the lines that seem to report a loss, but give none."""
        is_unread = np.array([template.has_unread_loss for template in self.templates])
        return np.asarray(self.line_numbers[is_unread[self.template_of_line]])

    def labels(self) -> Rows:
        """Extract the rank label of each line."""
        labels = Rows()
        for name in LABEL_COLUMNS:
            cells = [template.label.get(name) for template in self.templates]
            if any(cells):
                labels[name] = _values(self.shapes, self.shapes.first_number, cells, self.template_of_line)
        if labels and self.shapes.line_offsets[-1] < len(self.template_of_line) - 1:
            # Text after a carriage return has the label of its line's start.
            has_label = np.array([bool(template.label) for template in self.templates])[self.template_of_line]
            return labels.take(last_where(has_label | (np.diff(self.shapes.line_offsets, prepend=-1) > 0)))
        return labels


def _extractions(name: str, cells: _Cells, loss_has_points: bool) -> dict[str, tuple[_Cells, _Converter]]:
    """Plan a column, and the internal ones that say more about its values."""
    has_commas = any(cell and cell.has_comma for cell in cells)
    columns: dict[str, tuple[_Cells, _Converter]] = {name: (cells, as_thousands if has_commas else to_floats)}
    if has_commas and not (loss_has_points and name.endswith("_per_s")):  # spares the common case a second pass
        columns[AS_FRACTION + name] = [cell if cell and cell.has_comma else None for cell in cells], as_fractions
    marks = [_Cell(None, 1.0) if cell and np.isnan(cell.factor) else None for cell in cells]
    if any(marks) and name not in POSITIONS and not name.startswith("_"):
        columns[f"_nan_{name}"] = marks, to_floats
    if name == "step" and any(rounded := [cell if cell and cell.place and cell.factor > 1 else None for cell in cells]):
        columns["_step_rounding"] = rounded, lambda texts: 10.0 ** -count_decimals(texts)
    return columns


def _values(
    shapes: Shapes, first_numbers: Indices, cells: _Cells, cell_of_row: Indices, convert: _Converter = to_floats
) -> Numbers:
    factors = np.array([cell.factor if cell else np.nan for cell in cells])
    places = [cell.place if cell else None for cell in cells]
    has_place = np.array([place is not None for place in places])
    if not has_place.any():
        return factors.take(cell_of_row)
    filler = next(filter(None, places))  # never used, but `Shapes.cells` is faster if all places are equal
    selected = slice(None) if has_place.all() else np.flatnonzero(has_place.take(cell_of_row))
    place_table = np.array([place or filler for place in places])
    numbers = convert(shapes.cells(first_numbers[selected], place_table, cell_of_row[selected]))
    if (factors[has_place] != 1).any():
        # Divide where possible: 7 / 100 is exactly the float 0.07, and 7 * 0.01 is not.
        small = (factors > 0) & (factors < 1)
        numbers = numbers * np.where(small, 1, factors).take(cell_of_row[selected])
        numbers /= (1 / np.where(small, factors, 1)).take(cell_of_row[selected])
        if (factors[has_place] > 1).any():  # 1.1 * 1000 is not exactly 1100
            numbers = np.where((factors > 1).take(cell_of_row[selected]), numbers.round(6), numbers)
    if has_place.all():
        return numbers
    values = factors.take(cell_of_row)
    values[selected] = numbers
    return values


def _timestamps(shapes: Shapes, lines: Indices, nth_number: Indices) -> Numbers:
    """Convert timestamps like `2024-03-01 12:00:00,123` to seconds. A log gives no time zone, so UTC is assumed."""
    selected = np.flatnonzero(nth_number >= 0)
    characters = np.ascontiguousarray(shapes.bytes_from(lines[selected], nth_number[selected], 23).T)
    digits = characters - np.uint8(ord("0"))  # wraps around, so only digits are below 10
    starts = range(2, 18, 3)
    year, month, day, hour, minute, second = (digits[at].astype(np.int32) * 10 + digits[at + 1] for at in starts)
    months_since_1970 = (year + 30) * 12 + month - 1
    days = months_since_1970.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day - 1
    seconds = (days * 86400 + hour * 3600 + minute * 60 + second).astype(float)
    in_fraction = (characters[19] == ord(".")) | (characters[19] == ord(","))
    for at, weight in ((20, 0.1), (21, 0.01), (22, 0.001)):
        in_fraction &= digits[at] < 10
        seconds += np.where(in_fraction, digits[at] * weight, 0)
    valid = (digits[[at + offset for at in starts for offset in (0, 1)]] < 10).all(axis=0) & (month <= 12)
    values = np.full(len(lines), np.nan)
    values[selected] = np.where(valid, seconds, np.nan)
    return values
