"""The status of a run that `hpckit record` made: from its wrappers' records, or from the job that it ran in."""

import contextlib
import socket
import time
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.status import Status
from hpckit.model.waits import wait_s
from hpckit.records.attempts import read_processes
from hpckit.schedulers import get_scheduler
from hpckit.schedulers.control import is_same_process
from hpckit.store.records import read_events
from hpckit.store.run_directory import RunDirectory, is_job


def recorded_status(directory: RunDirectory) -> Status:
    status = _status_from_wrappers(directory)
    return status if status.ended else directory.outcome() or status


def query_enclosing_job(directory: RunDirectory) -> None:
    """Store the outcome of the job around the latest attempt if it ended unsuccessfully, as its ranks are then gone."""
    attempt = directory.latest_attempt()
    job = directory.read(attempt.submission_file) if attempt else {}
    if attempt and is_job(job):
        with contextlib.suppress(HpckitError):  # the run may be read far from its cluster
            answer = get_scheduler(job["scheduler"]).query([job]).get(job["job_id"])
            if answer and answer.ended and answer.state != "completed":
                attempt.save_outcome(answer)


def was_killed(record: Path) -> bool:
    """Tell whether a wrapper on this host is gone without having recorded its end."""
    start = read_events(record).get("start", {})
    if start.get("host") != socket.gethostname() or not start.keys() >= {"pid", "time"}:
        return False
    return not is_same_process(start["pid"], start["time"]) and "end" not in read_events(record)


def _status_from_wrappers(directory: RunDirectory) -> Status:
    attempt = directory.latest_attempt()
    records = {files.record: read_events(files.record) for files in attempt.wrappers()} if attempt else {}
    if attempt is None or not records:
        return Status("pending")
    ends = [events["end"] for events in records.values() if "end" in events]
    killed = sum("end" not in events and was_killed(path) for path, events in records.items())
    failed = killed or any(end["exit_code"] and not end.get("terminated") for end in ends)
    last_end = max((end.get("time", 0) for end in ends), default=time.time())
    quiet = time.time() - last_end > wait_s("HPCKIT_LATE_RANK_S", 30)
    # After a failure there may be no launcher to end the other ranks, or to record that they were ended.
    if len(ends) + killed < len(records) and not (failed and quiet):
        return Status("running")
    if failed:
        return Status("failed")
    if any(end.get("terminated") for end in ends):
        return Status("cancelled", code="cancelled")
    # Ranks that are missing from a world that did form wrote to another disk. Others may not have started yet.
    ranks = [process for process in read_processes(attempt, None) if process.is_rank]
    expected = max((rank.world_size or 1 for rank in ranks if rank.library_world_size != rank.world_size), default=1)
    return Status("completed" if quiet or len(ranks) >= expected else "running")
