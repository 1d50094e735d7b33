"""Describes a job's code at submission, by its git commit and the checksums of its source files."""

import contextlib
import hashlib
import itertools
import logging
import os
import re
import shlex
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpckit.model.errors import HpckitError, warn
from hpckit.model.limits import MAX_SOURCE_FILE_BYTES, MAX_SOURCE_FILES
from hpckit.model.plan import Plan
from hpckit.model.text import decode
from hpckit.store.files import Record, is_real_directory, read_bytes, stat_regular_file

SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".pl", ".r", ".jl", ".lua")
CONFIG_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".conf", ".ini", ".gin", ".jsonnet", ".nml", ".env")
_SOURCE_SUFFIXES = (*SCRIPT_SUFFIXES, *CONFIG_SUFFIXES, ".json", ".c", ".cc", ".cpp", ".cu", ".h")
_MAX_PROGRAM_BYTES = 64 << 20
_MAX_ENTRIES_WALKED = 10_000
_MAX_ENTRIES_IGNORED = 200  # of each directory that git ignores
_MAX_WORDS = 1_000
_MAX_SCRIPTS = 100
_NON_SOURCE_MARKERS = {
    "pyvenv.cfg",
    "conda-meta",
    "rank.sh",
}  # a directory with one of these is an environment or a run
_WORD = re.compile(r"[\w./+@-]+")
_WRITTEN = re.compile(
    r"""(?:>|\s-o\s|\btee\s+(?:-a\s+)?)\s*["']?([\w./+@-]+)"""
    r"""|\b(?:cp|mv|ln|sed\s+-\w*i)\b[^\n;&]{0,500}?([\w./+@-]+)["']?[ \t]*(?:$|[;&|])""",
    re.MULTILINE,
)
_BUILDS = re.compile(r"\b(make|cmake|ninja|cargo)\b")
_GIT_TIMEOUT_S = 120
_log = logging.getLogger(__name__)


def is_source(path: Path) -> bool:
    """Tell whether a file is small, and named like code or configuration."""
    return path.name.lower().endswith(_SOURCE_SUFFIXES) and _is_small(path)


def _is_small(path: Path) -> bool:
    state = stat_regular_file(path)
    return bool(state and state.st_size <= MAX_SOURCE_FILE_BYTES)


def list_sources(workdir: Path, plan: Plan) -> tuple[dict[Path, str], list[Path]]:
    """Return the SHA-256 of each source file by its real path, and the files that the job's shell text names.

    `workdir` is the job's own, also where the plan has a snapshot's.
    """
    directories = dict.fromkeys(
        directory.resolve() for directory in (workdir, Path(plan.job_dir)) if directory.is_dir()
    )
    found = list(itertools.islice(dict.fromkeys(itertools.chain(*map(_files_around, directories))), MAX_SOURCE_FILES))
    text = plan.fill("\n".join([plan.command, *plan.setup, *plan.teardown, *plan.env.values()]))
    named, written = _named_in(text, plan, found)
    read = set[Path]()
    while (scripts := {path for path in named if path.suffix in (".sh", ".bash")} - read) and len(read) < _MAX_SCRIPTS:
        text = "\n".join(decode(read_bytes(path.resolve())) for path in sorted(scripts))
        named_inside, written_inside = _named_in(text, plan, found)
        named, written, read = [*named, *named_inside], [*written, *written_inside], read | scripts
    # sha256sum escapes some names, and then no longer reads its own list line by line.
    files = (path for path in dict.fromkeys([*named, *found]) if not re.search(r"[\\\n\r]", str(path)))
    checksums = {path: digest for path in files if path not in written and (digest := checksum(path))}
    return checksums, [path for path in dict.fromkeys(named) if path in checksums]


def checksum(path: Path) -> str | None:
    """Return a file's SHA-256, or None unless it is a regular file that can be read."""
    path = Path(os.path.realpath(path))
    state = stat_regular_file(path)
    if state is None or state.st_size > _MAX_PROGRAM_BYTES or not os.access(path, os.R_OK):
        return None
    return hashlib.sha256(read_bytes(path)).hexdigest()


