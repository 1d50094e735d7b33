"""The causes that need no crash: the job runs to its end, and exits 0."""

import re

from hpckit.diagnosis.last_job import Job
from hpckit.diagnosis.scan import Clue
from hpckit.diagnosis.signatures import fields, signatures
from hpckit.model.finding import Evidence, Finding, FindingStatus
from hpckit.model.text import counted
from hpckit.readers.log_lines import clean_line

_LASTING_LOSSES = 3
_LASTING_GRADIENTS = 30  # a loss scaler overflows for its first dozen steps or so


def diverged(jobs: list[Job], crashed: bool) -> list[Finding]:
    ends = [job for job in jobs if job.trail.divergence.line > job.first_line]
    job = max(ends, key=lambda job: job.trail.divergence.losses, default=None)
    if job is None:
        return []
    run = job.trail.divergence
    status: FindingStatus = "fail" if run.losses >= _LASTING_LOSSES else "warn"
    if status == "warn" and run.gradients < _LASTING_GRADIENTS and not (crashed and run.losses):
        return []
    what, count = ("loss", run.losses) if run.losses else ("gradient norm", run.gradients)
    message = f"the {what} is not finite from line {run.line:,} to the end, in {counted(count, 'report')}"
    evidence = [Evidence(str(job.trail.path), run.line, clean_line(run.text))]
    return [Finding("nan-loss", status, message, [], evidence, signatures().cause("nan-loss").fix)]


def separate_worlds(jobs: list[Job]) -> list[Finding]:
    """Several processes that each say that they are rank 0 of 1."""
    if _marked(jobs, "wider_world"):
        return []
    alike: dict[tuple[str, int], list[Clue]] = {}
    for clue in _marked(jobs, "world_of_one"):
        # One process may say it again in each epoch, but then work lies in between.
        alike.setdefault((re.sub(r"\S*\d\S*", "", clue.text)[:30], clue.progress), []).append(clue)
    group = max(alike.values(), key=len, default=[])
    if len(group) < 2:
        return []
    tasks = len({clue.label.task for clue in group}) > 1
    launched, uses_mpi = bool(_marked(jobs, "mpi_launch")), bool(_marked(jobs, "mpi"))
    # Two equal lines may be one process with two log handlers.
    several = tasks or len(group) > 2 or len({clue.text for clue in group}) > 1
    says_rank = bool(re.search(r"(?i)\b0,? (of|out of) 1", group[0].text))
    if not (launched or (several and (uses_mpi or says_rank))):
        return []
    cause = signatures().cause("mpi-launcher-mismatch")
    status: FindingStatus = "fail" if launched or (uses_mpi and (tasks or says_rank)) else "warn"
    message = f"{len(group)} processes each say that they are alone, instead of forming one world"
    return [Finding(cause.id, status, message, [], [clue.evidence for clue in group[:2]], cause.fix)]


def socket_fallback(jobs: list[Job]) -> list[Finding]:
    sockets, fabric = _marked(jobs, "nccl_on_sockets"), _marked(jobs, "fabric")
    hosts = {fields(signatures().marks["nccl_on_sockets"], clue.text).get("host") for clue in sockets}
    between_nodes = _marked(jobs, "several_nodes") or (len(hosts) > 1 and not _marked(jobs, "one_node"))
    if not (sockets and fabric and between_nodes):
        return []
    cause = signatures().cause("nccl-socket-fallback")
    evidence = [sockets[0].evidence, fabric[0].evidence]
    return [Finding(cause.id, "warn", f"the job {cause.summary}", [], evidence, cause.fix)]


def _marked(jobs: list[Job], mark: str) -> list[Clue]:
    return [clue for job in jobs for clue in job.marked(mark)]
