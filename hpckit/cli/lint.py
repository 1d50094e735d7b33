"""The commands `lint` and `import`, for sbatch scripts."""

import sys

import click

from hpckit.cli import completion
from hpckit.cli.output import exit_with_verdict, json_option, print_json, strict_option
from hpckit.report.terminal.streams import pipe_may_close, print_message


@click.command()
@click.argument("scripts", nargs=-1, required=True, metavar="SCRIPT...", shell_complete=completion.files)
@click.option(
    "--site", metavar="NAME|FILE", shell_complete=completion.sites, help="Also check against this site profile."
)
@json_option
@strict_option
def lint(scripts: tuple[str, ...], site: str | None, as_json: bool, strict: bool) -> None:
    """Find mistakes in sbatch scripts, without running them.

    A comment silences a finding on its line or the next: `# hpckit: ignore=RULE`
    """
    from hpckit.api import scripts as api
    from hpckit.report.terminal.lint import print_lint_findings

    result, errors = api.lint(scripts, site)
    for error in errors:
        print_message(f"error: {error}")
    if as_json:
        print_json(result.to_dict())
    elif result.findings:
        with pipe_may_close():
            print_lint_findings(result)
    if errors:
        sys.exit(2)
    exit_with_verdict(result.verdict, strict)


@click.command("import")
@click.argument("script", shell_complete=completion.files)
def import_(script: str) -> None:
    """Convert an sbatch script to a job file, and print it.

    The script is not run. Comments that start with CHECK need your judgement.
    """
    from hpckit.api import scripts as api

    click.echo(api.import_script(script), nl=False)
