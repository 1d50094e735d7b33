"""The findings of a sweep's points, as one list."""

from collections.abc import Mapping
from dataclasses import replace

from hpckit.model.finding import CheckResult, Finding, by_severity
from hpckit.model.text import counted

_NAMED = 5


def combine(results: Mapping[str, CheckResult], noun: str = "point") -> CheckResult:
    """By label. Findings of one id and status become one, which quotes the first point and names others."""
    alike: dict[tuple[str, str], dict[str, Finding]] = {}
    for label, result in results.items():
        for finding in result.findings:
            alike.setdefault((finding.id, finding.status), {}).setdefault(label, finding)
    findings = []
    for group in alike.values():
        (label, first), *others = group.items()
        if first.status == "pass":
            findings.append(Finding(first.id, "pass", f"on {len(group)} of {counted(len(results), noun)}"))
            continue
        named = ", ".join(name.partition(" ")[0] for name, _ in others[:_NAMED]) + ", ..." * (len(others) > _NAMED)
        more = f"; likewise {counted(len(others), f'other {noun}')} ({named})" if others else ""
        findings.append(replace(first, message=f"{noun} {label}: {first.message}{more}"))
    return CheckResult(by_severity(findings))
