"""The runs that were started from the current folder. Shell completion waits for this, so it imports little."""

import contextlib
import json
import os
from pathlib import Path

from hpckit.store.files import parse_records, read_bytes

RUNS_FOLDER = "runs"


def known_run_paths() -> list[Path]:
    paths = runs_in(Path.cwd() / RUNS_FOLDER)
    with contextlib.suppress(OSError):
        hints = parse_records(read_bytes(_hints_file()))
        paths += [Path(str(hint.get("run_dir"))) for hint in hints if hint.get("from") == os.getcwd()]
    return [path for path in dict.fromkeys(paths) if os.path.lexists(path / "run.json")]


def runs_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if os.path.lexists(path / "run.json")] if os.path.isdir(folder) else []


def add_hint(path: Path) -> None:
    """Note a run outside `runs/`, so that its name and job id find it too. Only a hint, so it may fail."""
    if path.parent != Path.cwd() / RUNS_FOLDER:
        with contextlib.suppress(OSError):
            make_state_folder()
            with _hints_file().open("a") as file:
                file.write(json.dumps({"from": os.getcwd(), "run_dir": str(path)}) + "\n")


def state_folder() -> Path:
    """For what hpckit remembers outside any run. It may be deleted at any time."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "hpckit"


def make_state_folder() -> None:
    state_folder().mkdir(parents=True, exist_ok=True)
    state_folder().chmod(0o700)


def _hints_file() -> Path:
    return state_folder() / "runs.jsonl"
