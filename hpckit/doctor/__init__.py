"""Judges the job of `hpckit doctor`. Each fix names the profile's key to change."""

from hpckit.checks import nccl_transport
from hpckit.doctor import compute, network, start
from hpckit.doctor.results import Examined
from hpckit.model.finding import Finding, by_severity, redact
from hpckit.tables.run_data import RunData
from hpckit.tables.secrets import secrets_behind

# In the order in which one rests on another.
_TESTS = (
    ("hosts", network.hosts),
    ("interface", network.interface),
    ("rendezvous", network.rendezvous),
    ("gpus", compute.gpus),
    ("all-reduce", compute.all_reduce),
    ("mpi", compute.mpi),
)


def judge(observed: RunData) -> list[Finding]:
    assert observed.records
    examined = Examined(observed.records)
    findings = start.check(examined)
    for name, test in _TESTS:
        broken = next((finding.id for finding in findings if finding.status == "fail"), None)
        finding = test(examined) if examined.ran else examined.not_reached(name)
        if finding and broken and finding.status == "fail" and name in ("rendezvous", "all-reduce"):
            finding = Finding(name, "unknown", f"cannot work until `{broken}` is mended")
        findings += [finding] if finding else []
    findings += nccl_transport.check(observed)
    if observed.state != "completed" and not any(finding.status == "fail" for finding in findings):
        findings += start.how_it_ended(observed.records)
    return redact(by_severity(findings), secrets_behind(observed, findings))
