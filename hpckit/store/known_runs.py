"""Lists the runs that were started from the current directory. Shell completion uses this, so it imports little."""

import contextlib
import json
import os
from pathlib import Path

from hpckit.store.files import parse_records, read_bytes

RUNS_DIRECTORY = "runs"


def known_run_paths() -> list[Path]:
    elsewhere = []
    with contextlib.suppress(OSError):
        entries = parse_records(read_bytes(_index_file()))
        elsewhere = [Path(str(entry.get("run_dir"))) for entry in entries if entry.get("from") == os.getcwd()]
    kept = (path for path in elsewhere if os.path.lexists(path / "run.json"))
    return list(dict.fromkeys([*runs_in(Path.cwd() / RUNS_DIRECTORY), *kept]))


def runs_in(directory: Path) -> list[Path]:
    paths = directory.glob("*") if os.path.isdir(directory) else ()
    return [path for path in paths if os.path.lexists(path / "run.json")]


def register_run_path(path: Path) -> None:
    """Record a run outside `runs/`, so that its name and job id find it too. A failure is ignored."""
    if path.parent != Path.cwd() / RUNS_DIRECTORY:
        with contextlib.suppress(OSError):
            make_state_directory()
            with _index_file().open("a") as file:
                file.write(json.dumps({"from": os.getcwd(), "run_dir": str(path)}) + "\n")


def state_directory() -> Path:
    """Return the directory for state that belongs to no run. It may be deleted at any time."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "hpckit"


def make_state_directory() -> None:
    state_directory().mkdir(parents=True, exist_ok=True)
    state_directory().chmod(0o700)


def _index_file() -> Path:
    return state_directory() / "runs.jsonl"
