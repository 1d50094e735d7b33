"""Tells where runs stand: from their files where those settle it, else from the scheduler, asked rarely."""

import contextlib
import math
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.status import STOPPED, Status
from hpckit.schedulers import NotItsJobError, OutOfReachError, get_scheduler
from hpckit.schedulers.recorded import ask_slurm, recorded_status
from hpckit.schedulers.slurm import scheduler as slurm
from hpckit.schedulers.submitting import LONGEST_SUBMISSION_S, recover
from hpckit.store.files import Record, read_tail, write_atomically
from hpckit.store.records import read_events
from hpckit.store.run_directory import Attempt, RunDirectory

_DEFAULT_POLL_INTERVAL_S = 30
_LONGEST_ACCOUNTING_LAG_S = 3600
_SLURM_NOTICE = re.compile(rb"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+( DUE TO TIME LIMIT)? \*\*\*\s*\Z")


class Monitor:
    """Follows one run."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self.out_of_reach: OutOfReachError | None = None
        self._asked_at = self._accounted_at = -math.inf
        self._answer: Status | None = None
        self._about: Attempt | None = None  # the attempt that was current when we asked
        self._gets_no_job = False

    def status(self) -> Status:
        return statuses([self])[0]

    def last_known(self) -> Status:
        """Without a question to the scheduler."""
        return _settled(self.directory) or self._best_guess()

    @property
    def poll_interval_s(self) -> float:
        plan = self.directory.plan
        return plan.poll_interval_s if plan else _DEFAULT_POLL_INTERVAL_S

    def _due(self, last: float) -> bool:
        return time.monotonic() - last >= self.poll_interval_s

    def _take_answers(self, answers: list[Status | None], about: Attempt | None) -> None:
        """For the run's job, and for one queued to follow it."""
        answer = next((each for each in answers if each and not each.ended), None) or answers[0]
        if answer and answer is not answers[0]:
            answer = Status("pending", answer.reason, answer.code)  # until its attempt shows
        if answer and answer.state == "completed" and not self.directory.is_in_place:
            answer = Status("failed", "it was moved or copied before it ended, and lacks the rest", "moved")
        notice = _slurm_notice(self.directory) if about else None
        forgotten = Status("failed", "the scheduler no longer knows the job", "forgotten")
        self._answer, self._about = answer or notice or _by_the_ranks(self.directory, about) or forgotten, about
        # What the job wrote while we were asking comes first. An unknown job may be another cluster's.
        if answer and answer.ended and about == self.directory.current_attempt() and not _settled(self.directory):
            self.directory.save_outcome(_as_the_script_saw_it(answer, about))

    def _best_guess(self) -> Status:
        attempt = self.directory.current_attempt()
        answer = self._answer if self._about == attempt else None
        events = attempt.batch_events() if attempt else {}
        if self.out_of_reach and attempt and ("end" in events or _slurm_notice(self.directory)):
            return _slurm_notice(self.directory) or Status("cancelled", "stopped from outside", "cancelled")
        unasked = self.out_of_reach or not self.directory.scheduler_job()
        if unasked and (status := _by_the_ranks(self.directory, attempt)):
            return status
        if answer is not None and (answer.ended or answer.state == "pending"):
            return answer
        if "end" in events and events.get("restart", {}).get("granted"):
            return Status("pending", "restarting", "restarting")
        if isinstance(self.out_of_reach, NotItsJobError) and self.directory.copied_from:
            return Status("running" if attempt else "pending", "when this copy was made", "copied")
        if attempt is not None:
            return Status("running")
        if answer is not None and not self.directory.scheduler_job().get("waits"):
            return answer
        if not self.directory.scheduler_job() and self._gets_no_job:
            return Status("failed", "its submission was interrupted", "not-submitted")
        return Status("pending")


def statuses(monitors: Sequence[Monitor], may_ask: bool = True) -> list[Status]:
    """The status of each run, with at most one query to each scheduler."""
    settled = [_settled(monitor.directory) for monitor in monitors]
    for index, monitor in enumerate(monitors):
        if may_ask and settled[index] == Status("running") and monitor._due(monitor._asked_at):
            ask_slurm(monitor.directory)
            monitor._asked_at, settled[index] = time.monotonic(), _settled(monitor.directory)
    due = [each for each, status in zip(monitors, settled, strict=True) if status is None and each._due(each._asked_at)]
    for monitor in due:
        monitor.out_of_reach = _without_a_job_of_its_own(monitor.directory) or monitor.out_of_reach
    due = [monitor for monitor in due if not isinstance(monitor.out_of_reach, NotItsJobError)]
    _find_unrecorded_jobs(due if may_ask else [])
    attempts = {monitor: monitor.directory.current_attempt() for monitor in due}
    jobs = {monitor: own for monitor in due if may_ask and (own := monitor.directory.scheduler_jobs())}
    for place in {_place(own[0]) for own in jobs.values()}:
        asked = {monitor: own for monitor, own in jobs.items() if _place(own[0]) == place}
        answers, failure = {}, None
        try:
            answers = get_scheduler(place[0]).query([job for own in asked.values() for job in own])
        except HpckitError as error:  # a controller that is down says nothing about the job
            failure = error
        for monitor, own in asked.items():
            monitor._asked_at = time.monotonic()
            monitor.out_of_reach = failure if isinstance(failure, OutOfReachError) else None
            if failure is None:
                monitor._take_answers([answers.get(job["job_id"]) for job in own], attempts[monitor])
    found = [
        status or _settled(monitor.directory) or monitor._best_guess()
        for monitor, status in zip(monitors, settled, strict=True)
    ]
    unwell = (
        each for each, status in zip(monitors, found, strict=True) if status.ended and status.state != "completed"
    )
    _keep_accounts([monitor for monitor in unwell if may_ask and monitor._due(monitor._accounted_at)])
    return found


