"""Where a run made by `hpckit record` stands. Its wrappers' records tell, or else the Slurm job that it ran in."""

import contextlib
import socket
import time
from pathlib import Path

import psutil

from hpckit.model.errors import HpckitError
from hpckit.model.status import Status
from hpckit.records.attempts import read_processes
from hpckit.schedulers.slurm import scheduler as slurm
from hpckit.store.records import read_events
from hpckit.store.run_directory import RunDirectory, is_job

_LATE_RANK_S = 30


def recorded_status(directory: RunDirectory) -> Status:
    status = _by_the_wrappers(directory)
    return status if status.ended else directory.outcome() or status


def ask_slurm(directory: RunDirectory) -> None:
    """Keep Slurm's word if the job around the latest attempt has ended badly, as then its ranks are gone."""
    attempt = directory.latest_attempt()
    job = directory.read(attempt.path / "submission.json") if attempt else {}
    if attempt and is_job(job) and job["scheduler"] == "slurm":
        with contextlib.suppress(HpckitError):  # the run may be read far from its cluster
            answer = slurm.query([job]).get(job["job_id"])
            if answer and answer.ended and answer.state != "completed":
                attempt.save_outcome(answer)


def _by_the_wrappers(directory: RunDirectory) -> Status:
    attempt = directory.latest_attempt()
    records = {files.record: read_events(files.record) for files in attempt.wrappers()} if attempt else {}
    if attempt is None or not records:
        return Status("pending")
    ends = [events["end"] for events in records.values() if "end" in events]
    killed = sum("end" not in events and was_killed(path) for path, events in records.items())
    failed = killed or any(end["exit_code"] and not end.get("terminated") for end in ends)
    quiet = time.time() - max((end.get("time", 0) for end in ends), default=time.time()) > _LATE_RANK_S
    # After a failure, nothing may be there to end the other ranks, or to record that they were ended.
    if len(ends) + killed < len(records) and not (failed and quiet):
        return Status("running")
    if failed:
        return Status("failed")
    if any(end.get("terminated") for end in ends):
        return Status("cancelled", code="cancelled")
    # Ranks that are missing from a world that did form are on another disk. Others may be yet to start.
    ranks = [process for process in read_processes(attempt, None) if process.is_rank]
    expected = max((rank.world_size or 1 for rank in ranks if rank.library_world_size != rank.world_size), default=1)
    return Status("completed" if quiet or len(ranks) >= expected else "running")


def was_killed(record: Path) -> bool:
    """Whether a wrapper is gone without having recorded its end. Only this host's processes can be looked for."""
    start = read_events(record).get("start", {})
    if start.get("host") != socket.gethostname() or not start.keys() >= {"pid", "time"}:
        return False
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(start["pid"])
        # A restarted container hands out the same pids again.
        if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < start["time"] + 2:
            return False
    return "end" not in read_events(record)
