"""What several commands print in the same way."""

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from hpckit.model.text import harmless, printable_lines

if TYPE_CHECKING:
    from hpckit.api.run import Run
    from hpckit.report.check_result import CheckResult

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=lambda context, option, path: None if str(path) == "-" else path,
    help="Default: standard output.",
)
strict_option = click.option("--strict", is_flag=True, help="Exit 1 for any verdict but pass.")


@contextlib.contextmanager
def pipe_may_close() -> Iterator[None]:
    """`| head` has seen enough. The command goes on, since its exit status is the verdict."""
    try:
        yield
    except BrokenPipeError:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except BrokenPipeError:  # as it would be again when Python exits
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(message: str) -> None:
    """On standard error. It may quote anyone's file."""
    with pipe_may_close():
        click.echo(printable_lines(message), err=True)


def data_filter() -> Callable[[bytes], bytes]:
    """A pipe gets data as it is; a terminal, without the control codes in it."""
    if not sys.stdout.isatty():
        return lambda data: data
    colours = not os.environ.get("NO_COLOR")
    return lambda data: harmless(data.decode(errors="replace"), colours).encode(sys.stdout.encoding, "replace")


def print_json(data: dict[str, Any]) -> None:
    with pipe_may_close():
        click.echo(json.dumps(data, indent=2))


def announce(run: "Run", as_json: bool = False, with_path: bool = True) -> None:
    from hpckit.model.status import Status

    overview = run._overview(Status("pending"))  # which saves a call to the scheduler
    tell(overview.heading())
    if as_json:
        print_json(overview.to_dict())
    elif with_path:
        click.echo(os.fsencode(run.path))


def follow(run: "Run") -> None:
    """Show progress until the run ends. Ctrl-C leaves the job running."""
    try:
        from hpckit.report.terminal.live import show_progress

        importlib.import_module("hpckit.api.charts")  # the checks, and pandas, load while the job starts
        statuses = run._watch()
        with pipe_may_close():
            show_progress(map(run._overview, statuses))
        for _ in statuses:
            pass
    except KeyboardInterrupt:
        overview = run._overview()
        tell(f"\nDetached; the job goes on.\n  {overview.command('wait')}\n  {overview.command('cancel')}")
        sys.exit(130)


def give_verdict(run: "Run", as_json: bool, strict: bool, tests: "CheckResult | None" = None) -> NoReturn:
    """`tests` take the place of the run's own findings, and are all shown in full."""
    from hpckit.api.logged_run import LoggedRun

    if isinstance(run, LoggedRun):
        path, state = run.short_path, run.state
        identity = {"run": run.name, "run_dir": None, "job_id": run.job_id, "state": state}
    else:
        overview = run._overview()
        path, state = overview.short_path, overview.status.state
        identity = {name: overview.to_dict()[name] for name in ("run", "run_dir", "job_id", "state")}
    if as_json:
        result = tests or run.check()
        print_json({**result.to_dict(), **identity})
    else:
        from hpckit.api.charts import check_with_series
        from hpckit.report.terminal.findings import print_findings

        result, series = (tests, []) if tests else check_with_series(run)
        with pipe_may_close():
            print_findings(result, path, state, in_full=tests is not None, series=series)
    stopped_short = state in ("failed", "timeout", "cancelled")
    passed = result.verdict == "pass" and state not in ("pending", "running")
    sys.exit(int(stopped_short or result.verdict == "fail" or (strict and not passed)))
