"""Judges the job of `hpckit doctor`. Each fix names the profile's key to change."""

from hpckit.checks import nccl_transport
from hpckit.checks.job_secrets import secrets_behind
from hpckit.doctor import compute, network, start
from hpckit.doctor.results import Examined
from hpckit.model.finding import CheckResult, Finding, by_severity
from hpckit.tables.run_data import RunData

# In the order in which one rests on another.
_TESTS = (
    ("hosts", network.hosts),
    ("interface", network.interface),
    ("rendezvous", network.rendezvous),
    ("gpus", compute.gpus),
    ("all-reduce", compute.all_reduce),
    ("mpi", compute.mpi),
)


def judge(observed: RunData) -> CheckResult:
    examined = Examined(observed)
    findings = start.check(examined)
    for name, test in _TESTS:
        broken = next((finding.id for finding in findings if finding.status == "fail"), None)
        finding = test(examined) if examined.ran else examined.not_reached(name)
        if finding and broken and finding.status == "fail" and name in ("rendezvous", "all-reduce"):
            finding = Finding(name, "unknown", f"cannot work until `{broken}` is mended")
        findings += [finding] if finding else []
    findings += nccl_transport.check(observed)
    if observed.status.state != "completed" and not any(finding.status == "fail" for finding in findings):
        findings += start.how_it_ended(observed)
    return CheckResult(by_severity(findings), secrets_behind(observed, findings))
