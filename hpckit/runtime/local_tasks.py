"""Does srun's work on one machine: starts the tasks of several simulated nodes, and ends them all when one fails."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time

_KILL_WAIT_S = float(os.environ.get("HPCKIT_KILL_WAIT_S") or 5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, required=True)
    parser.add_argument("--tasks-per-node", type=int, required=True)
    parser.add_argument("--gpus-per-task", type=int, default=0)
    parser.add_argument("--bind", action="store_true", help="show each task its own GPUs, not all of its node's")
    parser.add_argument("--under-mpiexec", action="store_true", help="be the one task that mpiexec says we are")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGQUIT):  # bash starts what it puts in the background with these ignored
        signal.signal(number, signal.SIG_DFL)
    if options.under_mpiexec:
        rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores, and exec would hand on ignored
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(options.command[0], options.command, _environment(options, rank))
    # A TERM for the job reaches the tasks as well, so this process only has to outlive them.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    signal.signal(signal.SIGUSR1, lambda number, frame: None)
    tasks = [
        subprocess.Popen(options.command, env=_environment(options, rank), start_new_session=True)
        for rank in range(options.nodes * options.tasks_per_node)
    ]
    while True:
        codes = [task.poll() for task in tasks]
        failures = [code for code in codes if code]
        if failures:
            _end(tasks)
            return failures[0] if failures[0] > 0 else 128 - failures[0]
        if None not in codes:
            return 0
        time.sleep(0.05)


def _environment(options: argparse.Namespace, rank: int) -> dict[str, str]:
    node, local_rank = divmod(rank, options.tasks_per_node)
    variables = {
        "RANK": rank,
        "WORLD_SIZE": options.nodes * options.tasks_per_node,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": options.tasks_per_node,
        "GROUP_RANK": node,
    }
    if options.gpus_per_task:
        first, tasks = (rank, 1) if options.bind else (rank - local_rank, options.tasks_per_node)
        indices = range(first * options.gpus_per_task, (first + tasks) * options.gpus_per_task)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        devices = visible.split(",")[indices.start : indices.stop] if visible is not None else map(str, indices)
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    return {**os.environ, **{name: str(value) for name, value in variables.items()}}


def _end(tasks: list[subprocess.Popen[bytes]]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for task in tasks:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(task.pid, number)
        deadline = time.monotonic() + _KILL_WAIT_S
        while any(task.poll() is None for task in tasks) and time.monotonic() < deadline:
            time.sleep(0.05)


if __name__ == "__main__":
    sys.exit(main())
