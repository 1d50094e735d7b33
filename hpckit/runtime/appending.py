"""Appends to a file from inside a program that may close, reuse or run out of descriptors."""

from __future__ import annotations

import contextlib
import fcntl

from .originals import os
from .record_files import open_record

# A program gets the lowest free number, so it neither meets ours nor finds its own numbers changed.
_MIN_DESCRIPTOR = 900
_MAX_UNWRITTEN_BYTES = 1 << 20


class AppendedFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._kept: tuple[int, str | None, os.stat_result] | None = None  # a descriptor, and what it led to
        self._unwritten: list[bytes] = []

    def append(self, text: str) -> None:
        """Append text. What cannot be written now, for lack of a descriptor or of space, is retried next time."""
        waiting, self._unwritten = self._unwritten, []
        data = b"".join(waiting) + text.encode()
        try:
            data = data[self._write(data) :] if data else data
        except OSError as error:
            if error.errno is None:  # the program's own, such as a TimeoutError from its signal handler
                raise
        if len(data) > _MAX_UNWRITTEN_BYTES:
            data = data[: data.index(b"\n") + 1]  # which may complete a line
        if data:
            self._unwritten.append(data)

    def close(self) -> None:
        descriptor = self._own_descriptor()
        self._kept = None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _write(self, data: bytes) -> int:
        descriptor = self._own_descriptor()
        if descriptor is not None:
            return os.write(descriptor, data)
        self._kept = None
        descriptor = open_record(self._path)
        try:
            with contextlib.suppress(OSError):  # under a low limit, none is kept
                high = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _MIN_DESCRIPTOR)
                self._kept = high, _target(high), os.fstat(high)
            return os.write(descriptor, data)
        finally:
            os.close(descriptor)

    def _own_descriptor(self) -> int | None:
        """Return the kept descriptor, unless the program has closed or replaced it."""
        if (kept := self._kept) is None:
            return None
        descriptor, target, state = kept
        if target is not None and _target(descriptor) == target:  # first, as on NFS fstat waits for the server
            return descriptor
        try:
            return descriptor if os.path.samestat(os.fstat(descriptor), state) else None
        except OSError:
            return None


def _target(descriptor: int) -> str | None:
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except (FileNotFoundError, PermissionError):
        return None
