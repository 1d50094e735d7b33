"""Why a job failed, from nothing but its logs. docs/causes.md says how the lines are weighed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpckit.diagnosis.accounting import accounting_trails
from hpckit.diagnosis.last_job import last_job
from hpckit.diagnosis.message import failure_finding
from hpckit.diagnosis.root_cause import root_cause
from hpckit.diagnosis.scan import read_trails
from hpckit.diagnosis.signatures import signatures
from hpckit.diagnosis.silent_faults import diverged, separate_worlds, socket_fallback
from hpckit.model.finding import Finding, by_severity
from hpckit.readers.sacct import read_jobs
from hpckit.tables.existing_logs import job_id_of

_EARLIER_JOBS = 5


def diagnose_files(files: Sequence[Path]) -> list[Finding]:
    """The root cause first; none for a job that shows no fault. Of `slurm-12.out` and `slurm-15.out`, 12 only warns."""
    ids = {path: job_id_of(path) for path in map(Path, files)}
    *earlier, last = sorted(set(filter(None, ids.values()))) or [0]
    findings = _of_one_job([path for path, job_id in ids.items() if job_id in (None, last)])
    for job_id in reversed(earlier[-_EARLIER_JOBS:]):
        for each in _of_one_job([path for path in ids if ids[path] == job_id])[:1]:
            findings.append(replace(each, status="warn", message=f"in the earlier job {job_id}, {each.message}"))
    return findings


def _of_one_job(files: Sequence[Path]) -> list[Finding]:
    records = {path: read_jobs(path) for path in dict.fromkeys(map(Path, files))}
    logs = [path for path, found in records.items() if not found]
    jobs = [last_job(trail) for trail in [*read_trails(logs), *accounting_trails(records, logs)]]
    root = root_cause(jobs)
    failure = [failure_finding(root, jobs)] if root else []
    silent = [*separate_worlds(jobs), *diverged(jobs, crashed=bool(root)), *socket_fallback(jobs)]
    if failure:
        silent = [each for each in silent if each.id != failure[0].id]
    before = [each for each in silent if failure and failure[0].id in signatures().cause(each.id).explains]
    findings = [*before, *failure, *(each for each in silent if each not in before)]
    return by_severity(findings)
