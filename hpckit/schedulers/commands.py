"""Runs the outside programs that schedulers rely on, and logs each call for `hpckit --verbose`."""

import logging
import shlex
import subprocess
from collections.abc import Mapping, Sequence

from hpckit.model.errors import HpckitError

_log = logging.getLogger(__name__)


def run_command(
    command: Sequence[str], timeout_s: float, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program and capture its output. Raises HpckitError if it cannot start or times out."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=env,
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired as error:
        log_command(command, "timed out")
        raise HpckitError(f"`{command[0]}` did not answer in {timeout_s:g} s.") from error
    except OSError as error:
        log_command(command, "could not start", str(error))
        raise HpckitError(f"`{command[0]}` could not start: {error.strerror}.") from error
    log_command(command, f"exit status {result.returncode}", result.stderr)
    return result


def log_command(command: Sequence[str], outcome: str, stderr: str = "") -> None:
    _log.debug("%s: %s%s", shlex.join(command), outcome, f": {stderr.strip()}" if stderr.strip() else "")
