"""From what a run recorded to findings. A check is a module with an `ID` and `check(observed) -> list[Finding]`."""

from hpckit.checks import (
    backend,
    code_changed,
    environment,
    expectation,
    frozen_weights,
    hang,
    loss_curve,
    mpi_launcher,
    nccl_transport,
    placement,
    records,
    replicas,
    restarts,
    sharding,
    stages,
    straggler,
    throughput,
    world_size,
)
from hpckit.checks.job_secrets import secrets_behind
from hpckit.diagnosis import failure
from hpckit.model.finding import CHECK_IS_OFF, CheckResult, Finding, by_severity
from hpckit.tables.run_data import RunData

# Causes stand before their effects: among findings of one status, this is the order.
CHECKS = (
    *(records, code_changed, mpi_launcher, world_size, hang, stages, environment, frozen_weights, replicas, sharding),
    *(placement, backend, nccl_transport, straggler, restarts, loss_curve, throughput, expectation),
)


def run_checks(observed: RunData) -> CheckResult:
    skipped = observed.plan.skip_checks if observed.plan else []
    findings: list[Finding] = []
    for module in CHECKS:
        off = Finding(module.ID, "unknown", CHECK_IS_OFF)
        findings += [off] if module.ID in skipped else module.check(observed)
    findings = _root_cause_first(by_severity(findings), failure.check(observed))
    return CheckResult(findings, secrets_behind(observed, findings))


def _root_cause_first(findings: list[Finding], failures: list[Finding]) -> list[Finding]:
    """How the job ended comes first, unless a check explains it. A missed expectation follows what may explain it."""
    alarms = [finding for finding in findings if finding.status in ("fail", "warn")]
    ended_it = [each for each in alarms if each.id in (mpi_launcher.ID, "hang", "stages") and each.status == "fail"]
    if ended_it:
        explained = ("job-failed", "cancelled", "early-exit") if ended_it[0].id == "hang" else ()
        failures = [failure for failure in failures if failure.id not in explained]
    elif failures and not failures[0].ranks:
        ended_it = [each for each in alarms if each.id == "hang" and "went on" not in each.message]
    missed = [each for each in alarms if each.id == "expectation"]
    rest = [each for each in alarms if each not in ended_it and each not in missed]
    return [*ended_it, *failures, *rest, *missed, *findings[len(alarms) :]]
