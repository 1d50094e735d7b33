"""Shows the status of runs: redrawn in place on a terminal, and as plain lines in a pipe."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.model.units import format_number
from hpckit.report.overview import LogsOverview, Overview
from hpckit.report.tables import Table
from hpckit.report.terminal.console import Terminal
from hpckit.report.terminal.findings import print_alarms

if TYPE_CHECKING:
    from hpckit.report.terminal.chart import Series

_PROGRESS_COLUMNS = ("STEP", "LOSS", "SAMPLES/S")
_OPTIONAL_COLUMNS = ("AGE", "SAMPLES/S", "JOB", "LOSS", "STEP")  # dropped in this order in a narrow window
_MIN_LOG_INTERVAL_S, _MAX_LOG_INTERVAL_S = 5, 600

Lines = Sequence[str | Text]


def show_progress(overviews: Iterable[Overview], new_alarms: Callable[[], Sequence[Finding]]) -> None:
    """Show a run's progress as one line on standard error, and above it each alarm as it appears."""
    terminal = Terminal(stderr=True)

    def with_alarms() -> Iterator[Overview]:
        for overview in overviews:
            yield overview
            print_alarms(new_alarms(), terminal)

    if not terminal.can_redraw:
        _log_progress(with_alarms(), terminal)
        return
    started, spinner = time.monotonic(), Spinner("line")
    with Live(spinner, console=terminal, transient=True, refresh_per_second=4):
        for overview in with_alarms():
            spinner.update(text=Text(_timed_line(overview, started, terminal)))


def show_run(overviews: Iterable[Overview], read_series: Callable[[Overview], list["Series"]], watch: bool) -> None:
    """Show a run's status and its chart. With `watch`, keep them up to date until `overviews` ends."""
    terminal = Terminal()
    series: list[Series] = []
    next_read = -math.inf

    def text(overview: Overview) -> list[str]:
        return [part for line in overview.report().split("\n") for part in terminal.wrapped(line, hanging="    ")]

    def chart(overview: Overview) -> list[str]:
        nonlocal series, next_read
        if overview.attempt is None:  # nothing to draw, and so no need to import pandas
            return []
        started = time.monotonic()
        if started >= next_read or not overview.is_live:
            series = read_series(overview)
            next_read = started + 10 * (time.monotonic() - started)  # reading takes at most a tenth of the time
        return _chart(series, terminal)

    if watch and terminal.can_redraw:
        _redraw(([*text(each), *chart(each)] for each in overviews), terminal)
        return
    last = _log_progress(overviews, terminal) if watch else next(iter(overviews))
    if last:
        terminal.show(text(last))  # before the chart, which takes a moment
        terminal.show(chart(last))


def show_logs(overview: LogsOverview, series: Sequence["Series"]) -> None:
    """Show the last step and loss of existing logs, and their chart."""
    terminal, loss = Terminal(), _loss_series(series)
    parts: list[str] = [overview.state] if overview.state else []
    if loss:
        parts += [f"{loss.step_unit} {loss.steps[-1]:,.0f}", f"loss {format_number(loss.values[-1], 4)}"]
    else:
        parts.append("no training loss")
    terminal.show(terminal.wrapped(f"{overview.short_path}: {'  '.join(parts)}"))
    terminal.show(_chart(series, terminal))


def logs_as_dict(overview: LogsOverview, series: Sequence["Series"]) -> dict[str, Any]:
    """Return what `show_logs` prints, for `--json`."""
    loss = _loss_series(series)
    return {
        **overview.identity(),
        "step": int(loss.steps[-1]) if loss and loss.step_unit == "step" else None,
        "loss": float(loss.values[-1]) if loss and math.isfinite(loss.values[-1]) else None,
    }


def show_runs(updates: Iterable[tuple[list[Overview], int]], watch: bool) -> bool:
    """List runs, a line each. Each update has the runs to show and their total number. Returns whether any exist."""
    terminal, throttle, found = Terminal(), _Throttle(), False

    def frames() -> Iterator[Lines]:
        nonlocal found
        for overviews, total in updates:
            lines: list[str | Text] = [*_run_list(overviews, terminal)] if overviews else []
            are_due = [throttle.is_due(overview) for overview in overviews]
            if found and not terminal.can_redraw:  # a pipe has had the list, and now gets only the changes
                lines = [line for line, is_due in zip(lines[1:], are_due, strict=True) if is_due]
            elif older := total - len(overviews):
                lines += terminal.wrapped(f"and {counted(older, 'older run')}: hpckit collect runs --table runs")
            found = found or bool(overviews)
            yield lines

    if watch and terminal.can_redraw:
        _redraw(frames(), terminal)
    else:
        for frame in frames():
            terminal.show(frame)
    return found


