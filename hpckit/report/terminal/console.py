"""Printing that respects NO_COLOR, pipes, narrow windows and locales without UTF-8."""

import os
import sys
import textwrap
from collections.abc import Iterable
from typing import IO

from rich.console import Console
from rich.text import Text

from hpckit.model.text import printable
from hpckit.report.tables import Table

_PIPE_WIDTH = 10_000  # lines in a pipe are not wrapped, so that grep finds them


class Terminal(Console):
    """A console whose text is never read as rich's markup."""

    def __init__(self, stderr: bool = False, file: IO[str] | None = None, line_width: int | None = None) -> None:
        colours = not os.environ.get("NO_COLOR")
        super().__init__(stderr=stderr, file=file, soft_wrap=True, color_system="auto" if colours else None)
        self._line_width = line_width

    @property
    def line_width(self) -> int:
        return self._line_width or (max(self.width, 30) if self.is_terminal else _PIPE_WIDTH)

    @property
    def chart_width(self) -> int:
        return min(self.line_width, 100) if self.is_terminal else 80

    @property
    def can_redraw(self) -> bool:
        return self.is_terminal and not self.is_dumb_terminal

    @property
    def has_unicode(self) -> bool:
        # In the C locale Python switches to UTF-8 by itself, which says nothing about the terminal.
        locale = os.environ.get("LC_ALL") or os.environ.get("LANG", "")
        return self.encoding.startswith("utf") and (not sys.flags.utf8_mode or "utf" in locale.lower())

    def sanitize(self, text: str) -> str:
        """Remove control codes, and replace the characters that the encoding lacks."""
        return printable(text).encode(self.encoding, "replace").decode(self.encoding)

    def wrapped(self, text: str, indent: str = "", hanging: str = "  ") -> list[str]:
        """Wrap text at spaces only, so that a path stays in one piece and can be copied."""
        return textwrap.wrap(
            self.sanitize(text),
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
        """Raise, where rich would exit with status 1, which means a failed verdict."""
        self.quiet = True
        raise BrokenPipeError


def print_table(table: Table) -> None:
    terminal = Terminal()
    lines = table.lines(terminal.sanitize)
    for line in lines:
        line.rstrip()
    terminal.show([*lines, *terminal.wrapped(table.note)])
