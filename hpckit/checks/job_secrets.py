"""The secrets that findings might quote: those that the job was given, and those that its logs name."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding
from hpckit.model.secrets import secrets_in_log
from hpckit.model.text import ESCAPE_SEQUENCE
from hpckit.readers import log_file as logfiles
from hpckit.store.files import stat_regular_file
from hpckit.store.run_secrets import environment_secrets, run_secrets
from hpckit.tables.foreign import ForeignLogs
from hpckit.tables.run_data import RunData

_START_BYTES = 1 << 16
_MAX_FILES = 8


def secrets_behind(job: RunData | ForeignLogs, findings: Iterable[Finding] = ()) -> set[str]:
    """The values to hide in `findings`, and in all else that is shown of `job`."""
    if isinstance(job, RunData):
        batch_log = [job.attempt.batch_log] if job.attempt else []
        return run_secrets(job.directory) | _named_in_logs(findings, filter(stat_regular_file, batch_log))
    return environment_secrets() | _named_in_logs(findings, (each.path for each in job.readings if each.is_text))


def _named_in_logs(findings: Iterable[Finding], also: Iterable[Path]) -> set[str]:
    """At the start of the files that alarms cite, and of `also`, where `set -x` or a configuration would show them."""
    cited = [Path(item.file) for each in findings if each.status in ("fail", "warn") for item in each.evidence]
    files = (
        list(dict.fromkeys([*filter(stat_regular_file, cited[:_MAX_FILES]), *also]))[: 2 * _MAX_FILES] if cited else []
    )
    return {secret for file in files for secret in secrets_in_log(_start_of(file))}


def _start_of(file: Path) -> str:
    with contextlib.suppress(HpckitError), contextlib.closing(logfiles.raw_blocks(file, _START_BYTES)) as raw:
        return ESCAPE_SEQUENCE.sub("", next(logfiles.decode(raw), b"").decode(errors="replace"))
    return ""
