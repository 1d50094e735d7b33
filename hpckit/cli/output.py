"""The options and the output that several commands share."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from hpckit.report.terminal.streams import pipe_may_close, print_message

if TYPE_CHECKING:
    from hpckit.api.handle import Handle
    from hpckit.api.run import Run
    from hpckit.api.run_handles import DirectoryHandle
    from hpckit.report.check_result import CheckResult

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=lambda context, option, path: None if str(path) == "-" else path,
    help="The file to write. Default: standard output.",
)
strict_option = click.option("--strict", is_flag=True, help="Exit with 1 for any verdict but pass.")


def print_json(data: object) -> None:
    with pipe_may_close():
        click.echo(json.dumps(data, indent=2))


def print_submission(handle: "DirectoryHandle", as_json: bool) -> None:
    """Describe a new job on standard error, and print its run directory or its status as JSON."""
    overview = handle.overview()
    print_message(overview.heading())
    if as_json:
        print_json(overview.to_dict())
    else:
        click.echo(os.fsencode(handle.path))


def follow_submission(run: "Run") -> "DirectoryHandle":
    """Describe a run that was just submitted, and show its progress until it ends."""
    from hpckit.api.run import submitted_handle

    handle = submitted_handle(run)
    print_message(handle.overview().heading())
    follow(handle)
    return handle


def follow(handle: "DirectoryHandle") -> None:
    """Show the progress until the run ends. Ctrl-C exits, and leaves the job running."""
    try:
        from hpckit.api.handle import preload_checks
        from hpckit.api.live import LiveFindings
        from hpckit.report.terminal.status import show_progress

        preload_checks()
        statuses, live = handle.watch(), LiveFindings(handle)
        with pipe_may_close():
            show_progress((handle.overview() for _ in statuses), live.new_alarms)
        for _ in statuses:  # if the pipe closed, go on waiting in silence
            live.new_alarms()
        live.notify_of_end()
    except KeyboardInterrupt:
        overview = handle.overview()
        commands = f"  {overview.command('wait')}\n  {overview.command('cancel')}"
        print_message(f"\nDetached; the job keeps running.\n{commands}")
        sys.exit(130)


def give_verdict(handle: "Handle", as_json: bool, strict: bool, instead: "CheckResult | None" = None) -> NoReturn:
    """Check a run, print the findings and exit. Findings given `instead` replace its own, and are shown in full."""
    from hpckit.report.terminal.findings import print_findings

    handle.refresh()
    overview, state = handle.overview(), "trial" if handle.is_ended_trial else handle.state
    if as_json:
        result = instead or handle.check()
        print_json({**result.to_dict(), **overview.identity()})
    else:
        result, series = (instead, []) if instead else handle.check_with_series()
        with pipe_may_close():
            print_findings(result, overview.short_path, state, in_full=instead is not None, series=series)
    exit_with_verdict(result.verdict, strict, [state])


def exit_with_verdict(verdict: str, strict: bool, states: Iterable[str | None] = ()) -> NoReturn:
    """Exit with 1 for `fail` or a job that ended without completing; if `strict`, for all but `pass` on ended jobs."""
    seen = set(states)
    failed = verdict == "fail" or bool(seen & {"failed", "timeout", "cancelled"})
    passed = verdict == "pass" and not seen & {"pending", "running"}
    sys.exit(1 if failed or (strict and not passed) else 0)
