"""Finds the faults in existing logs that need no crash: the job may run to its end, and exit 0.

In a run, the checks find the same faults from its records, under the same ids.
"""

import re

from hpckit.diagnosis.scan import Log, LogLine
from hpckit.diagnosis.signatures import built_in, named_groups
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.text import counted

_MIN_NAN_LOSSES = 3
_MIN_NAN_GRADIENTS = 30  # a loss scaler overflows for its first dozen steps or so


def silent_faults(logs: list[Log], crashed: bool) -> list[Finding]:
    return [*_separate_worlds(logs), *_nan_loss(logs, crashed), *_socket_fallback(logs)]


def _nan_loss(logs: list[Log], crashed: bool) -> list[Finding]:
    diverged = [log for log in logs if log.nans.line > log.first_line]
    if not diverged:
        return []
    log = max(diverged, key=lambda log: log.nans.losses)
    nans = log.nans
    status: FindingStatus = "fail" if nans.losses >= _MIN_NAN_LOSSES else "warn"
    if status == "warn" and nans.gradients < _MIN_NAN_GRADIENTS and not (crashed and nans.losses):
        return []
    what, count = ("loss", nans.losses) if nans.losses else ("gradient norm", nans.gradients)
    message = f"the {what} is NaN or Inf from line {nans.line:,} to the end, in {counted(count, 'report')}"
    evidence = [log.evidence(nans.line, nans.text)]
    return [Finding("nan-loss", status, message, [], evidence, built_in().by_id["nan-loss"].fix)]


def _separate_worlds(logs: list[Log]) -> list[Finding]:
    """Find several processes that each print that they are rank 0 of 1."""
    if _marked(logs, "wider_world"):
        return []
    alike: dict[tuple[str, int], list[tuple[Log, LogLine]]] = {}
    for log, line in _marked(logs, "world_of_one"):
        # One process may print it again in each epoch, but then progress lies in between.
        alike.setdefault((re.sub(r"\S*\d\S*", "", line.text)[:30], line.progress), []).append((log, line))
    group = max(alike.values(), key=len, default=[])
    lines = [line for _, line in group]
    if len(lines) < 2:
        return []
    from_several_tasks = len({line.label.task for line in lines}) > 1
    launched, uses_mpi = bool(_marked(logs, "mpi_launch")), bool(_marked(logs, "mpi"))
    # Two equal lines may be one process with two log handlers.
    several = from_several_tasks or len(lines) > 2 or len({line.text for line in lines}) > 1
    gives_rank = bool(re.search(r"(?i)\b0,? (of|out of) 1", lines[0].text))
    if not (launched or (several and (uses_mpi or gives_rank))):
        return []
    cause = built_in().by_id["mpi-launcher-mismatch"]
    status: FindingStatus = "fail" if launched or (uses_mpi and (from_several_tasks or gives_rank)) else "warn"
    message = f"{len(lines)} processes are each rank 0 of 1, instead of forming one world"
    evidence = [log.evidence(line.number, line.text) for log, line in group[:2]]
    return [Finding(cause.id, status, message, [], evidence, cause.fix)]


def _socket_fallback(logs: list[Log]) -> list[Finding]:
    sockets, fabric = _marked(logs, "nccl_on_sockets"), _marked(logs, "fabric")
    hosts = {named_groups(built_in().marks["nccl_on_sockets"], line.text).get("host") for _, line in sockets}
    between_nodes = _marked(logs, "several_nodes") or (len(hosts) > 1 and not _marked(logs, "one_node"))
    if not (sockets and fabric and between_nodes):
        return []
    cause = built_in().by_id["nccl-socket-fallback"]
    evidence = [log.evidence(line.number, line.text) for log, line in (sockets[0], fabric[0])]
    return [Finding(cause.id, "warn", f"the job {cause.summary}", [], evidence, cause.fix)]


def _marked(logs: list[Log], mark: str) -> list[tuple[Log, LogLine]]:
    return [(log, line) for log in logs for line in log.marked(mark)]
