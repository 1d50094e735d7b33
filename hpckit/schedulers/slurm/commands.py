"""Calls Slurm's client programs."""

import os
import shutil

from hpckit.model.errors import HpckitError
from hpckit.schedulers import OutOfReachError
from hpckit.schedulers.commands import run_command

_TIMEOUT_S = 120
_NO_CLUSTER = ("Could not establish a configuration source", "Unable to process configuration file")
_FIX = "Run this on the cluster's login node, load its Slurm module, or use --site local."


class CommandFailedError(HpckitError):
    """A Slurm command exited with an error."""

    def __init__(self, program: str, exit_code: int, stderr: str) -> None:
        super().__init__(f"`{program}` exited with status {exit_code}: {stderr.strip() or 'no message'}")
        self.stderr = stderr


def require(program: str) -> None:
    if shutil.which(program) is None:
        raise OutOfReachError(f"`{program}` is not on PATH, so Slurm cannot be reached from here. {_FIX}")


def require_cluster(program: str, stderr: str) -> None:
    """Raise OutOfReachError if a command's error says that Slurm is installed but not configured."""
    if any(text in stderr for text in _NO_CLUSTER):
        raise OutOfReachError(f"`{program}` is installed, but this machine belongs to no cluster. {_FIX}")


def means_no_accounting(error: HpckitError) -> bool:
    """Tell whether sacct or sacctmgr failed only because the cluster keeps no accounting."""
    if isinstance(error, CommandFailedError):
        return "storage is disabled" in error.stderr or "accounting_storage plugin" in error.stderr
    return isinstance(error, OutOfReachError)


def call(program: str, *arguments: str) -> str:
    """Run a Slurm command and return its output. Raises HpckitError if it fails."""
    require(program)
    # Variables such as SQUEUE_FORMAT would change the columns and the filters.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(f"{program.upper()}_")}
    environment["SLURM_BITSTR_LEN"] = "0"  # or a long list of array tasks is truncated
    environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        result = run_command([program, *arguments], _TIMEOUT_S, environment)
    except HpckitError as error:
        raise HpckitError(f"{error} See whether `scontrol ping` answers.") from error
    if result.returncode:
        require_cluster(program, result.stderr)
        raise CommandFailedError(program, result.returncode, result.stderr)
    return result.stdout
