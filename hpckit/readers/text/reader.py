"""Reads a text log: Python parses one line of each shape, and array operations apply the result to the others."""

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.text import counted
from hpckit.readers.rank_labels import Claim, Label, has_task_labels, read_claim, split_label
from hpckit.readers.reports import Kind
from hpckit.readers.rows import Indices, InputFile, Reading, RowBuffer, Rows, Skipped, last_where
from hpckit.readers.text import formats
from hpckit.readers.text.context import apply_context
from hpckit.readers.text.extraction import Block, Template, distinct_labels
from hpckit.readers.text.shapes import Shapes
from hpckit.readers.threads import in_threads

_MAX_CACHED_TEMPLATES = 20_000
_MANY_SHAPES = 100  # from here on, a pass with RE2 saves more time than it takes
_MAX_CLAIMS, _MIN_CLAIMS_PER_FILE, _MIN_CLAIMS_PER_BLOCK = 20_000, 20, 5
_SHORT_LOG_BYTES = 1 << 14
_WHOLE_NUMBER = re.compile(rb"(?<![\w.])\d+(?![\d.])")
_LABEL_SAMPLE_LINES = 200
_TASK_LABEL_SHAPE = re.compile(rb"(?:[A-Za-z]\S* | ?)0:\s|\[0\] ")  # in a shape, every number is 0
_HEXADECIMAL = (
    r"([^\w.])(?:0x[0-9a-f]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[0-9a-f]{7,}[a-df][0-9a-f]*|[0-9e]*[a-df][0-9a-f]{7,}|opCount [0-9a-f]+)\b"
)


class TextReader:
    """Reads the text logs of one job. They share most of their shapes, so one reader caches templates for all."""

    def __init__(self, files: int, rank_logs: bool, use_threads: bool) -> None:
        self._rank_logs, self._use_threads = rank_logs, use_threads
        self._max_claims = max(_MAX_CLAIMS // files, _MIN_CLAIMS_PER_FILE)
        self._logs_without_metrics: dict[bytes, Skipped] = {}
        self._templates: dict[tuple[bytes, bool, str | None], Template] = {}
        self._kinds: dict[Kind, int] = {}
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

        def extract(block: Block) -> tuple[Rows, set[Label], int]:
            labels = block.labels()
            return block.rows(file, labels), distinct_labels(labels), int(block.line_numbers[-1]) - 1

        reading, buffer, lines = Reading(file.path), RowBuffer(file), 1
        for rows, writers, last_line in in_threads(extract, self._parse(file, reading.claims), self._use_threads):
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

    def _parse(self, file: InputFile, claims: list[Claim]) -> Iterator[Block]:
        """Find the templates for each block, and add its statements of the world size to `claims`."""
        task_labels, section, first_line = False, None, 1
        for shapes in in_threads(_find_shapes, file.blocks(), self._use_threads):
            task_labels = task_labels or (not self._rank_logs and _has_task_labels(shapes))
            templates = self._templates_for(shapes, shapes.first_line_of_shape, task_labels, section)
            block = Block(shapes, templates, shapes.shape_of_line, shapes.line_offsets + first_line)
            if any(template.starts_section not in (None, section) for template in templates):
                block, section = self._split_sections(block, task_labels, section)
            claims += _find_claims(block, task_labels, max(self._max_claims - len(claims), _MIN_CLAIMS_PER_BLOCK))
            yield block
            first_line = int(block.line_numbers[-1])

    def _split_sections(self, block: Block, task_labels: bool, section: str | None) -> tuple[Block, str | None]:
        """Parse a block again under each table header in it, since rows of bare numbers all have one shape.

        Returns the new block, and the section in which it ends.
        """
        started = [template.starts_section for template in block.templates]
        names = list(dict.fromkeys([section, *filter(None, started)]))
        starts = np.array([names.index(name) if name else -1 for name in started])[block.template_of_line]
        header = last_where(starts >= 0)
        section_of_line = np.where(header < 0, 0, starts[header])
        templates: list[Template] = []
        template_of_line = np.empty_like(block.template_of_line)
        for index, name in enumerate(names):
            lines = np.flatnonzero(section_of_line == index)
            _, first, inverse = np.unique(block.template_of_line[lines], return_index=True, return_inverse=True)
            template_of_line[lines] = inverse + len(templates)
            templates += self._templates_for(block.shapes, lines[first], task_labels, name)
        return replace(block, templates=templates, template_of_line=template_of_line), names[section_of_line[-1]]

    def _templates_for(self, shapes: Shapes, lines: Indices, task_labels: bool, section: str | None) -> list[Template]:
        keys = [(shapes.keys[shape], task_labels, section) for shape in shapes.shape_of_line[lines].tolist()]
        with self._lock:
            if len(self._templates) > _MAX_CACHED_TEMPLATES:
                self._templates.clear()
            new = [index for index, key in enumerate(keys) if key not in self._templates]
            for index, wanted in zip(new, self._worth_parsing(shapes, lines[new]), strict=True):
                line = int(lines[index])
                parsed = formats.read_meaning(shapes.text(line), self._formats, task_labels, section, not wanted)
                kinds = [self._kinds.setdefault(report.kind, len(self._kinds)) for report in parsed.reports]
                self._templates[keys[index]] = Template(parsed, kinds, shapes, line)
            return [self._templates[key] for key in keys]

    def _worth_parsing(self, shapes: Shapes, lines: Indices) -> list[bool]:
        """Filter lines with RE2. Prose has a new shape in every line, and Python would be slow to reject them."""
        if len(lines) >= _MANY_SHAPES:
            with contextlib.suppress(pa.ArrowInvalid):
                pattern = formats.prefilter_pattern(self._formats)
                return list(pc.match_substring_regex(shapes.texts(lines), pattern).to_pylist())
        return [True] * len(lines)


def _find_shapes(block: bytes) -> Shapes:
    block = formats.as_shown(block)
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


def _find_claims(block: Block, task_labels: bool, limit: int) -> Iterator[Claim]:
    states_world_size = np.array([template.states_world_size for template in block.templates])
    for line in np.flatnonzero(states_world_size[block.template_of_line])[:limit].tolist():
        label, text = split_label(block.shapes.text(line), task_labels)
        if claim := read_claim(text[: formats.MAX_PARSED_CHARACTERS]):
            yield replace(claim, label=label, line=int(block.line_numbers[line]), text=text.strip()[:200])
