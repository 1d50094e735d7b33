"""Starts the next attempt of a run that has ended."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hpckit.api.waiting_for import awaited
from hpckit.launch.queues import place
from hpckit.launch.slurm_options import warning_signal
from hpckit.model.documents import Document, read_document
from hpckit.model.errors import HpckitError
from hpckit.model.job import validate_job
from hpckit.model.profiles import read_site
from hpckit.model.site import Site
from hpckit.model.status import Status
from hpckit.model.units import format_time, parse_time_s
from hpckit.schedulers import Extras
from hpckit.schedulers.slurm import allocation
from hpckit.schedulers.submitting import submit_run, submitting
from hpckit.schedulers.sweeps import submit_points
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

_REPEAT = "Put it back, or submit the job anew."


def resume(directory: RunDirectory, status: Status, time_limit: str | int | None, force: bool) -> None:
    plan = directory.plan
    if plan is None:
        raise HpckitError(f"{directory.short_path} was not submitted by hpckit. Start it again as you first did.")
    if not status.ended:
        raise HpckitError(f"{directory.short_path} is still {status.state}. Wait for it, or cancel it first.")
    if status.state == "completed" and not force:
        problem = f"{directory.short_path} has completed, and another attempt could overwrite its results."
        again = f"`hpckit resume {shlex.quote(directory.short_path)} --force`"
        raise HpckitError(f"{problem} Name the run that you mean; to run this one again all the same, use {again}.")
    if isinstance(directory, Point):
        resume_points(directory.sweep, [directory], time_limit)
        return
    _require_in_place(directory, plan.run_dir)
    note = directory.read(directory.submitting_file)
    if note and "scheduler" not in note and not directory.attempts() and not directory.submission():
        raise HpckitError(f"{directory.short_path} was not written to its end. Submit the job again.")
    _require_scripts(directory, [directory.script])
    if plan.here:
        allocation.describe(_recorded_site(directory))
    extras = replace(_with_time_limit(directory, directory, time_limit), after=_still_awaited(directory, [directory]))
    with _reopened([directory]), submitting(directory):
        submit_run(directory, plan, extras)


def resume_points(sweep: SweepDirectory, points: Sequence[Point], time_limit: str | int | None) -> None:
    plan = points[0].variant.plan
    _require_in_place(sweep, plan.run_dir if plan else str(sweep.path))
    shared = dict.fromkeys(point.variant.script for point in points)
    _require_scripts(sweep, [sweep.table_file, *shared, *filter(os.path.lexists, (point.script for point in points))])
    if plan and plan.here:
        allocation.describe(_recorded_site(sweep))
    after = _still_awaited(sweep, points)
    with _reopened(points), submitting(sweep):
        submit_points(
            sweep, points, lambda point: replace(_with_time_limit(point.variant, sweep, time_limit), after=after)
        )


def _still_awaited(directory: RunDirectory, runs: Sequence[RunDirectory]) -> list[RunDirectory]:
    """A run that has never started still has to wait for those that it was to follow."""
    if directory.plan is None or all(run.attempts() for run in runs):
        return []
    return awaited(directory.read(directory.after_file).get("runs", []), directory.plan)


def _require_scripts(directory: RunDirectory, scripts: Sequence[Path]) -> None:
    for file in (*scripts, *filter(os.path.lexists, directory.helpers())):
        directory.require_whole(file, _REPEAT)


def _recorded_site(directory: RunDirectory) -> Site:
    return read_site(directory.require_whole(directory.site_file, _REPEAT))


def _require_in_place(directory: RunDirectory, original: str) -> None:
    with contextlib.suppress(OSError):
        if directory.path.samefile(original):
            return
    raise HpckitError(f"this run was made as {original}, and its script writes there. Move it back to resume it.")


def _with_time_limit(directory: RunDirectory, with_site: RunDirectory, time_limit: str | int | None) -> Extras:
    """Another limit may need another partition or QOS."""
    if time_limit is None:
        return Extras()
    try:
        time_s = parse_time_s(str(time_limit))
    except ValueError as error:
        raise HpckitError(f"time: {error}") from error
    plan = directory.plan
    if plan is None or plan.scheduler == "local" or plan.here:
        return Extras(time_s=time_s)
    job = validate_job(read_document(with_site.require_whole(directory.job_file, _REPEAT)))
    site = _recorded_site(with_site)
    layout = {name: getattr(plan, name) for name in ("nodes", "ranks_per_node", "gpus_per_rank", "cpus_per_rank")}
    queue = place(job.model_copy(update={**layout, "time": time_s}), Document(), site).queue
    options = {"partition": queue.partition, "qos": queue.qos, "signal": warning_signal(time_s)}
    chosen = {name: value for name, value in options.items() if value and name not in job.sbatch | site.sbatch}
    return Extras(time_s=time_s, options={"time": format_time(time_s) if time_s else "0", **chosen})


@contextlib.contextmanager
def _reopened(directories: Sequence[RunDirectory]) -> Iterator[None]:
    """Marks the runs as waiting for a new attempt. If the body raises HpckitError, they are put back."""
    done: list[tuple[RunDirectory, bool, Status | None]] = []
    try:
        for directory in directories:
            attempt = directory.current_attempt()
            if attempt is not None:
                try:
                    attempt.resumed.touch(exist_ok=False)
                except FileExistsError:
                    raise HpckitError(f"{directory.short_path} has just been resumed. See `hpckit status`.") from None
            done.append((directory, attempt is not None, directory.outcome()))
            directory.forget_submission()
        yield
    except HpckitError:
        for directory, marked, outcome in done:
            if marked and (attempt := directory.latest_attempt()):
                attempt.resumed.unlink()
            elif outcome:
                directory.save_outcome(outcome)
        raise
