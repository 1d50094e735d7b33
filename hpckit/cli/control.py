"""The commands `logs`, `wait`, `cancel`, `resume` and `stacks`."""

import sys
from typing import TYPE_CHECKING

import click

from hpckit.cli import completion
from hpckit.cli.output import follow, give_verdict, json_option, print_json, print_submission, strict_option
from hpckit.model.errors import HpckitError
from hpckit.report.terminal.streams import for_stdout, print_message

if TYPE_CHECKING:
    from hpckit.api.run_handles import DirectoryHandle

_run_argument = click.argument("run", required=False, shell_complete=completion.runs)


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
@json_option
def resume(run: str | None, time: str | None, force: bool, as_json: bool) -> None:
    """Submit the next attempt of an ended run.

    Of a sweep, it resumes the points that did not complete.
    """
    if force and not run:
        raise HpckitError("--force may overwrite results, so it needs the run's name: hpckit resume RUN --force")
    handle = _open(run)
    handle.resume(time, force)
    print_submission(handle, as_json)


@click.command()
@_run_argument
@json_option
def stacks(run: str | None, as_json: bool) -> None:
    """Print each rank's Python stack.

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
