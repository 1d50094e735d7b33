"""`logs`, `wait`, `cancel`, `resume` and `stacks`."""

import sys

import click

import hpckit
from hpckit.cli import completion
from hpckit.cli.output import announce, data_filter, follow, give_verdict, json_option, print_json, strict_option, tell
from hpckit.model.errors import HpckitError


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--rank", type=int, metavar="N", help="Only this rank's output, without labels.")
@click.option("--attempt", type=int, metavar="N", help="Counted from 0. Default: the latest.")
@click.option("--follow", "-f", "following", is_flag=True, help="Go on until the run ends.")
def logs(run: str | None, rank: int | None, attempt: int | None, following: bool) -> None:
    """Print what the ranks and the batch script wrote."""
    shown = data_filter()
    for line in hpckit.load(run).logs(rank, following, attempt):
        sys.stdout.buffer.write(shown(line.encode()))
        if following:
            sys.stdout.buffer.flush()
    sys.stdout.buffer.flush()


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@json_option
@strict_option
def wait(run: str | None, as_json: bool, strict: bool) -> None:
    """Follow a run until it ends, and check it."""
    loaded = hpckit.load(run)
    follow(loaded)
    give_verdict(loaded, as_json, strict)


@click.command()
@click.argument("run", shell_complete=completion.runs)
def cancel(run: str) -> None:
    """Stop a run. RUN cannot be left out."""
    loaded = hpckit.load(run)
    had_ended = loaded._overview().status.ended
    loaded.cancel()
    overview = loaded._overview()
    tell(f"{overview.short_path}: {'already ' if had_ended else ''}{overview.status.state}")


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--time", metavar="TIME", help="A new time limit. Default: the one that it was submitted with.")
@click.option("--force", is_flag=True, help="Also if RUN has completed. Its program may overwrite its results.")
@json_option
def resume(run: str | None, time: str | None, force: bool, as_json: bool) -> None:
    """Start the next attempt of an ended run, and return.

    Of a sweep, only the points that did not complete.
    """
    if force and not run:
        raise HpckitError("--force may overwrite results, so it needs the run's name: hpckit resume RUN --force")
    announce(hpckit.load(run).resume(time, force), as_json)


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@json_option
def stacks(run: str | None, as_json: bool) -> None:
    """Show where each rank stands in its Python.

    Of an ended run, the last stacks that it recorded.
    """
    from hpckit.report.terminal.findings import print_stacks

    groups = hpckit.load(run).stacks()
    if as_json:
        from dataclasses import asdict

        print_json({"stacks": [asdict(group) for group in groups]})
    else:
        print_stacks(groups)
