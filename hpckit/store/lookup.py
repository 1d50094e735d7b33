"""Names new runs, and finds a run from a path, a name or a job id."""

import contextlib
import os
import re
import time
from numbers import Integral
from pathlib import Path
from typing import Any

from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.store.known_runs import RUNS_FOLDER, add_hint, known_run_paths, runs_in
from hpckit.store.run_directory import RunDirectory, require_readable
from hpckit.store.sweep_directory import SweepDirectory, is_run, open_run


class NoSuchRunError(HpckitError):
    """The word may still name log files."""


def new_run_path(job_name: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", job_name)[:40].strip("-.") or "job"
    return Path.cwd() / RUNS_FOLDER / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def remember(directory: RunDirectory) -> None:
    add_hint(directory.path)


def listed(references: Any) -> list[Any]:
    """One reference or several, as a list. A job id may be given as a number."""
    several = [references] if isinstance(references, str | os.PathLike | Integral) else references
    return [str(each) if isinstance(each, Integral) else each for each in (() if several is None else several)]


def find_run(reference: str | os.PathLike[str] | None) -> RunDirectory:
    """The run at a path, else the latest with that name, job name or job id. With None, the latest of all."""
    if reference is not None and is_run(Path(reference)):
        return open_run(Path(reference))
    if reference is not None:
        _refuse_what_only_looks_like_logs(Path(reference))
    known = sorted(map(_unchecked, known_run_paths()), key=lambda directory: directory.created, reverse=True)
    if reference is None:
        if not known:
            raise HpckitError(f"no run has been started from {Path.cwd()}. Give a run directory, or use `hpckit run`.")
        return open_run(known[0].path)
    word = os.fspath(reference)
    sweep, _, number = word.rpartition("/")
    if number.isdecimal() and (named := next((each for each in known if each.name == sweep), None)):
        return open_run(named.path / number)
    for matches in (_by_name, _by_job_id, _by_job_name):
        for directory in known:
            if matches(directory, word):
                return open_run(directory.path)
    if os.path.exists(word):
        raise NoSuchRunError(f"'{word}' is not a run directory: it has no run.json. Give a folder that hpckit made.")
    advice = suggest(word, [run.name for run in known[:8]]) if known else "Give a run directory or a log file."
    raise NoSuchRunError(f"no run has the path, name or job id '{word}', and no file matches it. {advice}")


def find_runs(reference: str | os.PathLike[str] | None, whole_sweeps: bool = False) -> list[RunDirectory]:
    """Like `find_run`, but a folder of runs gives them all, oldest first, and a sweep its points."""
    folder = None if reference is None else Path(reference)
    if folder is not None and not is_run(folder) and (inside := readable_runs_in(folder)):
        found = sorted(map(open_run, inside), key=lambda directory: directory.created)
    else:
        found = [find_run(reference)]
    if whole_sweeps:
        return found
    return [run for each in found for run in (each.points if isinstance(each, SweepDirectory) else [each])]


def readable_runs_in(folder: Path) -> list[Path]:
    """The runs in a folder, with a warning of those that have to be left out."""
    _refuse_what_only_looks_like_logs(folder)
    found, problems = runs_in(folder), []
    for path in sorted(set(folder.glob("*/")) - set(found)) if os.path.isdir(folder) else ():
        try:
            _refuse_what_only_looks_like_logs(path)
        except HpckitError as error:
            problems.append(error)
    if problems and not found and folder.name == RUNS_FOLDER:
        raise problems[0]
    if problems:
        warn(f"left out {len(problems):,} of the folders in {folder}. The first: {problems[0]}")
    return found


def _refuse_what_only_looks_like_logs(path: Path) -> None:
    require_readable(path)
    unfinished = os.path.isdir(path / "runtime") and not (is_run(path) or os.path.lexists(path / "attempts"))
    if unfinished and any(os.path.lexists(path / name) for name in ("submitting.json", "rank.sh")):
        raise HpckitError(f"{path} has no run.json: its submission was interrupted. Remove it, and submit again.")


def _by_name(directory: RunDirectory, word: str) -> bool:
    return directory.name == word


def _by_job_id(directory: RunDirectory, word: str) -> bool:
    return word[:1].isdecimal() and word in directory.job_ids()


def _by_job_name(directory: RunDirectory, word: str) -> bool:
    return directory.plan is not None and directory.plan.name == word


def _unchecked(path: Path) -> RunDirectory:
    """One run that cannot be opened must not hide the others."""
    with contextlib.suppress(HpckitError):
        if isinstance(directory := open_run(path), SweepDirectory) and directory.points:
            return directory
    return RunDirectory(path)
