"""Finds out what kind of file each is, and reads it."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpckit.model.stages import read_pipedream
from hpckit.model.text import counted
from hpckit.readers import csv as delimited
from hpckit.readers import json as json_records
from hpckit.readers import log_file as logfiles
from hpckit.readers import tensorboard
from hpckit.readers.columns import table_rows
from hpckit.readers.rank_labels import Label, label_of_path
from hpckit.readers.row_buffer import Gatherer, Sample
from hpckit.readers.rows import Indices, Reading, count, get
from hpckit.readers.sacct import read_jobs
from hpckit.readers.text import clean as settling
from hpckit.readers.text import context, repeats
from hpckit.readers.text.formats import load_formats
from hpckit.readers.text.reader import TextReader
from hpckit.readers.threads import in_threads

_BLOCK_BYTES = 1 << 20
_LARGEST_DOCUMENT = 64 << 20
_CONTROL = bytes({*range(32)} - {*b"\0\a\b\t\n\v\f\r\x1b"})
_ROWS_FOR_A_CHECK = 150_000
_MANY_FILES = 4  # from here on each thread takes a file, and not a block
_MAX_CLAIMS = 20_000
_SHORT_LOG = 1 << 14
_DIGITS = re.compile(rb"(?<![\w.])\d+(?![\d.])")


def read_files(paths: Sequence[Path], only: frozenset[str] | None = None, of_ranks: bool = False) -> list[Reading]:
    """With `only`, just those columns, and of long files a sample. `of_ranks`: these are a run's own rank logs."""
    sample = None if only is None else Sample(max(_ROWS_FOR_A_CHECK // max(len(paths), 1), 500), only)
    reader = _Reader(sample, of_ranks, len(paths))
    return list(in_threads(reader.read, paths, wanted=len(paths) >= _MANY_FILES))


class _Reader:
    def __init__(self, sample: Sample | None, of_ranks: bool, files: int) -> None:
        self._sample, self._of_ranks, self._files = sample, of_ranks, files
        self._without_metrics: set[bytes] = set()

    @cached_property
    def _text(self) -> TextReader:
        return TextReader(load_formats(), max(_MAX_CLAIMS // self._files, 20))

    def read(self, path: Path) -> Reading:
        reading = Reading(path)
        with contextlib.closing(logfiles.raw_blocks(path, _BLOCK_BYTES)) as raw:
            start = next(raw, b"")
            # A thousand ranks print the same few words, with other numbers.
            shape = _DIGITS.sub(b"0", start) if self._of_ranks and len(start) < _SHORT_LOG else None
            if shape in self._without_metrics:
                return reading
            self._read(reading, start, itertools.chain([start], raw))
        if shape is not None and not count(reading.rows):
            self._without_metrics.add(shape)
        if not self._of_ranks:
            _label(reading, label_of_path(path))
        for step in (
            settling.drop_impossible_positions,
            settling.keep_one_curve,
            settling.accuracies_as_fractions,
            settling.count_attempts,
        ):
            if count(reading.rows):
                step(reading)
        return reading

    def _read(self, reading: Reading, raw_start: bytes, raw: Iterator[bytes]) -> None:
        if tensorboard.is_events(raw_start):
            reading.is_text = False
            return self._from_tables(reading, "tensorboard", tensorboard.read_tables(reading.path, raw))
        if not self._of_ranks and _is_binary(raw_start):
            reading.is_text, reading.lack = False, "is not text, and no TensorBoard event file"
            return None
        decoded = logfiles.decode(raw)
        start = next(decoded, b"")
        pieces = itertools.chain([start], decoded)
        if not self._of_ranks and _mentions_jobs(start) and (records := read_jobs(reading.path)):
            reading.records, reading.lack = records, "is Slurm's record of jobs, for the `runs` table"
            return None
        if json_records.is_json_lines(start) and not self._of_ranks:
            self._from_tables(reading, "json", json_records.read_tables(reading.path, logfiles.whole_lines(pieces)))
            # The records of a structured log hold its lines as text.
            return None if count(reading.rows) else self._from_text(reading, logfiles.blocks(reading.path), empty=False)
        if not self._of_ranks and re.match(rb'\s*(?:\{\s*"|\[\s*\{)', start):
            head = list(itertools.islice(pieces, _LARGEST_DOCUMENT // _BLOCK_BYTES))
            if (document := json_records.parse_document(b"".join(head))) is not None:
                return self._from_document(reading, document)
            pieces = itertools.chain(head, pieces)
        if not self._of_ranks and (header := delimited.find_header(start)):
            reading.is_text = {".csv", ".tsv"}.isdisjoint(reading.path.suffixes)  # else a job may have printed it
            tables = delimited.read_tables(reading.path, logfiles.whole_lines(pieces), header)
            return self._from_tables(reading, "csv", tables)
        return self._from_text(reading, logfiles.whole_lines(pieces), empty=not start.strip())

    def _from_text(self, reading: Reading, blocks: Iterable[bytes], empty: bool) -> None:
        lines = self._text.read(
            blocks, reading, Gatherer(reading, self._sample), not self._of_ranks, self._files < _MANY_FILES
        )
        for step in (
            *(context.apply_headings, settling.drop_settings, repeats.drop_repeats),
            *(context.take_steps_from_bar, settling.drop_placeholders),
        ):
            if count(reading.rows):
                step(reading)
        if not count(reading.rows):
            reading.lack = (
                "is empty"
                if empty
                else f"has {counted(max(lines, 1), 'line')}, but none that gives a loss, an accuracy or a rate"
            )

    def _from_tables(self, reading: Reading, source: str, tables: Iterable[tuple[pa.Table, Indices]]) -> None:
        gatherer, titles = Gatherer(reading, self._sample), list[str]()
        for table, lines in tables:
            titles = titles or table.column_names
            gatherer.add(table_rows(table, source, lines, reading, gatherer.wants))
        gatherer.finish()
        if not count(reading.rows):
            reading.kinds.clear()
            names = f" (its names: {', '.join(titles[:6])[:200]})" if titles else ""
            reading.lack = f"is a {source} file with no values of a loss, an accuracy or a rate{names}"

    def _from_document(self, reading: Reading, document: object) -> None:
        reading.is_text = isinstance(document, dict) and "message" in document  # as in torchrun's error.json
        if isinstance(document, dict) and "stage_to_rank_map" in document:
            try:
                reading.stages, reading.lack = read_pipedream(reading.path), "is a stage map, for the `ranks` table"
            except ValueError as error:
                reading.lack = f"is no sound stage map: {error}".rstrip(".")
            return
        table = json_records.document_table(document)
        self._from_tables(reading, "json", [(table, np.arange(len(table)))])
        if count(reading.rows):
            reading.rows["_line"] = np.zeros(count(reading.rows), np.intp)


def _mentions_jobs(start: bytes) -> bool:
    return b"jobid" in start[: 1 << 12].lower() or start.find(b'"jobs"', 0, 1 << 16) >= 0


def _is_binary(start: bytes) -> bool:
    head = start[:4096]
    return len(head) - len(head.translate(None, _CONTROL)) > 0.03 * len(head) and not logfiles.is_utf16(head)


def _label(reading: Reading, named: Label) -> None:
    """A file's name gives the rank of its lines, unless their own labels show that it holds several processes."""
    rows = reading.rows
    for name in ("_rank", "_local_rank"):
        if name in rows and not (whole := (rows[name] >= 0) & (rows[name] < 1e6) & (rows[name] % 1 == 0)).all():
            rows[name] = np.where(whole, rows[name], np.nan)
    if named == Label():
        return
    if any(writer.local_rank is not None for writer in reading.writers):
        named = Label(task=named.task)
    own = {name: value for name, value in vars(named).items() if value is not None}

    def completed(label: Label) -> Label:
        return replace(label, **{name: value for name, value in own.items() if getattr(label, name) is None})

    reading.writers = set(map(completed, reading.writers or {Label()}))
    reading.claims = [replace(claim, label=completed(claim.label)) for claim in reading.claims]
    for name, value in own.items() if count(rows) else ():
        column = f"_{name}"
        rows[column] = (
            np.nan_to_num(get(rows, column), nan=value)
            if column in rows
            else np.broadcast_to(float(value), count(rows))
        )
