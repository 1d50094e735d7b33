"""Extracts numbers from all lines of a block, at the positions found by parsing one line of each shape."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpckit.readers.rank_labels import Label
from hpckit.readers.reports import Value
from hpckit.readers.rows import LABEL_COLUMNS, Indices, InputFile, Numbers, Rows, last_where, writer_numbers
from hpckit.readers.text.formats import ParsedLine
from hpckit.readers.text.shapes import Place, Shapes

_ESSENTIAL_COLUMNS = ("loss", "step", "epoch", "_nan_loss")
_MAX_COLUMNS = 300


class Cell(NamedTuple):
    """The number at `place`, times `factor`. For a word such as `nan` there is no place, and `factor` is the value."""

    place: Place | None
    factor: float


class Template:
    """A `ParsedLine` whose positions hold for every line of the same shape."""

    def __init__(self, parsed: ParsedLine, kinds: list[int], shapes: Shapes, line: int) -> None:
        text = shapes.text(line)

        def cell(value: Value) -> Cell:
            place = shapes.place(line, len(text[: value.start].encode()), len(text[: value.end].encode()))
            try:
                return Cell(place, value.scale if place else float(text[value.start : value.end]))
            except ValueError:  # a group in a user's pattern matched something else
                return Cell(None, np.nan)

        self.kinds, self.starts_section, self.states_world_size = kinds, parsed.starts_section, parsed.states_world_size
        self.label = {name: cell(value) for name, value in parsed.label.items()}
        self.timestamp = cell(parsed.timestamp).place if parsed.timestamp and parsed.reports else None
        self.reports = [{name: cell(value) for name, value in report.values.items()} for report in parsed.reports]
        for cells in self.reports:
            if "loss" in cells and np.isnan(cells["loss"].factor):
                cells["_nan_loss"] = Cell(None, 1.0)


@dataclass(frozen=True)
class Block:
    """Some lines of a file, each with its template."""

    shapes: Shapes
    templates: list[Template]
    template_of_line: Indices
    line_numbers: Indices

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
        # Keep the commonest columns. Text that only looks like reports can name a new one in every line.
        uses = Counter(name for cells in reports for name in cells)
        names = sorted(filter(file.wants, uses), key=lambda name: (name not in _ESSENTIAL_COLUMNS, -uses[name]))
        first_numbers = self.shapes.first_number[lines]
        for name in names[:_MAX_COLUMNS]:
            rows[name] = _values(self.shapes, first_numbers, [cells.get(name) for cells in reports], report_of_row)
        defaults = labels.take(lines)
        if any(template.timestamp for template in self.templates):
            nth_number = np.array([each.timestamp.first if each.timestamp else -1 for each in self.templates])
            defaults["timestamp"] = _timestamps(self.shapes, lines, nth_number[self.template_of_line[lines]])
        for name, values in defaults.items():
            rows[name] = np.where(np.isnan(rows[name]), values, rows[name]) if name in rows else values
        return rows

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


def distinct_labels(labels: Rows) -> set[Label]:
    writers = writer_numbers(labels)
    distinct = set()
    for line in [0] if writers is None else np.unique(writers, return_index=True)[1]:
        fields: dict[str, Any] = {name[1:]: int(values[line]) for name, values in labels.items() if values[line] >= 0}
        distinct.add(Label(**fields))
    return distinct - {Label()}


def _values(shapes: Shapes, first_numbers: Indices, cells: list[Cell | None], cell_of_row: Indices) -> Numbers:
    factors = np.array([cell.factor if cell else np.nan for cell in cells])
    places = [cell.place if cell else None for cell in cells]
    has_place = np.array([place is not None for place in places])
    if not has_place.any():
        return factors.take(cell_of_row)
    filler = next(filter(None, places))  # never used, but `Shapes.numbers` is faster if all places are equal
    selected = slice(None) if has_place.all() else np.flatnonzero(has_place.take(cell_of_row))
    place_table = np.array([place or filler for place in places])
    numbers = shapes.numbers(first_numbers[selected], place_table, cell_of_row[selected])
    if (factors[has_place] != 1).any():
        # Divide where possible: 7 / 100 is exactly the float 0.07, and 7 * 0.01 is not.
        small = (factors > 0) & (factors < 1)
        numbers = numbers * np.where(small, 1, factors).take(cell_of_row[selected])
        numbers /= (1 / np.where(small, factors, 1)).take(cell_of_row[selected])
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
