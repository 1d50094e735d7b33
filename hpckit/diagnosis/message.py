"""Puts a root cause, and all that followed from it, into one finding."""

import re
from collections import Counter

from hpckit.diagnosis.culprits import exits, place, rank_of
from hpckit.diagnosis.faults import Fault
from hpckit.diagnosis.last_job import Job
from hpckit.diagnosis.root_cause import Root
from hpckit.diagnosis.signatures import fields
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import name_ranks
from hpckit.readers.log_lines import clean_line

_LONGEST_QUOTE = 200
_NEARBY = 30  # lines
_READ_ON = "read the log before this line; under torchrun, give main() the @record decorator to keep its traceback"
_FIND_THE_PEER = "find the first error in the logs of the other ranks and nodes, and give them all to `hpckit check`"


def failure_finding(root: Root, jobs: list[Job]) -> Finding:
    fault, cause = root.fault, root.fault.cause
    if cause is None:
        return _without_a_cause(root, jobs)
    alike = [each for each in root.others if _kind(each) == _kind(fault)]
    ranks, host, local_rank = place([each.clue for each in (fault, *alike)], root.job, jobs)
    if cause.blames == "rank":
        who = _name(ranks[:1], host, local_rank)
        also = f"; so did {name_ranks(ranks[1:])}" if ranks[1:] else ""
    else:
        named = fields(cause.scheduler + cause.patterns, fault.clue.text)
        ranks, who = [int(named["rank"])] if "rank" in named else [], "the job"
        also = f" ({named['host']})" if "host" in named else _who_waited([fault, *alike], jobs)
    guess = "probably " if fault.clue.strength in ("likely", "hints") else ""
    said = _quote(fault.clue.crash.message if fault.clue.crash else fault.clue.text)
    what = f"raised {said}" if cause.id == "python-exception" else f"{guess}{cause.summary}"
    if fault.clue.crash and cause.id != "python-exception":
        what += f": {said}"
    message = f"{who} {what}{also}{_aftermath(root, [each for each in root.others if each.id != cause.id])}"
    return Finding(cause.id, root.status, message, sorted(ranks), _evidence(fault), cause.fix)


def _without_a_cause(root: Root, jobs: list[Job]) -> Finding:
    end, job = root.fault.clue, root.job
    complaints = [each for each in job.marked("complaint") if not each.has("exit", "stopped", "relayed", "lost_peer")]
    near = [each for each in complaints if -2 <= end.line - each.line <= _NEARBY and each.progress >= end.progress - 1]
    evidence = list(dict.fromkeys(each.evidence for each in [*near[-2:], end]))
    lost = [each.clue for each in (root.fault, *root.others) if each.clue.has("lost_peer")]
    told = [each for each in exits(job) if (each.code or each.signal) and not each.was_stopped]
    sufferers = {rank_of(clue, job) for clue in lost if clue.file == end.file}
    innocent = [each for each in told if lost and (None in sufferers or not each.ranks or sufferers >= set(each.ranks))]
    first = next((each for each in told if each not in innocent), None)
    if first is None and lost:
        message = "a rank lost a peer, and no rank in these logs shows a fault of its own"
        return Finding("job-failed", root.status, message, [], [lost[0].evidence], _FIND_THE_PEER)
    if first is None:
        message = f"the job failed: {_quote(evidence[0].text)}{_aftermath(root, root.others)}"
        return Finding("job-failed", root.status, message, [], evidence, "read the log before this line")
    ranks, host, local_rank = place([first.clue], job, jobs)
    signal = first.signal.strip() or first.code.partition("-")[2]
    how = f"was ended by a signal ({signal})" if signal else f"exited with code {first.code}"
    reason = f" after: {_quote(near[-1].text)}" if near else ", and the log does not say why"
    message = f"{_name(ranks, host, local_rank)} {how}{reason}{_aftermath(root, root.others)}"
    return Finding("rank-failed", root.status, message, sorted(ranks), evidence, _READ_ON)


def _kind(fault: Fault) -> tuple[str, str]:
    """Equal for ranks that failed alike."""
    crash = fault.clue.crash
    return fault.id, crash.name if crash and fault.id == "python-exception" else fault.kind


def _name(ranks: list[int], host: str | None, local_rank: int | None) -> str:
    who = name_ranks(ranks) if ranks else "a process" if local_rank is None else f"local rank {local_rank}"
    return f"{who} on {host}" if host else who


def _who_waited(faults: list[Fault], jobs: list[Job]) -> str:
    of_file = {job.trail.path: job for job in jobs}
    ranks = {rank for each in faults if (rank := rank_of(each.clue, of_file[each.clue.file])) is not None}
    return f"; {name_ranks(ranks)} only waited" if ranks and faults[0].id == "collective-timeout" else ""


def _aftermath(root: Root, others: list[Fault]) -> str:
    if root.job.outcome == "went on":
        return "; the log goes on after that, so this may not have ended the job"
    if root.status == "warn":
        return "; nothing says whether that ended the job"
    names = Counter(name for each in others if (name := _consequence(each)))
    return f"; what follows from it: {', '.join(names)}" if names else ""


def _consequence(fault: Fault) -> str:
    if fault.id in ("collective-timeout", "rendezvous-timeout"):
        return "timeouts"
    if fault.clue.has("lost_peer") or fault.id == "infiniband-error":
        return "lost connections"
    if fault.id == "time-limit":
        return "the time limit"
    return "processes told to stop" if fault.clue.has("stopped") or fault.id == "cancelled" else ""


def _evidence(fault: Fault) -> list[Evidence]:
    clue, crash = fault.clue, fault.clue.crash
    frame = [Evidence(str(clue.file), crash.frame_line, clean_line(crash.frame))] if crash and crash.frame else []
    return [clue.evidence, *frame]


def _quote(text: str) -> str:
    text = re.sub(r"\s+", " ", clean_line(text)).strip()
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
