"""The commands `site list`, `site show`, `site detect` and `doctor`."""

from pathlib import Path
from typing import Any

import click

from hpckit.cli import completion
from hpckit.cli.output import follow_submission, give_verdict, json_option, output_option, print_json, strict_option
from hpckit.cli.submit import job_keys, job_options


@click.group()
def site() -> None:
    """List, show and write site profiles."""


@site.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """List the profiles that --site can name."""
    from hpckit.api.sites import list_profiles
    from hpckit.report.tables import sites_table
    from hpckit.report.terminal.console import print_table

    if as_json:
        print_json(list_profiles())
    else:
        print_table(sites_table(list_profiles()))


@site.command()
@click.argument("name", required=False, metavar="[NAME|FILE]", shell_complete=completion.sites)
@json_option
def show(name: str | None, as_json: bool) -> None:
    """Print a profile with all that it inherits. Default: this machine's."""
    from hpckit.api.sites import profile_as_yaml, resolve_site

    found = resolve_site(name)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    if found.untried:
        click.echo("# This profile has never been run there. Test it with `hpckit doctor`.")
    click.echo(profile_as_yaml(found), nl=False)


@site.command()
@output_option
def detect(output: Path | None) -> None:
    """Write a commented profile for this cluster."""
    from hpckit.api.sites import detect_profile, save_profile

    text = detect_profile()
    if output is None:
        click.echo(text, nl=False)
    else:
        save_profile(text, output)


@click.command()
@job_options
@json_option
@strict_option
def doctor(site: str | None, run_dir: str | None, here: bool, as_json: bool, strict: bool, **options: Any) -> None:
    """Test a site profile with a short job on two nodes.

    It tests the run directory, host names, the rendezvous, GPUs, an all-reduce and MPI.
    It asks for 10 minutes at most, and cannot use launcher per-node.
    """
    from hpckit.api import doctor

    run = doctor.start(site, run_dir, job_keys(**options), here)
    handle = follow_submission(run)
    give_verdict(handle, as_json, strict, instead=doctor.judge(run))
