"""Reads and writes the files of a run, and manages their permissions.

There are no locks: writers rename into place, and readers expect incomplete lines. A run may come from an untrusted
user, so a link, a FIFO, a device or an unreadable file is treated as missing.
"""

import errno
import functools
import json
import os
import stat
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpckit.model.limits import MAX_RECORDS_BYTES

Record = dict[str, Any]
_TREATED_AS_MISSING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG, errno.EACCES)


def write_atomically(path: Path, text: str, mode: int | None = None) -> None:
    """Write a file by rename. Without a `mode`, only a group that can read the directory can read it too."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(temporary, "xb") as file:
            os.fchmod(file.fileno(), mode or 0o600 | path.parent.stat().st_mode & stat.S_IRGRP)
            file.write(os.fsencode(text))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def stat_regular_file(path: Path) -> os.stat_result | None:
    """Stat a file without following links. Returns None unless it is a regular file."""
    try:
        state = path.lstat()
    except OSError:
        return None
    return state if stat.S_ISREG(state.st_mode) else None


def absolute(path: Path) -> Path:
    """Do as os.path.abspath does, without building a path again that is absolute already."""
    return path if path.is_absolute() and ".." not in path.parts else Path(os.path.abspath(path))


def is_real_directory(path: Path) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return False


def entries(directory: Path) -> list[os.DirEntry[str]]:
    """List a directory, sorted by name. A link to a directory counts as empty."""
    if not is_real_directory(directory):
        return []
    with os.scandir(directory) as found:
        return sorted(found, key=lambda entry: entry.name)


def subdirectories(directory: Path) -> list[Path]:
    return [directory / entry.name for entry in entries(directory) if entry.is_dir(follow_symlinks=False)]


def read_part(path: Path, start: int, size: int, whole: bool = False) -> bytes:
    """Read `size` bytes from `start`, which counts from the end if negative. With `whole`, a larger file gives none."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        if error.errno in _TREATED_AS_MISSING:
            return b""
        raise
    try:
        state = os.fstat(descriptor)
        if not stat.S_ISREG(state.st_mode) or (whole and state.st_size > size):
            return b""
        start = max(state.st_size + start, 0) if start < 0 else start
        end, data = min(start + size, state.st_size), b""
        while start + len(data) < end and (part := os.pread(descriptor, end - start - len(data), start + len(data))):
            data += part
        return data
    finally:
        os.close(descriptor)


def read_bytes(path: Path, max_bytes: int = MAX_RECORDS_BYTES) -> bytes:
    """Read a whole file. Returns no bytes if it is missing or larger than `max_bytes`."""
    return read_part(path, 0, max_bytes, whole=True)


def read_tail(path: Path, size: int) -> bytes:
    """Read at most the last `size` bytes, from the start of a line if there is one."""
    data = read_part(path, -size - 1, size + 1)
    return (data.partition(b"\n")[2] or data[1:]) if len(data) > size else data


def size_and_checksum(path: Path) -> list[int]:
    """Return a file's size and a checksum of its last bytes, to detect truncation later without storing a secret."""
    state = stat_regular_file(path)
    return [state.st_size if state else 0, zlib.crc32(read_part(path, -12, 12))]


def parse_record(data: bytes) -> Record | None:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def parse_records(data: bytes) -> list[Record]:
    """Parse JSON Lines, skipping any line that is not a complete object."""
    return [record for line in data.splitlines() if (record := parse_record(line)) is not None]


def group_can_read(path: Path, group_id: int) -> bool:
    """Say whether the members of a group can read `path` and enter every directory above it."""
    path = Path(os.path.realpath(path))
    needed = [(path, stat.S_IROTH), *((directory, stat.S_IXOTH) for directory in path.parents)]
    for each, bit in needed:
        state = each.stat()
        if not state.st_mode & (bit << 3 if state.st_gid == group_id else bit):
            return False
    return True


def keep_private(path: Path) -> None:
    """Remove all access for the group and for others. The setgid bit stays, since quotas depend on it."""
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)


def open_to_group(root: Path, originals: Mapping[Path, Sequence[Path | None]]) -> list[Path]:
    """Let the group read everything under `root`, except copies of files that the group cannot read.

    `originals` maps a file to its sources; None stands for a private one. Returns the sources that kept a file private.
    """
    group_id, closed = root.stat().st_gid, list[Path]()
    readable = functools.cache(lambda original: original is not None and group_can_read(original, group_id))
    for parent, _, names in os.walk(root, topdown=False):  # the root last: until then it protects the rest
        for path in (*(Path(parent, name) for name in names), Path(parent)):
            if not path.is_symlink():
                private = [each for each in originals.get(path, ()) if not readable(each)]
                closed += filter(None, private)
                mode = stat.S_IMODE(path.stat().st_mode) & ~0o077
                path.chmod(mode if private else mode | (mode & 0o500) >> 3)
    return closed


def who_else_can_write(file: Path, root: Path) -> str | None:
    """Explain how another user could have written `file` or a directory up to `root`. Returns None if none could."""
    for path in (file, *(directory for directory in file.parents if directory.is_relative_to(root))):
        state = path.stat()
        if state.st_uid != os.geteuid():
            return f"{path} belongs to {owner_of(path)}"
        if state.st_mode & 0o022:
            return f"other users can write to {path}"
    return None


def owner_of(path: Path) -> str:
    try:
        return f"user {path.owner()}"
    except KeyError:
        return f"user {path.stat().st_uid}"
