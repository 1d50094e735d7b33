"""The findings about a run, as the Python API returns them."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from hpckit.model.finding import Finding, FindingStatus, redact, verdict
from hpckit.report.templates import render_html


@dataclass(frozen=True, init=False)
class CheckResult:
    """All findings about a run, and their verdict. It prints as `hpckit check` does, with a line for each finding.

    Args:
        findings: The findings, with the root cause first.
        secrets: Values to hide in their text, besides the secrets that can be recognised by their shape or name.

    Attributes:
        findings: The findings in the given order, with secrets replaced by `[hidden]`.
    """

    findings: list[Finding]

    def __init__(self, findings: Iterable[Finding], secrets: Collection[str] = ()) -> None:
        object.__setattr__(self, "findings", redact(findings, secrets))

    @property
    def verdict(self) -> FindingStatus:
        """The status of the run as a whole.

        Returns:
            `fail` if any finding is, else `warn` if any finding is, else `pass` if some check passed and nothing
            essential is unverified, else `unknown`. Essential are a check that crashed, each `expect`, records that go
            on to the end, and with several ranks `world-size`, `replicas` and `sharding`.
        """
        return verdict(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data, as `hpckit check --json` prints it.

        Returns:
            A dictionary with `verdict` and `findings`. Each finding has `id`, `status`, `message`, `ranks`,
            `evidence` and `fix`.
        """
        findings = [{key: value for key, value in asdict(each).items() if key != "reason"} for each in self.findings]
        return {"verdict": self.verdict, "findings": findings}

    def __repr__(self) -> str:
        from hpckit.report.terminal.findings import findings_as_text  # rich is slow to import

        return findings_as_text(self.findings)

    def _repr_html_(self) -> str:
        return render_html("html/verdict.html.j2", result=self)
