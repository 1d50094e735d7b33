"""`scale`."""

import json
import sys
from typing import Any

import click

from hpckit.cli.launching import job_command, job_keys
from hpckit.cli.output import announce, follow, json_option, pipe_may_close, print_json, strict_option
from hpckit.model.errors import HpckitError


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
    settings: tuple[str, ...],
    weak: bool | None,
    as_json: bool,
    strict: bool,
    **flags: Any,
) -> None:
    """Run a job at several sizes, and give its speed-up and efficiency.

    \b
        hpckit scale job.yaml --nodes 1,2,4
        hpckit scale RUN RUN...

    The sizes are a list in one of --nodes, --ranks and --ranks-per-node. Without sizes it reads runs,
    sweeps or folders of runs that exist.
    """
    from hpckit.api import scaling
    from hpckit.api.submission import submit_draft
    from hpckit.report.export import export
    from hpckit.report.terminal.findings import print_findings

    keys, runs = job_keys(settings, flags), list[Any](job or [None])
    if keys or words:
        if len(job) > 1:
            raise HpckitError(f"expected one job file, not '{' '.join(job)}'. To read runs, give no other options.")
        sweep = submit_draft(scaling.draft_study(job[0] if job else None, words, site, run_dir, keys, here, weak))
        announce(sweep, with_path=False)
        follow(sweep)
        runs = [sweep]
    table, result = scaling.read_study(runs)
    if as_json:
        print_json({**result.to_dict(), "table": json.loads(export(table, "json"))})
    else:
        formats: Any = {
            "global_samples_per_s": "{:,.1f}".format,
            "speedup": "{:.2f}".format,
            "efficiency": "{:.0%}".format,
        }
        with pipe_may_close():
            click.echo(table.to_string(index=False, formatters=formats, na_rep="-").replace("<NA>", "   -"))
            print_findings(result, f"{len(table)} runs", None, in_full=True)
    stopped_short = table["state"].isin(("failed", "timeout", "cancelled")).any()
    sys.exit(int(stopped_short or result.verdict == "fail" or (strict and result.verdict != "pass")))
