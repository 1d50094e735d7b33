"""Among all that went wrong in a job's files, what came first?"""

from dataclasses import dataclass

from hpckit.diagnosis.culprits import exits, rank_of
from hpckit.diagnosis.faults import Fault, faults_of
from hpckit.diagnosis.last_job import Job, is_alarm
from hpckit.model.finding import FindingStatus

_NEARBY, _LAST_FEW = 10, 4  # lines


@dataclass(frozen=True)
class Root:
    fault: Fault
    status: FindingStatus
    job: Job
    others: list[Fault]


def root_cause(jobs: list[Job]) -> Root | None:
    status = _status(jobs)
    if status is None:
        return _only_a_hint(jobs)
    faults = [fault for job in jobs if job.outcome != "fine" or not job.finished for fault in _before_the_stop(job)]
    ailing = [job for job in jobs if job.outcome != "fine"]
    fault = _own(faults, ailing) or _ending(faults, ailing) or _unexplained(faults, ailing)
    fault = _explained(fault, faults)
    job = next(job for job in jobs if job.trail.path == fault.clue.file)
    everything = [each for job in ailing for each in faults_of(job)]
    return Root(fault, status, job, [each for each in everything if each.clue is not fault.clue])


def _status(jobs: list[Job]) -> FindingStatus | None:
    outcomes = {job.outcome for job in jobs}
    if "failed" in outcomes:
        return "fail"
    if "last words" in outcomes and not any(job.finished for job in jobs):
        last = [clue for job in jobs if job.outcome == "last words" for clue in job.clues if is_alarm(clue)]
        done = any(job.marked("finished") for job in jobs)
        return "fail" if any(each.has("gave_up") or (each.has("exception") and not done) for each in last) else "warn"
    return "warn" if "went on" in outcomes else None


def _only_a_hint(jobs: list[Job]) -> Root | None:
    """A log that breaks off at an error without a traceback; or a script that only says that a command is missing."""
    if any(job.marked("finished") for job in jobs):
        return None
    idle = not any(job.trail.progress for job in jobs)
    for job in jobs:
        faults = [each for each in faults_of(job) if each.clue.progress == job.trail.progress]
        for fault in (each for each in faults if job.trail.lines - each.clue.line < _LAST_FEW):
            if fault.kind == "vague" or (idle and fault.id in ("env-not-loaded", "bad-command")):
                return Root(_explained(fault, faults), "warn", job, [])
    return None


def _before_the_stop(job: Job) -> list[Fault]:
    """Whatever a process says once the scheduler is ending the job is a consequence."""
    faults = faults_of(job)
    stop = next((each for each in faults if _is_stop(each)), None)
    ending = next(iter(job.marked("step_stopped")), None)
    return [
        fault
        for fault in faults
        if fault.clue.strength == "scheduler"
        or (
            not (stop and stop.precedes(fault))
            and not (ending and ending.line < fault.clue.line and fault.kind == "ending" and fault.id != "cancelled")
        )
    ]


def _is_stop(fault: Fault) -> bool:
    return fault.clue.strength == "scheduler" and fault.id != "host-oom"


def _own(faults: list[Fault], jobs: list[Job]) -> Fault | None:
    ailing = {job.trail.path for job in jobs}
    own = [each for each in faults if each.kind == "own"]
    if any(map(_is_stop, faults)) and not any(each.kind in ("suffered", "ending") for each in _unstopped(faults)):
        # Where a file shows no progress at all, an error that is not known to be fatal may be hours old.
        exited = {job.trail.path for job in jobs if job.marked("exit")}
        own = [each for each in own if each.clue.progress or each.clue.file in exited or not _is_survivable(each)]
    certain = [each for each in own if each.certain or each.clue.crash]
    first = next((each for each in certain if each.certain), None) or next(iter(certain), None)
    if first is None:
        # A library's own complaint, such as NCCL's, counts unless the program has a reason that is all its own.
        return min(own, key=lambda each: each.clue.file not in ailing, default=None)
    # An exception that was printed just before, and not by Python's exit, was most likely logged and raised again.
    earlier = (each for each in certain if each.precedes(first) and each.clue.progress == first.clue.progress)
    return next((each for each in earlier if each.id != "python-exception" or each.certain), first)


