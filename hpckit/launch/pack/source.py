"""Gathers the code of a run without a snapshot, as it was when the run used it."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpckit.launch.code.sources import GitError, checksum, git, repository_of
from hpckit.launch.pack.archive import Contents
from hpckit.model.plan import Plan
from hpckit.records.used_code import name_files, read_used_code
from hpckit.store.files import entries, stat_regular_file
from hpckit.store.known_runs import runs_in
from hpckit.store.packed import Packed
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import is_run

MAX_FILE_BYTES = 10 << 20  # a larger one is data


@dataclass
class Source:
    """The code under one directory. Paths are real ones, of the machine on which the run ran."""

    root: Path
    files: dict[Path, Path] = field(default_factory=dict)  # each with the file to read
    links: list[Path] = field(default_factory=list)
    used: set[Path] = field(default_factory=set)

    def absorb(self, other: "Source") -> bool:
        """Add another stage's code, unless it has another version of a file that either used."""
        needed = (self.used | other.used) & self.files.keys() & other.files.keys()
        if other.root != self.root or any(checksum(self.files[path]) != checksum(other.files[path]) for path in needed):
            return False
        self.files = other.files | self.files | {path: other.files[path] for path in other.used & other.files.keys()}
        self.links, self.used = [*self.links, *other.links], self.used | other.used
        return True


def gather_sources(
    runs: Sequence[RunDirectory], plan: Plan, is_input: Callable[[Path], bool], contents: Contents, scratch: Path
) -> list[Source]:
    """Gather the code of a run, or of a sweep's points: from around its working directory, and from its job's."""
    packed, name = Packed.of(runs[0]), runs[0].whole.name
    checksums, used, owners = _recorded_files(runs, contents)
    sources = []
    for root in packed.sources or _roots(plan, used):
        today = packed.locate(root)
        if not today.is_dir():
            contents.leave_out("code whose directory is gone", root)
            continue
        source = Source(root, used={path for path in used if path.is_relative_to(root)})
        for path in _chosen_files(source, today, checksums, runs[0]):
            file = today / path.relative_to(root)
            if path not in used and (is_input(file) or any(map(_holds_records, file.parents[: -len(today.parts)]))):
                continue
            if path in checksums and checksum(file) not in (checksums[path], packed.edited.get(str(path), "")):
                restored = _restore(owners.get(path, runs[0]), today, path.relative_to(root), checksums[path], scratch)
                if restored is None and path in used:
                    contents.remarks.append(f"{path} has changed since {name} ran, and that version is lost.")
                file = restored or file
            if file.is_symlink():
                source.links.append(path)
            elif file.is_file() and os.access(file, os.R_OK):
                source.files[path] = file
        _note_the_rest(source, today, is_input, contents)
        sources.append(source)
    for path in used:
        if not any(path.is_relative_to(source.root) for source in sources):
            contents.leave_out("code from outside the job's directories", path)
    return sources


def _recorded_files(
    runs: Sequence[RunDirectory], contents: Contents
) -> tuple[dict[Path, str], set[Path], dict[Path, RunDirectory]]:
    """Return the checksum of each source file, those that were used, and the run whose version of each that is."""
    checksums: dict[Path, str] = {}
    owners: dict[Path, RunDirectory] = {}
    differing = set()
    for run in [run for run in runs if run.attempts()] or runs[:1]:
        code = read_used_code(run)
        checksums = checksums or {Path(name): digest for name, digest in code.checksums.items()}
        for name in code.used:
            if owners.setdefault(Path(name), run) is run:
                checksums[Path(name)] = code.checksums[name]
            elif checksums[Path(name)] != code.checksums[name]:
                differing.add(name)
    if differing:
        contents.remarks.append(f"The points ran several versions of {name_files(differing)}. The first is packed.")
    return checksums, set(owners), owners


def _roots(plan: Plan, used: set[Path]) -> list[Path]:
    workdir, job_dir = Path(plan.workdir).resolve(), Path(plan.job_dir).resolve()
    with contextlib.suppress(GitError):  # the files whose checksums were recorded are found without it
        workdir = (repository_of(workdir) if workdir.is_dir() else None) or workdir
    if job_dir.is_relative_to(workdir) or not any(
        path.is_relative_to(job_dir) for path in used - _under(workdir, used)
    ):
        return [workdir]
    return [job_dir] if workdir.is_relative_to(job_dir) else [workdir, job_dir]


def _under(root: Path, paths: set[Path]) -> set[Path]:
    return {path for path in paths if path.is_relative_to(root)}


def _chosen_files(source: Source, today: Path, checksums: dict[Path, str], run: RunDirectory) -> list[Path]:
    """Choose the files that were used, and those that belong to the same project."""
    recorded = _under(source.root, set(checksums))
    if Path.home().resolve().is_relative_to(today):  # which is no project
        return sorted(source.used)
    with contextlib.suppress(GitError):
        if repository_of(today) == today:
            tracked = {source.root / name for name in git(today, "ls-files", "-z", "--recurse-submodules")}
            loose = {source.root / name for name in git(today, "ls-files", "-z", "--others", "--exclude-standard")}
            commit = _commit(run)
            changed = git(today, "diff", "--name-only", "-z", commit, "--") if commit else []
            unchanged = tracked - {source.root / name for name in changed}
            small = {
                path
                for path in unchanged - recorded
                if os.path.lexists(path) and path.lstat().st_size <= MAX_FILE_BYTES
            }
            gone = {path for path in recorded if not os.path.lexists(path)}
            return sorted(source.used | (recorded & (tracked | loose)) | small | gone)
    return sorted(recorded)


def _commit(run: RunDirectory) -> str | None:
    commit = (run.git or {}).get("commit")
    return commit if isinstance(commit, str) and commit.isalnum() else None


def _holds_records(directory: Path) -> bool:
    return is_run(directory) and os.path.lexists(directory / "rank.sh")


def _restore(run: RunDirectory, repository: Path, name: Path, digest: str, scratch: Path) -> Path | None:
    """Make a file again from the run's commit and diff. Returns None unless that gives the recorded checksum."""
    commit, attempt = _commit(run), run.latest_attempt()
    if commit is None:
        return None
    top = Path(tempfile.mkdtemp(dir=scratch))
    file = top / name
    file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(GitError, OSError):
        blob = subprocess.run(["git", "cat-file", "blob", f"{commit}:./{name}"], cwd=repository, capture_output=True)
        if blob.returncode == 0:
            file.write_bytes(blob.stdout)
        if checksum(file) != digest and attempt and stat_regular_file(attempt.diff_file):
            git(top, "init", "--quiet")
            git(top, "apply", f"--include={name}", str(attempt.diff_file))
        if os.access(repository / name, os.X_OK):
            file.chmod(0o700)
    return file if checksum(file) == digest else None


def _note_the_rest(source: Source, today: Path, is_input: Callable[[Path], bool], contents: Contents) -> None:
    """Name what lies beside the packed code."""
    packed = {today / path.relative_to(source.root) for path in (*source.files, *source.links)}
    directories = {today, *(parent for path in packed for parent in path.parents if parent.is_relative_to(today))}
    for directory in sorted(directories):
        for path in map(Path, entries(directory)):
            if path in packed or path in directories or path.name in (".git", "__pycache__") or is_input(path):
                continue
            if not (path.name.startswith(".hpckit-") or (path.is_dir() and (_holds_records(path) or runs_in(path)))):
                contents.leave_out("files beside the code", path)
