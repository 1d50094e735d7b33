"""Finds the line of the user's code that led to a hook."""

from __future__ import annotations

import os
import sys
from types import FrameType

from ...environment import RUNTIME_DIRECTORY

_NOT_THE_PROGRAMS = ("<", *(os.path.join(each, "") for each in (RUNTIME_DIRECTORY, os.path.dirname(os.__file__))))


def is_users(path: str) -> bool:
    """Whether a source file is the program's own: not Python's, an installed package's or the probe's."""
    return "-packages" + os.sep not in path and not path.startswith(_NOT_THE_PROGRAMS)


def user_frame() -> FrameType | None:
    """Return the innermost frame of the user's code on this thread's stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_line() -> str | None:
    """Return that frame's line, as in `train.py:12`."""
    frame = user_frame()
    return None if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
