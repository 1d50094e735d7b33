"""Reads a text log: Python works out one line of each shape, and arrays do the same for all the others."""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.rank_labels import has_task_labels, split_label
from hpckit.readers.row_buffer import Gatherer
from hpckit.readers.rows import Indices, Reading, last_where
from hpckit.readers.text.extraction import Layout, extract, lay_out
from hpckit.readers.text.formats import Format
from hpckit.readers.text.line import LONGEST_TEXT, as_shown, hint_pattern, read_meaning
from hpckit.readers.text.reports import Kind
from hpckit.readers.text.shapes import Shapes
from hpckit.readers.threads import in_threads
from hpckit.readers.world_size import read_claim

_MAX_LAYOUTS = 20_000
_WORTH_A_SIEVE = 100
_MAY_BE_LABELLED = re.compile(rb"(?:[A-Za-z]\S* | ?)0:\s|\[0\] ")  # of a shape, in which a number is 0
_HEXADECIMAL = (
    r"([^\w.])(?:0x[0-9a-f]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[0-9a-f]{7,}[a-df][0-9a-f]*|[0-9e]*[a-df][0-9a-f]{7,}|opCount [0-9a-f]+)\b"
)


@dataclass(frozen=True)
class _Block:
    shapes: Shapes
    layouts: list[Layout]
    of_line: Indices
    first_line: int


class TextReader:
    """One serves all the files of a job, whose lines mostly share their shapes."""

    def __init__(self, formats: dict[str, Format], most_claims: int) -> None:
        self._formats, self._most_claims = formats, most_claims
        self._hint = hint_pattern(formats)
        self._layouts: dict[tuple[bytes, bool, str | None], Layout] = {}
        self._kinds: dict[Kind, int] = {}
        self._lock = threading.Lock()

    def read(self, blocks: Iterable[bytes], reading: Reading, gatherer: Gatherer, labelled: bool, alone: bool) -> int:
        """Returns the number of lines. `labelled`: a launcher may have put `3: ` before them. `alone`: use threads."""
        shaped = in_threads(_shaped, blocks, alone)
        lines = 0
        for block, (rows, writers) in in_threads(
            lambda block: (block, extract(block.shapes, block.layouts, block.of_line, gatherer.wants)),
            self._understood(shaped, reading, labelled),
            alone,
        ):
            if rows:
                rows["_line"] += block.first_line
            gatherer.add(rows)
            reading.writers |= writers
            lines = block.first_line + int(block.shapes.feeds_before[-1]) - 1
        gatherer.finish()
        with self._lock:
            reading.kinds = list(self._kinds)
        return lines

    def _understood(self, shaped: Iterable[Shapes], reading: Reading, labelled: bool) -> Iterator[_Block]:
        tasks, opened, first_line = False, None, 1
        for shapes in shaped:
            tasks = tasks or (labelled and _has_labels(shapes))
            block = _Block(shapes, self._layouts_of(shapes, shapes.examples, tasks, opened), shapes.of_line, first_line)
            if any(layout.opens not in (None, opened) for layout in block.layouts):
                block, opened = self._by_section(block, tasks, opened)
            _note_claims(block, tasks, reading, max(self._most_claims - len(reading.claims), 5))
            yield block
            first_line += int(shapes.feeds_before[-1])

    def _by_section(self, block: _Block, tasks: bool, opened: str | None) -> tuple[_Block, str | None]:
        """Rows of bare numbers look alike, and mean what the header above them says."""
        names = list(dict.fromkeys([opened, *(layout.opens for layout in block.layouts if layout.opens)]))
        opens = np.array([names.index(each.opens) if each.opens else -1 for each in block.layouts])[block.of_line]
        header = last_where(opens >= 0)
        section = np.where(header < 0, 0, opens[header])
        layouts, of_line = list[Layout](), np.empty_like(block.of_line)
        for index, name in enumerate(names):
            lines = np.flatnonzero(section == index)
            _, first, inverse = np.unique(block.of_line[lines], return_index=True, return_inverse=True)
            of_line[lines] = inverse + len(layouts)
            layouts += self._layouts_of(block.shapes, lines[first], tasks, name)
        return replace(block, layouts=layouts, of_line=of_line), names[section[-1]]

    def _layouts_of(self, shapes: Shapes, examples: Indices, tasks: bool, opened: str | None) -> list[Layout]:
        keys = [(shapes.keys[shape], tasks, opened) for shape in shapes.of_line[examples].tolist()]
        with self._lock:
            if len(self._layouts) > _MAX_LAYOUTS:
                self._layouts.clear()
            new = [index for index, key in enumerate(keys) if key not in self._layouts]
            for index, hinted in zip(new, self._hinted(shapes, examples[new]), strict=True):
                line = int(examples[index])
                text = shapes.text(line)
                meaning = read_meaning(text, self._formats, tasks, opened, hinted)
                kinds = [self._kinds.setdefault(report.kind, len(self._kinds)) for report in meaning.reports]
                self._layouts[keys[index]] = lay_out(meaning, kinds, text, shapes, line)
            return [self._layouts[key] for key in keys]

    def _hinted(self, shapes: Shapes, lines: Indices) -> list[bool]:
        """Prose and hexadecimal numbers make a new shape in every line, and RE2 dismisses those much faster."""
        if len(lines) >= _WORTH_A_SIEVE:
            with contextlib.suppress(pa.ArrowInvalid):
                return list(pc.match_substring_regex(shapes.texts(lines), self._hint).to_pylist())
        return [True] * len(lines)


def _shaped(block: bytes) -> Shapes:
    """Addresses and ids would give every line a shape of its own, and each would then be worked out in Python."""
    shapes = Shapes(block := as_shown(block))
    if len(shapes.keys) < _WORTH_A_SIEVE:
        return shapes
    plain = pc.replace_substring_regex(pa.array([block]), _HEXADECIMAL, r"\1id")[0].as_py()
    return shapes if len(plain) == len(block) else Shapes(plain)


def _has_labels(shapes: Shapes) -> bool:
    if not any(map(_MAY_BE_LABELLED.match, shapes.keys)):
        return False
    starts = np.flatnonzero(np.diff(shapes.feeds_before, prepend=-1))  # a label stands only after a line feed
    return has_task_labels([shapes.text(line)[:100] for line in starts[:: len(starts) // 200 | 1]])


def _note_claims(block: _Block, tasks: bool, reading: Reading, most: int) -> None:
    claiming = np.array([layout.claims for layout in block.layouts])
    lines = np.flatnonzero(claiming[block.of_line]).tolist()
    for line in lines[:most]:
        label, text = split_label(block.shapes.text(line), tasks)
        if claim := read_claim(text[:LONGEST_TEXT]):
            number = block.first_line + int(block.shapes.feeds_before[line])
            reading.claims.append(replace(claim, label=label, line=number, text=text.strip()[:200]))
