"""Makes a draft: a job, a function or a sweep that is planned and rendered, but not yet submitted."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpckit.launch import sweeps
from hpckit.launch.code.snapshot import Snapshot
from hpckit.launch.functions import Call
from hpckit.launch.jobs import assemble_job
from hpckit.launch.plan import make_plan, warn_about_likely_mistakes
from hpckit.launch.rerun import Rerun
from hpckit.launch.script.render import Script
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError
from hpckit.model.job import Job
from hpckit.model.plan import Plan
from hpckit.model.site import Site
from hpckit.store.files import Record
from hpckit.store.lookup import new_run_path
from hpckit.store.sweep_directory import is_run, open_run

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Draft:
    job: Job
    site: Site
    plan: Plan  # for a sweep, its first variant's
    script: str  # for a sweep, its first point's
    sweep: sweeps.SweepPlan | None
    snapshot: Snapshot | None
    origin: Record | None  # for a run that repeats another
    job_file: Path | None
    user_chose_directory: bool  # so an earlier run may have been there


def make_draft(
    reference: PathLike | None,
    words: Sequence[str],
    find_site: Callable[[], Site],
    run_dir: PathLike | None,
    keys: Mapping[str, Any],
    here: bool = False,
    grid: Mapping[str, Any] | None = None,
    current_code: bool = False,
) -> Draft:
    """Plan and render a job file, a command or a run to repeat. The arguments are those of `hpckit.submit`.

    `grid` is the command line's sweep. `find_site` may ask a cluster, so it is called only once the job is valid.
    """
    rerun = None
    if reference is not None and is_run(Path(reference)):
        original = open_run(Path(reference))
        site = find_site()
        rerun = Rerun.of(original, site, words, keys, current_code)
        job, source = assemble_job(rerun.source, words, keys)
    else:
        job, source = assemble_job(reference, words, keys)
        site = find_site()
    path = _run_path(run_dir, job, site)
    snapshot = None
    if job.snapshot:
        snapshot = (rerun.snapshot(path) if rerun else None) or Snapshot.of(job.workdir or "", path)

    def plan_job(job: Job, source: Document, swept: sweeps.Swept | None = None) -> sweeps.Variant:
        if here and not (job.nodes or job.ranks):
            job = job.model_copy(update={"nodes": site.queues[0].max_nodes})
        plan = make_plan(job, source, site, path, here, snapshot, swept or ())
        script = Script(plan, source, swept)
        warn_about_likely_mistakes(job, source, plan)
        return sweeps.Variant(job, plan, script, script.text())

    def plan_variant(values: sweeps.Values, swept: sweeps.Swept) -> sweeps.Variant:
        shared = {key: value for key, value in keys.items() if key not in values and key.split(".")[0] != "sweep"}
        overrides = shared | values
        return plan_job(*assemble_job(rerun.source if rerun else reference, words, overrides), swept)

    if job.sweep is None and not grid:
        only = plan_job(job, source)
        job, plan, script, sweep = only.job, only.plan, only.script_text, None
    else:
        sweep = sweeps.plan_sweep(sweeps.expand(job, source, grid or {}, keys), plan_variant, job.max_parallel)
        plan, script = sweep.variants[0].plan, sweep.first_script()
    origin = rerun.manifest() if rerun else None
    return Draft(job, site, plan, script, sweep, snapshot, origin, source.path, run_dir is not None)


def make_function_draft(
    function: Callable[..., object],
    args: Sequence[object],
    site: Site,
    run_dir: PathLike | None,
    keys: Mapping[str, Any],
    here: bool,
) -> tuple[Draft, Callable[[Path], None]]:
    """Plan a function job. Return the draft, and a callback that writes the pickled function into the run directory."""
    keys = _gathered(_gathered(keys, "params"), "sweep")
    if not isinstance(params := keys.get("params", {}), Mapping):
        raise HpckitError(f"params: must be a mapping, like {{'lr': 0.1}}. Found {params!r:.60}.")
    call = Call(function, args, params)
    points = sweeps.expand_objects(keys["sweep"], Document()) if "sweep" in keys else []
    if any(given.get("command") is not None for given in (keys, *points)):
        raise HpckitError("a job is a function or a `command`, not both. Leave one out.")
    # The function gets its parameters as they are, and the plan and the tables get their text.
    overrides = {**keys, "params": {name: str(value) for name, value in params.items()} or None}
    overrides["name"] = keys.get("name") or call.name
    if "sweep" in keys:
        overrides["sweep"] = [
            {key: str(value) if key.startswith("params.") else value for key, value in point.items()}
            for point in points
        ]
    job, _ = assemble_job(None, [], {**overrides, "command": "true"})
    draft = make_draft(None, [], lambda: site, run_dir, {**overrides, "command": call.command(job, site)}, here)
    pickled = call.pickle([sweeps.params_of(point) for point in points], job)
    locate = draft.snapshot.locate if draft.snapshot else Path
    return draft, lambda path: call.write(path / "function", pickled, locate)


def _gathered(keys: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Move dotted keys such as `params.lr` into their section. As for a command, the later of two values wins."""
    gathered: dict[str, Any] = {}
    for key, value in keys.items():
        head, _, name = key.partition(".")
        entries = {name: value} if name else value
        if head != section:
            gathered[key] = value
        elif entries is not None and head not in gathered:
            gathered[head] = entries
        elif isinstance(entries, Mapping) and isinstance(gathered[head], Mapping):
            gathered[head] = {**gathered[head], **entries}
        elif entries is not None:
            raise HpckitError(f"{section}: must be a mapping, since keys like `{section}.NAME` are added to it.")
    return gathered


def _run_path(run_dir: PathLike | None, job: Job, site: Site) -> Path:
    if run_dir is not None:
        return Path(os.path.abspath(os.path.expanduser(run_dir)))
    path = new_run_path(job.name or "")
    if site.runs_dir is None:
        return path
    parent = os.path.expanduser(os.path.expandvars(site.runs_dir))
    if "$" in parent:
        raise HpckitError(
            f"profile {site.name}: runs_dir: a variable in {parent} is not set. Set it, or use --run-dir."
        )
    return Path(os.path.abspath(parent), path.name)
