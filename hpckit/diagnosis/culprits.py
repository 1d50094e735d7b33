"""Which rank, on which host? Only what the log says: a local rank or a node's task is never taken for a rank."""

import re
from dataclasses import dataclass, replace

from hpckit.diagnosis.last_job import Job
from hpckit.diagnosis.scan import Clue
from hpckit.diagnosis.signatures import fields, signatures

# In any process group but the default one, c10d gives the rank within that group.
_RANK_IN_TEXT = re.compile(r"\[PG (?:ID )?0\b[^\]]{0,60}Rank (\d+)\]")
_HOST_IN_TEXT = re.compile(r"^\[?([A-Za-z][\w.-]*):\d+(?::\d+ \[\d+\] |\] |:\d+:\d+\] )|slurmstepd-([\w.-]+): ")
_TOLD_TO_STOP = ("Terminated", "Interrupt", "Hangup", "SIGTERM", "15", "-15", "143", "130", "-2")
_MAX_TASKS = 100_000


@dataclass(frozen=True)
class Exit:
    """A launcher's word on processes that ended."""

    clue: Clue
    ranks: tuple[int, ...] = ()
    local_rank: int | None = None
    host: str | None = None
    code: str = ""
    signal: str = ""

    @property
    def was_stopped(self) -> bool:
        return self.code in _TOLD_TO_STOP or self.signal.strip() in _TOLD_TO_STOP


def exits(job: Job) -> list[Exit]:
    marks, found = signatures().marks, []
    reports: dict[object, dict[str, str]] = {}
    for clue in job.marked("exit", "report"):
        if clue.has("exit"):
            found.append(_exit(clue, fields(marks["exit"], clue.text), job))
            continue
        said = reports[clue.label] = reports.get(clue.label, {}) | fields(marks["report"], clue.text)
        if "rank" in said and ("code" in said or "local_rank" not in said):
            found.append(_exit(clue, reports.pop(clue.label), job))
    return found


def rank_of(clue: Clue, job: Job) -> int | None:
    """The rank that printed a line, or that a launcher's line is about."""
    if clue.has("exit") or clue.strength == "scheduler":
        ranks = _about(clue, job).ranks
        if ranks or clue.strength == "scheduler":
            return ranks[0] if len(ranks) == 1 else None
    label = clue.label
    if label.rank is not None and not (label.rank == label.task and job.has_inner_launcher):
        return label.rank
    in_text = _RANK_IN_TEXT.search(clue.text)
    return int(in_text[1]) if in_text else None


def place(alike: list[Clue], job: Job, jobs: list[Job]) -> tuple[list[int], str | None, int | None]:
    """The ranks that showed one fault, and the host and local rank of the first."""
    of_file = {each.trail.path: each for each in jobs}
    first, told = alike[0], [each for job in jobs for each in exits(job) if not each.was_stopped]
    ranks = [rank for clue in alike if (rank := rank_of(clue, of_file[clue.file])) is not None]
    about = _about(first, job) if first.has("exit") or first.strength == "scheduler" else Exit(first)
    ranks = ranks or list(about.ranks)
    local_rank = first.label.local_rank if about.local_rank is None else about.local_rank
    if not ranks:
        ranks = _sole_rank([each for each in told if about.code in ("", each.code)], local_rank, jobs, bool(about.code))
    hosts = {each.host for each in told if each.host and (not ranks or ranks[0] in each.ranks)}
    in_text = _HOST_IN_TEXT.search(first.text)
    labelled = (first.label.host or "").removeprefix("slurmstepd-")
    host = about.host or labelled or (in_text and (in_text[1] or in_text[2])) or None
    return list(dict.fromkeys(ranks)), host or (hosts.pop() if len(hosts) == 1 else None), local_rank


def _sole_rank(told: list[Exit], local_rank: int | None, jobs: list[Job], same_code: bool) -> list[int]:
    """The one rank that the launchers name, if it cannot be one that only lost a peer."""
    sufferers = {rank_of(clue, job) for job in jobs for clue in job.marked("lost_peer") if clue.crash}
    named = {rank for each in told for rank in each.ranks if local_rank in (None, each.local_rank)} - sufferers
    return list(named) if len(named) == 1 and (same_code or None not in sufferers) else []


def _about(clue: Clue, job: Job) -> Exit:
    patterns = clue.cause.scheduler if clue.cause and clue.strength == "scheduler" else signatures().marks["exit"]
    return _exit(clue, fields(patterns, clue.text), job)


def _exit(clue: Clue, said: dict[str, str], job: Job) -> Exit:
    local_rank = int(said["local_rank"]) if "local_rank" in said else None
    found = Exit(clue, (), local_rank, said.get("host"), said.get("code", ""), said.get("signal", ""))
    if "rank" in said:
        return replace(found, ranks=(int(said["rank"]),))
    if "tasks" in said and not job.has_inner_launcher:
        spans = [(int(low), int(high or low)) for low, high in re.findall(r"(\d+)(?:-(\d+))?", said["tasks"])]
        return replace(found, ranks=tuple(n for low, high in spans for n in range(low, min(high, _MAX_TASKS) + 1)))
    return found
