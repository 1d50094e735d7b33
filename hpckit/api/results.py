"""Reads what a function job returned on each rank. This is the only module that unpickles."""

import pickle
from pathlib import Path
from typing import Any, NoReturn

from hpckit.model.errors import HpckitError
from hpckit.records.processes import Process
from hpckit.records.run_records import RunRecords
from hpckit.store.files import stat_regular_file, who_else_can_write
from hpckit.store.run_directory import RunDirectory


class RankError(Exception):
    """The traceback of a rank, attached to its error as the cause."""


def require_function(directory: RunDirectory) -> None:
    if not (directory.whole.path / "function").is_dir():
        raise HpckitError(f"{directory.name} ran a command, which returns nothing. Read its `metrics` or its `logs`.")


def read_results(records: RunRecords, trust: bool) -> list[Any]:
    """Return the ranks' return values if the run completed, and otherwise raise the error that ended it."""
    if not trust:
        _require_private(records)
    if records.status.state != "completed":
        _raise_failure(records)
    one_per_wrapper = {process.record: process for process in records.processes}
    results = [_unpickle(process) for process in one_per_wrapper.values()]
    if not results or not all("value" in result for result in results):
        name = records.directory.name
        raise HpckitError(f"a rank of {name} exited without returning, as after sys.exit(0). See its `logs`.")
    return [result["value"] for result in results]


def _raise_failure(records: RunRecords) -> NoReturn:
    """Raise the first exception of a rank at fault, or else an HpckitError that gives the cause."""
    from hpckit.diagnosis.engine import diagnose_run

    summary = f"{records.directory.name} is {records.status.state}"
    causes = diagnose_run(records)
    if not causes:
        raise HpckitError(summary)
    cause = causes[0]
    raised = [(each.exception.time, each) for each in records.processes if each.exception and each.rank in cause.ranks]
    if raised:
        _, first = min(raised, key=lambda pair: pair[0])
        try:
            result = _unpickle(first)
        except HpckitError:  # the cause says more than an unpickling error would
            result = {}
        if isinstance(result.get("error"), Exception):
            raise result["error"] from RankError(f"{first.name}\n{result['traceback']}")
    raise HpckitError(f"{summary}: {cause.message}. Fix: {cause.fix}")


def _require_private(records: RunRecords) -> None:
    for file in filter(stat_regular_file, map(_result_file, records.processes)):
        if problem := who_else_can_write(file, records.directory.whole.path):
            fix = "If you trust everyone who could have written it, call results(trust=True)."
            raise HpckitError(f"{problem}, and unpickling its results could run any code as you. {fix}")


def _result_file(process: Process) -> Path:
    return process.record.with_suffix(".result.pkl")


def _unpickle(process: Process) -> dict[str, Any]:
    path = _result_file(process)
    try:
        return dict(pickle.loads(path.read_bytes())) if stat_regular_file(path) else {}
    except Exception as error:
        fix = "Return only what this Python can load: move tensors to the CPU, and install the same libraries."
        raise HpckitError(f"the result of {process.name} cannot be unpickled: {error!r}. {fix}") from error
