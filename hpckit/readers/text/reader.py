"""Reads a text log: Python parses one line of each shape, and array operations apply the result to the others."""

import contextlib
import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.text import counted
from hpckit.readers.log_file import thread_map
from hpckit.readers.rank_labels import RankLabel, WorldSizeClaim, has_task_labels, parse_claim, split_label
from hpckit.readers.reports import NumberSpan, RowKind
from hpckit.readers.rows import (
    LABEL_COLUMNS,
    Indices,
    InputFile,
    Numbers,
    Reading,
    RowBuffer,
    Rows,
    Skipped,
    last_where,
    writer_numbers,
)
from hpckit.readers.text import formats
from hpckit.readers.text.context import apply_context
from hpckit.readers.text.shapes import Place, Shapes

_MAX_CACHED_TEMPLATES = 20_000
_MANY_SHAPES = 100  # from here on, a pass with RE2 saves more time than it takes
_MAX_CLAIMS, _MIN_CLAIMS_PER_FILE, _MIN_CLAIMS_PER_BLOCK = 20_000, 20, 5
_ESSENTIAL_COLUMNS = ("loss", "step", "epoch", "_nan_loss")
_MAX_COLUMNS = 300
_SHORT_LOG_BYTES = 1 << 14
_WHOLE_NUMBER = re.compile(rb"(?<![\w.])\d+(?![\d.])")
_LABEL_SAMPLE_LINES = 200
_TASK_LABEL_SHAPE = re.compile(rb"(?:[A-Za-z]\S* | ?)0:\s|\[0\] ")  # in a shape, every number is 0
_HEXADECIMAL = (
    r"([^\w.])(?:0x[0-9a-f]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[0-9a-f]{7,}[a-df][0-9a-f]*|[0-9e]*[a-df][0-9a-f]{7,}|opCount [0-9a-f]+)\b"
)


class _Cell(NamedTuple):
    """The number at `place`, times `factor`. For a word such as `nan` there is no place, and `factor` is the value."""

    place: Place | None
    factor: float


class _Template:
    """A `ParsedLine` whose positions hold for every line of the same shape."""

    def __init__(self, parsed: formats.ParsedLine, kinds: list[int], shapes: Shapes, line: int) -> None:
        text = shapes.text(line)

        def cell(value: NumberSpan) -> _Cell:
            place = shapes.place(line, len(text[: value.start].encode()), len(text[: value.end].encode()))
            try:
                return _Cell(place, value.scale if place else float(text[value.start : value.end]))
            except ValueError:  # a group in a user's pattern matched something else
                return _Cell(None, np.nan)

        self.kinds, self.starts_section, self.states_world_size = kinds, parsed.starts_section, parsed.states_world_size
        self.label = {name: cell(value) for name, value in parsed.label.items()}
        self.timestamp = cell(parsed.timestamp).place if parsed.timestamp and parsed.reports else None
        self.reports = [{name: cell(value) for name, value in report.values.items()} for report in parsed.reports]
        for cells in self.reports:
            if "loss" in cells and np.isnan(cells["loss"].factor):
                cells["_nan_loss"] = _Cell(None, 1.0)


@dataclass(frozen=True)
class _Block:
    """Some lines of a file, each with its template."""

    shapes: Shapes
    templates: list[_Template]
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


