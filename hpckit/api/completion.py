"""The names that shell completion offers. It runs on every Tab, so it imports nothing heavy."""

from typing import Literal

from hpckit.model.search_path import named_files, named_jobs
from hpckit.store.known_runs import known_run_paths


def known_names(kind: Literal["sites", "jobs", "runs"]) -> list[str]:
    """List the site profiles or the named jobs by name, or the runs that were started from here, newest first."""
    if kind != "runs":
        return sorted(named_jobs() if kind == "jobs" else named_files("site_configs"))
    paths = sorted(known_run_paths(), key=lambda path: (path / "run.json").lstat().st_mtime, reverse=True)
    return [path.name for path in paths]
