"""The commands `compare` and `scale`, which set runs side by side."""

import json
from typing import Any

import click

from hpckit.cli import completion
from hpckit.cli.check import where_option
from hpckit.cli.output import exit_with_verdict, follow_submission, json_option, print_json, strict_option
from hpckit.cli.submit import job_command, job_keys
from hpckit.model.errors import HpckitError
from hpckit.report.terminal.streams import pipe_may_close


@click.command()
@click.argument("a", shell_complete=completion.runs_and_logs)
@click.argument("b", shell_complete=completion.runs_and_logs)
@click.option(
    "--repeat",
    "repeats",
    metavar="RUN",
    multiple=True,
    shell_complete=completion.runs_and_logs,
    help="A run of A with another seed, or a sweep that has such runs. The tolerance then comes from their spread.",
)
@where_option
@click.option("--where-a", metavar="CONDITION", multiple=True, help="Like --where, for A alone.")
@click.option("--where-b", metavar="CONDITION", multiple=True, help="Like --where, for B alone.")
@click.option(
    "--metric",
    "metrics",
    metavar="NAME",
    multiple=True,
    help="A final metric whose means to compare between sweeps. Default: the held-out and expected ones.",
)
@click.option(
    "--within",
    metavar="DISTANCE",
    help="The largest difference of means that does not matter, like 0.01 or 2%. Default: that of `expect`, else 1%.",
)
@json_option
@strict_option
def compare(
    a: str,
    b: str,
    repeats: tuple[str, ...],
    where: tuple[str, ...],
    where_a: tuple[str, ...],
    where_b: tuple[str, ...],
    metrics: tuple[str, ...],
    within: str | None,
    as_json: bool,
    strict: bool,
) -> None:
    """Check whether B is the same experiment as A.

    \b
        hpckit compare RUN RUN
        hpckit compare SWEEP SWEEP
        hpckit compare SWEEP SWEEP --where-a params.lr=0.1 --where-b params.lr=0.2

    Of two runs, it compares the loss curves and lists what differed. Each may also be an existing log file, directory
    or quoted glob. Of two sweeps, it pairs the points by their values, and compares the means over the seeds.
    """
    from hpckit.api.comparison import Side, compare_sides
    from hpckit.report.check_result import CheckResult
    from hpckit.report.isolation import gathered_warnings
    from hpckit.report.terminal.findings import print_findings

    with gathered_warnings():
        sides = Side.of(a, [*where, *where_a]), Side.of(b, [*where, *where_b])
        comparison = compare_sides(*sides, repeats, metrics, within)
    if as_json:
        print_json(comparison.to_dict())
    else:
        about = "A is {}, B is {}".format(*comparison.names)
        with pipe_may_close():
            print_findings(CheckResult(comparison.findings), about, None, in_full=True)
    exit_with_verdict(comparison.verdict, strict)


@job_command
@click.option(
    "--weak/--strong",
    default=None,
    help="Grow the global batch with the ranks, or keep it. Default: strong if the job has a global_batch.",
)
@json_option
@strict_option
def scale(
    job: tuple[str, ...],
    words: list[str],
    site: str | None,
    run_dir: str | None,
    here: bool,
    weak: bool | None,
    as_json: bool,
    strict: bool,
    **options: Any,
) -> None:
    """Measure a job's speed-up and efficiency at several sizes.

    \b
        hpckit scale job.yaml --nodes 1,2,4
        hpckit scale RUN RUN...

    Give the sizes as a list in one of --nodes, --ranks and --ranks-per-node. Without sizes, it reads existing runs,
    sweeps or directories of runs.
    """
    from hpckit.api.scaling import draft_study, read_study
    from hpckit.api.submission import submit_draft
    from hpckit.report.export import export
    from hpckit.report.tables import scaling_table
    from hpckit.report.terminal.console import print_table
    from hpckit.report.terminal.findings import print_findings

    keys = job_keys(**options)
    if keys or words or site or run_dir or here or weak is not None:
        if len(job) > 1:
            raise HpckitError(f"expected one job file, not '{' '.join(job)}'. To read runs, give no other options.")
        sweep = submit_draft(draft_study(job[0] if job else None, words, site, run_dir, keys, here, weak))
        table, result = read_study([follow_submission(sweep).path])
    else:
        table, result = read_study(job or [None])
    if as_json:
        print_json({**result.to_dict(), "table": json.loads(export(table, "json"))})
    else:
        with pipe_may_close():
            print_table(scaling_table(table))
            print_findings(result, f"{len(table)} runs", None, in_full=True)
    exit_with_verdict(result.verdict, strict, table["state"])
