"""The findings about a run, as the Python API returns them."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from hpckit.model.finding import Finding, FindingStatus, redact, verdict
from hpckit.model.showing import findings_as_text, render_html


@dataclass(frozen=True, init=False)
class CheckResult:
    """All findings about a run, the root cause first. They hold no secret that can be known by its shape or name."""

    findings: list[Finding]

    def __init__(self, findings: Iterable[Finding], secrets: Collection[str] = ()) -> None:
        """`secrets` are further values to hide, such as those that the job was given."""
        object.__setattr__(self, "findings", redact(findings, secrets))

    @property
    def verdict(self) -> FindingStatus:
        """`fail` or `warn` if any finding is; else `pass` if something passed and no check crashed; else `unknown`."""
        return verdict(self.findings)

    def __repr__(self) -> str:
        return findings_as_text(self.findings, self.verdict)

    def _repr_html_(self) -> str:
        return render_html("html/verdict.html.j2", findings=self.findings, verdict=self.verdict)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the findings, as `--json` prints them."""
        findings = [{key: value for key, value in asdict(each).items() if key != "reason"} for each in self.findings]
        return {"verdict": self.verdict, "findings": findings}
