"""Reads pack.json, with which `hpckit pack` says where an archive has what a run knew by other paths."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.one_pass import once_in_a_pass
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import SweepDirectory, is_run, open_run

PACK_FILE = "pack.json"
NOTES_FILE = "PACKED.txt"
# Inside the packed run: its earlier stages, the code of those without a snapshot, and data from anywhere else.
EARLIER, SOURCE, OUTSIDE = "earlier", "source", "outside"


@dataclass(frozen=True)
class Packed:
    """What an unpacked run came with. It is empty for any other run."""

    places: dict[Path, Path] = field(default_factory=dict)  # from the paths in its records, to today's
    sources: list[Path] = field(default_factory=list)  # those of them that hold its code
    edited: dict[str, str] = field(default_factory=dict)  # checksums of source files in which secrets are hidden

    @classmethod
    def of(cls, run: RunDirectory) -> "Packed":
        root = run.whole.path
        record = run.read(root / PACK_FILE)
        places = {Path(old): Path(os.path.normpath(root / new)) for old, new in record.get("places", {}).items()}
        return cls(places, list(map(Path, record.get("sources", []))), record.get("edited", {}))

    def locate(self, path: Path) -> Path:
        """Return where a path of the run's records is today."""
        old = next((each for each in (path, *path.parents) if each in self.places), None)
        return self.places[old] / path.relative_to(old) if old else path


def locate_earlier(run: RunDirectory, recorded: Path) -> Path:
    """Find an earlier stage: in the archive that the run came in, beside it if both were moved, or where it was."""
    packed = Packed.of(run).locate(recorded)
    if packed != recorded or run.is_in_place or run.original_path is None:
        return packed
    beside = Path(os.path.normpath(run.whole.path / os.path.relpath(recorded, run.original_path)))
    return beside if os.path.lexists(beside / "run.json") and not os.path.lexists(recorded) else recorded


def open_after_dir(run: RunDirectory) -> RunDirectory | None:
    """Open the run or the point that was this one's `{{ after_dir }}`, if it can still be read."""
    if not (run.plan and run.plan.after_dir):
        return None
    path = locate_earlier(run, Path(run.plan.after_dir))
    try:
        earlier = _points_in(path.parent).get(path.name) or (open_run(path) if is_run(path) else None)
    except (HpckitError, OSError):
        return None
    return None if isinstance(earlier, SweepDirectory) else earlier


@once_in_a_pass
def _points_in(path: Path) -> dict[str, RunDirectory]:
    sweep = open_run(path) if is_run(path) else None
    return {point.path.name: point for point in sweep.points} if isinstance(sweep, SweepDirectory) else {}
