"""Compares the code that a run recorded with today's, before the run is repeated."""

import contextlib
import functools
import os
from collections.abc import Mapping
from pathlib import Path

from hpckit.launch.code.sources import SCRIPT_SUFFIXES, GitError, checksum, current_commit
from hpckit.model.errors import HpckitError, warn
from hpckit.records.used_code import name_files, read_used_code
from hpckit.store.packed import Packed
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import SweepDirectory

_MAX_POINTS_COMPARED = 20


def code_changes(run: RunDirectory, places: Mapping[Path, Path], accept: bool) -> list[str]:
    """Say how today's code differs from the run's. Unless `accept`, refuse a difference that could matter.

    `places` gives the directories of the run's code, its workdir first, and where each is today.
    """
    other_commit = _other_commit(run, next(iter(places.values())))
    if os.path.lexists(run.whole.checksums_file):
        files = _changed_files(run, places)
        difference = f"in {name_files(files)}" if files else ""
    elif other_commit or (run.git and run.git["dirty"]):
        difference = other_commit or "perhaps, as it had edits that were not committed"
    else:
        difference = ""
        warn(f"{run.name} has no checksums of its code, so an edit that is not committed goes unnoticed.")
    if difference and not accept:
        problem = f"the code has changed since {run.name} ran, {difference}."
        raise HpckitError(f"{problem} To run today's code, add --current-code.{_how_to_restore(run)}")
    if other_commit and not difference:
        return [f"the code {other_commit}, in no file that the run used"]
    return [f"the code {how}" for how in dict.fromkeys((other_commit, difference)) if how]


def _other_commit(run: RunDirectory, workdir: Path) -> str:
    with contextlib.suppress(GitError):  # which submitting reports
        if (then := run.git) and (now := current_commit(workdir)) and then["commit"] != now:
            return f"from commit {str(then['commit'])[:10]} to {now[:10]}"
    return ""


def _changed_files(run: RunDirectory, places: Mapping[Path, Path]) -> list[str]:
    """List the run's source files that are different today."""
    started: list[RunDirectory] = (
        [each for each in run.points if each.attempts()] if isinstance(run, SweepDirectory) else []
    )
    changed: dict[str, None] = {}
    today, edited = functools.cache(checksum), Packed.of(run).edited
    for each in started[:_MAX_POINTS_COMPARED] or [run]:
        code, attempt = read_used_code(each), each.latest_attempt()
        # A program that failed, or that the probe did not see, may need any script.
        complete = code.traced and attempt and attempt.batch_events().get("end", {}).get("exit_code") == 0
        for name, digest in code.checksums.items():
            if name in code.used or (not complete and name.endswith(SCRIPT_SUFFIXES)):
                path = _moved(Path(name), places)
                if today(path) != edited.get(name, digest) and (name in code.used or os.path.lexists(path)):
                    changed[os.path.relpath(path, next(iter(places.values())))] = None
    return sorted(changed)


def _moved(path: Path, places: Mapping[Path, Path]) -> Path:
    """Return where a file is today. One outside all `places`, as elsewhere in the repository, moves with the first."""
    for old, new in sorted(places.items(), key=lambda pair: -len(pair[0].parts)):
        if path.is_relative_to(old.resolve()):
            return new.resolve() / path.relative_to(old.resolve())
    old, new = next(iter(places.items()))
    beside = Path(os.path.normpath(new.resolve() / os.path.relpath(path, old.resolve())))
    return beside if os.path.lexists(beside) else path


def _how_to_restore(run: RunDirectory) -> str:
    attempt, git = run.latest_attempt(), run.git
    if not git:
        return " With `snapshot: true`, a run keeps its code."
    diff = f", `git apply` {attempt.diff_file} there" if attempt and os.path.lexists(attempt.diff_file) else ""
    return f" For the run's own, check out {str(git['commit'])[:10]} elsewhere{diff}, and --set workdir=DIR."
