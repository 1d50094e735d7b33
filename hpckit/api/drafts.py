"""Plans a job for a site, without submitting it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hpckit.api.sites import resolve_site
from hpckit.launch.draft import Draft as Draft
from hpckit.launch.draft import PathLike as PathLike
from hpckit.launch.draft import make_draft, make_function_draft
from hpckit.launch.functions import Call
from hpckit.model.errors import HpckitError
from hpckit.model.site import Site
from hpckit.schedulers import get_scheduler


def draft(
    reference: PathLike | None,
    args: Sequence[object],
    site: PathLike | Site | None,
    run_dir: PathLike | None,
    keys: Mapping[str, Any],
    here: bool = False,
    grid: Mapping[str, Any] | None = None,
    current_code: bool = False,
) -> Draft:
    """Plan and render a job file, a command or a run to repeat. `make_draft` describes the arguments."""
    if isinstance(args, str):
        raise HpckitError("`args` is a list of words, like ['python', 'train.py']. For a line of bash, use `command`.")
    words = [str(word) for word in args]
    return make_draft(reference, words, lambda: _find_site(site, here), run_dir, keys, here, grid, current_code)


def draft_call(
    call: Call, site: PathLike | None, run_dir: PathLike | None, keys: Mapping[str, Any], here: bool
) -> tuple[Draft, Callable[[Path], None]]:
    """Plan a function job. Return the draft, and a callback that writes the pickled function."""
    return make_function_draft(call, _find_site(site, here), run_dir, keys, here)


def _find_site(reference: PathLike | Site | None, here: bool) -> Site:
    site = reference if isinstance(reference, Site) else resolve_site(reference)
    return get_scheduler(site.scheduler).describe_allocation(site) if here else site
