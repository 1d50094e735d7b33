"""Asks git about the folder that a job runs in."""

import os
import subprocess
from pathlib import Path

from hpckit.model.errors import HpckitError, warn
from hpckit.store.files import Record

_TIMEOUT_S = 120


class GitError(HpckitError):
    """git is missing, refused, or did not answer."""


def git(folder: Path, *arguments: str, may_be_false: bool = False) -> list[str]:
    """Run git and return its output, split at NULs. With `may_be_false`, exit code 1 is an empty answer."""
    command = ["git", "-c", "core.fsmonitor=", "--no-optional-locks", *arguments]
    try:
        result = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git did not run in {folder}: {error}. Install or load it.") from error
    if result.returncode and not (may_be_false and result.returncode == 1):
        raise GitError(f"git cannot read {folder}: {' '.join(os.fsdecode(result.stderr).split())}")
    return [os.fsdecode(part) for part in result.stdout.split(b"\0") if part]


def repository_of(folder: Path) -> Path | None:
    """The real path of the repository that holds `folder` and does not ignore it."""
    folder = folder.resolve()
    if not any(
        os.path.isfile(each / ".git") or os.path.lexists(each / ".git/HEAD") for each in (folder, *folder.parents)
    ):
        return None
    top = Path("".join(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    return None if top != folder and git(folder, "check-ignore", ".", may_be_false=True) else top


def current_commit(folder: Path) -> str | None:
    """Unlike `git status`, this runs no filter that the repository names. A stranger's run may hold one."""
    if repository_of(folder) is None:
        return None
    return "".join(git(folder, "rev-parse", "--verify", "--quiet", "HEAD", may_be_false=True)).strip() or None


def describe_repository(folder: Path) -> Record:
    """The `git` entry of run.json: the commit, and whether anything differs from it. Or `git_error`."""
    try:
        if (commit := current_commit(folder)) is None:
            return {"git": None}
        changes = git(folder, "status", "--porcelain", "-z", "--untracked-files=normal", "--ignore-submodules=none")
    except GitError as error:
        warn(f"the run will not record its commit, as {error}")
        return {"git": None, "git_error": str(error)}
    return {"git": {"commit": commit, "dirty": bool(changes)}}
