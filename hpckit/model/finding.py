"""What a check says about a run."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from hpckit.model.secrets import hide_secrets, secrets_in_log
from hpckit.model.showing import findings_as_text, render_html

FindingStatus = Literal["pass", "warn", "fail", "unknown"]
SEVERITY_ORDER: tuple[FindingStatus, ...] = ("fail", "warn", "pass", "unknown")
CHECK_IS_OFF = "this check is off (skip_checks)"


@dataclass(frozen=True)
class Evidence:
    file: str
    line: int | None
    text: str


@dataclass(frozen=True)
class Finding:
    """One statement about a run. `ranks` are those at fault, not those that suffered."""

    id: str
    status: FindingStatus
    message: str
    ranks: list[int] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    fix: str = ""


@dataclass(frozen=True, init=False)
class CheckResult:
    """All findings about a run, the root cause first. They hold no secret that can be known by its shape or name."""

    findings: list[Finding]

    def __init__(self, findings: Iterable[Finding], secrets: Collection[str] = ()) -> None:
        """`secrets` are further values to hide, such as those that the job was given."""
        object.__setattr__(self, "findings", [_without_secrets(finding, secrets) for finding in findings])

    @property
    def verdict(self) -> FindingStatus:
        return min((finding.status for finding in self.findings), key=SEVERITY_ORDER.index, default="unknown")

    def __repr__(self) -> str:
        return findings_as_text(self.findings, self.verdict)

    def _repr_html_(self) -> str:
        return render_html("html/verdict.html.j2", findings=self.findings, verdict=self.verdict)

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "findings": [asdict(finding) for finding in self.findings]}


def _without_secrets(finding: Finding, known: Collection[str]) -> Finding:
    # A message may quote a value whose name only the evidence shows.
    known = {*known, *secrets_in_log("\n".join(item.text for item in finding.evidence))}
    evidence = [replace(item, text=hide_secrets(item.text, known)) for item in finding.evidence]
    message, fix = hide_secrets(finding.message, known), hide_secrets(finding.fix, known)
    return replace(finding, message=message, evidence=evidence, fix=fix)


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITY_ORDER.index(finding.status))
