"""Creates a rank's files, private whatever the program's umask. It imports no sibling, so that scripts can load it."""

import contextlib
import os
from os import O_CREAT, O_EXCL, fchmod
from os import open as os_open

_MODE = 0o640 if os.environ.get("HPCKIT_SHARE") == "group" else 0o600


def open_record(path: str, flags: int = os.O_WRONLY | os.O_APPEND) -> int:
    """Open a record file, creating it if need be, and return its descriptor. Also an `opener` for `open()`."""
    try:
        descriptor = os_open(path, flags | O_CREAT | O_EXCL, _MODE)
    except FileExistsError:
        return os_open(path, flags & ~O_CREAT)
    with contextlib.suppress(OSError):  # a file system without modes
        fchmod(descriptor, _MODE)
    return descriptor
