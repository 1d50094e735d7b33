"""`site list`, `site show`, `site detect` and `doctor`."""

import json
from pathlib import Path
from typing import Any

import click

from hpckit.cli import completion
from hpckit.cli.launching import job_keys, job_options
from hpckit.cli.output import announce, follow, give_verdict, json_option, output_option, print_json, strict_option


@click.group()
def site() -> None:
    """List, show and write site profiles."""


@site.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """List the profiles that --site can name."""
    from hpckit.api.sites import list_profiles

    profiles = list_profiles()
    if as_json:
        click.echo(json.dumps(profiles, indent=2))
        return
    width = max(len(profile["name"]) for profile in profiles)
    for profile in profiles:
        notes = " (this machine)" * profile["this_machine"] + " (untried)" * profile["untried"]
        click.echo(f"{profile['name']:<{width}}  {profile['description'].partition('. ')[0].rstrip('.')}{notes}")


@site.command()
@click.argument("name", required=False, metavar="[NAME|FILE]", shell_complete=completion.sites)
@json_option
def show(name: str | None, as_json: bool) -> None:
    """Print a profile with all that it inherits. Default: this machine's."""
    from hpckit.api.sites import resolve_site
    from hpckit.model.documents import to_yaml

    found = resolve_site(name)
    if as_json:
        print_json(found.model_dump(mode="json"))
        return
    if found.untried:
        click.echo("# This profile has never been run there. Prove it with `hpckit doctor`.")
    click.echo(to_yaml(found.model_dump(exclude_defaults=True)), nl=False)


@site.command()
@output_option
def detect(output: Path | None) -> None:
    """Write a commented profile for the Slurm cluster at hand."""
    from hpckit.api.sites import detect_profile
    from hpckit.store.output_file import OutputFile

    text = detect_profile()
    if output is None:
        click.echo(text, nl=False)
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        OutputFile(output, replaces=None).write(text.encode())


@click.command()
@job_options
@json_option
@strict_option
def doctor(
    site: str | None,
    run_dir: str | None,
    here: bool,
    settings: tuple[str, ...],
    as_json: bool,
    strict: bool,
    **flags: Any,
) -> None:
    """Prove a profile with a short job on two nodes.

    It tests the run directory, host names, the rendezvous, GPUs, an all-reduce and MPI.
    It asks for 10 minutes at most, and cannot use launcher per-node.
    """
    from hpckit.api import doctor

    run = doctor.start(site, run_dir, job_keys(settings, flags), here)
    announce(run, with_path=False)
    follow(run)
    give_verdict(run, as_json, strict, doctor.judge(run))
