"""Who may read and write a run, and the files that it was made from."""

import os
import stat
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
