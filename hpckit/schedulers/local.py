"""No scheduler: the script runs on this machine, under a supervisor that outlives the client."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import psutil

from hpckit.model.errors import HpckitError
from hpckit.model.search_path import PACKAGE
from hpckit.model.site import Node, Site
from hpckit.model.status import Status
from hpckit.schedulers import CANCEL_WAIT_S, Extras, OutOfReachError
from hpckit.schedulers.commands import run_command
from hpckit.schedulers.local_processes import end_job, marked_processes, wait_until_gone
from hpckit.schedulers.slurm.environment import unwanted_variables
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory

_LONGEST_START_S = 60
_SUPERVISOR = "hpckit.schedulers.local_supervisor"


def describe(site: Site) -> Site:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return site.model_copy(update={"node": Node(cpus=cpus, gpus=_count_gpus())})


def submit(directory: RunDirectory, extras: Extras) -> Record:
    return start_supervisor(directory, unwanted_variables(), extras)


def start_supervisor(
    directory: RunDirectory, unwanted: Collection[str], extras: Extras, points: Sequence[int] = ()
) -> Record:
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    orders = {"time_s": extras.time_s, "after": [str(run.path) for run in extras.after], "points": list(points)}
    # Started from the package's folder, where none of the user's files can shadow a module.
    command = [sys.executable, "-m", _SUPERVISOR, str(directory.path)]
    started = subprocess.run(
        command, input=json.dumps(orders), cwd=PACKAGE.parent, env=environment, capture_output=True, text=True
    )
    if started.returncode:
        raise HpckitError(f"the local job did not start:\n{started.stderr.strip()}")
    return _job(int(started.stdout.split()[-1]), directory.path, waits=bool(points or extras.after))


def find(folder: Path, since: float) -> list[Record]:
    """A supervisor is a session of its own, unlike the process that forks it."""
    while True:
        processes = psutil.process_iter(["cmdline"])
        pids = [each.pid for each in processes if (each.info["cmdline"] or [])[-2:] == [_SUPERVISOR, str(folder)]]
        with contextlib.suppress(ProcessLookupError):
            if all(os.getsid(pid) == pid for pid in pids) or time.time() > since + _LONGEST_START_S:
                return [_job(pid, folder, waits=True) for pid in pids]
        time.sleep(0.1)


def running_in(folder: Path) -> list[str]:
    return [job["job_id"] for job in find(folder, 0) if marked_processes(job["job_id"], job["run_dir"])]


def _job(pid: int, folder: Path, waits: bool) -> Record:
    job = {"job_id": str(pid), "host": socket.gethostname(), "run_dir": str(folder)}
    return {**job, "waits": True} if waits else job


def query(jobs: Sequence[Record]) -> dict[str, Status]:
    alive = (job for job in _distinct(jobs) if _supervisor(job) or marked_processes(job["job_id"], job["run_dir"]))
    return {job["job_id"]: Status("running") for job in alive}


def cancel(jobs: Sequence[Record]) -> None:
    for job in _distinct(jobs):
        if supervisor := _supervisor(job):
            supervisor.terminate()
            wait_until_gone([supervisor], CANCEL_WAIT_S)
        else:  # it was killed, and its job went on
            end_job(job["job_id"], job["run_dir"])


def _distinct(jobs: Sequence[Record]) -> list[Record]:
    """The points of a sweep share a supervisor."""
    return list({job["job_id"]: job for job in jobs}.values())


def _supervisor(job: Record) -> psutil.Process | None:
    if job.get("host") != socket.gethostname():
        raise OutOfReachError(
            f"this run was started without a scheduler on {job.get('host', 'its own')}. Follow it there."
        )
    try:
        process = psutil.Process(int(job["job_id"]))
        return process if process.cmdline()[-2:] == [_SUPERVISOR, job["run_dir"]] else None  # pids are reused
    except psutil.Error:
        return None


def _count_gpus() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    allowed = sys.maxsize if visible is None else sum(each.strip() not in ("", "-1") for each in visible.split(","))
    if allowed == 0 or shutil.which("nvidia-smi") is None:
        return 0
    fix = "Repair the driver, or set CUDA_VISIBLE_DEVICES= to run on the CPUs."
    try:
        result = run_command(["nvidia-smi", "--list-gpus"], timeout_s=30)
    except HpckitError as error:
        raise HpckitError(f"cannot count this machine's GPUs: {error} {fix}") from error
    output = (result.stdout + result.stderr).strip()
    if result.returncode and not output.startswith("No devices"):
        problem = f"`nvidia-smi --list-gpus` exited with status {result.returncode}: {output}"
        raise HpckitError(f"cannot count this machine's GPUs: {problem}\n{fix}")
    return min(allowed, sum(line.startswith("GPU ") for line in result.stdout.splitlines()))
