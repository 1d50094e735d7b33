"""`status`."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

import hpckit
from hpckit.cli import completion
from hpckit.cli.output import json_option, print_json
from hpckit.model.errors import HpckitError

if TYPE_CHECKING:
    from hpckit.api.logged_run import LoggedRun
    from hpckit.api.run import Run
    from hpckit.report.terminal.status import Overview


@click.command()
@click.argument("run", required=False, metavar="[RUN | LOG]", shell_complete=completion.runs_and_logs)
@click.option("--all", "-a", "every", is_flag=True, help="List the recent runs; RUN may be a folder of them.")
@click.option("--watch", "-w", is_flag=True, help="Keep it up to date until all has ended.")
@json_option
def status(run: str | None, every: bool, watch: bool, as_json: bool) -> None:
    """Say where a run stands, and draw its loss and rate."""
    from hpckit.api.logged_run import LoggedRun
    from hpckit.api.watching import Watch, watch_all

    if every:
        watcher = watch_all(run)
        _list_runs(watcher.follow() if watch else [watcher.look()], watch, as_json, run)
    elif isinstance(loaded := hpckit.load(run), LoggedRun):
        if watch:
            raise HpckitError("a log does not say when its job has ended. Use `watch -n 60 hpckit status LOG`.")
        _show_logs(loaded, as_json)
    else:
        looks = Watch(lambda: [loaded.path]).follow() if watch else [[loaded._overview()]]
        _show_run(loaded, (overview for look in looks for overview in look), watch, as_json)


def _list_runs(looks: Iterable[list["Overview"]], watch: bool, as_json: bool, folder: str | None) -> None:
    from hpckit.api.watching import recent
    from hpckit.report.terminal.live import show_runs

    if as_json:
        _print_changes(({"runs": [each.to_dict() for each in recent(look)]} for look in looks), watch)
    elif not show_runs(((recent(look), len(look)) for look in looks), watch):
        click.echo("no run can be read." if folder else "no run has been started from this folder.", err=True)


def _show_run(run: "Run", overviews: Iterable["Overview"], watch: bool, as_json: bool) -> None:
    from hpckit.report.terminal.live import show_run

    if as_json:
        _print_changes((overview.to_dict() for overview in overviews), watch)
    else:
        show_run(overviews, _chart_of(run), watch)


def _chart_of(run: "Run") -> Callable[["Overview", int, bool], list[str]]:
    """While the run goes on, drawing takes at most a tenth of the time."""
    series: list[Any] = []
    read_at = -math.inf

    def chart(overview: "Overview", width: int, unicode: bool) -> list[str]:
        nonlocal series, read_at
        if overview.attempt is None:  # nothing to draw, and so no need for pandas
            return []
        from hpckit.api.charts import quick_series
        from hpckit.report.terminal.chart import draw

        if (started := time.monotonic()) >= read_at or overview.status.ended:
            series = quick_series(run, overview.status)
            read_at = started + 10 * (time.monotonic() - started)
        return draw(series, width, unicode)

    return chart


def _show_logs(run: "LoggedRun", as_json: bool) -> None:
    from hpckit.report.series import series_of
    from hpckit.report.terminal.chart import draw
    from hpckit.report.terminal.console import Terminal

    series, state = series_of(run._sampled()), run.state
    loss = next((each for each in series if each.name == "loss"), None)
    if as_json:
        step = int(loss.steps[-1]) if loss and loss.step_unit == "step" else None
        value = loss.values[-1] if loss and math.isfinite(loss.values[-1]) else None
        print_json(
            {"run": run.name, "run_dir": None, "job_id": run.job_id, "state": state, "step": step, "loss": value}
        )
        return
    last = f"{loss.step_unit} {loss.steps[-1]:,.0f}  loss {loss.values[-1]:.4g}" if loss else "no training loss"
    terminal = Terminal()
    terminal.show(terminal.wrapped(f"{run.short_path}: {f'{state}  ' if state else ''}{last}"))
    terminal.show(draw(series, terminal.chart_width, terminal.has_unicode))


def _print_changes(records: Iterator[dict[str, Any]], watch: bool) -> None:
    """While watching, a line for each change."""
    before = None
    for record in records:
        if record != before:
            click.echo(json.dumps(record, indent=None if watch else 2))
        before = record
