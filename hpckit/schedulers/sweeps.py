"""Submits the points of a sweep: as Slurm arrays, or to one local supervisor."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from hpckit.model.errors import HpckitError
from hpckit.schedulers import Extras, local
from hpckit.schedulers.slurm import allocation
from hpckit.schedulers.slurm import scheduler as slurm
from hpckit.schedulers.slurm.commands import call
from hpckit.schedulers.slurm.environment import unwanted_variables
from hpckit.schedulers.submitting import submit_once
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

_USUAL_PARALLEL = 256
_USUAL_ARRAY_SIZE = 1001
_LONGEST_ARRAY = 10_000  # the points' numbers are arguments of the script


def submit_points(sweep: SweepDirectory, points: Sequence[Point], extras_for: Callable[[Point], Extras]) -> None:
    """All of them, or none."""
    plan, numbers = points[0].plan, [point.number for point in points]
    if plan and (plan.scheduler == "local" or plan.here):
        unwanted = allocation.not_of_the_allocation() if plan.here else unwanted_variables()
        start = partial(local.start_supervisor, sweep, unwanted, extras_for(points[0]), numbers)
        submit_once(sweep, "local", start, points)
        return
    limit, size = sweep.max_parallel or _USUAL_PARALLEL, _array_size()
    before, jobs = sweep.submission(), list[Record]()
    # Slurm limits only one array at a time, so where that is not enough, each waits for an earlier one.
    distance = (1 if size else limit) if len(points) > limit else len(points)
    try:
        for batch in _batches(points, size or 1):
            variant, extras, numbers = batch[0].variant, extras_for(batch[0]), [point.number for point in batch]
            turn = f"afterany:{jobs[-distance]['job_id']}" if len(jobs) >= distance else ""
            options = [f"--array=0-{len(batch) - 1}%{limit}"] * bool(size) + slurm.dependency(extras.after, turn)
            options += slurm.log_option(sweep.path, "slurm-%A_%a.out" if size else "slurm-%j.out")
            start = partial(_submit_batch, variant, extras, options, [*sweep.script_arguments, *map(str, numbers)])
            jobs.append(submit_once(sweep, "slurm", start, batch, as_array=bool(size)))
    except (HpckitError, OSError):
        if jobs:
            with contextlib.suppress(HpckitError):
                slurm.cancel(jobs)
            sweep.write(sweep.submission_file, batches=before.get("batches", []))
        raise


def _submit_batch(variant: RunDirectory, extras: Extras, options: list[str], arguments: list[str]) -> Record:
    from hpckit.schedulers.slurm.sbatch import submit_script

    directives = variant.plan.sbatch if variant.plan else {}
    job_id = submit_script(variant.script, directives, extras.options, options, arguments)
    return {"job_id": job_id, "workdir": str(variant.path)}


def _batches(points: Sequence[Point], size: int) -> Iterator[list[Point]]:
    """Points that ask Slurm for the same."""
    alike: dict[object, list[Point]] = {}
    for point in points:
        plan = point.variant.plan
        alike.setdefault(plan and tuple(plan.sbatch.items()), []).append(point)
    for group in alike.values():
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _array_size() -> int:
    """0 where the cluster has no arrays."""
    try:
        config = call("scontrol", "show", "config")
    except HpckitError:
        return _USUAL_ARRAY_SIZE
    limits = re.findall(r"(?:^MaxArraySize\s*= |max_array_tasks=)(\d+)", config, re.MULTILINE)
    return min(_LONGEST_ARRAY, *map(int, limits or [_USUAL_ARRAY_SIZE]))
