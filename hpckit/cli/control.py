"""The commands that follow and control a run: `status`, `logs`, `wait`, `cancel`, `resume` and `stacks`."""

import itertools
import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from hpckit.cli import completion
from hpckit.cli.output import follow, give_verdict, json_option, print_json, print_submission, strict_option
from hpckit.model.errors import HpckitError
from hpckit.report.terminal.streams import for_stdout, print_message

if TYPE_CHECKING:
    from hpckit.api.run_handles import DirectoryHandle

_run_argument = click.argument("run", required=False, shell_complete=completion.runs)


@click.command()
@click.argument("run", required=False, metavar="[RUN | LOG]", shell_complete=completion.runs_and_logs)
@click.option("--all", "-a", "list_all", is_flag=True, help="List the recent runs. RUN may be a directory of runs.")
@click.option("--watch", "-w", is_flag=True, help="Keep the display up to date until everything has ended.")
@json_option
def status(run: str | None, list_all: bool, watch: bool, as_json: bool) -> None:
    """Show a run's status, and chart its loss and throughput."""
    from hpckit.api.selection import Selection
    from hpckit.report.terminal.status import show_logs

    if list_all:
        _list_runs(run, watch, as_json)
        return
    selection = Selection([run])
    if selection.logs is None:
        _show_run(selection.one_run(), watch, as_json)
    elif watch:
        raise HpckitError("a log does not say when its job has ended. Use `watch -n 60 hpckit status LOG`.")
    elif as_json:
        print_json(selection.logs.status_record())
    else:
        for job in selection.logs.jobs:
            show_logs(job.overview(), job.status_series())


@click.command()
@_run_argument
@click.option("--rank", type=int, metavar="N", help="Print only this rank's output, without labels.")
@click.option("--attempt", type=int, metavar="N", help="The attempt, counted from 0. Default: the latest.")
@click.option("--follow", "-f", "following", is_flag=True, help="Keep printing until the run ends.")
def logs(run: str | None, rank: int | None, attempt: int | None, following: bool) -> None:
    """Print the output of the ranks and the batch script."""
    for line in _open(run).logs(rank, following, attempt):
        sys.stdout.buffer.write(for_stdout(line.encode()))
        if following:
            sys.stdout.buffer.flush()
    sys.stdout.buffer.flush()


@click.command()
@_run_argument
@json_option
@strict_option
def wait(run: str | None, as_json: bool, strict: bool) -> None:
    """Wait for a run to end, and check it."""
    handle = _open(run)
    follow(handle)
    give_verdict(handle, as_json, strict)


@click.command()
@click.argument("run", shell_complete=completion.runs)
def cancel(run: str) -> None:
    """Stop a run or a sweep. RUN is required."""
    handle = _open(run)
    was_live = handle.cancel()
    print_message(f"{handle.directory.short_path}: {'' if was_live else 'already '}{handle.state}")


@click.command()
@_run_argument
@click.option("--time", metavar="TIME", help="A new time limit. Default: the one that it was submitted with.")
@click.option("--force", is_flag=True, help="Resume even a completed run. Its program may overwrite its results.")
@click.option(
    "--sweep", metavar="KEY=A,B,C", multiple=True, help="Add to a sweep the points with these values that it lacks."
)
@json_option
def resume(run: str | None, time: str | None, force: bool, sweep: tuple[str, ...], as_json: bool) -> None:
    """Submit the next attempt of an ended run.

    Of a sweep, it resumes the points that did not complete. With --sweep, it only adds the missing points.
    """
    if force and not run:
        raise HpckitError("--force may overwrite results, so it needs the run's name: hpckit resume RUN --force")
    handle = _open(run)
    if sweep:
        from hpckit.api.more_points import add_points
        from hpckit.api.submission import parse_grid

        before, handle = len(handle.runs), add_points(handle, parse_grid(sweep), time, force)
        print_message(f"points added: {len(handle.runs) - before:,}")
    else:
        handle.resume(time, force)
    print_submission(handle, as_json)


@click.command()
@_run_argument
@json_option
def stacks(run: str | None, as_json: bool) -> None:
    """Print each rank's stack: Python's, or that of a compiled MPI program.

    For an ended run, it prints the last stacks that were recorded.
    """
    from dataclasses import asdict

    from hpckit.report.terminal.findings import print_stacks

    groups = _open(run).stacks()
    if as_json:
        print_json({"stacks": [asdict(group) for group in groups]})
    else:
        print_stacks(groups)


def _open(run: str | None) -> "DirectoryHandle":
    from hpckit.api.selection import Selection

    return Selection([run]).one_run()


def _list_runs(directory: str | None, watch: bool, as_json: bool) -> None:
    from hpckit.api.poller import poller_for_all, recent
    from hpckit.report.terminal.status import show_runs

    poller = poller_for_all(directory)
    polls = poller.poll_until_ended() if watch else [poller.poll()]
    if as_json:
        _print_changes(({"runs": [each.to_dict() for each in recent(poll)[0]]} for poll in polls), watch)
    elif not show_runs(map(recent, polls), watch):
        print_message("no run can be read." if directory else "no run has been started from this directory.")


def _show_run(handle: "DirectoryHandle", watch: bool, as_json: bool) -> None:
    from hpckit.api.poller import RunPoller
    from hpckit.report.terminal.status import show_run

    handle.refresh()
    polls = RunPoller(lambda: [handle.path], [handle]).poll_until_ended() if watch else [[handle.overview()]]
    overviews = map(handle.with_verdict, itertools.chain.from_iterable(polls))
    if as_json:
        _print_changes((overview.to_dict() for overview in overviews), watch)
    else:
        show_run(overviews, lambda overview: handle.status_series(), watch)


def _print_changes(records: Iterable[dict[str, Any]], watch: bool) -> None:
    """Print each record that differs from the one before; while watching, on one line."""
    for record, _ in itertools.groupby(records):
        click.echo(json.dumps(record, indent=None if watch else 2))