def _without_a_job_of_its_own(directory: RunDirectory) -> NotItsJobError | None:
    """What a scheduler says of the run's job id would then be about another run, or about a stranger."""
    job = directory.scheduler_job()
    if job and (original := directory.copied_from):
        return NotItsJobError(f"it was copied before it ended, and its job writes to {original}. Look there.")
    if job.get("scheduler") == "slurm" and "workdir" not in job:
        problem = f"nothing on record shows that job {job['job_id']} is still this run's, as Slurm reuses ids."
        return NotItsJobError(f"{problem} See `scontrol show job {job['job_id']}`.")
    return None


def _find_unrecorded_jobs(monitors: Sequence[Monitor]) -> None:
    by_submission: dict[Path, list[Monitor]] = {}
    for monitor in monitors:
        by_submission.setdefault(monitor.directory.whole.path, []).append(monitor)
    for group in by_submission.values():
        whole, failure = group[0].directory.whole, None
        if not whole.read(whole.submitting_file):
            for monitor in (each for each in group if not each.directory.scheduler_job()):
                monitor._gets_no_job = time.time() - monitor.directory.touched > LONGEST_SUBMISSION_S
            continue
        try:
            over = recover(whole)
        except HpckitError as error:
            over, failure = False, error
        for monitor in (each for each in group if (over or failure) and not each.directory.scheduler_job()):
            monitor._gets_no_job, monitor._asked_at = over, time.monotonic()
            monitor.out_of_reach = failure if isinstance(failure, OutOfReachError) else None


def _place(job: Record) -> tuple[str, str | None]:
    return job["scheduler"], job.get("host")


def _as_the_script_saw_it(answer: Status, attempt: Attempt | None) -> Status:
    """To Slurm, a job that saved and left when it was told to has merely failed."""
    why = attempt.batch_events().get("stopped", {}).get("why") if attempt else None
    return STOPPED.get(str(why), answer) if answer.code == "exit-code" else answer


def _keep_accounts(monitors: Sequence[Monitor]) -> None:
    """Slurm forgets, and a run may be copied to where there is no Slurm, so its word is kept with the attempt."""
    files, jobs = {}, []
    for monitor in monitors:
        attempt, job = monitor.directory.current_attempt(), monitor.directory.scheduler_job()
        wanted = attempt and not os.path.lexists(attempt.accounting) and os.access(attempt.path, os.W_OK)
        if attempt and wanted and job.get("scheduler") == "slurm" and "workdir" in job:
            monitor._accounted_at = time.monotonic()
            files[job["job_id"]] = attempt
            jobs.append(job)
    with contextlib.suppress(HpckitError, OSError):  # the verdict stands without it
        for job_id, table in (slurm.accounts(jobs) if jobs else {}).items():
            # Accounting lags behind a short job, so its silence is believed only after a while.
            if table.count("\n") > 1 or time.time() - files[job_id].path.stat().st_mtime > _LONGEST_ACCOUNTING_LAG_S:
                write_atomically(files[job_id].accounting, table)
            if "|NODE_FAIL|" in table:
                write_atomically(files[job_id].lost_nodes_file, "\n".join(slurm.lost_nodes(job_id)))


def _settled(directory: RunDirectory) -> Status | None:
    """The run's status, if its own files are all that is needed, or all that there is."""
    if directory.recorded:
        return recorded_status(directory)
    attempt = directory.current_attempt()
    batch = attempt.batch_events() if attempt else {}
    exit_code = batch.get("end", {}).get("exit_code")
    if exit_code == 0 and "terminated" not in batch:
        return Status("completed")
    if outcome := directory.outcome():
        return outcome
    if attempt is None or exit_code is None:
        return None
    why = batch.get("stopped", {}).get("why")
    # Only the scheduler knows whether these start again.
    if batch.get("restart", {}).get("granted") or why in ("preempted", "node-failure", "requeued"):
        return None
    if why in STOPPED and not (why == "cancelled" and batch.get("start", {}).get("scheduler") == "local"):
        return STOPPED[why]
    if notice := _slurm_notice(directory):
        return notice
    return Status("failed") if "terminated" not in batch and _failed_by_itself(attempt, exit_code) else None


def _by_the_ranks(directory: RunDirectory, attempt: Attempt | None) -> Status | None:
    """Where the script's own record is damaged and no scheduler can say, ranks that all exited 0 have completed."""
    plan, batch = directory.plan, attempt.batch_events() if attempt else {}
    if attempt is None or plan is None or batch.keys() & {"end", "terminated", "stopped"}:
        return None
    if not os.path.lexists(attempt.batch_file):  # it is only late
        return None
    ends = [read_events(wrapper.record).get("end", {}) for wrapper in attempt.wrappers()]
    well = all(end.get("exit_code") == 0 and not end.get("terminated") for end in ends)
    return Status("completed") if well and len(ends) >= plan.wrappers else None


def _failed_by_itself(attempt: Attempt, exit_code: int) -> bool:
    wrappers = attempt.wrappers()
    ends = (read_events(wrapper.record).get("end", {}) for wrapper in wrappers)
    return any(end.get("exit_code") and not end.get("terminated") for end in ends) if wrappers else exit_code < 128


def _slurm_notice(directory: RunDirectory) -> Status | None:
    """A preemption or a lost node is not read here, since only the scheduler knows whether the job starts again."""
    log = directory.scheduler_log()
    notice = _SLURM_NOTICE.search(read_tail(log, 4096)) if log else None
    if notice is None:
        return None
    return STOPPED["time-limit" if notice[1] else "cancelled"]
