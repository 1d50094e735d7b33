"""Copies a job's code into its run directory, where later edits do not reach it."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hpckit.launch.code.sources import CONFIG_SUFFIXES, SCRIPT_SUFFIXES, GitError, git, is_source, repository_of
from hpckit.model.errors import HpckitError
from hpckit.store.files import entries, is_real_directory, read_bytes, write_atomically

LISTING = "code.list"  # beside the snapshot: what it held at submission
_MAX_BYTES = 200 * 2**20
_MAX_FILES = 50_000
_MAX_IGNORED_SOURCES = 1_000  # more are a data set
_NEVER_LINKED = ("__pycache__", ".git")


@dataclass
class _Tree:
    """What goes into a snapshot, by the originals' paths."""

    copied: list[Path] = field(default_factory=list)
    linked: list[Path] = field(default_factory=list)
    tracked: set[Path] = field(default_factory=set)


@dataclass(frozen=True)
class Snapshot:
    root: Path  # a real path
    copy: Path
    from_run: bool = False  # the root is an earlier run's snapshot

    @classmethod
    def of(cls, workdir: str, run_dir: Path) -> "Snapshot":
        """Plan a snapshot of the repository that holds `workdir`, or else of that directory."""
        try:
            return cls(repository_of(Path(workdir)) or Path(workdir).resolve(), run_dir / "code")
        except GitError as error:
            raise HpckitError(f"snapshot: {error}") from error

    def locate(self, path: Path) -> Path:
        """Return where a job that runs the snapshot finds a directory."""
        return self._copy_of(path.resolve()) if path.resolve().is_relative_to(self.root) else path

    def original_of(self, path: Path) -> Path:
        """Undo `locate`."""
        return self.root / path.relative_to(self.copy) if path.is_relative_to(self.copy) else path

    @cached_property
    def links(self) -> list[Path]:
        """The symbolic links of the original tree that the snapshot has too, or links to."""
        tree = self._list()
        return [path for path in (*tree.copied, *tree.linked) if path.is_symlink()]

    @cached_property
    def linked_trees(self) -> list[Path]:
        """The trees that the snapshot's own links lead to: its root, and those of which that is a snapshot."""
        trees = [self.root]
        for link in self.links if self.from_run else ():
            name, target = f"/{link.relative_to(self.root)}", os.readlink(link)
            trees += [Path(target.removesuffix(name))] if target.startswith("/") and target.endswith(name) else []
        return list(dict.fromkeys(trees))

    def take(self, inputs: Collection[Path] = ()) -> dict[Path, Path]:
        """Copy the code, and return the original of each copied file and directory.

        What git ignores, such as an environment or data, is linked, so that relative paths still find it. So are the
        job's `inputs`, which an earlier stage may have yet to make.
        """
        tree = self._list()
        if self.from_run and (listing := read_bytes(self.root.with_name(LISTING))):  # leave out what that run wrote
            taken = {self.root / name for name in os.fsdecode(listing).split("\0")}
            tree = _Tree(list(taken.intersection(tree.copied)), list(taken.intersection(tree.linked)))
            empty = [
                path
                for path in taken
                if path.is_relative_to(self.root) and ".." not in path.parts and is_real_directory(path)
            ]
        else:
            empty = _empty_directories(self.root, tree)
        data = {path for path in inputs if self.root in path.parents}
        tree = _with_links_to(data, tree)
        empty = [path for path in empty if data.isdisjoint((path, *path.parents))]
        _refuse_huge_tree(self.root, tree)
        directories = {self.root, *empty, *(path.parent for path in (*tree.copied, *tree.linked))}
        directories |= {parent for path in directories for parent in path.parents if parent.is_relative_to(self.root)}
        for directory in sorted(directories):
            self._copy_of(directory).mkdir(mode=0o700)
        files = [path for path in tree.copied if not path.is_symlink()]
        for path in files:
            shutil.copy2(path, self._copy_of(path))
        for path in set(tree.copied) - set(files):
            target = Path(os.path.normpath(path.parent / os.readlink(path)))
            self._copy_of(path).symlink_to(self._copy_of(target) if target.is_relative_to(self.root) else target)
        for path in tree.linked:
            if not os.path.lexists(self._copy_of(path)):
                self._copy_of(path).symlink_to(path)
        names = (str(path.relative_to(self.root)) for path in (*sorted(directories), *tree.copied, *tree.linked))
        write_atomically(self.copy.with_name(LISTING), "\0".join(names))
        return {self._copy_of(path): path for path in (*directories, *files)}

    def _list(self) -> _Tree:
        try:
            return _listing(self.root, self.copy.parent.resolve())
        except GitError as error:
            raise HpckitError(f"snapshot: {error}") from error

    def _copy_of(self, path: Path) -> Path:
        return self.copy / path.relative_to(self.root)


