"""Asks git about the directory that a job runs in."""

import logging
import os
import shlex
import subprocess
from pathlib import Path

from hpckit.model.errors import HpckitError, warn
from hpckit.store.files import Record

_TIMEOUT_S = 120
_log = logging.getLogger(__name__)


class GitError(HpckitError):
    """git is missing, refused, or did not answer."""


def git(directory: Path, *arguments: str, may_be_false: bool = False) -> list[str]:
    """Run git and return its output, split at NULs. With `may_be_false`, exit code 1 is an empty answer."""
    command = ["git", "-c", "core.fsmonitor=", "--no-optional-locks", *arguments]
    try:
        result = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git did not run in {directory}: {error}. Install or load it.") from error
    _log.debug("%s (in %s): exit status %d", shlex.join(command), directory, result.returncode)
    if result.returncode and not (may_be_false and result.returncode == 1):
        raise GitError(f"git cannot read {directory}: {' '.join(os.fsdecode(result.stderr).split())}")
    return [os.fsdecode(part) for part in result.stdout.split(b"\0") if part]


def repository_of(directory: Path) -> Path | None:
    """Return the real path of the repository that holds `directory` and does not ignore it."""
    directory = directory.resolve()
    if not any(
        os.path.isfile(each / ".git") or os.path.lexists(each / ".git/HEAD") for each in (directory, *directory.parents)
    ):
        return None
    top = Path("".join(git(directory, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    return None if top != directory and git(directory, "check-ignore", ".", may_be_false=True) else top


def current_commit(directory: Path) -> str | None:
    """Return the commit of HEAD. Unlike `git status`, this runs none of an untrusted repository's filters."""
    if repository_of(directory) is None:
        return None
    return "".join(git(directory, "rev-parse", "--verify", "--quiet", "HEAD", may_be_false=True)).strip() or None


def describe_repository(directory: Path) -> Record:
    """Return the `git` entry of run.json (the commit, and whether the tree is dirty), or else `git_error`."""
    try:
        if (commit := current_commit(directory)) is None:
            return {"git": None}
        changes = git(directory, "status", "--porcelain", "-z", "--untracked-files=normal", "--ignore-submodules=none")
    except GitError as error:
        warn(f"the run will not record its commit, as {error}")
        return {"git": None, "git_error": str(error)}
    return {"git": {"commit": commit, "dirty": bool(changes)}}
