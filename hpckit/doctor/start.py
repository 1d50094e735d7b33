"""Checks that the test job got through its set-up, started every rank from the run directory, and ran the guard."""

import re
from dataclasses import replace

from hpckit.checks import guard_findings
from hpckit.diagnosis.engine import diagnose_run
from hpckit.diagnosis.shell_errors import script_error
from hpckit.doctor.stages import DoctorRun
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.text import counted
from hpckit.readers.log_file import LogTail
from hpckit.records.guard_log import GuardLog

_SHARED = "shared-directory"
# What bash prints on a node that cannot read or write the run directory.
_NO_ACCESS = re.compile(
    r"/rank\.sh: (No such file|Permission denied)|/attempts/\d+/\S*.*: (Permission denied|Read-only)"
)
_FIX_RUNS_DIR = "set `runs_dir` to a directory that every node can write, such as on scratch, and leave out --run-dir"
_LAUNCHER_KEYS = {"mpiexec": "`mpiexec`, `mpi_flavour` or `modules`", "torchrun": "`launcher`, `srun` or `setup`"}


def check_start(run: DoctorRun) -> list[Finding]:
    attempt, state, plan = run.records.attempt, run.records.status.state, run.plan
    if attempt is None:
        message = "the job's first node left nothing in the run directory"
        return [] if state == "cancelled" else [Finding(_SHARED, "fail", message, fix=_FIX_RUNS_DIR)]
    tail = LogTail(attempt.batch_log)
    if line := next(filter(_NO_ACCESS.search, tail.lines), None):
        others = f"; only {', '.join(run.hosts[:4])} could" if run.hosts else ""
        message = f"a node cannot use the run directory{others}"
        return [Finding(_SHARED, "fail", message, [], tail.evidence([line]), _FIX_RUNS_DIR)]
    if len(run.ranks) >= plan.world_size:
        message = f"{counted(len(run.ranks), 'rank')} on {counted(len(run.hosts), 'node')} read and wrote it"
        findings = [Finding(_SHARED, "pass", message)]
        if state == "completed" and not run.has_results:
            message = "the ranks have no Python, so only the run directory was tested"
            fix = "load one in `modules` or `setup`, or in the `container`"
            findings.append(Finding("setup", "warn", message, fix=fix))
        return findings
    if state == "completed" and run.ranks:
        message = f"only {len(run.ranks)} of {plan.world_size} ranks left a record"
        return [Finding(_SHARED, "fail", message, fix=f"{_FIX_RUNS_DIR}; or remove what changes the size from `srun`")]
    if state not in ("failed", "completed"):
        return []
    if "setup_ended" in attempt.batch_events():
        error, evidence = script_error(run.records)
        keys = "`modules` or `before_modules`" if "module" in error.lower() else "`setup`"
        return [Finding("setup", "fail", error or "`setup` ended before the launch", [], evidence, f"correct {keys}")]
    keys = "`container`" if plan.container else _LAUNCHER_KEYS.get(plan.launcher, "`srun`, `node` or `gpu_request`")
    message = f"{plan.launcher} started {len(run.ranks)} of {counted(plan.world_size, 'rank')}"
    return [Finding("launch", "fail", message, [], tail.evidence(tail.last(200)[:3]), f"correct {keys}")]


def check_guard(run: DoctorRun) -> list[Finding]:
    """Check that the guard's Python checked the job on its first node. Jobs do run without it."""
    attempt = run.records.attempt
    exit_code = attempt.batch_events().get("notify_ended", {}).get("exit_code") if attempt else None
    if attempt is None or exit_code is None:
        return [Finding(guard_findings.ID, "unknown", "the job did not get this far")]
    if exit_code == 0:
        return [Finding(guard_findings.ID, "pass", "its Python runs the checks on the job's first node")]
    what, evidence = guard_findings.describe_missing(GuardLog(attempt), exit_code)
    message = f"{what} on the job's first node, so jobs run unguarded"
    status: FindingStatus = "fail" if run.plan.guard_python else "warn"
    return [Finding(guard_findings.ID, status, message, evidence=evidence, fix=guard_findings.PYTHON_FIX)]


def diagnose_failure(run: DoctorRun) -> list[Finding]:
    """Explain a failure that none of the doctor's own checks found."""
    causes = diagnose_run(run.records)
    return [replace(each, fix=f"{each.fix}; a profile's `setup` and `env` apply too") for each in causes]