def _is_survivable(fault: Fault) -> bool:
    """Programs catch what befalls one rank, but not a job that cannot start."""
    return not fault.certain and (fault.cause is None or fault.cause.blames == "rank")


def _unstopped(faults: list[Fault]) -> list[Fault]:
    return [each for each in faults if not _is_stop(each) and not each.clue.has("stopped")]


def _ending(faults: list[Fault], jobs: list[Job]) -> Fault | None:
    """The first timeout, signal or word of the scheduler, unless a process had already ended for another reason."""
    endings = [each for each in faults if each.kind == "ending"]
    if not endings:
        return None
    firsts = list({each.clue.file: each for each in reversed(endings)}.values())[::-1]
    first = min(firsts, key=_rank_across_files)
    job = next((job for job in jobs if job.trail.path == first.clue.file), None)
    if job is None or first.id not in ("cancelled", "time-limit", "collective-timeout", "rendezvous-timeout"):
        return first
    earlier = (each for each in faults if each.clue.file == first.clue.file and each.clue.line < first.clue.line)
    crashes = [each.clue.line for each in earlier if each.kind == "vague" and each.certain]
    before = [each for each in exits(job) if each.clue.line < first.clue.line and not each.was_stopped]
    if first.id in ("cancelled", "time-limit"):
        if first.clue.strength == "likely":  # srun also stops the other nodes when a worker has failed on one
            quiet = (each for each in jobs if all(fault.clue.file != each.trail.path for fault in endings))
            before += [told for each in quiet for told in exits(each) if told.local_rank is not None]
        return None if crashes or any(not each.was_stopped for each in before) else first
    waiting = {rank_of(each.clue, job) for each in endings if each.id == first.id}
    left = before and before[0].code and before[0].ranks and waiting.isdisjoint([None, *before[0].ranks])
    return None if left or any(first.clue.line - line > _NEARBY for line in crashes) else first


def _rank_across_files(fault: Fault) -> int:
    """Files have no common clock, so the kind decides: a death, then a wait, then being stopped."""
    if fault.id in ("segfault", "host-oom", "node-failure"):
        return 0
    return 1 if fault.cause and fault.cause.order == "symptom" else 2 if fault.clue.strength == "scheduler" else 3


def _unexplained(faults: list[Fault], jobs: list[Job]) -> Fault:
    """The best that can be said when no line names a cause."""
    job = next((job for job in jobs if job.marked("exit", "gave_up")), jobs[0])
    end = next(iter(job.marked("exit", "gave_up") or [clue for clue in job.clues if is_alarm(clue)]))
    vague = sorted((each for each in faults if each.kind == "vague"), key=lambda each: each.clue.crash is None)
    started = any(each.trail.progress for each in jobs)
    never_met = not started and bool(vague or any(each.clue.has("lost_peer") for each in faults))
    for hint in (each for each in reversed(faults) if each.kind == "hint" and each.cause):
        is_near = hint.clue.file == end.file and -2 <= end.line - hint.clue.line <= _NEARBY and not vague
        if is_near or (never_met and hint.cause and "job-failed" in hint.cause.explains):
            return hint
    return vague[0] if vague else Fault(end, "suffered", None, True)


def _explained(fault: Fault, faults: list[Fault]) -> Fault:
    """Follows `explains` to the deepest cause, such as from no GPU to the driver that is too old."""
    seen = {fault.id}
    while deeper := next((each for each in faults if each.id not in seen and _explains(each, fault)), None):
        fault = deeper
        seen.add(fault.id)
    told = (each for each in faults if each.id == fault.id and each.clue.strength == "scheduler")
    return next(told, fault) if fault.clue.strength == "likely" else fault


def _explains(one: Fault, other: Fault) -> bool:
    if one.cause is None or other.id not in one.cause.explains:
        return False
    if one.clue.strength == "scheduler":
        return True
    if other.id == "python-exception":  # which may be about anything
        return one.kind == "own" and (one.precedes(other) or one.clue.file != other.clue.file)
    return one.clue.strength != "likely" or other.clue.strength != "scheduler" or one.precedes(other)
