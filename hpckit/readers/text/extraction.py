"""Fetches from every line of a block the numbers that one line of its shape was found to hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hpckit.readers.frames import Numbers
from hpckit.readers.rank_labels import Label
from hpckit.readers.rows import Indices, Rows, last_where
from hpckit.readers.text.line import Meaning
from hpckit.readers.text.reports import Value
from hpckit.readers.text.shapes import Place, Shapes

_LABELS = ("_rank", "_local_rank", "_task")
_NOWHERE = Place(0, 0, 0, 0)
_MAX_COLUMNS = 300


@dataclass(frozen=True)
class Cell:
    """The number at `place`, times `factor`. Without a place, as for `nan`, the factor is the value."""

    place: Place | None
    factor: float = 1.0


@dataclass(frozen=True)
class Layout:
    """A `Meaning` that holds for any line of one shape."""

    kinds: list[int]
    reports: list[dict[str, Cell]]
    label: dict[str, Cell]
    stamp: Cell | None
    opens: str | None
    claims: bool


def lay_out(meaning: Meaning, kinds: list[int], text: str, shapes: Shapes, line: int) -> Layout:
    def cell(value: Value) -> Cell:
        place = shapes.place(line, len(text[: value.start].encode()), len(text[: value.end].encode()))
        return Cell(place, value.scale if place else _spelt_out(text[value.start : value.end]))

    reports = [{name: cell(value) for name, value in report.values.items()} for report in meaning.reports]
    for cells in reports:
        if "loss" in cells and np.isnan(cells["loss"].factor):
            cells["_nan_loss"] = Cell(None)
    label = {name: cell(value) for name, value in meaning.label.items()}
    stamp = cell(meaning.stamp) if meaning.stamp and reports else None
    return Layout(kinds, reports, label, stamp, meaning.opens, meaning.claims)


def extract(
    shapes: Shapes, layouts: list[Layout], of_line: Indices, wanted: Callable[[str], bool]
) -> tuple[Rows, set[Label]]:
    """The block's rows, with `_line` counted from 0, and the labels of all its lines."""
    labels = _labels(shapes, layouts, of_line)
    reports = [cells for layout in layouts for cells in layout.reports]
    if not reports:
        return {}, _distinct(labels)
    sizes = np.array([len(layout.reports) for layout in layouts])
    per_line = sizes[of_line]
    lines = np.repeat(np.arange(len(of_line)), per_line)
    of_row = (
        (np.cumsum(sizes) - sizes)[of_line[lines]] + np.arange(len(lines)) - (np.cumsum(per_line) - per_line)[lines]
    )
    rows: Rows = {
        "_kind": np.array([kind for layout in layouts for kind in layout.kinds])[of_row],
        "_line": shapes.feeds_before[lines],
    }
    first_numbers = shapes.first_numbers(lines)
    for name in _columns(reports, wanted):
        rows[name] = _values(shapes, first_numbers, [cells.get(name) for cells in reports], of_row)
    if any(layout.stamp for layout in layouts):
        _fill(rows, "timestamp", _timestamps(shapes, lines, [layout.stamp for layout in layouts], of_line[lines]))
    for name, values in labels.items():
        _fill(rows, name, values[lines])
    return rows, _distinct(labels)


def _columns(reports: list[dict[str, Cell]], wanted: Callable[[str], bool]) -> list[str]:
    """Text that only looks like reports can name a new column in every line. The commonest are kept."""
    uses: dict[str, int] = {}
    for cells in reports:
        for name in cells:
            uses[name] = uses.get(name, 0) + (len(reports) if name in ("loss", "step", "epoch", "_nan_loss") else 1)
    return sorted(filter(wanted, uses), key=lambda name: -uses[name])[:_MAX_COLUMNS]


def _fill(rows: Rows, name: str, values: Numbers) -> None:
    rows[name] = np.where(np.isnan(rows[name]), values, rows[name]) if name in rows else values