def _listing(root: Path, run_dir: Path) -> _Tree:
    with tempfile.TemporaryDirectory() as empty:
        repository: tuple[str, ...] = ()
        if not os.path.lexists(root / ".git"):  # git is still needed, to read .gitignore
            git(Path(empty), "init", "--quiet")
            repository = (f"--git-dir={empty}/.git", "--work-tree=.")
        listing, others = (*repository, "ls-files", "-z"), ("--others", "--exclude-standard")
        tracked, untracked, ignored = (
            [root / name for name in git(root, *listing, *options)]
            for options in (["--cached"], others, [*others, "--ignored", "--directory"])
        )
    tree = _Tree(tracked=set(tracked))
    for path in dict.fromkeys([*tracked, *untracked]):
        if path.is_symlink() or path.is_file():
            tree.copied.append(path)
        elif path.is_dir():  # a submodule, or another repository
            inner = _listing(path, run_dir)
            tree = _Tree(tree.copied + inner.copied, tree.linked + inner.linked, tree.tracked | inner.tracked)
    # git also lists a directory that holds nothing but ignored files, and those files.
    listed = set(ignored)
    outermost = (path for path in ignored if listed.isdisjoint(path.parents) and path.name not in _NEVER_LINKED)
    wanted = [each for path in outermost for each in _without_runs(path, root, run_dir)]
    sources = {path: found for path in wanted if (found := _ignored_sources(path))}
    if sum(map(len, sources.values())) > _MAX_IGNORED_SOURCES:
        sources = {path: found for path, found in sources.items() if path.suffix != ".json"}
    tree.copied += itertools.chain(*sources.values())
    tree.linked += [path for path in wanted if path not in sources]
    return tree


def _with_links_to(data: set[Path], tree: _Tree) -> _Tree:
    """Link `data` in place of copying it, unless a link above it leads there already."""
    if not data:
        return tree
    copied, linked = (
        [path for path in paths if data.isdisjoint((path, *path.parents))] for paths in (tree.copied, tree.linked)
    )
    above = {*data, *linked, *filter(Path.is_symlink, copied)}
    return _Tree(copied, [*linked, *(path for path in sorted(data) if above.isdisjoint(path.parents))], tree.tracked)


def _without_runs(path: Path, root: Path, run_dir: Path) -> list[Path]:
    """Return `path`, or its other contents if it holds the new run, as a link to that would make a loop."""
    within = [directory for directory in (path, *path.parents) if directory != root and directory.is_relative_to(root)]
    if run_dir in within or any(map(_is_a_run, within)):
        return []
    if not run_dir.is_relative_to(path):
        return [path]
    return [each for entry in entries(path) for each in _without_runs(Path(entry), root, run_dir)]


def _is_a_run(directory: Path) -> bool:
    return os.path.isfile(directory / "run.json") and os.path.isfile(directory / "rank.sh")


def _ignored_sources(path: Path) -> list[Path]:
    """Return `path` if it is code or configuration, or the files of a directory that holds nothing else."""
    if path.is_symlink() or not path.is_dir():
        return [path] if is_source(path) else []
    found: list[Path] = []
    for parent, directories, names in os.walk(path):
        directories[:] = [name for name in directories if name not in _NEVER_LINKED]
        found += (Path(parent, name) for name in names)
        only_code = all(name.lower().endswith((*SCRIPT_SUFFIXES, *CONFIG_SUFFIXES, ".md")) for name in names)
        has_links = any(Path(parent, name).is_symlink() for name in directories)
        if not only_code or has_links or len(found) + len(directories) > _MAX_IGNORED_SOURCES:
            return []
    return found if all(is_source(path) or path.suffix == ".md" for path in found) else []


def _empty_directories(root: Path, tree: _Tree) -> list[Path]:
    """Find empty directories, which git does not list. A program may expect its `out/`."""
    skipped, found = set(tree.linked), []
    for parent, directories, names in os.walk(root):
        if not directories and not names:
            found.append(Path(parent))
        inside = (Path(parent, name) for name in directories if name not in _NEVER_LINKED)
        directories[:] = [path.name for path in inside if path not in skipped and not _is_a_run(path)]
    return found


def _refuse_huge_tree(root: Path, tree: _Tree) -> None:
    sizes = {path: path.lstat().st_size for path in tree.copied}
    if sum(sizes.values()) <= _MAX_BYTES and len(sizes) <= _MAX_FILES:
        return
    largest = sorted(sizes, key=lambda path: -sizes[path])[:5]
    untrack = ", and stop tracking them with `git rm --cached`" if tree.tracked.intersection(largest[:1]) else ""
    raise HpckitError(
        f"snapshot: {root} has {sum(sizes.values()) / 2**20:,.0f} MB in {len(sizes):,} files, and the limits are "
        f"{_MAX_BYTES >> 20} MB and {_MAX_FILES:,}. Put data and results into .gitignore{untrack}; the job still "
        "finds them. The largest:\n"
        + "\n".join(f"  {sizes[path] / 2**20:>8,.1f} MB  {path.relative_to(root)}" for path in largest)
    )
