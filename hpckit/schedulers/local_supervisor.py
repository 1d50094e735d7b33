"""Does for a local job what Slurm would: waiting, the time limit, restarts, cancelling, and leaving no process behind.

For a sweep, one supervisor runs all the points.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from hpckit.model.plan import warning_s
from hpckit.model.status import STOPPED, Status
from hpckit.schedulers.local_processes import JOB_VARIABLE, end_job
from hpckit.schedulers.monitor import Monitor, statuses
from hpckit.store.files import write_atomically
from hpckit.store.run_directory import Attempt, RunDirectory
from hpckit.store.sweep_directory import SweepDirectory, open_run

_signals: list[int] = []


def main(directory: RunDirectory, time_s: int | None, after: list[str], points: list[int]) -> None:
    """Print the job id and return, leaving the job to a detached process."""
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, frame: _signals.append(number))
    sweep = SweepDirectory(directory.path)
    start = ["bash", str(sweep.point_script), str(sweep.path)]
    charges = [_Charge(sweep.points[number], [*start, str(number)], time_s) for number in points]
    charges = charges or [_Charge(directory, ["bash", str(directory.script)], time_s)]
    if child := os.fork():
        print(child)
        return
    os.setsid()
    if not directory.local_log.exists():
        write_atomically(directory.local_log, "")  # for its mode
    with open(os.devnull) as nothing, directory.local_log.open("a") as log:
        for descriptor, file in enumerate((nothing, log, log)):
            os.dup2(file.fileno(), descriptor)
    obstacle = _wait_for([open_run(Path(path)) for path in after])
    with ThreadPoolExecutor((points and sweep.max_parallel) or 1) as pool:
        for future in [pool.submit(charge.supervise, obstacle) for charge in charges]:
            while not future.done():  # signal handlers run only when this thread does
                time.sleep(0.05)
            future.result()


def _wait_for(runs: list[RunDirectory]) -> Status | None:
    """None once they have all completed."""
    monitors = [Monitor(run) for run in runs]
    while monitors and signal.SIGTERM not in _signals:
        found = statuses(monitors)
        if any(status.ended and status.state != "completed" for status in found):
            return Status("cancelled", "the run that it waited for did not complete", "dependency")
        if all(status.ended for status in found):
            break
        time.sleep(0.5)
    return None


class _Charge:
    """One run. It may be resumed under another supervisor the moment that its script has ended."""

    def __init__(self, run: RunDirectory, command: list[str], time_s: int | None) -> None:
        self._run, self._command = run, command
        self._limit_s = (run.plan.time_s if run.plan else 0) if time_s is None else time_s
        self._earlier_job = run.submission().get("job_id")
        self._own: Attempt | None = None

    def supervise(self, obstacle: Status | None) -> None:
        status = obstacle or self._attempt()
        while self._own and self._own.batch_events().get("restart", {}).get("granted") and not self._given_up():
            before, status = self._own, self._attempt()
            if self._own == before:
                break
        if status.state != "completed" and (signal.SIGTERM in _signals or self._was_cancelled_alone()):
            status = Status("cancelled", code="cancelled")
        if self._own:
            self._own.save_outcome(status)
        elif not self._is_anothers():
            self._run.save_outcome(status)

    def _is_anothers(self) -> bool:
        return self._run.submission().get("job_id") not in (None, self._earlier_job, str(os.getpid()))

    def _was_cancelled_alone(self) -> bool:
        """One point of a sweep is cancelled by recording that it was."""
        return (self._own.outcome() if self._own else self._run.outcome()) is not None

    def _given_up(self) -> bool:
        return signal.SIGTERM in _signals or self._was_cancelled_alone() or self._is_anothers()

    def _attempt(self) -> Status:
        run, job_id, limit_s = self._run, str(os.getpid()), self._limit_s
        if self._given_up():
            return Status("cancelled", code="cancelled")
        deadline, earlier_signals = time.monotonic() + (limit_s or math.inf), len(_signals)
        number = len(run.attempts())
        attempt = Attempt(number, run.path / "attempts" / str(number))
        environment = {**os.environ, JOB_VARIABLE: job_id, "HPCKIT_RUN_DIR": str(run.path)}
        script = subprocess.Popen(self._command, cwd="/", env=environment, start_new_session=True)
        while script.poll() is None and not self._given_up() and time.monotonic() < deadline:
            if attempt.path.is_dir():
                self._own = attempt
                if (
                    time.monotonic() >= deadline - max(warning_s(limit_s), 0.2)
                    or signal.SIGUSR1 in _signals[earlier_signals:]
                ):
                    (attempt.path / "warning").touch()
            time.sleep(0.05)
        ended = script.returncode is not None
        tree = [] if ended else [psutil.Process(script.pid), *psutil.Process(script.pid).children(recursive=True)]
        end_job(job_id, str(run.path), tree)
        script.wait()
        self._own = attempt if attempt.path.is_dir() else self._own
        why = attempt.batch_events().get("stopped", {}).get("why")
        if not ended:
            return Status("timeout", code="time-limit")
        return STOPPED.get(str(why)) or Status("failed" if script.returncode else "completed")


if __name__ == "__main__":
    main(RunDirectory(Path(sys.argv[1])), **json.load(sys.stdin))