def _files_around(directory: Path) -> Iterable[Path]:
    """List the files to checksum: sources first, the nearest first, then other small files that git tracks."""
    with contextlib.suppress(GitError):  # which describe_repository reports
        if root := repository_of(directory):
            tracked = [root / name for name in git(root, "ls-files", "-z", "--recurse-submodules")]
            others = ("ls-files", "-z", "--others", "--exclude-standard")
            loose = [root / name for name in (*git(root, *others), *git(root, *others, "--ignored", "--directory"))]
            runs = {
                path.parent for path in loose if path.name == "rank.sh" and os.path.lexists(path.with_name("run.json"))
            }
            runs = {run for run in runs if not directory.is_relative_to(run)}
            loose = [path for path in loose if runs.isdisjoint(path.parents)]  # git lists what their .gitignore hides
            nearest = sorted([*tracked, *loose], key=lambda path: not path.is_relative_to(directory))
            sources, small = filter(is_source, nearest), filter(_is_small, tracked)
            in_ignored = (
                file for path in loose if _may_hold_sources(path) for file in _walk(path, _MAX_ENTRIES_IGNORED)
            )
            configuration = (path for path in in_ignored if path.suffix != ".json")
            return itertools.islice(itertools.chain(sources, small, configuration), 2 * MAX_SOURCE_FILES)
    return _walk(directory, _MAX_ENTRIES_WALKED)


def _may_hold_sources(path: Path) -> bool:
    return not path.name.startswith((".", "__")) and not os.path.lexists(path / "rank.sh") and is_real_directory(path)


def _walk(root: Path, budget: int) -> Iterator[Path]:
    """Find sources breadth first, within a budget of entries: the directory may be a home or hold a data set."""
    waiting = deque([root])
    while waiting and budget > 0:
        directory = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(directory) as listing:
            entries = list(itertools.islice(listing, min(budget, MAX_SOURCE_FILES)))
            budget -= len(entries) + 1
            if directory != root and _NON_SOURCE_MARKERS & {entry.name for entry in entries}:
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if not entry.name.startswith((".", "__")):
                        waiting.append(Path(entry))
                elif is_source(Path(entry)):
                    yield Path(entry)


def _named_in(text: str, plan: Plan, sources: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the sources and programs that shell text names, and separately those that it writes itself."""
    named, written = list[Path](), list[Path]()
    in_snapshot = Path(plan.workdir).is_relative_to(plan.run_dir)
    targets, builds = {"".join(groups) for groups in _WRITTEN.findall(text)}, _BUILDS.search(text)
    for word in itertools.islice(dict.fromkeys(_WORD.findall(text)), _MAX_WORDS):
        path = Path(os.path.realpath(os.path.join(plan.workdir, word)))
        if path.is_relative_to(os.path.realpath(plan.run_dir)):
            continue
        is_program = "/" in word and stat_regular_file(path) and os.access(path, os.X_OK)
        found = [path] if is_source(path) or is_program else []
        if not found and not in_snapshot and word.lower().endswith(_SOURCE_SUFFIXES):  # as after a `cd` or a `$DIR`
            ending = "/" + word.removeprefix("./").lstrip("/")
            found = [source for source in sources if str(source).endswith(ending)]
        made = word in targets or (builds and not word.lower().endswith(_SOURCE_SUFFIXES))
        if len(found) == 1:
            (written if made else named).extend(found)
        link = Path(os.path.realpath(plan.workdir), word)
        if found == [path] and not (made or in_snapshot) and os.path.islink(link):  # it may be pointed elsewhere
            named.append(link)
    return named, written


class GitError(HpckitError):
    """git is missing, refused, or did not answer."""


def git(directory: Path, *arguments: str, may_be_false: bool = False) -> list[str]:
    """Run git and return its output, split at NULs. With `may_be_false`, exit code 1 is an empty answer."""
    command = ["git", "-c", "core.fsmonitor=", "--no-optional-locks", *arguments]
    try:
        result = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_TIMEOUT_S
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