def _run_list(overviews: Sequence[Overview], terminal: Terminal) -> list[Text]:
    """Lay out a header and a line for each run. A name is never cut, since the next command takes it."""
    rows = list(map(_cells, overviews))

    def layout(names: Sequence[str]) -> list[Text]:
        columns = {name: [row[name] for row in rows] for name in names}
        return Table(columns, right_aligned=(*_PROGRESS_COLUMNS, "AGE")).lines(terminal.sanitize)

    names = list(rows[0])
    lines = layout(names)
    for name in _OPTIONAL_COLUMNS:
        if lines[0].cell_len > terminal.line_width:
            names.remove(name)
            lines = layout(names)
    remarks = {number: each.remark() for number, each in enumerate(overviews, 1) if each.remark()}
    without_progress = layout([name for name in names if name not in _PROGRESS_COLUMNS]) if remarks else []
    for number, remark in remarks.items():  # a remark takes the place of the progress columns
        lines[number] = line = without_progress[number]
        room, remark = terminal.line_width - line.cell_len - 2, terminal.sanitize(remark)
        if room > 3:
            line.append("  " + (remark if len(remark) <= room else remark[: room - 3] + "..."))
    for line in lines:
        line.rstrip()
    return lines


def _cells(overview: Overview) -> dict[str, str]:
    progress = overview.progress
    throughput = progress.global_samples_per_s if overview.is_live else None
    return {
        "RUN": overview.name if overview.short_path == f"runs/{overview.name}" else overview.short_path,
        "JOB": overview.job_id or "",
        "STATE": overview.status.state,
        "AGE": _format_age(overview.created) if overview.created else "",
        "STEP": "" if progress.step is None else f"{progress.step:,}",
        "LOSS": "" if progress.loss is None else format_number(progress.loss),
        "SAMPLES/S": format_number(throughput) if throughput else "",
    }


def _format_age(created: float) -> str:
    minutes = max(time.time() - created, 0) / 60
    if minutes < 100:
        return f"{minutes:.0f}m"
    hours = minutes / 60
    return f"{hours:.0f}h" if hours < 48 else f"{hours / 24:.0f}d"


def _loss_series(series: Sequence["Series"]) -> "Series | None":
    return next((each for each in series if each.name == "loss"), None)


def _chart(series: Sequence["Series"], terminal: Terminal) -> list[str]:
    from hpckit.report.terminal.chart import draw

    return draw(series, terminal.chart_width, terminal.has_unicode)


def _redraw(frames: Iterable[Lines], terminal: Terminal) -> None:
    with Live(console=terminal, auto_refresh=False, vertical_overflow="crop") as live:
        for frame in frames:
            live.update(Text("\n").join(Text.assemble(line) for line in frame), refresh=True)


class _Throttle:
    """Lets every change of state through, and progress less and less often, so that a long run leaves a short log."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._last_shown: dict[Path, tuple[float, str, object]] = {}

    def is_due(self, overview: Overview) -> bool:
        elapsed_s, line = time.monotonic() - self.started, overview.line()
        phase = (overview.status, overview.progress.step is None)
        shown_at, shown_line, shown_phase = self._last_shown.get(overview.path, (-math.inf, "", None))
        interval_s = min(max(elapsed_s / 5, _MIN_LOG_INTERVAL_S), _MAX_LOG_INTERVAL_S)
        if phase == shown_phase and (line == shown_line or elapsed_s - shown_at < interval_s):
            return False
        self._last_shown[overview.path] = elapsed_s, line, phase
        return True


def _log_progress(overviews: Iterable[Overview], terminal: Terminal) -> Overview | None:
    """Print a line now and then. Returns the last overview."""
    throttle, overview = _Throttle(), None
    for overview in overviews:
        if throttle.is_due(overview):
            terminal.show([_timed_line(overview, throttle.started, terminal)])
    return overview


def _timed_line(overview: Overview, started: float, terminal: Terminal) -> str:
    minutes, seconds = divmod(int(time.monotonic() - started), 60)
    clock = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
    return terminal.sanitize(f"{clock}  {overview.line()}")
