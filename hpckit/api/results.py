"""What a function's ranks returned. This is the one place that unpickles."""

import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpckit.model.errors import HpckitError
from hpckit.records.processes import Process
from hpckit.store.files import stat_regular_file
from hpckit.store.permissions import who_else_can_write
from hpckit.store.run_directory import RunDirectory

if TYPE_CHECKING:
    from hpckit.records.run_records import RunRecords


class RankError(Exception):
    """Carries a rank's own traceback, as the cause of its error."""


def require_function(directory: RunDirectory) -> None:
    if not (getattr(directory, "sweep", directory).path / "function").is_dir():
        raise HpckitError(f"{directory.name} ran a command, which returns nothing. Read its `metrics` or its `logs`.")


def read_results(observed: "RunRecords", trust: bool) -> list[Any]:
    from hpckit.diagnosis import failure

    if not trust:
        _require_own_results(observed)
    name = observed.directory.name
    if observed.status.state == "completed":
        by_wrapper = {process.record: process for process in observed.processes}
        found = [_load(process) for process in by_wrapper.values()]
        if not found or not all("value" in result for result in found):
            raise HpckitError(f"a rank of {name} left without returning, as after sys.exit(0). See its `logs`.")
        return [result["value"] for result in found]
    cause = next(iter(failure.check(observed)), None)
    summary = f"{name} is {observed.status.state}" + (f": {cause.message}. To mend it: {cause.fix}" if cause else "")
    at_fault = [
        process for process in observed.processes if cause and process.exception and process.rank in cause.ranks
    ]
    for process in sorted(at_fault, key=lambda process: process.exception.time if process.exception else 0)[:1]:
        try:
            result = _load(process)
        except HpckitError:
            break
        if isinstance(result.get("error"), Exception):
            raise result["error"] from RankError(f"{process.name}\n{result['traceback']}")
    raise HpckitError(summary)


def _require_own_results(observed: "RunRecords") -> None:
    for file in filter(stat_regular_file, map(_result_file, observed.processes)):
        if problem := who_else_can_write(file, observed.directory.whole.path):
            fix = "If you trust all who could have written it, call results(trust=True)."
            raise HpckitError(f"{problem}, and unpickling its results could run any code as you. {fix}")


def _result_file(process: Process) -> Path:
    return process.record.with_suffix(".result.pkl")


def _load(process: Process) -> dict[str, Any]:
    path = _result_file(process)
    try:
        return dict(pickle.loads(path.read_bytes())) if stat_regular_file(path) else {}
    except Exception as error:
        fix = "Return only what this Python can load: move tensors to the CPU, and install the same libraries."
        raise HpckitError(f"the result of {process.name} cannot be unpickled: {error!r}. {fix}") from error
