"""Checks that the program ran the code that was submitted."""

import os
from collections.abc import Iterable

from hpckit.model.finding import Evidence, Finding
from hpckit.records.used_code import name_files, read_used_code
from hpckit.store.files import stat_regular_file
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.run_data import RunData

ID = "code-changed"
_FIX = "if that was not meant, submit again; with `snapshot: true`, later edits do not reach a job"


def check(data: RunData) -> list[Finding]:
    assert data.records
    return check_directory(data.records.directory)


def check_directory(directory: RunDirectory) -> list[Finding]:
    code, workdir = read_used_code(directory), directory.plan.workdir if directory.plan else ""
    if code.changed:
        attempt = min(code.changed.values(), key=lambda attempt: attempt.number)
        message = f"{_name(code.changed, workdir)} changed after submission, and attempt {attempt.number} used that"
        diff = [Evidence(str(attempt.diff_file), None, "how the code differed from its commit in that attempt")]
        return [Finding(ID, "warn", message, evidence=diff if stat_regular_file(attempt.diff_file) else [], fix=_FIX)]
    if scripts := [path for path in code.maybe_changed if path.endswith((".py", ".sh"))]:
        message = f"{_name(scripts, workdir)} changed after submission, and nothing shows whether the program used that"
        return [Finding(ID, "unknown", message, fix=_FIX)]
    return []


def _name(paths: Iterable[str], workdir: str) -> str:
    return name_files(path.removeprefix(os.path.join(workdir, "")) for path in paths)
