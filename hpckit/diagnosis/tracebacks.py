"""Finds Python's exceptions in lines of text."""

import re
from dataclasses import dataclass

from hpckit.model.stack import is_library

_HEADER = "Traceback (most recent call last):"
CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_FRAME = re.compile(r'\s*File "[^"]*", line \d+')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_MESSAGE_LINES = 12


@dataclass(frozen=True)
class Raised:
    headline: str  # `ValueError: what went wrong`
    message: list[str]  # the headline and the lines after it
    frame: str  # the innermost frame of the program's own code
    lines_after: int

    @property
    def summary(self) -> str:
        """The headline, with the next line where a message starts with a line break."""
        rest = next((line for line in self.message[1:] if line.strip()), "")
        return f"{self.headline} {rest.strip()}".strip() if self.headline.endswith(":") else self.headline


def last_exception_chain(lines: list[str]) -> list[Raised]:
    """The last exception that was not ignored, after those that led to it."""
    chain: list[Raised] = []
    frames: list[str] | None = None
    chained = ignored = False
    for index, line in enumerate(lines):
        if line.startswith(CHAINED):
            chained = True
        elif line.endswith(_HEADER):
            frames, ignored = [], index > 0 and "Exception ignored" in lines[index - 1]
        elif _FRAME.match(line):
            frames = [*(frames or []), line]  # a SyntaxError in the main file has a frame and no header
        elif frames is not None and _EXCEPTION.match(line):
            if frames and not ignored and ("Error" in line or _has_header(lines, index)):
                chain = [*(chain if chained else []), _raised(lines, index, frames)]
            frames, chained, ignored = None, False, False
    return chain


def _has_header(lines: list[str], index: int) -> bool:
    """Whether the indented block above `index` belongs to a traceback, rather than to a dump of the stacks."""
    above = next((line for line in reversed(lines[:index]) if line and not line.startswith(" ")), "")
    return above.endswith(_HEADER)


def _raised(lines: list[str], index: int, frames: list[str]) -> Raised:
    message = [lines[index]]
    for line in lines[index + 1 : index + _MESSAGE_LINES]:
        if line.startswith(CHAINED) or line.endswith(_HEADER):
            break
        message.append(line)
    own = [frame for frame in frames if not is_library(frame)]
    return Raised(lines[index], message, (own or frames)[-1].strip(), sum(map(bool, lines[index + 1 :])))
