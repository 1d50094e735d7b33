"""Prepares one process of a job that hpckit did not launch. All its ranks do this at once, with no lock."""

import contextlib
import os
import re
import socket
import stat
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import hpckit
from hpckit.launch.preparation import install_runtime
from hpckit.model.errors import HpckitError
from hpckit.schedulers.recorded import was_killed
from hpckit.schedulers.slurm import scheduler as slurm
from hpckit.schedulers.slurm.sinfo import first_host
from hpckit.store.records import read_events
from hpckit.store.run_directory import RunDirectory

# Innermost first: launchers nest, and the outer ones' variables describe an agent.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
_LONGEST_START_UP_S = 120


def wrap(directory: RunDirectory, command: Sequence[str], share: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that run `command` under the rank wrapper."""
    mode, variables = _launcher(os.environ)
    _create(directory, share)
    variables["HPCKIT_SHARE"] = share
    rank = variables.get("RANK") or (os.environ["SLURM_PROCID"] if mode == ["srun"] else None)
    attempt = _attempt_number(directory, rank)
    for name in ("requests", "stop"):
        (directory.path / "attempts" / str(attempt) / name).mkdir(parents=True, exist_ok=True)
    if rank == "0" or (rank is None and os.environ.get("SLURM_PROCID", "0") == "0"):
        _note_slurm_job(directory.path / "attempts" / str(attempt))
    variables |= {"HPCKIT_RUN_DIR": str(directory.path), "HPCKIT_ATTEMPT": str(attempt), "HPCKIT_RECORDED": "1"}
    return ["bash", str(directory.wrapper), *mode, "--", *command], {**os.environ, **variables}


def _note_slurm_job(attempt: Path) -> None:
    """If the ranks are killed without a word, only Slurm can tell that the run has ended."""
    array, task = (os.environ.get(f"SLURM_ARRAY_{name}_ID") for name in ("JOB", "TASK"))
    if job_id := f"{array}_{task}" if array else os.environ.get("SLURM_JOB_ID"):
        with contextlib.suppress(HpckitError):  # as in a container; the wrappers' records then have to do
            if job := slurm.identify(job_id):
                RunDirectory.write(attempt / "submission.json", **job)


def _launcher(environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The wrapper's arguments, and the variables to add. What no launcher says stays unset."""
    meeting_point = {}
    if environment.get("SLURM_JOB_NODELIST") and environment.get("SLURM_JOB_ID", "").isdecimal():
        host = first_host(environment.get("SLURM_STEP_NODELIST") or environment["SLURM_JOB_NODELIST"])
        defaults = {"MASTER_ADDR": host, "MASTER_PORT": str(20000 + int(environment["SLURM_JOB_ID"]) % 9000)}
        meeting_point = {name: value for name, value in defaults.items() if name not in environment}
    under_srun = "SLURM_STEP_TASKS_PER_NODE" in environment and "SLURM_PROCID" in environment
    for names in _LAUNCHERS:
        if names[0] == "PMI_RANK" and names[2] not in environment and under_srun:
            break  # srun --mpi=pmi2 sets PMI_RANK too
        if names[0] in environment and names[1] in environment:
            found = {
                ours: environment[theirs]
                for ours, theirs in zip(_LAUNCHERS[0], names, strict=True)
                if theirs in environment
            }
            for name, value in found.items():
                if not value.isdecimal():
                    raise HpckitError(f"{name} is '{value}', which is not a whole number. Correct it where it is set.")
            return ["env"], meeting_point | {name: str(int(value)) for name, value in found.items()}
    return (["srun"], meeting_point) if under_srun else (["env", "per-node"], {})


def _create(directory: RunDirectory, share: str) -> None:
    directory.path.mkdir(parents=True, exist_ok=True)
    # run.json comes first, so whatever another rank has made, that is there too by the time we look.
    occupied = any(not name.startswith(".run.json") for name in os.listdir(directory.path))
    if not occupied:
        directory.path.chmod(directory.path.stat().st_mode & stat.S_ISGID | (0o750 if share == "group" else 0o700))
        directory.write(directory.manifest_file, created=time.time(), hpckit=hpckit.__version__, recorded=True)
    elif not directory.manifest_file.exists() or not RunDirectory.open(directory.path).recorded:
        raise HpckitError(
            f"{directory.path} is not empty, and `hpckit record` did not make it. Choose another --run-dir."
        )
    install_runtime(directory, None)


def _attempt_number(directory: RunDirectory, rank: str | None) -> int:
    """The latest attempt, unless this rank has been through it before.

    A namesake that has only just started is not an earlier self, but a second process that claims the same rank.
    """
    attempt = directory.latest_attempt()
    if attempt is None:
        return 0
    host = re.sub(r"[^A-Za-z0-9._-]", "_", socket.gethostname())
    for record in attempt.path.glob(f"*/rank{rank}-*.jsonl" if rank else f"{host}/node*.jsonl"):
        events = read_events(record) if record.name.count(".") == 1 else {}
        long_ago = time.time() - events.get("start", {}).get("time", time.time()) > _LONGEST_START_UP_S
        if "end" in events or long_ago or (events and was_killed(record)):
            return attempt.number + 1
    return attempt.number
