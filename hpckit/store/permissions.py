"""Who may read and write a run, and the files that it was made from."""

import functools
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path


def group_can_read(path: Path, group_id: int) -> bool:
    """Whether any member of a group may read `path`, and enter every folder above it."""
    path = Path(os.path.realpath(path))
    needed = [(path, stat.S_IROTH), *((folder, stat.S_IXOTH) for folder in path.parents)]
    for each, bit in needed:
        state = each.stat()
        if not state.st_mode & (bit << 3 if state.st_gid == group_id else bit):
            return False
    return True


def keep_private(path: Path) -> None:
    """Close a file or folder to all but its owner. A folder keeps its set-group-id bit, which quotas go by."""
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)


def open_to_group(root: Path, originals: Mapping[Path, Sequence[Path | None]]) -> list[Path]:
    """Let the group read all under `root`, but for a file with an original that the group cannot read.

    An original of None is one that nobody else can read. Returns those originals that kept a file private.
    """
    group_id, closed = root.stat().st_gid, list[Path]()
    readable = functools.cache(lambda original: original is not None and group_can_read(original, group_id))
    for parent, _, names in os.walk(root, topdown=False):  # the root last, as it shields all the rest until then
        for path in (*(Path(parent, name) for name in names), Path(parent)):
            if not path.is_symlink():
                private = [each for each in originals.get(path, ()) if not readable(each)]
                closed += filter(None, private)
                mode = stat.S_IMODE(path.stat().st_mode) & ~0o077
                path.chmod(mode if private else mode | (mode & 0o500) >> 3)
    return closed


def who_else_can_write(file: Path, root: Path) -> str | None:
    """Say how another user could have written `file`, or a folder between it and `root`. None if none could."""
    for path in (file, *(folder for folder in file.parents if folder.is_relative_to(root))):
        state = path.stat()
        if state.st_uid != os.geteuid():
            return f"{path} belongs to {owner_of(path)}"
        if state.st_mode & 0o022:
            return f"other users can write to {path}"
    return None


def owner_of(path: Path) -> str:
    try:
        return f"user {path.owner()}"
    except KeyError:
        return f"user {path.stat().st_uid}"
