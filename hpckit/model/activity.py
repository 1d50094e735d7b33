"""Shows what long work is doing, as one line on standard error if that is a terminal. Quick work shows nothing."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")

SHOWN_AFTER_S = 1.0  # which with Python's start is under two seconds
_REDRAWN_EVERY_S = 0.25


@dataclass(eq=False)
class Activity:
    what: str
    total: float = 0  # in any unit; 0 if it is not known
    done: float = 0

    def __str__(self) -> str:
        return f"{self.what} {min(self.done / self.total, 1):.0%}" if self.total else self.what


_activities: list[Activity] = []  # the outermost first
_drawing = threading.RLock()
_drawn = ""


@contextlib.contextmanager
def working(what: str, total: float = 0) -> Iterator[Activity]:
    """Name the work of a block, which may add to the activity's `done`. Blocks can be nested."""
    activity, ended = Activity(what, total), threading.Event()
    # A live display, such as that of `status --watch`, takes standard error's place and shows enough.
    is_shown = not _activities and sys.stderr is sys.__stderr__ and _is_terminal()
    _activities.append(activity)
    if is_shown:
        threading.Thread(target=_keep_drawn, args=(ended,), daemon=True).start()
    try:
        yield activity
    finally:
        _activities.remove(activity)
        if is_shown:
            with line_cleared():
                ended.set()


def tracked(items: Collection[Item], what: str) -> Iterator[Item]:
    """Yield `items`, and show how many of them are done."""
    with working(what, len(items) if len(items) > 1 else 0) as activity:
        for item in items:
            yield item
            activity.done += 1


@contextlib.contextmanager
def line_cleared() -> Iterator[None]:
    """Take the line away while something else is printed."""
    with _drawing:
        _draw("")
        yield


def _is_terminal() -> bool:
    return bool(sys.stderr and not sys.stderr.closed and sys.stderr.isatty())


def _keep_drawn(ended: threading.Event) -> None:
    started = time.monotonic()
    ended.wait(SHOWN_AFTER_S)
    while not ended.is_set():
        with _drawing:
            if not ended.is_set():
                shown = [each for each in _activities[:-1] if each.total] + _activities[-1:]
                _draw(f"{time.monotonic() - started:.0f} s  {': '.join(map(str, shown))}")
        ended.wait(_REDRAWN_EVERY_S)


def _draw(line: str) -> None:
    """Overwrite with spaces, which needs no control code that a terminal might lack."""
    global _drawn
    if line != _drawn:
        with contextlib.suppress(OSError):
            line = line[: (os.get_terminal_size(2).columns or 80) - 1]
            os.write(2, f"\r{line.ljust(len(_drawn))}\r".encode())
        _drawn = line
