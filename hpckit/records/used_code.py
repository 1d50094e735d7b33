"""Which source files a run used, and whether they were the ones that it was submitted with."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hpckit.model.text import counted
from hpckit.store.attempt import Attempt
from hpckit.store.files import entries, parse_records, read_bytes
from hpckit.store.run_directory import RunDirectory

_MAX_FILES_NAMED = 3


@dataclass
class UsedCode:
    """Files are given by their real paths on the machine where the run ran."""

    checksums: dict[str, str]  # of all known source files, as the latest attempt that saw each found it
    used: set[str] = field(default_factory=set)
    changed: dict[str, Attempt] = field(default_factory=dict)  # with the first attempt that used another version
    maybe_changed: set[str] = field(default_factory=set)  # changed, in an attempt whose program the probe did not see
    traced: bool = False  # the probe saw the program, so `used` has more than what the job names


def read_used_code(directory: RunDirectory) -> UsedCode:
    whole = directory.whole
    submitted = _read_checksums(whole.checksums_file)
    named = set(whole.read(whole.manifest_file).get("named_files", ())) & submitted.keys()
    code, written, all_read = UsedCode(dict(submitted), set(named)), set[str](), set[str]()
    for attempt in directory.attempts():
        at_start = _read_checksums(attempt.checksums_file)
        notes = [note for file in _probe_files(attempt) for note in parse_records(read_bytes(file))]
        written |= {str(note.get("path")) for note in notes if note.get("written")}
        read = {str(note.get("path")): note for note in notes if isinstance(note.get("sha256"), str)}
        used = {path: at_start[path] for path in named & at_start.keys()}
        used |= {path: note["sha256"] for path, note in read.items()}
        for path, checksum in used.items():
            differs = checksum != submitted[path] if path in submitted else read[path].get("edited_in_queue")
            if differs:
                code.changed.setdefault(path, attempt)
        if not notes and attempt.hosts():
            code.maybe_changed |= at_start.keys() - named
        code.checksums |= submitted | at_start | used
        code.used |= used.keys()
        all_read |= read.keys()
        code.traced |= bool(notes)
    # A file that the program wrote is a result. So is a JSON file that the job names, and the program never read.
    for path in written | {path for path in named - all_read if code.traced and path.endswith(".json")}:
        code.checksums.pop(path, None)
        code.changed.pop(path, None)
        code.used.discard(path)
    # hpckit is not the job's code, though it may be an editable install, and earlier releases listed the probe's files.
    code.used -= {path for path in code.used if path.endswith("/hpckit/__init__.py")}
    code.used -= {path for path in code.used if path.rpartition("/runtime/")[0] + "/rank.sh" in submitted}
    return code


def used_checksums(directory: RunDirectory) -> dict[str, str]:
    """Return the checksum of each source file that a run used, by its path from the working directory."""
    code, workdir = read_used_code(directory), os.path.realpath(directory.plan.workdir if directory.plan else os.sep)
    return {os.path.relpath(path, workdir): code.checksums[path] for path in sorted(code.used)}


def name_files(paths: Iterable[str]) -> str:
    """List files briefly: `a.py, b.py, c.py and 2 other files`."""
    names = sorted(paths)
    rest = len(names) - _MAX_FILES_NAMED
    return ", ".join(names[:_MAX_FILES_NAMED]) + (f" and {counted(rest, 'other file')}" if rest > 0 else "")


def _read_checksums(file: Path) -> dict[str, str]:
    """Read the output of sha256sum."""
    lines = (os.fsdecode(line) for line in read_bytes(file).split(b"\n")[:-1])
    return {line[66:]: line[:64] for line in lines if line[64:67] == "  /"}


def _probe_files(attempt: Attempt) -> list[Path]:
    return [Path(entry) for host in attempt.hosts() for entry in entries(host) if entry.name.endswith(".code.txt")]
