"""A job, a function or a sweep, planned and rendered but not yet submitted."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpckit.api.sites import resolve_site
from hpckit.launch import sweeps
from hpckit.launch.advice import warn_about_likely_slips
from hpckit.launch.functions import Call
from hpckit.launch.jobs import assemble_job
from hpckit.launch.planning import make_plan
from hpckit.launch.repeating import Repeat
from hpckit.launch.script import render_script
from hpckit.launch.snapshot import Snapshot
from hpckit.launch.sweep_files import SweepPlan, Variant
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError, warn
from hpckit.model.job import Job
from hpckit.model.limits import MAX_VARIANTS
from hpckit.model.plan import Plan
from hpckit.model.site import Site
from hpckit.schedulers.slurm import allocation
from hpckit.store.files import Record
from hpckit.store.lookup import new_run_path
from hpckit.store.sweep_directory import is_run, open_run

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Draft:
    job: Job
    site: Site
    plan: Plan  # of a sweep, its first variant's
    script: str
    sweep: SweepPlan | None = None
    snapshot: Snapshot | None = None
    origin: Record | None = None  # of a run that repeats another
    job_file: Path | None = None
    chosen_folder: bool = False  # by the user, so that an earlier run may have been there


def draft(
    reference: PathLike | None,
    args: Sequence[object],
    site_reference: PathLike | Site | None,
    run_dir: PathLike | None,
    keys: Mapping[str, Any],
    here: bool = False,
    grid: Mapping[str, Any] | None = None,
    current_code: bool = False,
) -> Draft:
    if isinstance(args, str):
        raise HpckitError("`args` is a list of words, like ['python', 'train.py']. For a line of bash, use `command`.")
    words = [str(word) for word in args]
    original = open_run(Path(reference)) if reference is not None and is_run(Path(reference)) else None
    if original is None:
        job, source = assemble_job(reference, words, keys)  # its faults are told before a cluster is asked
    site = site_reference if isinstance(site_reference, Site) else resolve_site(site_reference)
    site = allocation.describe(site) if here else site
    repeat = Repeat.of(original, site, words, keys, current_code) if original else None
    if repeat:
        job, source = assemble_job(repeat.source, words, keys)
    path = _run_path(run_dir, job, site)
    snapshot = (repeat and repeat.snapshot(path)) or Snapshot.of(job.workdir or "", path) if job.snapshot else None
    origin = repeat.manifest() if repeat else None

    def planned(job: Job, source: Document, varying: Mapping[str, Sequence[str]] | None = None) -> Variant:
        if here and not (job.nodes or job.ranks):
            job = job.model_copy(update={"nodes": site.queues[0].max_nodes})
        plan = make_plan(job, source, site, path, here, snapshot, varying)
        warn_about_likely_slips(job, source, plan)
        return Variant(job, plan, render_script(plan))

    if job.sweep is None and not grid:
        only = planned(job, source)
        return Draft(only.job, site, only.plan, only.script, None, snapshot, origin, source.path, run_dir is not None)
    points = sweeps.expand(job, source, grid or {}, _fixed(keys))

    def variant(values: sweeps.Values, varying: Mapping[str, Sequence[str]]) -> Variant:
        return planned(
            *assemble_job(repeat.source if repeat else reference, words, {**keys, "sweep": None, **values}), varying
        )

    sweep = _plan_sweep(points, variant, job.max_parallel)
    return Draft(
        job,
        site,
        sweep.variants[0].plan,
        sweep.first_script(),
        sweep,
        snapshot,
        origin,
        source.path,
        run_dir is not None,
    )


def draft_call(
    call: Call, site_reference: PathLike | None, run_dir: PathLike | None, keys: Mapping[str, Any], here: bool
) -> tuple[Draft, Callable[[Path], None]]:
    """With what writes the function into the run directory."""
    if "command" in keys:
        raise HpckitError("a job is a function or a `command`, not both. Leave one out.")
    points = sweeps.with_objects(keys["sweep"], Document()) if keys.get("sweep") is not None else []
    # The function gets its parameters as they are, and the tables get their text.
    in_text = [
        {key: str(value) if key.startswith("params.") else value for key, value in each.items()} for each in points
    ]
    params = {name: str(value) for name, value in call.params.items()}
    site, named = resolve_site(site_reference), {"name": call.name, **keys, "params": params or None}
    named |= {"sweep": in_text} if "sweep" in keys and keys["sweep"] is not None else {}
    job, _ = assemble_job(None, [], {**named, "command": "true"})
    made = draft(None, [], site, run_dir, {**named, "command": call.command(job, site)}, here)
    packed = call.pack([sweeps.params_of(point) for point in points])
    locate = made.snapshot.locate if made.snapshot else Path
    return made, lambda folder: call.write(folder / "function", packed, locate)


def _plan_sweep(
    points: list[sweeps.Values],
    plan_variant: Callable[[sweeps.Values, Mapping[str, Sequence[str]]], Variant],
    max_parallel: int | None,
) -> SweepPlan:
    groups: dict[str, list[int]] = {}
    for number, values in enumerate(points):
        shared = {key: None if key.startswith("params.") else value for key, value in values.items()}
        groups.setdefault(json.dumps(shared, sort_keys=True), []).append(number)
    if len(groups) > MAX_VARIANTS:
        problem = f"{len(groups):,} points differ in more than their `params`, and the limit is {MAX_VARIANTS:,}."
        raise HpckitError(f"sweep: {problem} Sweep parameters, and use them with {{{{ }}}}.")
    variants, variant_of = list[Variant](), dict[int, int]()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for numbers in groups.values():
            first = points[numbers[0]]
            varying = {
                name: [points[number][f"params.{name}"] for number in numbers] for name in sweeps.params_of(first)
            }
            variant_of |= dict.fromkeys(numbers, len(variants))
            try:
                variants.append(plan_variant(first, varying))
            except HpckitError as error:
                raise HpckitError(f"sweep, point {numbers[0]} ({sweeps.describe(first)}): {error}") from error
    for message in dict.fromkeys(str(each.message) for each in caught):
        warn(message)
    return SweepPlan(variants, [(variant_of[number], values) for number, values in enumerate(points)], max_parallel)


def _fixed(keys: Mapping[str, Any]) -> list[str]:
    nested = [f"{key}.{name}" for key, value in keys.items() if isinstance(value, Mapping) for name in value]
    return [*(key for key, value in keys.items() if value is not None), *nested]


def _run_path(run_dir: PathLike | None, job: Job, site: Site) -> Path:
    if run_dir is not None:
        return Path(os.path.abspath(os.path.expanduser(run_dir)))
    path = new_run_path(job.name or "")
    if site.runs_dir is None:
        return path
    folder = os.path.expanduser(os.path.expandvars(site.runs_dir))
    if "$" in folder:
        raise HpckitError(
            f"profile {site.name}: runs_dir: a variable in {folder} is not set. Set it, or use --run-dir."
        )
    return Path(os.path.abspath(folder), path.name)
