"""Submits and stops the jobs of runs, on any scheduler.

A job is submitted exactly once, even if the client is killed or the controller does not answer: submitting.json says
who is submitting what, and whoever finds that file after its writer has gone looks for the job.
"""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from hpckit.model.errors import HpckitError, warn
from hpckit.model.plan import Plan
from hpckit.model.schema import SCHEDULERS
from hpckit.model.status import Status
from hpckit.model.units import wait_s
from hpckit.schedulers import CANCEL_WAIT_S, Batch, Extras, UnansweredError, get_scheduler
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

SUBMISSION_TIMEOUT_S = 600
_MAX_SEARCHES = 3
_MAX_KNOWN_JOBS = 100


class _UndecidedError(Exception):
    """The scheduler may have the job, and cannot be asked."""


@contextlib.contextmanager
def submitting(directory: RunDirectory) -> Iterator[None]:
    """Mark a run or a sweep as being submitted by this process, for the duration of the block."""
    directory.note_submitter()
    try:
        yield
    except HpckitError:
        directory.submitting_file.unlink(missing_ok=True)
        raise
    except BaseException as error:
        with contextlib.suppress(OSError):  # in a notebook this process lives on, and nobody should wait for it
            directory.write(directory.submitting_file, **{**directory.read(directory.submitting_file), "pid": None})
        if not isinstance(error, _UndecidedError):
            raise
        warn(
            f"{error} The run is kept: `hpckit wait {directory.short_path}` finds its job, or says that there is none."
        )
    else:
        directory.submitting_file.unlink(missing_ok=True)


def refuse_directory_in_use(plan: Plan) -> None:
    """Refuse the path of a removed run whose job is still running, and would write into the new run."""
    path = Path(plan.run_dir)
    if os.path.lexists(path / "run.json"):  # refused later, as not empty
        return
    running = []
    with contextlib.suppress(HpckitError):  # submitting will meet the same failure, and report it
        running = get_scheduler(plan.submitted_to).running_in(path)
    if running:
        problem = f"job {running[0]}, of a run that was in {path}, is still running and would write there."
        raise HpckitError(f"{problem} Stop it with `scancel` or `kill`, or choose another --run-dir.")


def submit_runs(runs: Sequence[RunDirectory], extras_for: Callable[[RunDirectory], Extras]) -> None:
    """Submit a run, or points of one sweep: all of them or none. Call it inside `submitting`."""
    directory, plan = runs[0].whole, runs[0].plan
    if plan is None:
        raise HpckitError(f"{runs[0].plan_source} is missing or damaged. Submit the job again.")
    scheduler = get_scheduler(plan.submitted_to)
    earlier_batches = directory.submission().get("batches", [])
    jobs: list[Record] = []
    try:
        for batch in scheduler.batches(runs, extras_for(runs[0])):
            follows = None if batch.follows is None else jobs[batch.follows]
            jobs.append(_submit_once(plan.submitted_to, batch, extras_for(batch.runs[0]), follows))
    except (HpckitError, OSError):
        if jobs:  # only a sweep has several
            with contextlib.suppress(HpckitError):
                scheduler.cancel(jobs)
            directory.write(directory.submission_file, batches=earlier_batches)
        raise


def stop_jobs(directory: RunDirectory, runs: Sequence[RunDirectory]) -> None:
    """Stop the jobs of the live `runs` of `directory` (a run, a point or a sweep), and wait briefly for them to end."""
    jobs: dict[str, Record] = {}
    supervised: set[RunDirectory] = set()
    for run in runs:
        for job in run.scheduler_jobs():
            if SCHEDULERS[job["scheduler"]].supervised and "run_dir" in job:
                supervised.add(run)
                if isinstance(directory, Point):  # its supervisor also runs the other points
                    continue
            # Cancel whole batches, so that no point starts while another is being cancelled.
            if isinstance(directory, SweepDirectory) and job["job_id"] == run.submission().get("job_id"):
                job = directory.batch_of(run) or job
            jobs[job["job_id"]] = job
    for name in {job["scheduler"] for job in jobs.values()}:
        get_scheduler(name).cancel([job for job in jobs.values() if job["scheduler"] == name])
    for run in supervised:
        if run.outcome() is None or not isinstance(directory, SweepDirectory):
            run.save_outcome(Status("cancelled", code="cancelled"))  # a supervisor that lives on watches for this
    deadline = time.monotonic() + wait_s("HPCKIT_CANCEL_WAIT_S", CANCEL_WAIT_S)
    for run in runs:
        attempt = run.current_attempt()
        already_ended = run in supervised and not isinstance(directory, Point)
        while attempt and not already_ended and "end" not in attempt.batch_events() and time.monotonic() < deadline:
            time.sleep(0.1)


