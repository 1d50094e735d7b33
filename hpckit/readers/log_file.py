"""Reads a log file of any size as text: as a stream of UTF-8 blocks, or only its last lines."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hpckit.model.errors import HpckitError, warn
from hpckit.model.finding import Evidence
from hpckit.model.limits import MAX_LOG_LINE_BYTES
from hpckit.model.text import decode_stream, strip_ansi
from hpckit.store.files import read_part, read_tail

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_BYTES = 2 << 20
HEAD_BYTES = 64 << 10
_MAX_DOCUMENT_BYTES = 64 << 20
_TAIL_BYTES = 128 << 10
_MAX_DISPLAYED_CHARACTERS = 2000
_MAX_THREADS = 4  # a login node is shared
_DECOMPRESSORS: dict[bytes, Callable[[io.BufferedReader], io.BufferedIOBase]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ": lzma.open,
    rb"BZh[1-9]1AY": bz2.open,
}
_UNSUPPORTED_ARCHIVES = {b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}
_LINE_END = re.compile(rb"[\r\n]")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_TORCH_RANK_PREFIX = re.compile(r"^.*?\[rank\d+\]: ?")


def raw_blocks(path: Path, block_bytes: int = BLOCK_BYTES) -> Generator[bytes, None, None]:
    """Yield the bytes of a file, decompressed if it is gzip, xz or bzip2."""
    try:
        with path.open("rb") as file:
            start = file.peek(8)
            for magic, name in _UNSUPPORTED_ARCHIVES.items():
                if start.startswith(magic):
                    raise HpckitError(f"{path} is a {name} archive; only gzip, xz and bzip2 are read. Unpack it first.")
            for magic, open_compressed in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    yield from _decompress(open_compressed(file), path, block_bytes)
                    return
            yield from iter(lambda: file.read(block_bytes), b"")
    except OSError as error:
        raise HpckitError(f"cannot read {path}: {error.strerror or error}.") from error


def _decompress(file: io.BufferedIOBase, path: Path, block_bytes: int) -> Iterator[bytes]:
    data, damaged = bytearray(), False
    try:
        while chunk := file.read1(block_bytes):  # read() would lose the data before the damage
            data += chunk
            if len(data) >= block_bytes:
                yield bytes(data)
                data.clear()
    except (EOFError, OSError, zlib.error, lzma.LZMAError):
        damaged = True
    if data:
        yield bytes(data)
    if damaged:  # last, so that reading only the head does not warn
        warn(f"{path} is truncated or damaged, so only its start was read.")


def read_head(path: Path, size: int = HEAD_BYTES) -> bytes:
    """Read the first `size` bytes of a file, decompressed."""
    with contextlib.closing(raw_blocks(path, size)) as raw:
        return next(raw, b"")[:size]


def read_document_bytes(path: Path) -> bytes:
    """Read a file that can only be parsed whole, as UTF-8 with long lines intact. A huge one is cut short."""
    return b"".join(to_utf8(itertools.islice(raw_blocks(path), _MAX_DOCUMENT_BYTES // BLOCK_BYTES)))


def blocks(path: Path, block_bytes: int = BLOCK_BYTES, line_bytes: int = MAX_LOG_LINE_BYTES) -> Iterator[bytes]:
    """Yield a file as valid UTF-8 without NUL bytes, in blocks of whole lines of about `block_bytes`.

    A block ends at a line feed, or at a carriage return where a progress bar has none. Of a line longer than
    `line_bytes` only the two ends are kept, since a message may be attached to either.
    """
    rest = b""
    for chunk in to_utf8(raw_blocks(path, block_bytes)):
        data = _cut_long_lines(rest + chunk, line_bytes)
        end = data.rfind(b"\n") + 1
        if len(data) - end > line_bytes:
            end = data.rfind(b"\r", 0, -1) + 1  # not the last byte: a line feed may follow it
        rest = data[end:]
        if end:
            yield data[:end]
    if rest:
        yield rest


def to_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Convert a stream to valid UTF-8, without the NULs that two writers leave in one file on NFS."""
    return (text.encode().replace(b"\0", b"") for text in decode_stream(chunks))


def _cut_long_lines(data: bytes, line_bytes: int) -> bytes:
    half = line_bytes // 2
    # A long line covers at least one whole stride, so one search in each stride rules them all out.
    if all(_LINE_END.search(data, start, start + half) for start in range(0, len(data) - half, half)):
        return data
    long_line = rb"(?<![^\r\n])[^\r\n]{%d,}" % (line_bytes + 1)
    shortened = re.sub(long_line, lambda line: line[0][: half - 1] + b" " + line[0][-half:], data)
    return shortened.decode(errors="ignore").encode()  # a cut may fall inside a character


def thread_map(work: Callable[[Item], Result], items: Iterable[Item], enabled: bool = True) -> Iterator[Result]:
    """Map `work` over files or blocks in order, only a few ahead of the consumer. Arrow and numpy release the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS)
    if not enabled or threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def as_displayed(line: str) -> str:
    """Reduce a line to what a terminal would show: the text after its last carriage return, without control codes."""
    shown = line.rstrip("\r\n").rpartition("\r")[2][:_MAX_DISPLAYED_CHARACTERS]
    return _CONTROL.sub("", strip_ansi(shown)).rstrip()


def clean_line(line: str) -> str:
    """Remove control codes and torch's `[rank3]:` prefix from a line."""
    return _TORCH_RANK_PREFIX.sub("", as_displayed(line))


class LogTail:
    """The last lines of a log, cleaned with `clean_line`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = "".join(decode_stream([read_tail(path, _TAIL_BYTES)]))
        self._last_line_ended = text.endswith("\n")
        self.lines = [clean_line(line) for line in text.removesuffix("\n").split("\n")] if text else []

    def last(self, count: int) -> list[str]:
        """Return the last `count` lines that are not empty."""
        return self.last_before(None, count)

    def last_before(self, offset: int | None, count: int) -> list[str]:
        """Return the last `count` non-empty lines that the file had when its size was `offset`."""
        later = 0 if offset is None else read_part(self.path, offset, _TAIL_BYTES).count(b"\n")
        return [line for line in self.lines[: len(self.lines) - later] if line][-count:]

    def evidence(self, texts: list[str]) -> list[Evidence]:
        """Locate the last line that contains each of `texts`."""
        found = []
        for text in filter(str.strip, texts):
            indices = [index for index, line in enumerate(self.lines) if text in line]
            number = self._count_lines() - len(self.lines) + indices[-1] + 1 if indices else None
            found.append(Evidence(str(self.path), number, text.strip()))
        return found

    def _count_lines(self) -> int:
        with self.path.open("rb") as file:
            line_feeds = sum(block.count(b"\n") for block in iter(lambda: file.read(BLOCK_BYTES), b""))
        return line_feeds if self._last_line_ended else line_feeds + 1
