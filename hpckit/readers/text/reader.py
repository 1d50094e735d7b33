"""Reads a text log: Python parses one line of each shape, and array operations apply the result to the others."""

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.errors import warn
from hpckit.model.limits import MAX_REPORT_LINE_BYTES
from hpckit.model.text import counted
from hpckit.readers.log_file import blocks, thread_map
from hpckit.readers.partial_losses import choose_partial_losses
from hpckit.readers.rank_labels import RankLabel, WorldSizeClaim, has_task_labels, parse_claim, split_label
from hpckit.readers.reports import RowKind
from hpckit.readers.rows import Indices, InputFile, Reading, RowBuffer, Rows, Skipped, last_where, writer_numbers
from hpckit.readers.splits import split_of_path
from hpckit.readers.text import formats
from hpckit.readers.text.commas import resolve_commas
from hpckit.readers.text.context import apply_context
from hpckit.readers.text.cross_checks import UnreadLines, cross_check, withhold_listed_scores
from hpckit.readers.text.formats import Context
from hpckit.readers.text.shapes import Shapes
from hpckit.readers.text.templates import Block, Template

_MAX_CACHED_TEMPLATES = 20_000
_MANY_SHAPES = 100  # from here on, a pass with RE2 saves more time than it takes
_MAX_CLAIMS, _MIN_CLAIMS_PER_FILE, _MIN_CLAIMS_PER_BLOCK = 20_000, 20, 5
_SHORT_LOG_BYTES = 1 << 14
_WHOLE_NUMBER = re.compile(rb"(?<![\w.])\d+(?![\d.])")
_UNFINISHED_LINE = re.compile(rb"(?P<text>[^\r\n]*[A-Za-z][ :=]+-?)\d+(?:\.(?P<decimals>\d*))?")
_MAX_UNFINISHED_BYTES = 1000
_LABEL_SAMPLE_LINES = 200
_MAX_INVALID_SHARE = 0.01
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
        self._templates: dict[tuple[bytes, bool, Context], Template] = {}
        self._kinds: dict[RowKind, int] = {}
        self._warnings: set[str] = set()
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

        reading = Reading(file.path)
        lines, unread, messages = self._extract(file, reading)
        with self._lock:
            reading.kinds = list(self._kinds)
        messages += apply_context(reading, None if self._rank_logs else split_of_path(file.path))
        messages += withhold_listed_scores(reading)
        choices = choose_partial_losses(reading) + cross_check(reading, unread)
        # A run's curve is usually the probe's, and then choices and doubts about the printed one do not matter.
        for message in messages if self._rank_logs else messages + choices:
            if message not in self._warnings:  # every rank's file would say the same
                self._warnings.add(message)
                warn(f"{file.path} {message}")
        if not reading.rows.size:
            message = f"has {counted(lines, 'line')}, but none that gives a loss, an accuracy or a throughput"
            if file.text.count("\ufffd".encode()) > _MAX_INVALID_SHARE * len(file.text):
                message += ", and its text is not UTF-8 (convert it with iconv)"
            reading.skipped = Skipped("no-metric-lines", message) if file.text.strip() else Skipped("empty", "is empty")
            if key is not None:
                self._logs_without_metrics[key] = reading.skipped
        return reading

    def _extract(self, file: InputFile, reading: Reading) -> tuple[int, UnreadLines, list[str]]:
        """Fill in the rows of single lines. Returns the number of lines, those not understood, and warnings."""

        def extract(block: Block) -> tuple[Block, Rows, set[RankLabel]]:
            labels = block.labels()
            return block, block.rows(file, labels), _distinct_labels(labels)

        buffer, lines, with_points, left_out = RowBuffer(file), 1, set[str](), list[str]()
        unread = UnreadLines()
        for block, rows, writers in thread_map(extract, self._parse(file, reading.claims), self._use_threads):
            buffer.add(rows)
            unread.add(block.unread_losses(), int(rows.has_value("loss").sum()))
            reading.writers |= writers
            lines = max(lines, int(block.line_numbers[-1]) - 1)
            with_points.update(*(template.with_points for template in block.templates))
            left_out = left_out or list(filter(file.wants, block.columns[1]))
        reading.rows = buffer.finish()
        messages = resolve_commas(reading.rows, with_points)
        if left_out:
            messages.append(
                f"has so many rarely reported names that some were left out, such as '{left_out[0][:60]}'. "
                "Keep the step out of a metric's name."
            )
        return lines, unread, messages

    def _blocks(self, file: InputFile) -> Iterator[bytes]:
        """Yield the file's blocks, without a last number that is only half written."""
        earlier = b""
        for block in blocks(file.path, file.block_bytes, MAX_REPORT_LINE_BYTES):
            start = _start_of_cut_number(earlier, block)
            if start is not None and not self._rank_logs:
                warn(f"{file.path} ends in the middle of a number, which was left out.")
            yield block[:start]
            earlier = block

    def _parse(self, file: InputFile, claims: list[WorldSizeClaim]) -> Iterator[Block]:
        """Find the templates for each block, and add its statements of the world size to `claims`."""
        task_labels, first_line = False, 1
        section: Context = None
        for shapes in thread_map(_find_shapes, self._blocks(file), self._use_threads):
            task_labels = task_labels or (not self._rank_logs and _has_task_labels(shapes))
            templates = self._templates_for(shapes, shapes.first_line_of_shape, task_labels, section)
            block = Block(shapes, templates, shapes.shape_of_line, shapes.line_offsets + first_line)
            if any(template.starts_section not in (None, section) for template in templates):
                block, section = self._split_sections(block, task_labels, section)
            claims += _find_claims(block, task_labels, max(self._max_claims - len(claims), _MIN_CLAIMS_PER_BLOCK))
            yield block
            first_line = int(block.line_numbers[-1])

    def _split_sections(self, block: Block, task_labels: bool, section: Context) -> tuple[Block, Context]:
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

    def _templates_for(self, shapes: Shapes, lines: Indices, task_labels: bool, section: Context) -> list[Template]:
        keys = [(shapes.keys[shape], task_labels, section) for shape in shapes.shape_of_line[lines].tolist()]
        with self._lock:
            if len(self._templates) > _MAX_CACHED_TEMPLATES:
                self._templates.clear()
            new = [index for index, key in enumerate(keys) if key not in self._templates]
            for index, wanted in zip(new, self._worth_parsing(shapes, lines[new]), strict=True):
                line = int(lines[index])
                parsed = formats.parse_line(shapes.text(line), self._formats, task_labels, section, not wanted)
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


