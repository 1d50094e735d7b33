"""Finds the log files that files, folders and globs stand for."""

import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpckit.model.errors import HpckitError, warn
from hpckit.store.output_kinds import output_kind

# In a folder only these are read: beside them lie code, data and checkpoints.
_LOG_NAME = re.compile(
    r"(?i)(?:\.(?:out|err|log|txt|csv|tsv|jsonl|ndjson|json|stdout|stderr|output|[oe]\d+)|^std(?:out|err)|^logs?"
    r"|@\d+\.\d+|\.1\.\d+|tfevents\..*)(?:\.\d+)?(?:\.gz|\.xz|\.bz2)?$"
)
_SKIPPED_FOLDERS = ("__pycache__", "site-packages", "node_modules")


def names_files(word: str) -> bool:
    return os.path.exists(word) or bool(_matches(word))


def find_logs(words: Sequence[str]) -> list[Path]:
    """Each file once, in the order given, and within a folder or a glob with `rank2` before `rank10`.

    What hpckit wrote into a folder, or where a glob finds it, counts only if there is nothing else.
    """
    found: dict[object, Path] = {}
    outputs: dict[object, Path] = {}
    for word in words:
        paths = [word] if os.path.exists(word) else _matches(word)
        if not paths:
            raise HpckitError(f"no file or folder matches '{word}'. Check the path.")
        files = [
            file for path in paths for file in (sorted(_logs_in(path), key=_natural) if os.path.isdir(path) else [path])
        ]
        if not files:
            raise HpckitError(
                f"'{word}' is not a run directory (it has no run.json), and holds no log file, such as *.out, *.log, "
                "*.txt, *.csv or *.jsonl. Name the files themselves."
            )
        for file in files:
            if not os.path.isfile(file):
                raise HpckitError(f"{file} is not a regular file, and logs are read more than once. Save it to a file.")
            state = os.stat(file)
            among = outputs if file != word and output_kind(file) else found
            among.setdefault((state.st_dev, state.st_ino or file), Path(file))
    return list((found or outputs).values())


def _matches(word: str) -> list[str]:
    return sorted(glob.glob(os.path.expanduser(word), recursive=True), key=_natural) if word.strip() else []


def _logs_in(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS]
        paths = (os.path.join(parent, name) for name in names if not name.startswith(".") and _LOG_NAME.search(name))
        for path in filter(os.path.isfile, paths):
            if os.path.islink(path) and not Path(path).resolve().is_relative_to(Path(folder).resolve()):
                _warn_of_link(path, os.getcwd())
            else:
                yield path


@functools.cache
def _warn_of_link(path: str, working_directory: str) -> None:
    """Warn once, although one command looks into a folder several times."""
    warn(f"passing over {path}, which is a link out of the folder. To read it, name it.")


def _natural(path: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path)
