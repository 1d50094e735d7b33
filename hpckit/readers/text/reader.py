"""Reads a text log: Python parses one line of each shape, and array operations apply the result to the others."""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.rank_labels import Label, has_task_labels, split_label
from hpckit.readers.reports import Kind
from hpckit.readers.rows import Indices, Reading, RowBuffer, Rows, last_where
from hpckit.readers.text.context import apply_context
from hpckit.readers.text.extraction import Template, extract, make_template
from hpckit.readers.text.formats import Format
from hpckit.readers.text.line import MAX_PARSED_CHARACTERS, as_shown, prefilter_pattern, read_meaning
from hpckit.readers.text.shapes import Shapes
from hpckit.readers.threads import in_threads
from hpckit.readers.world_size import read_claim

_MAX_CACHED_TEMPLATES = 20_000
_MANY_SHAPES = 100  # from here on, a pass with RE2 saves more time than it takes
_MIN_CLAIMS_PER_BLOCK = 5
_LABEL_SAMPLE_LINES = 200
_TASK_LABEL_SHAPE = re.compile(rb"(?:[A-Za-z]\S* | ?)0:\s|\[0\] ")  # in a shape, every number is 0
_HEXADECIMAL = (
    r"([^\w.])(?:0x[0-9a-f]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[0-9a-f]{7,}[a-df][0-9a-f]*|[0-9e]*[a-df][0-9a-f]{7,}|opCount [0-9a-f]+)\b"
)


@dataclass(frozen=True)
class _Block:
    shapes: Shapes
    templates: list[Template]
    template_of_line: Indices
    first_line: int


class TextReader:
    """Reads the text logs of one job. They share most of their shapes, so one reader caches templates for all."""

    def __init__(self, formats: dict[str, Format], max_claims: int, find_task_labels: bool, use_threads: bool) -> None:
        self._formats, self._max_claims = formats, max_claims
        self._find_task_labels, self._use_threads = find_task_labels, use_threads
        self._prefilter = prefilter_pattern(formats)
        self._templates: dict[tuple[bytes, bool, str | None], Template] = {}
        self._kinds: dict[Kind, int] = {}
        self._lock = threading.Lock()

    def read(self, blocks: Iterable[bytes], reading: Reading, buffer: RowBuffer) -> int:
        """Fill `reading` from the blocks of one file. Returns the number of lines."""

        def extract_block(block: _Block) -> tuple[_Block, Rows, set[Label]]:
            return block, *extract(block.shapes, block.templates, block.template_of_line, buffer.wants)

        parsed = self._parse(in_threads(_find_shapes, blocks, self._use_threads), reading)
        lines = 0
        for block, rows, writers in in_threads(extract_block, parsed, self._use_threads):
            if rows:
                rows["_line"] += block.first_line
            buffer.add(rows)
            reading.writers |= writers
            lines = block.first_line + int(block.shapes.line_offsets[-1]) - 1
        reading.rows = buffer.finish()
        with self._lock:
            reading.kinds = list(self._kinds)
        apply_context(reading)
        return lines

    def _parse(self, blocks: Iterable[Shapes], reading: Reading) -> Iterator[_Block]:
        task_labels, section, first_line = False, None, 1
        for shapes in blocks:
            task_labels = task_labels or (self._find_task_labels and _has_task_labels(shapes))
            templates = self._templates_for(shapes, shapes.examples, task_labels, section)
            block = _Block(shapes, templates, shapes.shape_of_line, first_line)
            if any(template.starts_section not in (None, section) for template in templates):
                block, section = self._split_sections(block, task_labels, section)
            _add_claims(block, task_labels, reading, max(self._max_claims - len(reading.claims), _MIN_CLAIMS_PER_BLOCK))
            yield block
            first_line += int(shapes.line_offsets[-1])

    def _split_sections(self, block: _Block, task_labels: bool, section: str | None) -> tuple[_Block, str | None]:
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
            for index, worth_parsing in zip(new, self._worth_parsing(shapes, lines[new]), strict=True):
                line = int(lines[index])
                parsed = read_meaning(shapes.text(line), self._formats, task_labels, section, not worth_parsing)
                kinds = [self._kinds.setdefault(report.kind, len(self._kinds)) for report in parsed.reports]
                self._templates[keys[index]] = make_template(parsed, kinds, shapes, line)
            return [self._templates[key] for key in keys]

    def _worth_parsing(self, shapes: Shapes, lines: Indices) -> list[bool]:
        """Filter lines with RE2. Prose has a new shape in every line, and Python would be slow to reject them."""
        if len(lines) >= _MANY_SHAPES:
            with contextlib.suppress(pa.ArrowInvalid):
                return list(pc.match_substring_regex(shapes.texts(lines), self._prefilter).to_pylist())
        return [True] * len(lines)


def _find_shapes(block: bytes) -> Shapes:
    block = as_shown(block)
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


def _add_claims(block: _Block, task_labels: bool, reading: Reading, limit: int) -> None:
    states_world_size = np.array([template.states_world_size for template in block.templates])
    for line in np.flatnonzero(states_world_size[block.template_of_line])[:limit].tolist():
        label, text = split_label(block.shapes.text(line), task_labels)
        if claim := read_claim(text[:MAX_PARSED_CHARACTERS]):
            number = block.first_line + int(block.shapes.line_offsets[line])
            reading.claims.append(replace(claim, label=label, line=number, text=text.strip()[:200]))
