"""A run's progress in a notebook's cell, as one line that is kept up to date."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from hpckit.model.status import Status
from hpckit.model.text import printable
from hpckit.model.units import format_time
from hpckit.report.terminal.status import Overview

_EVERY_S = 1.0


@contextlib.contextmanager
def cell_progress(overview: Callable[[Status], Overview]) -> Iterator[Callable[[Status], None]]:
    """Gives the function to call with each status. Outside a notebook that does nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is None:
        yield lambda status: None
        return
    line = _Line(overview)
    try:
        yield line.update
    except KeyboardInterrupt:
        line.show(f"{line.text}\nNo longer waiting; the job goes on. wait() follows it again, and cancel() stops it.")
        raise


class _Line:
    def __init__(self, overview: Callable[[Status], Overview]) -> None:
        from IPython.display import DisplayHandle

        self._overview, self._handle = overview, DisplayHandle()
        self._started, self._shown_at, self._is_there = time.monotonic(), -math.inf, False
        self.text = ""

    def update(self, status: Status) -> None:
        now = time.monotonic()
        # A run that had ended before leaves no line.
        if self._is_there if status.ended else now - self._shown_at >= _EVERY_S:
            self._shown_at = now
            self.text = printable(f"{format_time(int(now - self._started))}  {self._overview(status).line()}")
            self.show(self.text)

    def show(self, text: str) -> None:
        send, self._is_there = self._handle.update if self._is_there else self._handle.display, True
        send({"text/plain": text}, raw=True)
