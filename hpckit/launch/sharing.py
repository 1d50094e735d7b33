"""Opens a new run to colleagues, without making anything more readable than its original."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hpckit.launch.snapshot import LISTING
from hpckit.model.errors import warn
from hpckit.model.search_path import folders
from hpckit.model.site import Site
from hpckit.store.files import subfolders
from hpckit.store.permissions import group_can_read, open_to_group
from hpckit.store.run_directory import RunDirectory


def share_with_group(directory: RunDirectory, job_file: Path | None, site: Site, copies: Mapping[Path, Path]) -> None:
    """Open a run to its group. `copies` gives the originals of a snapshot's files and folders."""
    templates = [file for folder in folders("templates") for file in folder.rglob("*") if file.is_file()]
    of_site, of_job = _not_shipped(site.files), _not_shipped([job_file] if job_file else [])
    sources = [*of_job, *of_site, *_not_shipped(templates)]
    originals: dict[Path, Sequence[Path | None]] = {copy: [original] for copy, original in copies.items()}
    originals |= {directory.path / file.name: [file] for file in _not_shipped(templates)}
    originals |= {directory.site_file: of_site, directory.path / "function" / "call.pkl": [None]}
    originals[directory.path / LISTING] = list(copies.values())
    originals |= {directory.path / name: sources for name in ("sweep.json", "points.tsv")}
    for each in (directory, *map(RunDirectory, subfolders(directory.path / "variants"))):
        originals |= {each.job_file: of_job, each.plan_file: sources, each.script: sources}
        if each.plan:
            each.write(each.shared_plan_file, **each.plan.to_shared_record())
    closed = open_to_group(directory.path, originals)
    if private := next((file for file in sources if file in closed), None):
        warn(f"share: the group cannot read {private}, so the run's job file, script and parameters stay private.")
    if not group_can_read(directory.manifest_file, directory.path.stat().st_gid):
        warn(f"share: the group cannot enter a folder above {directory.path}. Open that, or choose another --run-dir.")


def _not_shipped(files: Iterable[Path]) -> list[Path]:
    """hpckit's own files are public, wherever it is installed."""
    shipped = [folders(kind)[-1] for kind in ("templates", "site_configs", "jobs")]
    return [file.absolute() for file in files if not any(map(file.absolute().is_relative_to, shipped))]
