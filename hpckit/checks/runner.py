"""The registry of checks, and the one runner that calls them for a run and for existing logs."""

import contextlib
import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import cast

from hpckit.checks import (
    backend,
    code_changed,
    environment,
    expectation,
    hang,
    mpi_launcher,
    nccl_transport,
    placement,
    records,
    stages,
    straggler,
    throughput,
    training,
    uneven_steps,
    world_size,
)
from hpckit.checks import data as data_checks
from hpckit.checks.check import Check
from hpckit.checks.unverified import mark_unverified
from hpckit.diagnosis.engine import diagnose, explains
from hpckit.diagnosis.signatures import CauseFileError
from hpckit.model.errors import HpckitError, warn
from hpckit.model.finding import (
    CHECK_ERROR,
    SEVERITY_ORDER,
    SKIPPED,
    UNVERIFIED,
    Finding,
    by_severity,
    redact,
    rules_out_pass,
    verdict,
)
from hpckit.model.plugins import load_plugins
from hpckit.model.text import counted
from hpckit.tables.run_data import RunData
from hpckit.tables.secrets import secrets_behind

_MAX_POINTS_NAMED = 5
_log = logging.getLogger(__name__)


# Causes come before their effects: among findings of one status, this is the order.
CHECKS = (
    Check(records.ID, records.check),
    Check(code_changed.ID, code_changed.check),
    Check(mpi_launcher.ID, mpi_launcher.check),
    Check(world_size.ID, world_size.check, needs="metrics"),
    Check(hang.ID, hang.check),
    Check(stages.ID, stages.check),
    Check(environment.ID, environment.check),
    Check(uneven_steps.ID, uneven_steps.check),
    *training.CHECKS,
    *data_checks.CHECKS,
    Check(placement.ID, placement.check),
    Check(backend.ID, backend.check),
    Check(nccl_transport.ID, nccl_transport.check),
    Check(straggler.ID, straggler.check),
    training.LOSS_CURVE,
    Check(throughput.ID, throughput.check, needs="metrics"),
    Check(expectation.ID, expectation.check),
)
_DIAGNOSIS = Check("diagnosis", diagnose, needs="metrics")
_CAN_END_A_JOB = (mpi_launcher.ID, hang.ID, hang.TIMEOUT_ID, stages.ID)
_KEPT_APART = (CHECK_ERROR, UNVERIFIED, SKIPPED)  # when the findings of several runs are merged
_RESULTS_OF_A_HANG = ("job-failed", "cancelled", "early-exit")


def run_checks(data: RunData, only: Collection[str] | None = None) -> list[Finding]:
    """Run all checks and the diagnosis, or `only` the checks with these ids.

    Returns the findings with the root cause first, and with secrets hidden.
    """
    findings: list[Finding] = []
    for check in (*CHECKS, *_plugin_checks()):
        if (only is not None and check.id not in only) or (check.needs == "records" and not data.records):
            continue
        if data.plan and check.id in data.plan.skip_checks:
            findings.append(Finding(check.id, "unknown", "this check is off (skip_checks)", reason=SKIPPED))
        else:
            findings += _isolated(check, data)
    findings = _root_cause_first(_in_order(findings), _isolated(_DIAGNOSIS, data) if only is None else [])
    return redact(findings, secrets_behind(data, findings))


def combine(findings_by_label: Mapping[str, list[Finding]], noun: str = "point") -> list[Finding]:
    """Merge the findings of several runs. Those of one id and status become one, which quotes the first run."""
    groups: dict[tuple[str, str, str], dict[str, Finding]] = {}
    for label, findings in findings_by_label.items():
        for finding in _keeping_unknown(findings):
            key = finding.id, finding.status, finding.reason if finding.reason in _KEPT_APART else ""
            groups.setdefault(key, {}).setdefault(label, finding)
    merged = []
    for group in groups.values():
        (label, first), *others = group.items()
        if first.status == "pass":
            merged.append(Finding(first.id, "pass", f"on {len(group)} of {counted(len(findings_by_label), noun)}"))
            continue
        names = [name.partition(" ")[0] for name, _ in others]
        named = ", ".join(names if len(names) <= _MAX_POINTS_NAMED else [*names[:_MAX_POINTS_NAMED], "..."])
        more = f"; likewise {counted(len(others), f'other {noun}')} ({named})" if others else ""
        merged.append(replace(first, message=f"{noun} {label}: {first.message}{more}"))
    return _in_order(merged)


