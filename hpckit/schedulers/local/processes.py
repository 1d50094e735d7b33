"""Finds and ends the processes of a local job, including those that have left its process tree."""

import contextlib
import time
from collections.abc import Iterable

import psutil

from hpckit.model.waits import wait_s

JOB_VARIABLE = "HPCKIT_LOCAL_JOB"


def job_processes(job_id: str, run_dir: str) -> list[psutil.Process]:
    """Return the processes that inherited the job's environment variables."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            environment = process.environ()
            inside = f"{environment.get('HPCKIT_RUN_DIR')}/".startswith(f"{run_dir}/")  # as a sweep's points are
            if inside and environment.get(JOB_VARIABLE) == job_id:
                found.append(process)
    return found


def end_job(job_id: str, run_dir: str, descendants: Iterable[psutil.Process] = ()) -> None:
    """Send TERM and then KILL to a job's processes. Parents go first, so that no shell reacts to its child's death."""
    processes = list(dict.fromkeys([*descendants, *job_processes(job_id, run_dir)]))
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    wait_until_gone(processes, wait_s("HPCKIT_KILL_WAIT_S", 5))
    for process in {*processes, *job_processes(job_id, run_dir)}:
        with contextlib.suppress(psutil.Error):
            process.kill()


def wait_until_gone(processes: list[psutil.Process], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
