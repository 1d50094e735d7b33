"""Submits a job exactly once, although the client may be killed and the controller may not answer.

A note in the run says who is submitting, and what. Whoever finds that note without its writer looks for the job.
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
from hpckit.schedulers import Extras, UnansweredError, get_scheduler
from hpckit.schedulers.slurm import allocation
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

LONGEST_SUBMISSION_S = 600
_LOOKS, _BETWEEN_LOOKS_S = 3, 2
_JOBS_REMEMBERED = 100


class _UndecidedError(Exception):
    """The scheduler may have the job, and cannot be asked."""


@contextlib.contextmanager
def submitting(directory: RunDirectory) -> Iterator[None]:
    """Around all submissions for one run or sweep."""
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


def refuse_a_folder_in_use(folder: Path, plan: Plan) -> None:
    """A job that is running goes on writing to its run's path, also after that was removed."""
    if os.path.lexists(folder / "run.json"):  # which is refused as not empty
        return
    running = []
    with contextlib.suppress(HpckitError):  # submitting meets the same silence, and reports it
        running = get_scheduler("local" if plan.here else plan.scheduler).running_in(folder)
    if running:
        problem = f"job {running[0]}, of a run that was in {folder}, is still running and would write there."
        raise HpckitError(f"{problem} Stop it with `scancel` or `kill`, or choose another --run-dir.")


def submit_run(directory: RunDirectory, plan: Plan, extras: Extras) -> None:
    scheduler = "local" if plan.here else plan.scheduler
    submit = (allocation if plan.here else get_scheduler(scheduler)).submit
    submit_once(directory, scheduler, lambda: submit(directory, extras))


def submit_once(
    directory: RunDirectory,
    scheduler: str,
    start: Callable[[], Record],
    points: Sequence[Point] = (),
    as_array: bool = False,
) -> Record:
    """Calls `start`, and records the job that it returns; of a sweep, as that of `points`."""
    known = [job["job_id"] for job in directory.scheduler_jobs()] if points else sorted(directory.job_ids())
    batch = {"points": [point.number for point in points], "array": as_array} if points else {}
    directory.note_submitter(scheduler=scheduler, known=known[:_JOBS_REMEMBERED], **batch)
    note = directory.read(directory.submitting_file)
    try:
        job = {**start(), "scheduler": scheduler}
    except UnansweredError as error:
        job = _after_silence(directory, note, error)
    try:
        _record(directory, job, note)
    except OSError:
        with contextlib.suppress(HpckitError):
            get_scheduler(scheduler).cancel([job])
        raise
    return job


def recover(directory: RunDirectory) -> bool:
    """Records the job of a submitter that has gone, if there is one. True if no other job is going to come.

    Raises HpckitError if the scheduler does not answer.
    """
    note = directory.read(directory.submitting_file)
    if not note or _still_at_work(note, _workdir(directory, note)):
        return False
    if "scheduler" in note and (job := _find(directory, note)):
        try:
            _record(directory, job, note)
            directory.note_submitter(pid=None)  # of a sweep, later points may still lack a job
        except OSError:  # someone else's run
            return False
    return True


def _after_silence(directory: RunDirectory, note: Record, silence: UnansweredError) -> Record:
    """A busy controller may get to the request a moment after it has answered another."""
    answers = 0
    for _ in range(_LOOKS):
        with contextlib.suppress(HpckitError):
            if job := _find(directory, note):
                return job
            answers += 1
        if answers > 1:
            raise silence
        time.sleep(_BETWEEN_LOOKS_S)
    raise _UndecidedError("Slurm does not answer, and may or may not have taken the job.")


def _find(directory: RunDirectory, note: Record) -> Record | None:
    jobs = get_scheduler(note["scheduler"]).find(_workdir(directory, note), note["time"])
    known = {job_id.partition("_")[0] for job_id in note.get("known", ())}
    return next(({**job, "scheduler": note["scheduler"]} for job in jobs if job["job_id"] not in known), None)


def _workdir(directory: RunDirectory, note: Record) -> Path:
    """Slurm starts a script in that script's folder."""
    if isinstance(directory, SweepDirectory) and note.get("scheduler") == "slurm":
        for number in note.get("points", [])[:1]:
            return directory.points[int(number) % len(directory.points)].variant.path
    return directory.path


def _record(directory: RunDirectory, job: Record, note: Record) -> None:
    if isinstance(directory, SweepDirectory):
        directory.record_submission(job, note.get("points", ()), bool(note.get("array")))
    else:
        directory.write(directory.submission_file, time=time.time(), **job)


def _still_at_work(note: Record, workdir: Path) -> bool:
    if note["host"] != socket.gethostname():
        return note["pid"] is not None and time.time() - note["time"] < LONGEST_SUBMISSION_S
    with contextlib.suppress(psutil.Error):
        submitter = psutil.Process(note["pid"]) if note["pid"] else None
        if submitter and submitter.status() != psutil.STATUS_ZOMBIE and submitter.create_time() <= note["time"] + 2:
            return True
    # sbatch outlives a client that is killed.
    commands = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    return "scheduler" in note and any(f"--chdir={workdir}" in command for command in commands)
