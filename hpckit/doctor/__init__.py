"""Checks the test job of `hpckit doctor`. Each fix names the key of the site profile to change."""

from hpckit.checks import nccl_transport
from hpckit.checks.runner import run_checks
from hpckit.doctor.stages import DoctorRun, check_stages
from hpckit.doctor.start import check_guard, check_start, diagnose_failure
from hpckit.model.finding import Finding, by_severity, redact
from hpckit.tables.run_data import RunData
from hpckit.tables.secrets import secrets_behind


def judge(data: RunData) -> list[Finding]:
    """Return the findings about the test job, the most severe first."""
    run = DoctorRun(data)
    findings = check_stages(run, check_start(run))
    findings += check_guard(run)
    findings += run_checks(data, only=[nccl_transport.ID])
    if data.state != "completed" and not any(finding.status == "fail" for finding in findings):
        findings += diagnose_failure(run)
    return redact(by_severity(findings), secrets_behind(data, findings))
