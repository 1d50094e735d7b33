"""What a terminal can show, and how text gets there: NO_COLOR, pipes, narrow windows and locales without UTF-8."""

import os
import sys
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from hpckit.model.text import printable

_ENDLESS = 10_000


class Terminal(Console):
    def __init__(self, stderr: bool = False) -> None:
        colours = not os.environ.get("NO_COLOR")
        super().__init__(stderr=stderr, highlight=False, soft_wrap=True, color_system="auto" if colours else None)

    @property
    def line_width(self) -> int:
        """Lines in a pipe are left whole, for grep."""
        return max(self.width, 30) if self.is_terminal else _ENDLESS

    @property
    def chart_width(self) -> int:
        return min(self.line_width, 100) if self.is_terminal else 80

    @property
    def can_redraw(self) -> bool:
        return self.is_terminal and not self.is_dumb_terminal

    @property
    def has_unicode(self) -> bool:
        """In the C locale Python writes UTF-8 of its own accord, which says nothing about the terminal."""
        locale = os.environ.get("LC_ALL") or os.environ.get("LANG", "")
        return self.encoding.startswith("utf") and (not sys.flags.utf8_mode or "utf" in locale.lower())

    def safe(self, text: str) -> str:
        return printable(text).encode(self.encoding, "replace").decode(self.encoding)

    def wrapped(self, text: str, indent: str = "", hanging: str = "  ") -> list[str]:
        """A path or a command stays in one piece, to be copied."""
        return textwrap.wrap(
            self.safe(text),
            self.line_width,
            initial_indent=indent,
            subsequent_indent=hanging,
            break_on_hyphens=False,
            break_long_words=False,
        )

    def show(self, lines: Iterable[str | Text]) -> None:
        for line in lines:
            self.print(Text(line) if isinstance(line, str) else line)

    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which is a verdict."""
        self.quiet = True
        raise BrokenPipeError
