"""Log files as lines of text."""

import re
from pathlib import Path

from hpckit.model.finding import Evidence
from hpckit.model.text import ESCAPE_SEQUENCE
from hpckit.store.files import read_part, read_tail

_TAIL_BYTES = 128 * 1024
_LONGEST_LINE = 2000
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_TORCH_RANK_PREFIX = re.compile(r"^.*?\[rank\d+\]: ?")


def clean_line(line: str) -> str:
    """Without torch's `[rank3]:`, too."""
    return _TORCH_RANK_PREFIX.sub("", as_displayed(line))


def as_displayed(line: str) -> str:
    """What a terminal would have left of `line`."""
    shown = line.rstrip("\r\n").rpartition("\r")[2][:_LONGEST_LINE]
    return _CONTROL.sub("", ESCAPE_SEQUENCE.sub("", shown)).rstrip()


class LogTail:
    """The end of a log, where a failure leaves its traces."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_tail(path, _TAIL_BYTES).decode(errors="replace")
        self._last_line_ended = text.endswith("\n")
        self.lines = [clean_line(line) for line in text.removesuffix("\n").split("\n")] if text else []

    def last(self, count: int) -> list[str]:
        return [line for line in self.lines if line][-count:]

    def last_before(self, offset: int | None, count: int) -> list[str]:
        """As `last`, of the lines that were there when the file had `offset` bytes."""
        later = 0 if offset is None else read_part(self.path, offset, _TAIL_BYTES).count(b"\n")
        return [line for line in self.lines[: len(self.lines) - later] if line][-count:]

    def evidence(self, texts: list[str]) -> list[Evidence]:
        """The last line that holds each of `texts`."""
        found = []
        for text in filter(str.strip, texts):
            index = next((index for index in reversed(range(len(self.lines))) if text in self.lines[index]), None)
            line = None if index is None else self._count_lines() - len(self.lines) + index + 1
            found.append(Evidence(str(self.path), line, text.strip()))
        return found

    def _count_lines(self) -> int:
        with self.path.open("rb") as file:
            breaks = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
        return breaks + (not self._last_line_ended)