def _start_of_cut_number(earlier: bytes, block: bytes) -> int | None:
    """Find the last number of an unfinished line, if lines like it all have the same, larger number of decimals."""
    last = _UNFINISHED_LINE.fullmatch(block) if len(block) < _MAX_UNFINISHED_BYTES else None
    if not last:
        return None
    like = rb"[-\d., ]+".join(map(re.escape, re.split(rb"[-\d., ]+", last["text"] + b"0")[:-1]))
    matches = (
        re.match(like + rb"[-\d., ]*?\d+(?:\.(\d+))?(?![\d.])", line)
        for line in earlier[-_SHORT_LOG_BYTES:].splitlines()
    )
    decimals = [len(match[1] or b"") for match in matches if match]
    is_cut = len(decimals) > 1 and min(decimals) == max(decimals) > len(last["decimals"] or b"")
    return last.end("text") if is_cut else None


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


def _find_claims(block: Block, task_labels: bool, limit: int) -> Iterator[WorldSizeClaim]:
    states_world_size = np.array([template.states_world_size for template in block.templates])
    for line in np.flatnonzero(states_world_size[block.template_of_line])[:limit].tolist():
        label, text = split_label(block.shapes.text(line), task_labels)
        if claim := parse_claim(text[: formats.MAX_MATCHED_CHARACTERS]):
            yield replace(claim, label=label, line=int(block.line_numbers[line]), text=text.strip()[:200])


def _distinct_labels(labels: Rows) -> set[RankLabel]:
    writers = writer_numbers(labels)
    distinct = set()
    for line in [0] if writers is None else np.unique(writers, return_index=True)[1]:
        fields: dict[str, Any] = {name[1:]: int(values[line]) for name, values in labels.items() if values[line] >= 0}
        distinct.add(RankLabel(**fields))
    return distinct - {RankLabel()}