def _keeping_unknown(findings: list[Finding]) -> list[Finding]:
    """Keep a run of which nothing could be checked from passing on the findings of other runs."""
    if verdict(findings) != "unknown" or any(map(rules_out_pass, findings)):
        return findings
    return [each if each.reason == SKIPPED else replace(each, reason=UNVERIFIED) for each in findings]


def _in_order(findings: list[Finding]) -> list[Finding]:
    """Sort by severity, but with what keeps a run from passing ahead of the checks that passed."""
    ranked = by_severity(findings)
    return sorted(ranked, key=lambda each: each.status in ("pass", "unknown") and each.reason != UNVERIFIED)


def _plugin_checks() -> list[Check]:
    checks = {check.id: check for check in CHECKS}
    for name, function in load_plugins("hpckit.checks"):
        if name in checks:
            warn(f"skipping a plug-in's check `{name}`, as another check has that id. Rename its entry point.")
        else:
            checks[name] = Check(name, cast(Callable[[RunData], list[Finding]], function), needs="metrics")
    return list(checks.values())[len(CHECKS) :]


def _isolated(check: Check, data: RunData) -> list[Finding]:
    """Run one check. If it raises, that costs its own finding and no other."""
    try:
        return mark_unverified(check.id, list(map(_validated, check.run(data))), data)
    except CauseFileError:
        raise  # without its causes, the diagnosis would pass a job that failed
    except (Exception, SystemExit) as error:
        with contextlib.suppress(OSError, HpckitError):  # the traceback is shown only with the job's secrets hidden
            _log.debug("the check %s raised", check.id, exc_info=True, extra={"secrets": secrets_behind(data)})
        message = f"this check crashed with {type(error).__name__}: {error}"
        fix = "report this, with the traceback that `hpckit --verbose check` shows"
        return [Finding(check.id, "unknown", message, fix=fix, reason=CHECK_ERROR)]


def _validated(finding: Finding) -> Finding:
    """Raise unless a finding can be shown. A plug-in's ranks often come from a table, and so are numpy's integers."""
    texts = [finding.id, finding.message, finding.fix, *(item.text for item in finding.evidence)]
    if finding.status not in SEVERITY_ORDER or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{finding!r} needs text, and one of the statuses {', '.join(SEVERITY_ORDER)}")
    return replace(finding, ranks=list(map(int, finding.ranks)))


def _root_cause_first(findings: list[Finding], causes: list[Finding]) -> list[Finding]:
    """Order the findings: those that explain how the job ended, how it ended, other problems, and then the rest."""
    problems = [each for each in findings if each.status in ("fail", "warn")]
    others = [each for each in findings if each.status not in ("fail", "warn")]
    # A fault that both a check and the diagnosis find is reported once: the check's, unless that is less severe.
    for index, cause in enumerate(causes):
        if same := next((each for each in problems if each.id == cause.id), None):
            evidence = same.evidence if same.ranks else cause.evidence  # which quotes the log's own line
            causes[index] = by_severity([replace(same, evidence=evidence or same.evidence), cause])[0]
            problems[problems.index(same)] = causes[index]
    failures = [each for each in causes if each.status == "fail"]
    failed_checks = [each for each in problems if each.status == "fail"]
    first = [each for each in failed_checks if each.id in _CAN_END_A_JOB or (failures and explains(each, failures[0]))]
    if first and first[0].id in (hang.ID, hang.TIMEOUT_ID):
        causes = [each for each in causes if each.id not in _RESULTS_OF_A_HANG]
    elif not first and causes and not causes[0].ranks:
        first = [each for each in problems if each.id == hang.ID and each.reason != hang.RECOVERED]
    first += [each for each in causes if each.status == "fail"]
    rest = by_severity([*causes, *problems])
    rest.sort(key=lambda each: (each.status == "unknown", each.id == expectation.ID))  # after what may explain it
    return [*{id(each): each for each in [*first, *rest]}.values(), *others]
