"""Follows Python's tracebacks through a log in which the lines of many processes are mixed."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from hpckit.diagnosis.tracebacks import CHAINED
from hpckit.model.stack import is_library
from hpckit.readers.rank_labels import Label

Fate = Literal["uncaught", "printed", "aside"]
_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "[^"]*", line \d+(?:, in (\S+))?|^│ \S+:\d+ in (\S+)')
_NAME = r"(?:[A-Za-z_]\w{0,60}\.){0,9}"
_ERROR = re.compile(
    rf"(?<![\w.'\"(])(?<!except )"
    rf"({_NAME}(?:[A-Z]\w{{0,60}})?(?:Error|Exception|Interrupt)|socket\.\w*(?:error|timeout))(?::|$)"
)
_ANY_CLASS = re.compile(rf"({_NAME}[A-Z][a-z]+[A-Z]\w*|{_NAME}\w+\.[A-Za-z]\w*|Exception)(?::|$)")
# Python prints the frames from the one that caught the exception, so with one of these first, none did.
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap")
_LOGGED_AS_WARNING = re.compile(r"\bWARN(ING)?\b|^\[?W\d{4} ")
_CLEANING_UP = re.compile(r"in _run_finalizers|in _exitfunc|resource_(sharer|tracker)\.py|queues\.py.*in _feed")
_PATIENCE = 2000  # lines; a process that is killed leaves its traceback unfinished
_NEARBY = 50


@dataclass(frozen=True, slots=True)
class Crash:
    """How a traceback ended. `printed` may have been caught; `aside` ended no process."""

    name: str
    message: str  # from the name on
    fate: Fate
    frame: str  # the innermost one of the program's own code
    frame_line: int | None
    chained: bool  # raised while the one before it was being handled

    @property
    def kind(self) -> tuple[str, Fate]:
        return self.name, self.fate


@dataclass
class _Open:
    fate: Fate
    chained: bool
    seen_at: int
    waiting: int = 1  # unlabelled processes share a stream
    frames: int = 0
    frame: str = ""
    frame_line: int | None = None
    indented: bool = False


class TracebackFollower:
    def __init__(self) -> None:
        self._open: dict[object, _Open] = {}
        self._announced: dict[object, tuple[int, int]] = {}  # asides to come: the line, and how many
        self._ended: dict[object, tuple[int, Fate, bool]] = {}  # the line, the fate, and whether a chain goes on
        self._line = self._active_at = 0

    @property
    def under_way(self) -> bool:
        if self._line - self._active_at > _PATIENCE:
            self._open.clear()
        return bool(self._open) or (bool(self._ended) and self._line - self._active_at < 4)

    def follow(self, label: Label, text: str, line: int, signs: Collection[object]) -> tuple[Crash | None, bool]:
        """The exception that this line names, if it ends a traceback; and whether it is only quoted source code."""
        self._line = line
        stream = label.local_rank if label.rank is None else label.rank, label.host
        if "aside" in signs:
            at, count = self._announced.get(stream, (0, 0))
            self._announced[stream] = line, 1 + count * (line - at < _NEARBY)
        if stream in self._ended and any(words in text for words in CHAINED):
            self._ended[stream], self._active_at = (line, self._ended[stream][1], True), line
        elif _HEADER in text:
            self._begin(stream, text, "uncaught" in signs)
        elif (current := self._open.get(stream)) and line - current.seen_at <= _PATIENCE:
            return self._go_on(stream, current, text)
        return None, False

    def _begin(self, stream: object, text: str, uncaught: bool) -> None:
        at, asides = self._announced.pop(stream, (0, 0))
        ended_at, before, chained = self._ended.pop(stream, (0, "printed", False))
        chained = (chained or "Original Traceback" in text) and self._line - ended_at < _PATIENCE
        fate: Fate = "printed"
        if asides and self._line - at < _NEARBY:
            fate, self._announced[stream] = "aside", (self._line, asides - 1)
        elif _LOGGED_AS_WARNING.search(text) or (chained and before == "aside"):
            fate = "aside"
        elif uncaught or (chained and before == "uncaught"):
            fate = "uncaught"
        others = self._open.get(stream)
        waiting = others.waiting if others and self._line - others.seen_at < _NEARBY else 0
        self._open[stream] = _Open(fate, chained, self._line, waiting + text.count(_HEADER))
        self._active_at = self._line

    def _go_on(self, stream: object, current: _Open, text: str) -> tuple[Crash | None, bool]:
        after_frame, current.indented = current.indented, text.startswith(("  ", "│"))
        if frame := _FRAME.search(text):
            if _CLEANING_UP.search(text):
                current.fate = "aside"
            elif not current.frames and current.fate == "printed" and (frame[1] or frame[2]) in _OUTERMOST:
                current.fate = "uncaught"
            if not is_library(text) or not current.frame or is_library(current.frame):
                current.frame, current.frame_line = text[frame.start() :].strip(), self._line
            current.frames += 1
            current.seen_at = self._active_at = self._line
        is_source = after_frame and text.startswith(("    ", "│"))
        error = None if is_source else _ERROR.search(text) or (after_frame and _ANY_CLASS.match(text))
        if not error:
            return None, is_source
        current.waiting -= 1
        if not current.waiting:
            del self._open[stream]
        self._ended[stream], self._active_at = (self._line, current.fate, False), self._line
        message = text[error.start() :]
        return Crash(error[1], message, current.fate, current.frame, current.frame_line, current.chained), False
