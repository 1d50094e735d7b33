"""How runs, tables and comparisons show in a notebook, and the progress line of a cell that waits."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from hpckit.model.status import Status
from hpckit.model.text import printable
from hpckit.model.units import format_time
from hpckit.report.check_result import CheckResult
from hpckit.report.overview import LogsOverview, Overview
from hpckit.report.tables import Table
from hpckit.report.templates import render_html

_UPDATE_INTERVAL_S = 1.0

MimeBundle = dict[str, str]


def run_as_text(overview: Overview | LogsOverview, result: CheckResult) -> str:
    return f"{overview.report()}\n{result!r}"


def run_display(overview: Overview | LogsOverview, result: CheckResult, points: Table | None = None) -> MimeBundle:
    html = render_html("html/run.html.j2", overview=overview, result=result, points=points)
    return {"text/plain": run_as_text(overview, result), "text/html": html}


def table_display(table: Table) -> MimeBundle:
    return {"text/plain": str(table), "text/html": render_html("html/runs.html.j2", table=table)}


def comparison_as_text(names: tuple[str, str], headline: str, result: CheckResult) -> str:
    return "\n".join([printable(f"A is {names[0]}, B is {names[1]}"), headline, repr(result)])


def comparison_display(names: tuple[str, str], headline: str, result: CheckResult) -> MimeBundle:
    html = render_html("html/comparison.html.j2", names=names, headline=headline, result=result)
    return {"text/plain": comparison_as_text(names, headline, result), "text/html": html}


@contextlib.contextmanager
def cell_progress(overview: Callable[[Status], Overview]) -> Iterator[Callable[[Status], None]]:
    """Yield a function that shows each new status on one line of the cell. Outside a notebook it does nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is None:
        yield lambda status: None
        return
    line = _ProgressLine(overview)
    try:
        yield line.update
    except KeyboardInterrupt:
        line.show(f"{line.text}\nStopped waiting; the job keeps running. Use wait() to follow it, cancel() to stop it.")
        raise


class _ProgressLine:
    def __init__(self, overview: Callable[[Status], Overview]) -> None:
        from IPython.display import DisplayHandle

        self._overview, self._handle = overview, DisplayHandle()
        self._started, self._updated_at, self._is_displayed = time.monotonic(), -math.inf, False
        self.text = ""

    def update(self, status: Status) -> None:
        now = time.monotonic()
        if status.ended and not self._is_displayed:  # it had ended before the wait
            return
        if status.ended or now - self._updated_at >= _UPDATE_INTERVAL_S:
            self._updated_at = now
            self.text = printable(f"{format_time(int(now - self._started))}  {self._overview(status).line()}")
            self.show(self.text)

    def show(self, text: str) -> None:
        send = self._handle.update if self._is_displayed else self._handle.display
        self._is_displayed = True
        send({"text/plain": text}, raw=True)
