"""The command `status`."""

import itertools
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from hpckit.cli import completion
from hpckit.cli.output import json_option, print_json
from hpckit.model.errors import HpckitError
from hpckit.report.terminal.streams import print_message

if TYPE_CHECKING:
    from hpckit.api.run_handles import DirectoryHandle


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
        show_logs(selection.logs.overview(), selection.logs.status_series())


def _list_runs(directory: str | None, watch: bool, as_json: bool) -> None:
    from hpckit.api.watching import poller_for_all, recent
    from hpckit.report.terminal.status import show_runs

    poller = poller_for_all(directory)
    polls = poller.poll_until_ended() if watch else [poller.poll()]
    if as_json:
        _print_changes(({"runs": [each.to_dict() for each in recent(poll)]} for poll in polls), watch)
    elif not show_runs(((recent(poll), len(poll)) for poll in polls), watch):
        print_message("no run can be read." if directory else "no run has been started from this directory.")


def _show_run(handle: "DirectoryHandle", watch: bool, as_json: bool) -> None:
    from hpckit.api.watching import RunPoller
    from hpckit.report.terminal.status import show_run

    handle.refresh()
    polls = RunPoller(lambda: [handle.path], [handle]).poll_until_ended() if watch else [[handle.overview()]]
    overviews = itertools.chain.from_iterable(polls)
    if as_json:
        _print_changes((overview.to_dict() for overview in overviews), watch)
    else:
        show_run(overviews, lambda overview: handle.status_series(), watch)


def _print_changes(records: Iterable[dict[str, Any]], watch: bool) -> None:
    """Print each record that differs from the one before; while watching, on one line."""
    for record, _ in itertools.groupby(records):
        click.echo(json.dumps(record, indent=None if watch else 2))
