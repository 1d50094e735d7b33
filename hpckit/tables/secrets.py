"""The secrets that findings might quote: those that the job was given, and those that its logs name."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding
from hpckit.model.secrets import secrets_in_log
from hpckit.model.text import decode, strip_ansi
from hpckit.readers.log_file import read_head
from hpckit.store.files import stat_regular_file
from hpckit.store.run_secrets import environment_secrets, run_secrets
from hpckit.tables.run_data import RunData

_START_BYTES = 1 << 16
_MAX_FILES = 8


def secrets_behind(data: RunData, findings: Iterable[Finding] = ()) -> set[str]:
    """Return the values to hide in `findings`, and in all else that is shown of the job."""
    given = run_secrets(data.records.directory) if data.records else environment_secrets()
    cited = [Path(item.file) for each in findings if each.status in ("fail", "warn") for item in each.evidence]
    if not cited:
        return given
    # `set -x` or a printed configuration would show them at the start of these.
    logs = data.logs.text_files if data.logs else []
    if data.records and data.records.attempt:
        logs = list(filter(stat_regular_file, [data.records.attempt.batch_log, data.records.attempt.teardown_log]))
    files = list(dict.fromkeys([*filter(stat_regular_file, cited[:_MAX_FILES]), *logs]))[: 2 * _MAX_FILES]
    return given | {secret for file in files for secret in secrets_in_log(_start_of(file))}


def _start_of(file: Path) -> str:
    with contextlib.suppress(HpckitError):
        return strip_ansi(decode(read_head(file, _START_BYTES)))
    return ""
