"""The registry of readers: finds the reader for each file, and reads it.

Readers are asked in order: plug-ins, the built-in readers of structured files, and last the text reader.
"""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from hpckit.model.errors import warn
from hpckit.model.plugins import load_plugins
from hpckit.model.stages import read_pipedream
from hpckit.model.text import counted, decode
from hpckit.readers import cleanup, csv, json, log_file, sacct, tensorboard
from hpckit.readers.columns import mappings_to_table, table_rows
from hpckit.readers.rank_labels import label_of_path
from hpckit.readers.reports import BUILT_IN_SOURCES
from hpckit.readers.rows import Indices, Reading, RowBuffer, Sample, Skipped, count
from hpckit.readers.text.formats import load_formats
from hpckit.readers.text.reader import TextReader
from hpckit.readers.threads import in_threads

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_MAX_DOCUMENT_BYTES = 64 << 20
_MAX_SAMPLED_ROWS, _MIN_SAMPLED_ROWS_PER_FILE = 150_000, 500
_MAX_CLAIMS, _MIN_CLAIMS_PER_FILE = 20_000, 20
_MIN_FILES_FOR_FILE_THREADS = 4  # with fewer files, threads share the blocks of each file instead
_PLUGIN_BATCH_ROWS = 10_000
_SHORT_LOG_BYTES = 1 << 14
_WHOLE_NUMBER = re.compile(rb"(?<![\w.])\d+(?![\d.])")
_BINARY_CHARACTER = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


class Reader(Protocol):
    """What an entry point in the group `hpckit.readers` names: a module, or any object, with these two functions."""

    def sniff(self, path: Path, head: bytes) -> bool:
        """Say whether this reader knows the file. `head` is its first 64 KB, decompressed."""

    def read(self, path: Path) -> Iterable[Mapping[str, Any]]:
        """Yield a dict for each row, such as `{"step": 3, "split": "train", "loss": 0.5}`."""


@dataclass
class _File:
    """A file that is being read."""

    path: Path
    head: bytes
    sample: Sample | None

    @cached_property
    def text(self) -> bytes:
        """The head as UTF-8."""
        return b"".join(log_file.to_utf8([self.head]))

    def blocks(self) -> Iterator[bytes]:
        return log_file.blocks(self.path, _BLOCK_BYTES)


@dataclass(frozen=True)
class _Entry:
    """A reader in the registry. `read` returns None to pass the file on to the next one."""

    name: str
    sniff: Callable[[_File], bool]
    read: Callable[[_File], Reading | None]


