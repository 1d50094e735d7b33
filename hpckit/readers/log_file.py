"""Anyone's log file as a stream of valid UTF-8, whatever its size, compression and encoding."""

import codecs
import gzip
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from hpckit.model.encoding import encoding_of
from hpckit.model.errors import HpckitError, warn
from hpckit.model.limits import LOG_LINE_BYTES

BLOCK_BYTES = 2 << 20
_LINE_END = re.compile(rb"[\r\n]")
_OTHER_ARCHIVES = {b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}


def blocks(path: Path, block_bytes: int = BLOCK_BYTES) -> Iterator[bytes]:
    """The file in pieces of about `block_bytes`, without NUL bytes. Every line feed is kept.

    A piece ends at a line feed, or at a carriage return where a progress bar has none. Of a line longer than
    `LOG_LINE_BYTES` only the two ends are kept: a message may be glued to either.
    """
    return whole_lines(decoded(path, block_bytes))


def whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """What `blocks` makes of decoded pieces."""
    rest = b""
    for text in pieces:
        data = _cut_long_lines(rest + text)
        # A final carriage return waits, as its line feed may follow.
        end = data.rfind(b"\n") + 1
        if len(data) - end > LOG_LINE_BYTES:
            end = data.rfind(b"\r", 0, -1) + 1
        rest = data[end:]
        if end:
            yield data[:end]
    if rest:
        yield rest


def decoded(path: Path, block_bytes: int = BLOCK_BYTES) -> Iterator[bytes]:
    """Valid UTF-8 with nothing cut, in pieces that may end in the middle of a line."""
    return decode(raw_blocks(path, block_bytes))


def decode(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """What `decoded` makes of a file's bytes."""
    decoder = None
    for data in pieces:
        if decoder is None:
            encoding = encoding_of(data)
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            data = data.removeprefix(codecs.BOM_UTF8)
        if encoding != "utf-8" or not data.isascii() or decoder.getstate()[0]:
            data = decoder.decode(data).encode()
        yield data.replace(b"\0", b"") if b"\0" in data else data


def raw_blocks(path: Path, block_bytes: int = BLOCK_BYTES) -> Generator[bytes, None, None]:
    """The file's bytes, unzipped. A gzip file that was cut short gives what it has."""
    try:
        with path.open("rb") as file:
            start = file.peek(8)
            for magic, name in _OTHER_ARCHIVES.items():
                if start.startswith(magic):
                    raise HpckitError(f"{path} is a {name} archive, and only gzip is read. Unpack it first.")
            if start.startswith(b"\x1f\x8b"):
                yield from _unzipped(gzip.GzipFile(fileobj=file), path, block_bytes)
            else:
                yield from iter(lambda: file.read(block_bytes), b"")
    except OSError as error:
        raise HpckitError(f"cannot read {path}: {error.strerror or error}.") from error


def _unzipped(file: gzip.GzipFile, path: Path, block_bytes: int) -> Iterator[bytes]:
    data = bytearray()
    try:
        while piece := file.read1(block_bytes):  # read() would lose all that precedes the damage
            data += piece
            if len(data) >= block_bytes:
                yield bytes(data)
                data.clear()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        warn(f"{path} is cut short or damaged, so only its start was read.")
    if data:
        yield bytes(data)


def is_utf16(start: bytes) -> bool:
    return encoding_of(start) != "utf-8"


def _cut_long_lines(data: bytes) -> bytes:
    half = LOG_LINE_BYTES // 2
    kept, done, position = [], 0, 0
    # Any long line covers a whole stride, so one look into each stride finds them all.
    while position + half <= len(data):
        if data.find(b"\n", position, position + half) < 0 and data.find(b"\r", position, position + half) < 0:
            before = max(position - half, 0)
            start = max(data.rfind(b"\n", before, position), data.rfind(b"\r", before, position)) + 1 or before
            following = _LINE_END.search(data, position)
            position = following.start() if following else len(data)
            if position - start > LOG_LINE_BYTES:
                ends = data[start : start + half - 1] + b" " + data[position - half : position]
                kept += [data[done:start], ends.decode(errors="ignore").encode()]
                done = position
        else:
            position += half
    return b"".join([*kept, data[done:]]) if kept else data
