"""Finds why a job failed."""

from dataclasses import replace

import numpy as np

from hpckit.diagnosis import failure
from hpckit.diagnosis.from_logs import diagnose_files
from hpckit.model.finding import Finding
from hpckit.records.run_records import RunRecords
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData


def diagnose(data: RunData) -> list[Finding]:
    """Return the causes of a failure, the root cause first; none for a job that shows no fault."""
    if data.records:
        return failure.check(data.records)
    return [_unless_restarted(cause, data) for cause in diagnose_files(data.logs.text_files if data.logs else [])]


def diagnose_run(records: RunRecords) -> list[Finding]:
    """Return the causes of a run's failure, the root cause first."""
    return failure.check(records)


def _unless_restarted(cause: Finding, data: RunData) -> Finding:
    """Work after Slurm's notice may be a grace period's, but not if its steps have gone back."""
    if cause.status != "fail" or cause.id not in ("preempted", "node-failure", "time-limit") or not cause.evidence:
        return cause
    notice, rows = cause.evidence[0], data.printed_training
    rows = rows[rows["file"] == notice.file] if len(rows) else rows
    later = column(rows, "_line") > (notice.line or np.inf)
    if not later.any() or later.all() or rows["attempt"][later].max() <= rows["attempt"][~later].max():
        return cause
    return replace(cause, status="warn", message=f"{cause.message}, and then started again")