def read_files(paths: Sequence[Path], only: frozenset[str] | None = None, of_ranks: bool = False) -> list[Reading]:
    """Read each file with the first reader that takes it.

    Args:
        paths: The files of one job.
        only: Keep only these columns, and only a sample of the rows of long files.
        of_ranks: The files are the rank logs of a run: they are text, and their ranks are already known.
    """
    if not paths:
        return []
    sample = None if only is None else Sample(max(_MAX_SAMPLED_ROWS // len(paths), _MIN_SAMPLED_ROWS_PER_FILE), only)
    thread_per_file = len(paths) >= _MIN_FILES_FOR_FILE_THREADS
    text = _TextLogs(len(paths), of_ranks, use_threads=not thread_per_file)
    readers = [*_plugin_readers(), *(() if of_ranks else _STRUCTURED_READERS)]

    def read(path: Path) -> Reading:
        file = _File(path, log_file.read_head(path), sample)
        name, reading = _try_readers(readers, file) or ("text", text.read(file))
        if not of_ranks:
            cleanup.apply_file_label(reading, label_of_path(path))
        cleanup.clean_rows(reading)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s: read by the %s reader: %s", path, name, _summary(reading))
        return reading

    return list(in_threads(read, paths, thread_per_file))


def _try_readers(readers: list[_Entry], file: _File) -> tuple[str, Reading] | None:
    for reader in readers:
        if reader.sniff(file) and (reading := reader.read(file)):
            return reader.name, reading
    return None


def _summary(reading: Reading) -> str:
    if not count(reading.rows):
        return f"no metrics ({reading.skipped.reason})" if reading.skipped else "no metrics"
    formats = sorted({reading.kinds[index].source for index in np.unique(reading.rows["_kind"])})
    return f"{counted(count(reading.rows), 'row')}, format {', '.join(formats)}"


class _TextLogs:
    """Reads the text logs of one job."""

    def __init__(self, files: int, rank_logs: bool, use_threads: bool) -> None:
        self._files, self._rank_logs, self._use_threads = files, rank_logs, use_threads
        self._logs_without_metrics: dict[bytes, Skipped] = {}

    @cached_property
    def _reader(self) -> TextReader:
        max_claims = max(_MAX_CLAIMS // self._files, _MIN_CLAIMS_PER_FILE)
        return TextReader(load_formats(), max_claims, not self._rank_logs, self._use_threads)

    def read(self, file: _File) -> Reading:
        # A thousand ranks often print the same few lines with different numbers. One of them is enough to read.
        is_short = self._rank_logs and len(file.head) < _SHORT_LOG_BYTES
        key = _WHOLE_NUMBER.sub(b"0", file.head) if is_short else None
        if key in self._logs_without_metrics:
            return Reading(file.path, skipped=self._logs_without_metrics[key])
        reading = Reading(file.path)
        lines = self._reader.read(file.blocks(), reading, RowBuffer(file.sample))
        if not count(reading.rows):
            message = f"has {counted(max(lines, 1), 'line')}, but none that gives a loss, an accuracy or a throughput"
            reading.skipped = Skipped("no-metric-lines", message) if file.text.strip() else Skipped("empty", "is empty")
            if key is not None:
                self._logs_without_metrics[key] = reading.skipped
        return reading


def _read_tables(file: _File, source: str, tables: Iterable[tuple[pa.Table, Indices]], is_text: bool) -> Reading:
    """Read tables of named columns. Each comes with the line numbers of its rows."""
    reading, buffer = Reading(file.path, is_text=is_text), RowBuffer(file.sample)
    titles: list[str] = []
    for table, lines in tables:
        titles = titles or table.column_names
        buffer.add(table_rows(table, source, lines, reading.kinds, buffer.wants))
    reading.rows = buffer.finish()
    if not count(reading.rows):
        columns = f" (its columns: {', '.join(titles[:6])[:200]})" if titles else ""
        message = f"is a {source} file with no values of a loss, an accuracy or a throughput{columns}"
        reading.skipped = Skipped("no-metric-columns", message)
    return reading


def _read_tensorboard(file: _File) -> Reading:
    tables = tensorboard.read_tables(file.path, log_file.raw_blocks(file.path, _BLOCK_BYTES))
    return _read_tables(file, "tensorboard", tables, is_text=False)


def _is_binary(file: _File) -> bool:
    start = decode(file.head[:4096])
    # A long run of NULs is a hole in a text log. Many scattered ones are binary data, or an unmarked wide encoding.
    scattered_nuls = re.sub(r"\0{4,}", "", start).count("\0")
    return len(_BINARY_CHARACTER.findall(start)) > 0.03 * len(start) or scattered_nuls > 0.25 * len(start)


def _skip_binary(file: _File) -> Reading:
    message = "is not text (UTF-8, or UTF-16 with a byte-order mark) or a TensorBoard event file"
    return Reading(file.path, is_text=False, skipped=Skipped("binary", message))


def _read_sacct(file: _File) -> Reading | None:
    skipped = Skipped("slurm-records", "is Slurm's record of jobs, for the `runs` table")
    records = sacct.read_jobs(file.path)
    return Reading(file.path, records=records, skipped=skipped) if records else None


def _read_json_lines(file: _File) -> Reading | None:
    reading = _read_tables(file, "json", json.read_tables(file.path, file.blocks()), is_text=True)
    # A structured log has its metrics inside message strings, where the text reader finds them.
    return reading if count(reading.rows) else None


def _read_json_document(file: _File) -> Reading | None:
    document = json.parse_document(log_file.read_text_start(file.path, _MAX_DOCUMENT_BYTES))
    if document is None:
        return None
    keys = document.keys() if isinstance(document, dict) else ()
    if "stage_to_rank_map" in keys:
        return _read_stage_map(file.path)
    table = json.document_table(document)
    is_text = "message" in keys  # as in torchrun's error.json
    reading = _read_tables(file, "json", [(table, np.arange(len(table)))], is_text)
    if count(reading.rows):
        reading.rows["_line"] = np.zeros(count(reading.rows), np.intp)  # unknown
    return reading


def _read_stage_map(path: Path) -> Reading:
    reading = Reading(path, is_text=False, skipped=Skipped("stage-map", "is a stage map, for the `ranks` table"))
    try:
        reading.stages = read_pipedream(path)
    except ValueError as error:
        reading.skipped = Skipped("invalid-stage-map", f"is not a valid stage map: {error}".rstrip("."))
    return reading


def _read_csv(file: _File) -> Reading:
    header = csv.find_header(file.text)
    assert header  # sniffed
    is_job_output = {".csv", ".tsv"}.isdisjoint(file.path.suffixes)
    return _read_tables(file, "csv", csv.read_tables(file.path, file.blocks(), header), is_text=is_job_output)


_STRUCTURED_READERS = (
    _Entry("tensorboard", lambda file: tensorboard.sniff(file.head), _read_tensorboard),
    _Entry("binary", _is_binary, _skip_binary),
    _Entry("sacct", lambda file: sacct.sniff(file.text), _read_sacct),
    _Entry("json-lines", lambda file: json.is_json_lines(file.text), _read_json_lines),
    _Entry("json", lambda file: json.is_document(file.text), _read_json_document),
    _Entry("csv", lambda file: csv.find_header(file.text) is not None, _read_csv),
)


def _plugin_readers() -> Iterator[_Entry]:
    for name, reader in load_plugins("hpckit.readers"):
        if name in BUILT_IN_SOURCES:
            warn(f"skipping the reader plug-in '{name}': a built-in source has that name. Rename its entry point.")
        else:
            plugin = _Plugin(name, reader)
            yield _Entry(name, plugin.sniff, plugin.read)


@dataclass
class _Plugin:
    """Calls a third party's `Reader`. If it raises or gives no rows, the file goes to the next reader."""

    name: str
    reader: Any
    has_warned: bool = False

    def sniff(self, file: _File) -> bool:
        try:
            return bool(self.reader.sniff(file.path, file.head))
        except Exception as error:
            self._warn(file, error)
            return False

    def read(self, file: _File) -> Reading | None:
        try:
            reading = _read_tables(file, self.name, self._tables(file.path), is_text=not _is_binary(file))
        except Exception as error:
            self._warn(file, error)
            return None
        return reading if count(reading.rows) else None

    def _tables(self, path: Path) -> Iterator[tuple[pa.Table, Indices]]:
        rows = iter(self.reader.read(path))
        done = 0
        while batch := list(itertools.islice(rows, _PLUGIN_BATCH_ROWS)):
            if not all(isinstance(row, Mapping) for row in batch):
                raise TypeError("read() must yield one dict for each row")
            yield mappings_to_table(batch), np.arange(done, done + len(batch))
            done += len(batch)

    def _warn(self, file: _File, error: Exception) -> None:
        logger.debug("the reader plug-in '%s' failed on %s", self.name, file.path, exc_info=True)
        if not self.has_warned:
            self.has_warned = True
            warn(
                f"the reader plug-in '{self.name}' failed on {file.path}, so the other readers were used: "
                f"{type(error).__name__}: {error}. `hpckit --verbose` shows the traceback."
            )
