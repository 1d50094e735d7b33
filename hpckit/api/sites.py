"""Finds the site for a job."""

import contextlib
import os
from pathlib import Path
from typing import Any

from hpckit.model.documents import to_yaml
from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.model.schema import SCHEDULERS
from hpckit.model.search_path import named_files
from hpckit.model.site import Site, read_site
from hpckit.schedulers import OutOfReachError, get_scheduler
from hpckit.store.output_file import OutputFile


def resolve_site(reference: str | os.PathLike[str] | None) -> Site:
    """Read a profile by name or path, or this machine's for None, and fill in what it leaves to the scheduler."""
    profiles = named_files("site_configs")
    if reference is None:
        return _site_of_this_machine(profiles)
    word = os.fspath(reference)
    path = profiles.get(word) or (Path(word) if os.path.isfile(word) else profiles.get(word.lower()))
    if path is None:
        raise HpckitError(f"unknown site '{word}'. {suggest(word, profiles)} A path to a profile works too.")
    return _discovered(read_site(path))


def readable_profiles() -> dict[str, tuple[Path, Site]]:
    """Read all profiles by name, in the order of the search path. An invalid one is skipped with a warning."""
    found = {}
    for name, path in named_files("site_configs").items():
        try:
            found[name] = path, read_site(path)
        except HpckitError as error:
            warn(f"skipping invalid site profile: {error}")
    return found


def list_profiles() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "description": site.description,
            "untried": site.untried,
            "this_machine": site.recognise.this_machine(),
            "file": str(path),
        }
        for name, (path, site) in sorted(readable_profiles().items())
    ]


def detect_profile() -> str:
    """Survey the Slurm cluster at hand, and return the text of a profile for it."""
    from hpckit.schedulers.slurm.survey import write_profile

    return write_profile()


def save_profile(text: str, path: Path) -> None:
    """Write a profile to a file that is new or empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    OutputFile(path, replaces=None).write(text.encode())


def profile_as_yaml(site: Site) -> str:
    """Return a profile with all that it inherits, leaving out keys that have their defaults."""
    return to_yaml(site.model_dump(exclude_defaults=True))


def _site_of_this_machine(profiles: dict[str, Path]) -> Site:
    known = [(path, site) for path, site in readable_profiles().values() if site.recognise.this_machine()]
    matches = [site for path, site in known if path.parent == known[0][0].parent]
    if len(matches) > 1:
        names = ", ".join(site.name for site in matches)
        raise HpckitError(f"several profiles recognise this machine: {names}. Choose one with --site.")
    if matches:
        return _discovered(matches[0])
    # Each scheduler has a profile of its own name. A cluster that is merely down raises: a login node is no laptop.
    *preferred, last = SCHEDULERS
    for name in preferred:
        with contextlib.suppress(OutOfReachError):
            return _discovered(read_site(profiles[name]))
    return _discovered(read_site(profiles[last]))


def _discovered(site: Site) -> Site:
    return get_scheduler(site.scheduler).describe(site) if site.discover else site
