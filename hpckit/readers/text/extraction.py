"""Extracts numbers from all lines of a block, at the positions found by parsing one line of each shape."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpckit.readers.frames import Numbers
from hpckit.readers.rank_labels import Label
from hpckit.readers.reports import Value
from hpckit.readers.rows import Indices, Rows, last_where
from hpckit.readers.text.line import ParsedLine
from hpckit.readers.text.shapes import Place, Shapes

_LABEL_COLUMNS = ("_rank", "_local_rank", "_task")
_LABEL_BITS = 20
_ESSENTIAL_COLUMNS = ("loss", "step", "epoch", "_nan_loss")
_MAX_COLUMNS = 300


@dataclass(frozen=True)
class Cell:
    """The number at `place`, times `factor`. For a word such as `nan` there is no place, and `factor` is the value."""

    place: Place | None
    factor: float = 1.0


@dataclass(frozen=True)
class Template:
    """A `ParsedLine` whose positions hold for every line of the same shape."""

    kinds: list[int]
    reports: list[dict[str, Cell]]
    label: dict[str, Cell]
    timestamp: Place | None
    starts_section: str | None
    states_world_size: bool


def make_template(parsed: ParsedLine, kinds: list[int], shapes: Shapes, line: int) -> Template:
    text = shapes.text(line)

    def cell(value: Value) -> Cell:
        place = shapes.place(line, len(text[: value.start].encode()), len(text[: value.end].encode()))
        return Cell(place, value.scale if place else _parse_word(text[value.start : value.end]))

    reports = [{name: cell(value) for name, value in report.values.items()} for report in parsed.reports]
    for cells in reports:
        if "loss" in cells and np.isnan(cells["loss"].factor):
            cells["_nan_loss"] = Cell(None, 1.0)
    label = {name: cell(value) for name, value in parsed.label.items()}
    timestamp = cell(parsed.timestamp).place if parsed.timestamp and reports else None
    return Template(kinds, reports, label, timestamp, parsed.starts_section, parsed.states_world_size)


def extract(
    shapes: Shapes, templates: list[Template], template_of_line: Indices, wanted: Callable[[str], bool]
) -> tuple[Rows, set[Label]]:
    """Return a block's rows, with `_line` counted from 0, and the distinct rank labels of all its lines."""
    labels = _labels(shapes, templates, template_of_line)
    reports = [cells for template in templates for cells in template.reports]
    if not reports:
        return {}, _distinct_labels(labels)
    # A line gives a row for each report of its template.
    per_template = np.array([len(template.reports) for template in templates])
    per_line = per_template[template_of_line]
    lines = np.repeat(np.arange(len(template_of_line)), per_line)
    first_report, first_row = np.cumsum(per_template) - per_template, np.cumsum(per_line) - per_line
    report_of_row = first_report[template_of_line[lines]] + np.arange(len(lines)) - first_row[lines]
    rows: Rows = {
        "_kind": np.array([kind for template in templates for kind in template.kinds])[report_of_row],
        "_line": shapes.line_offsets[lines],
    }
    first_numbers = shapes.first_number[lines]
    for name in _column_names(reports, wanted):
        rows[name] = _values(shapes, first_numbers, [cells.get(name) for cells in reports], report_of_row)
    defaults = {name: values[lines] for name, values in labels.items()}
    if any(template.timestamp for template in templates):
        places = [template.timestamp for template in templates]
        defaults["timestamp"] = _timestamps(shapes, lines, places, template_of_line[lines])
    for name, values in defaults.items():
        rows[name] = np.where(np.isnan(rows[name]), values, rows[name]) if name in rows else values
    return rows, _distinct_labels(labels)


def _column_names(reports: list[dict[str, Cell]], wanted: Callable[[str], bool]) -> list[str]:
    """Choose the commonest columns. Text that only looks like reports can name a new one in every line."""
    uses = Counter(name for cells in reports for name in cells)
    return sorted(filter(wanted, uses), key=lambda name: (name not in _ESSENTIAL_COLUMNS, -uses[name]))[:_MAX_COLUMNS]


def _values(shapes: Shapes, first_numbers: Indices, cells: list[Cell | None], cell_of_row: Indices) -> Numbers:
    """Extract one column."""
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


def _labels(shapes: Shapes, templates: list[Template], template_of_line: Indices) -> Rows:
    labels = {
        name: _values(shapes, shapes.first_number, [each.label.get(name) for each in templates], template_of_line)
        for name in _LABEL_COLUMNS
        if any(name in each.label for each in templates)
    }
    if labels and shapes.line_offsets[-1] < len(template_of_line) - 1:
        # Text after a carriage return has the label of its line's start.
        has_label = np.array([bool(each.label) for each in templates])[template_of_line]
        origin = last_where(has_label | (np.diff(shapes.line_offsets, prepend=-1) > 0))
        labels = {name: values[origin] for name, values in labels.items()}
    return labels


def _distinct_labels(labels: Rows) -> set[Label]:
    if not labels:
        return set()
    # np.unique is much faster on one integer a line than on three columns. 0 stands for a missing number.
    shifts = {name: _LABEL_BITS * index for index, name in enumerate(_LABEL_COLUMNS)}
    packed = sum(np.nan_to_num(values + 1).astype(np.int64) << shifts[name] for name, values in labels.items())
    distinct = set()
    for key in np.unique(packed).tolist():
        numbers = [(key >> shift) % (1 << _LABEL_BITS) for shift in shifts.values()]
        rank, local_rank, task = (number - 1 if number else None for number in numbers)
        distinct.add(Label(rank, local_rank, None, task))
    return distinct - {Label()}


def _timestamps(shapes: Shapes, lines: Indices, places: list[Place | None], place_of_row: Indices) -> Numbers:
    """Convert timestamps like `2024-03-01 12:00:00,123` to seconds. A log gives no time zone, so UTC is assumed."""
    first_numbers = np.array([place.first if place else -1 for place in places])[place_of_row]
    selected = np.flatnonzero(first_numbers >= 0)
    characters = np.ascontiguousarray(shapes.bytes_from(lines[selected], first_numbers[selected], 23).T)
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


def _parse_word(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # a group in a user's pattern matched something else
        return np.nan