class TextReader:
    """Reads the text logs of one job. They share most of their shapes, so one reader caches templates for all."""

    def __init__(self, files: int, rank_logs: bool, use_threads: bool) -> None:
        self._rank_logs, self._use_threads = rank_logs, use_threads
        self._max_claims = max(_MAX_CLAIMS // files, _MIN_CLAIMS_PER_FILE)
        self._logs_without_metrics: dict[bytes, Skipped] = {}
        self._templates: dict[tuple[bytes, bool, str | None], _Template] = {}
        self._kinds: dict[RowKind, int] = {}
        self._lock = threading.Lock()

    @cached_property
    def _formats(self) -> dict[str, formats.Format]:
        return formats.load_formats()

    def read(self, file: InputFile) -> Reading:
        # A thousand ranks often print the same few lines with different numbers. One of them is enough to read.
        is_short = self._rank_logs and len(file.head) < _SHORT_LOG_BYTES
        key = _WHOLE_NUMBER.sub(b"0", file.head) if is_short else None
        if key in self._logs_without_metrics:
            return Reading(file.path, skipped=self._logs_without_metrics[key])

        def extract(block: _Block) -> tuple[Rows, set[RankLabel], int]:
            labels = block.labels()
            return block.rows(file, labels), _distinct_labels(labels), int(block.line_numbers[-1]) - 1

        reading, buffer, lines = Reading(file.path), RowBuffer(file), 1
        for rows, writers, last_line in thread_map(extract, self._parse(file, reading.claims), self._use_threads):
            buffer.add(rows)
            reading.writers |= writers
            lines = max(lines, last_line)
        reading.rows = buffer.finish()
        with self._lock:
            reading.kinds = list(self._kinds)
        apply_context(reading)
        if not reading.rows.size:
            message = f"has {counted(lines, 'line')}, but none that gives a loss, an accuracy or a throughput"
            reading.skipped = Skipped("no-metric-lines", message) if file.text.strip() else Skipped("empty", "is empty")
            if key is not None:
                self._logs_without_metrics[key] = reading.skipped
        return reading

    def _parse(self, file: InputFile, claims: list[WorldSizeClaim]) -> Iterator[_Block]:
        """Find the templates for each block, and add its statements of the world size to `claims`."""
        task_labels, section, first_line = False, None, 1
        for shapes in thread_map(_find_shapes, file.blocks(), self._use_threads):
            task_labels = task_labels or (not self._rank_logs and _has_task_labels(shapes))
            templates = self._templates_for(shapes, shapes.first_line_of_shape, task_labels, section)
            block = _Block(shapes, templates, shapes.shape_of_line, shapes.line_offsets + first_line)
            if any(template.starts_section not in (None, section) for template in templates):
                block, section = self._split_sections(block, task_labels, section)
            claims += _find_claims(block, task_labels, max(self._max_claims - len(claims), _MIN_CLAIMS_PER_BLOCK))
            yield block
            first_line = int(block.line_numbers[-1])

    def _split_sections(self, block: _Block, task_labels: bool, section: str | None) -> tuple[_Block, str | None]:
        """Parse a block again under each table header in it, since rows of bare numbers all have one shape.

        Returns the new block, and the section in which it ends.
        """
        started = [template.starts_section for template in block.templates]
        names = list(dict.fromkeys([section, *filter(None, started)]))
        starts = np.array([names.index(name) if name else -1 for name in started])[block.template_of_line]
        header = last_where(starts >= 0)
        section_of_line = np.where(header < 0, 0, starts[header])
        templates: list[_Template] = []
        template_of_line = np.empty_like(block.template_of_line)
        for index, name in enumerate(names):
            lines = np.flatnonzero(section_of_line == index)
            _, first, inverse = np.unique(block.template_of_line[lines], return_index=True, return_inverse=True)
            template_of_line[lines] = inverse + len(templates)
            templates += self._templates_for(block.shapes, lines[first], task_labels, name)
        return replace(block, templates=templates, template_of_line=template_of_line), names[section_of_line[-1]]

    def _templates_for(self, shapes: Shapes, lines: Indices, task_labels: bool, section: str | None) -> list[_Template]:
        keys = [(shapes.keys[shape], task_labels, section) for shape in shapes.shape_of_line[lines].tolist()]
        with self._lock:
            if len(self._templates) > _MAX_CACHED_TEMPLATES:
                self._templates.clear()
            new = [index for index, key in enumerate(keys) if key not in self._templates]
            for index, wanted in zip(new, self._worth_parsing(shapes, lines[new]), strict=True):
                line = int(lines[index])
                parsed = formats.parse_line(shapes.text(line), self._formats, task_labels, section, not wanted)
                kinds = [self._kinds.setdefault(report.kind, len(self._kinds)) for report in parsed.reports]
                self._templates[keys[index]] = _Template(parsed, kinds, shapes, line)
            return [self._templates[key] for key in keys]

    def _worth_parsing(self, shapes: Shapes, lines: Indices) -> list[bool]:
        """Filter lines with RE2. Prose has a new shape in every line, and Python would be slow to reject them."""
        if len(lines) >= _MANY_SHAPES:
            with contextlib.suppress(pa.ArrowInvalid):
                pattern = formats.prefilter_pattern(self._formats)
                return list(pc.match_substring_regex(shapes.texts(lines), pattern).to_pylist())
        return [True] * len(lines)


def _find_shapes(block: bytes) -> Shapes:
    block = formats.normalize_text(block)
    shapes = Shapes(block)
    if len(shapes.keys) < _MANY_SHAPES:
        return shapes
    # Addresses and hashes would give every line a shape of its own.
    without_ids = pc.replace_substring_regex(pa.array([block]), _HEXADECIMAL, r"\1id")[0].as_py()
    return shapes if len(without_ids) == len(block) else Shapes(without_ids)


def _has_task_labels(shapes: Shapes) -> bool:
    if not any(map(_TASK_LABEL_SHAPE.match, shapes.keys)):
        return False
    lines = np.flatnonzero(np.diff(shapes.line_offsets, prepend=-1))  # a label only follows a line feed
    stride = len(lines) // _LABEL_SAMPLE_LINES | 1  # odd, so that it does not pick the same rank each time
    return has_task_labels([shapes.text(line)[:100] for line in lines[::stride]])


def _find_claims(block: _Block, task_labels: bool, limit: int) -> Iterator[WorldSizeClaim]:
    states_world_size = np.array([template.states_world_size for template in block.templates])
    for line in np.flatnonzero(states_world_size[block.template_of_line])[:limit].tolist():
        label, text = split_label(block.shapes.text(line), task_labels)
        if claim := parse_claim(text[: formats.MAX_PARSED_CHARACTERS]):
            yield replace(claim, label=label, line=int(block.line_numbers[line]), text=text.strip()[:200])


def _distinct_labels(labels: Rows) -> set[RankLabel]:
    writers = writer_numbers(labels)
    distinct = set()
    for line in [0] if writers is None else np.unique(writers, return_index=True)[1]:
        fields: dict[str, Any] = {name[1:]: int(values[line]) for name, values in labels.items() if values[line] >= 0}
        distinct.add(RankLabel(**fields))
    return distinct - {RankLabel()}


def _values(shapes: Shapes, first_numbers: Indices, cells: list[_Cell | None], cell_of_row: Indices) -> Numbers:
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
