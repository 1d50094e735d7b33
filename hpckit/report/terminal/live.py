"""Shows runs as they go on: redrawn in place on a terminal, as plain lines in a pipe."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from hpckit.model.text import counted
from hpckit.report.terminal.console import Terminal
from hpckit.report.terminal.run_list import run_lines
from hpckit.report.terminal.status import Overview

Chart = Callable[[Overview, int, bool], list[str]]  # from the width, and whether there is Unicode
Lines = Sequence[str | Text]


def show_progress(overviews: Iterable[Overview]) -> None:
    """One line, on standard error."""
    terminal = Terminal(stderr=True)
    if not terminal.can_redraw:
        _print_news(overviews, terminal)
        return
    started, spinner = time.monotonic(), Spinner("line")
    with Live(spinner, console=terminal, transient=True, refresh_per_second=4):
        for overview in overviews:
            spinner.update(text=Text(terminal.safe(f"{_clock(time.monotonic() - started)}  {overview.line()}")))


def show_run(overviews: Iterable[Overview], chart: Chart, watch: bool) -> None:
    terminal = Terminal()

    def words(overview: Overview) -> list[str]:
        return [part for line in overview.report().split("\n") for part in terminal.wrapped(line, hanging="    ")]

    def picture(overview: Overview) -> list[str]:
        return chart(overview, terminal.chart_width, terminal.has_unicode)

    if watch and terminal.can_redraw:
        _redraw(([*words(each), *picture(each)] for each in overviews), terminal)
    elif last := _print_news(overviews, terminal) if watch else next(iter(overviews)):
        terminal.show(words(last))  # before the picture, which takes a moment
        terminal.show(picture(last))


def show_runs(looks: Iterable[tuple[list[Overview], int]], watch: bool) -> bool:
    """Each look has the runs to show, and how many there are in all. False if there are none."""
    terminal, news, found = Terminal(), _News(), False

    def frames() -> Iterator[Lines]:
        nonlocal found
        for overviews, count in looks:
            lines: list[str | Text] = [*run_lines(overviews, terminal)] if overviews else []
            if found and not terminal.can_redraw:
                lines = [line for line, each in zip(lines[1:], overviews, strict=True) if news.has(each)]
            elif older := count - len(overviews):
                lines += terminal.wrapped(f"and {counted(older, 'older run')}: hpckit collect runs --table runs")
            for overview in overviews:
                news.has(overview)
            found = found or bool(overviews)
            yield lines

    if watch and terminal.can_redraw:
        _redraw(frames(), terminal)
    else:
        for frame in frames():
            terminal.show(frame)
    return found


def _redraw(frames: Iterable[Lines], terminal: Terminal) -> None:
    with Live(console=terminal, auto_refresh=False, vertical_overflow="crop") as live:
        for frame in frames:
            live.update(Text("\n").join(Text.assemble(line) for line in frame), refresh=True)


class _News:
    """Each change of state is news, and progress ever more rarely, so that a long run leaves a short log."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._told: dict[Path, tuple[float, str, object]] = {}

    def has(self, overview: Overview) -> bool:
        waited_s, line = time.monotonic() - self.started, overview.line()
        phase = (overview.status, overview.progress.step is None)
        told_at, told, told_phase = self._told.get(overview.path, (-math.inf, "", None))
        if phase == told_phase and (line == told or waited_s - told_at < min(max(waited_s / 5, 5), 600)):
            return False
        self._told[overview.path] = waited_s, line, phase
        return True


def _print_news(overviews: Iterable[Overview], terminal: Terminal) -> Overview | None:
    """Returns the last."""
    news, overview = _News(), None
    for overview in overviews:
        if news.has(overview):
            terminal.show([terminal.safe(f"{_clock(time.monotonic() - news.started)}  {overview.line()}")])
    return overview


def _clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"
