"""Reads the logs of a run as they grow."""

from collections.abc import Iterator
from pathlib import Path

from hpckit.records.attempts import read_processes
from hpckit.store.attempt import Attempt
from hpckit.store.files import stat_regular_file
from hpckit.store.run_directory import RunDirectory

_BLOCK_BYTES = 1 << 20


def labelled_logs(directory: RunDirectory, rank: int | None, attempt: Attempt | None) -> dict[Path, str]:
    """List an attempt's logs, each with a label: all of them, or those that hold `rank`'s output."""
    logs: dict[Path, str] = {}
    for process in read_processes(attempt, directory.plan) if attempt else []:
        shared = process.log.name.startswith("node")
        # Under per-node, a rank's log is its node's, also before the rank has made itself known.
        on_node = (
            shared
            and directory.plan
            and rank is not None
            and rank // directory.plan.ranks_per_node == process.node_rank
        )
        if rank is None or process.rank == rank or (on_node and process.rank is None):
            logs[process.log] = f"node {process.node_rank}" if shared else f"rank {process.rank}"
    if rank is None and (job_log := attempt.batch_log if attempt else directory.scheduler_log()):
        logs[job_log] = "batch"
    if rank is None and attempt and stat_regular_file(attempt.teardown_log):
        logs[attempt.teardown_log] = "teardown"
    return logs


class LogReader:
    """Gives each line of each file once."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def new_lines(self, path: Path, finished: bool) -> Iterator[str]:
        """Yield the new lines. A partial line waits until the file is `finished`; a carriage return ends a line."""
        if not stat_regular_file(path):
            return
        with path.open("rb") as file:
            file.seek(self._offsets.get(path, 0))
            ended = True
            while ended and (line := file.readline(_BLOCK_BYTES)):
                ended = finished or line.endswith(b"\n") or len(line) == _BLOCK_BYTES
                if not ended:
                    line = line[: line.rfind(b"\r") + 1]
                self._offsets[path] = self._offsets.get(path, 0) + len(line)
                if ended or line.strip():
                    yield line.decode(errors="replace")
