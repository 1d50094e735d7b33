"""Calls Slurm's client programs."""

import os
import shutil

from hpckit.model.errors import HpckitError
from hpckit.schedulers import OutOfReachError
from hpckit.schedulers.commands import run_command

_TIMEOUT_S = 120
_NO_CLUSTER = ("Could not establish a configuration source", "Unable to process configuration file")
_ELSEWHERE = "Run this on the cluster's login node, load its Slurm module, or use --site local."


def require(program: str) -> None:
    if shutil.which(program) is None:
        raise OutOfReachError(f"`{program}` is not on PATH, so Slurm cannot be reached from here. {_ELSEWHERE}")


def refusal(program: str, stderr: str) -> HpckitError:
    if any(sign in stderr for sign in _NO_CLUSTER):
        return OutOfReachError(f"`{program}` is installed, but this machine belongs to no cluster. {_ELSEWHERE}")
    return HpckitError(stderr.strip() or f"`{program}` failed without a message.")


def call(program: str, *arguments: str) -> str:
    require(program)
    # People set these to get their own columns and filters.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(f"{program.upper()}_")}
    environment["SLURM_BITSTR_LEN"] = "0"  # or a long list of array tasks is cut short
    environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        result = run_command([program, *arguments], _TIMEOUT_S, environment)
    except HpckitError as error:
        raise HpckitError(f"{error} See whether `scontrol ping` answers.") from error
    if result.returncode:
        raise refusal(program, result.stderr)
    return result.stdout
