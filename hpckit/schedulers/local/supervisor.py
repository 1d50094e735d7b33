"""Supervises a local job: its dependencies, time limit, restarts and cancellation, and the processes that it leaves.

For a sweep, one supervisor runs all the points.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from hpckit.model.plan import warning_s
from hpckit.model.status import NEVER_STARTED, STOPPED, Status
from hpckit.schedulers.local.scheduler import JOB_VARIABLE, end_job
from hpckit.schedulers.monitor import Monitor, statuses
from hpckit.store.attempt import Attempt
from hpckit.store.files import write_atomically
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import SweepDirectory, open_run

_signals: list[int] = []


def main(directory: RunDirectory, time_s: int | None, after: list[str], points: list[int], waiting: list[int]) -> None:
    """Print the job id and return, leaving the job to a detached process.

    Of a sweep it runs the `points`. Those that are `waiting` start once their own predecessors have completed.
    """
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, frame: _signals.append(number))
    sweep = SweepDirectory(directory.path)
    start = ["bash", str(sweep.point_script), str(sweep.path)]
    runs = [_SupervisedRun(sweep.points[number], [*start, str(number)], time_s) for number in points]
    runs = runs or [_SupervisedRun(directory, ["bash", str(directory.script)], time_s)]
    predecessors = _predecessors(sweep, waiting)
    held = {run: predecessors[number] for number, run in zip(points, runs, strict=False) if number in predecessors}
    max_parallel = (sweep.max_parallel or 1) if points else 1
    if child := os.fork():
        print(child)
        return
    os.setsid()
    if not directory.local_log.exists():
        write_atomically(directory.local_log, "")  # which gives it the right mode
    with open(os.devnull) as nothing, directory.local_log.open("a") as log:
        for descriptor, file in enumerate((nothing, log, log)):
            os.dup2(file.fileno(), descriptor)
    failed_dependency = _wait_for([open_run(Path(path)) for path in after])
    with ThreadPoolExecutor(max_parallel) as pool:
        held = {} if failed_dependency else held
        futures = [pool.submit(run.supervise, failed_dependency) for run in runs if run not in held]
        for run, failure in _as_released(held):
            if failure:
                run.supervise(failure)  # which only records it, and so need not wait for a free thread
            else:
                futures.append(pool.submit(run.supervise, None))
        for future in futures:
            while not future.done():  # signal handlers run only when this thread does
                time.sleep(0.05)
            future.result()


def _wait_for(runs: list[RunDirectory]) -> Status | None:
    """Wait for other runs. Return the status to end with if one of them does not complete."""
    monitors = [Monitor(run) for run in runs]
    while monitors and signal.SIGTERM not in _signals:
        found = statuses(monitors)
        if any(status.ended and status.state != "completed" for status in found):
            return NEVER_STARTED
        if all(status.ended for status in found):
            break
        time.sleep(0.5)
    return None


def _predecessors(sweep: SweepDirectory, numbers: list[int]) -> dict[int, Monitor]:
    if not numbers:
        return {}
    earlier = sweep.predecessors()
    return {number: Monitor(earlier[number]) for number in numbers}


def _as_released(held: "dict[_SupervisedRun, Monitor]") -> "Iterator[tuple[_SupervisedRun, Status | None]]":
    """Yield each point as its predecessor ends, with the status to end with if that did not complete."""
    while held:
        for run, status in zip(list(held), statuses(list(held.values())), strict=True):
            if run.should_stop() or status.ended:
                del held[run]
                yield run, NEVER_STARTED if status.ended and status.state != "completed" else None
        time.sleep(0.5 if held else 0)


class _SupervisedRun:
    """One run or point. Another supervisor may resume it as soon as its script has ended."""

    def __init__(self, run: RunDirectory, command: list[str], time_s: int | None) -> None:
        self._run, self._command = run, command
        self._limit_s = (run.plan.time_s if run.plan else 0) if time_s is None else time_s
        self._earlier_job = run.submission().get("job_id")
        self._attempt: Attempt | None = None

    def supervise(self, failed_dependency: Status | None) -> None:
        status = failed_dependency or self._run_attempt()
        while self._wants_restart() and not self.should_stop():
            before, status = self._attempt, self._run_attempt()
            if self._attempt == before:
                break
        if status.state != "completed" and (signal.SIGTERM in _signals or self._was_cancelled_alone()):
            status = Status("cancelled", code="cancelled")
        if self._attempt:
            self._attempt.save_outcome(status)
        elif not self._was_resubmitted():
            self._run.save_outcome(status)

    def _wants_restart(self) -> bool:
        return bool(self._attempt and self._attempt.batch_events().get("restart", {}).get("granted"))

    def _was_resubmitted(self) -> bool:
        return self._run.submission().get("job_id") not in (None, self._earlier_job, str(os.getpid()))

    def _was_cancelled_alone(self) -> bool:
        """Tell whether a client has stored an outcome, which is how it cancels one point of a sweep."""
        return (self._attempt.outcome() if self._attempt else self._run.outcome()) is not None

    def should_stop(self) -> bool:
        return signal.SIGTERM in _signals or self._was_cancelled_alone() or self._was_resubmitted()

    def _run_attempt(self) -> Status:
        run, job_id, limit_s = self._run, str(os.getpid()), self._limit_s
        if self.should_stop():
            return Status("cancelled", code="cancelled")
        deadline, earlier_signals = time.monotonic() + (limit_s or math.inf), len(_signals)
        warn_at = deadline - max(warning_s(limit_s), 0.2)
        attempt = run.attempt(len(run.attempts()))
        environment = {**os.environ, JOB_VARIABLE: job_id, "HPCKIT_RUN_DIR": str(run.path)}
        script = subprocess.Popen(self._command, cwd="/", env=environment, start_new_session=True)
        while script.poll() is None and not self.should_stop() and time.monotonic() < deadline:
            if attempt.path.is_dir():
                self._attempt = attempt
                if time.monotonic() >= warn_at or signal.SIGUSR1 in _signals[earlier_signals:]:
                    (attempt.path / "warning").touch()
            time.sleep(0.05)
        ended = script.returncode is not None
        tree = [] if ended else [psutil.Process(script.pid), *psutil.Process(script.pid).children(recursive=True)]
        end_job(job_id, str(run.path), tree)
        script.wait()
        self._attempt = attempt if attempt.path.is_dir() else self._attempt
        why = attempt.batch_events().get("stopped", {}).get("why")
        if not ended:
            return Status("timeout", code="time-limit")
        return STOPPED.get(str(why)) or Status("failed" if script.returncode else "completed")


if __name__ == "__main__":
    main(RunDirectory(Path(sys.argv[1])), **json.load(sys.stdin))
