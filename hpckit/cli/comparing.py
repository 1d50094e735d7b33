"""`compare`."""

import sys

import click

import hpckit
from hpckit.cli import completion
from hpckit.cli.output import json_option, print_json, strict_option


@click.command()
@click.argument("a", shell_complete=completion.runs_and_logs)
@click.argument("b", shell_complete=completion.runs_and_logs)
@click.option(
    "--repeat",
    "repeats",
    metavar="RUN",
    multiple=True,
    shell_complete=completion.runs_and_logs,
    help="A with another seed, or a sweep of such runs. The tolerance then comes from their spread.",
)
@json_option
@strict_option
def compare(a: str, b: str, repeats: tuple[str, ...], as_json: bool, strict: bool) -> None:
    """Say whether B is the same experiment as A, and what differed.

    Each is a run, or anyone's log file, folder or quoted glob.
    """
    from hpckit.report.terminal.findings import print_findings

    comparison = hpckit.compare(a, b, repeats)
    if as_json:
        print_json(comparison.to_dict())
    else:
        print_findings(comparison._result, "A is {}, B is {}".format(*comparison.names), None, in_full=True)
    sys.exit(int(comparison.verdict == "fail" or (strict and comparison.verdict != "pass")))