def recover_submission(directory: RunDirectory) -> bool:
    """Record the job of a submitter that has gone, if there is one. Return True if no further job will come.

    Raises HpckitError if the scheduler does not answer.
    """
    note = directory.read(directory.submitting_file)
    if not note or _is_still_submitting(directory, note):
        return False
    job = _find_job(directory, note) if "scheduler" in note else None
    if job:
        try:
            _record_job(directory, job, note)
            directory.note_submitter(pid=None)  # later points of a sweep may still lack a job
        except OSError:  # someone else's run
            return False
    return True


def _submit_once(scheduler: str, batch: Batch, extras: Extras, follows: Record | None) -> Record:
    directory = batch.runs[0].whole
    if isinstance(directory, SweepDirectory):
        known = [job["job_id"] for job in directory.scheduler_jobs()]
        points = {"points": [run.number for run in batch.runs if isinstance(run, Point)], "array": batch.is_array}
    else:
        known, points = sorted(directory.job_ids()), {}
    directory.note_submitter(scheduler=scheduler, known=known[:_MAX_KNOWN_JOBS], **points)
    note = directory.read(directory.submitting_file)
    try:
        job = {**get_scheduler(scheduler).submit(batch, extras, follows), "scheduler": scheduler}
    except UnansweredError as error:
        job = _find_unanswered_job(directory, note, error)
    try:
        _record_job(directory, job, note)
    except OSError:
        with contextlib.suppress(HpckitError):
            get_scheduler(scheduler).cancel([job])
        raise
    return job


def _find_unanswered_job(directory: RunDirectory, note: Record, error: UnansweredError) -> Record:
    """Look for the job more than once: a busy controller may handle the request after it has answered a later one."""
    empty_answers = 0
    for _ in range(_MAX_SEARCHES):
        with contextlib.suppress(HpckitError):
            if job := _find_job(directory, note):
                return job
            empty_answers += 1
        if empty_answers > 1:
            raise error
        time.sleep(wait_s("HPCKIT_SUBMIT_RETRY_S", 2))
    name = note["scheduler"].capitalize()
    raise _UndecidedError(f"{name} does not answer, and may or may not have taken the job.")


def _find_job(directory: RunDirectory, note: Record) -> Record | None:
    job = get_scheduler(note["scheduler"]).find(_first_run(directory, note), note["time"], note.get("known", ()))
    return {**job, "scheduler": note["scheduler"]} if job else None


def _first_run(directory: RunDirectory, note: Record) -> RunDirectory:
    """Return the first run of the batch that was being submitted."""
    if isinstance(directory, SweepDirectory) and note.get("points"):
        return directory.points[int(note["points"][0]) % len(directory.points)]
    return directory


def _record_job(directory: RunDirectory, job: Record, note: Record) -> None:
    if isinstance(directory, SweepDirectory):
        directory.record_submission(job, note.get("points", ()), bool(note.get("array")))
    else:
        directory.write(directory.submission_file, time=time.time(), **job)


def _is_still_submitting(directory: RunDirectory, note: Record) -> bool:
    if note["host"] != socket.gethostname():
        return note["pid"] is not None and time.time() - note["time"] < SUBMISSION_TIMEOUT_S
    if note["pid"] and is_same_process(note["pid"], note["time"]):
        return True
    return "scheduler" in note and get_scheduler(note["scheduler"]).is_submitting(_first_run(directory, note))


def is_same_process(pid: int, seen_at: float) -> bool:
    """Tell whether the process that had this pid at that time is alive. Pids are reused, above all in containers."""
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= seen_at + 2
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
