"""The files of a run. There are no locks: writers rename into place, and readers expect torn lines.

A run may be a stranger's, so only plain files and folders count. A link, a FIFO or a device is as good as missing,
and so is a file that its owner keeps private.
"""

import errno
import json
import os
import stat
import zlib
from pathlib import Path
from typing import Any

from hpckit.model.limits import RECORDS_BYTES

Record = dict[str, Any]
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG, errno.EACCES)


def write_atomically(path: Path, text: str) -> None:
    """Whatever the umask, only its owner can write the file, and its group can read it only in a shared folder."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(temporary, "xb") as file:
            os.fchmod(file.fileno(), 0o600 | path.parent.stat().st_mode & stat.S_IRGRP)
            file.write(os.fsencode(text))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def stat_regular_file(path: Path) -> os.stat_result | None:
    """None unless it is a plain file."""
    try:
        state = path.lstat()
    except OSError:
        return None
    return state if stat.S_ISREG(state.st_mode) else None


def is_plain_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """By name. None at all for a link to a folder."""
    if not is_plain_folder(folder):
        return []
    with os.scandir(folder) as found:
        return sorted(found, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir(follow_symlinks=False)]


def read_part(path: Path, start: int, size: int, whole: bool = False) -> bytes:
    """A negative `start` counts from the end. With `whole`, a file that has more than `size` bytes gives none."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        if error.errno in _NOT_THERE:
            return b""
        raise
    try:
        state = os.fstat(descriptor)
        if not stat.S_ISREG(state.st_mode) or (whole and state.st_size > size):
            return b""
        with open(descriptor, "rb", closefd=False) as file:
            start = file.seek(max(state.st_size + start, 0) if start < 0 else start)
            return file.read(min(size, max(state.st_size - start, 0)))
    finally:
        os.close(descriptor)


def read_bytes(path: Path, most: int = RECORDS_BYTES) -> bytes:
    """Empty for a file that is not there yet, or is past the limit."""
    return read_part(path, 0, most, whole=True)


def read_tail(path: Path, size: int) -> bytes:
    """Up to the last `size` bytes, from the start of a line where there is one."""
    data = read_part(path, -size - 1, size + 1)
    return (data.partition(b"\n")[2] or data[1:]) if len(data) > size else data


def size_and_ending(path: Path) -> list[int]:
    """Enough to tell later whether it was cut short. Of its last bytes only a checksum, since they may be a secret."""
    state = stat_regular_file(path)
    return [state.st_size if state else 0, zlib.crc32(read_part(path, -12, 12))]


def parse_record(data: bytes) -> Record | None:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def parse_records(data: bytes) -> list[Record]:
    """The whole lines of a JSON Lines file."""
    return [record for line in data.splitlines() if (record := parse_record(line)) is not None]