def _values(shapes: Shapes, first_numbers: Indices, cells: list[Cell | None], of_row: Indices) -> Numbers:
    factors = np.array([cell.factor if cell else np.nan for cell in cells])
    placed = np.array([bool(cell and cell.place) for cell in cells])
    if not placed.any():
        return factors.take(of_row)
    usual = next(cell.place for cell in cells if cell and cell.place)
    places = np.array([(cell and cell.place) or usual for cell in cells])
    chosen = slice(None) if placed.all() else np.flatnonzero(placed.take(of_row))
    numbers = shapes.numbers(first_numbers[chosen], places, of_row[chosen])
    if (factors[placed] != 1).any():
        # 7 / 100 is the nearest number to 0.07, and 7 * 0.01 is not.
        small = (factors > 0) & (factors < 1)
        numbers = numbers * np.where(small, 1, factors).take(of_row[chosen])
        numbers /= (1 / np.where(small, factors, 1)).take(of_row[chosen])
    if placed.all():
        return numbers
    values = factors.take(of_row)
    values[chosen] = numbers
    return values


def _labels(shapes: Shapes, layouts: list[Layout], of_line: Indices) -> Rows:
    lines = np.arange(len(of_line))
    labels = {
        name: _values(shapes, shapes.first_numbers(lines), [layout.label.get(name) for layout in layouts], of_line)
        for name in _LABELS
        if any(name in layout.label for layout in layouts)
    }
    if labels and shapes.feeds_before[-1] < len(lines) - 1:
        # What follows a carriage return has no label of its own.
        own = np.array([bool(layout.label) for layout in layouts])[of_line]
        origin = last_where(own | (np.diff(shapes.feeds_before, prepend=-1) > 0))
        labels = {name: values[origin] for name, values in labels.items()}
    return labels


def _distinct(labels: Rows) -> set[Label]:
    if not labels:
        return set()
    packed = sum(
        (np.nan_to_num(labels[name], nan=-1).astype(np.int64) + 1) << 20 * index
        for index, name in enumerate(_LABELS)
        if name in labels
    )
    numbers = (
        [(each >> 20 * index & 0xFFFFF) - 1 for index in range(3)] for each in np.unique(packed).tolist() if each
    )
    known = ([number if number >= 0 else None for number in each] for each in numbers)
    return {Label(rank, local_rank, None, task) for rank, local_rank, task in known}


def _timestamps(shapes: Shapes, lines: Indices, stamps: list[Cell | None], of_row: Indices) -> Numbers:
    """From `2024-03-01 12:00:00,123`. A log gives no time zone, so it is read as UTC."""
    places = np.array([(stamp and stamp.place) or _NOWHERE for stamp in stamps])
    chosen = np.flatnonzero(np.array([stamp is not None for stamp in stamps])[of_row])
    digits = np.ascontiguousarray(shapes.digits(lines[chosen], places, of_row[chosen], 23).T)
    year, month, day, hour, minute, second = (
        digits[at].astype(np.int32) * 10 + digits[at + 1] for at in range(2, 18, 3)
    )
    days = ((year + 30) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day - 1
    seconds = (days * 86400 + hour * 3600 + minute * 60 + second).astype(float)
    in_fraction = (digits[19] == np.uint8(254)) | (digits[19] == np.uint8(252))  # `.` and `,`, less `0`
    for at, weight in ((20, 0.1), (21, 0.01), (22, 0.001)):
        in_fraction &= digits[at] < 10
        seconds += digits[at] * in_fraction * weight
    sound = (digits[[2, 3, 5, 6, 8, 9, 11, 12, 14, 15, 17, 18]] < 10).all(axis=0) & (month <= 12)
    values = np.full(len(lines), np.nan)
    values[chosen] = np.where(sound, seconds, np.nan)
    return values


def _spelt_out(text: str) -> float:
    try:
        return float(text)
    except ValueError:  # a group in a user's pattern that took something else
        return np.nan
