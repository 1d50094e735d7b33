"""Turns a job's clues into faults, each of which could be why it failed."""

from dataclasses import dataclass
from typing import Literal

from hpckit.diagnosis.last_job import MUCH_PROGRESS, Job, is_alarm, is_death
from hpckit.diagnosis.scan import Clue
from hpckit.diagnosis.signatures import Cause, signatures

# own: a fault of the process's own. ending: a timeout, a signal or the scheduler, which an own fault may have led to.
# vague: an error that hides its reason. suffered: it lost a peer or was stopped. hint: harmless as a rule.
Kind = Literal["own", "ending", "vague", "suffered", "hint"]
_MESSAGE_LINES = 8
_SURVIVED = 3  # lines of progress after an error that is not known to be fatal


@dataclass(frozen=True)
class Fault:
    clue: Clue
    kind: Kind
    cause: Cause | None
    certain: bool  # it is known to have ended a process

    @property
    def id(self) -> str:
        return self.cause.id if self.cause else ""

    def precedes(self, other: "Fault") -> bool:
        return self.clue.file == other.clue.file and self.clue.line <= other.clue.line


def faults_of(job: Job) -> list[Fault]:
    """In the order of the file, without the errors after which work went on."""
    alarms = [clue for clue in job.clues if is_alarm(clue)]
    end = next((clue for clue in alarms if is_death(clue)), alarms[-1] if alarms else None)
    progress_at_end = end.progress if end else job.trail.progress
    found = [_of_chain(chain) for chain in _chains(job.clues)]
    found = [each for each in found if each.certain or progress_at_end - each.clue.progress < _patience(each)]
    return [each for index, each in enumerate(found) if not _is_spelt_out(each, found[index + 1 : index + 4])]


def _patience(fault: Fault) -> int:
    return MUCH_PROGRESS if fault.kind == "hint" or (fault.clue.crash and fault.id != "python-exception") else _SURVIVED


def _chains(clues: list[Clue]) -> list[list[Clue]]:
    """Exceptions that were raised while handling one another belong together; any other clue stands alone."""
    chains: list[list[Clue]] = []
    latest: dict[object, list[Clue]] = {}
    for clue in clues:
        if clue.crash is None:
            if clue.cause or clue.has("exception", "lost_peer", "stopped", "vague"):
                chains.append([clue])
        elif clue.crash.fate != "aside":
            if clue.crash.chained and clue.label in latest:
                latest[clue.label].append(clue)
            else:
                latest[clue.label] = [clue]
                chains.append(latest[clue.label])
    return chains


def _of_chain(chain: list[Clue]) -> Fault:
    certain = any(map(is_death, chain))
    faults = [_of_clue(clue, certain) for clue in chain]
    if faults[0].clue.has("stopped") or (faults[0].kind == "suffered" and not faults[0].clue.has("relayed")):
        return next((each for each in faults if each.kind == "ending"), faults[0])
    named = [each for each in faults if each.kind in ("own", "ending") and each.id != "python-exception"]
    if named:
        return next((each for each in named if each.cause and named[0].id in each.cause.explains), named[0])
    return next((each for each in reversed(faults) if each.kind == "own"), faults[-1])


def _of_clue(clue: Clue, certain: bool) -> Fault:
    cause, exception = clue.cause, signatures().cause("python-exception")
    if cause and clue.strength == "hints":
        if not clue.crash:
            return Fault(clue, "hint", cause, certain)
    elif cause and cause.at_start and clue.strength == "patterns" and clue.progress >= MUCH_PROGRESS:
        return Fault(clue, "suffered", None, certain)
    elif cause:
        return Fault(clue, "own" if cause.order == "first" and clue.strength != "likely" else "ending", cause, certain)
    if clue.has("lost_peer", "stopped", "relayed"):
        return Fault(clue, "suffered", None, certain)
    return Fault(clue, "vague" if clue.has("vague") or not clue.crash else "own", exception, certain)


def _is_spelt_out(fault: Fault, following: list[Fault]) -> bool:
    """Whether an exception's message goes on, and names a cause on one of its next lines."""
    return fault.id == "python-exception" and any(
        each.kind == "own"
        and each.clue.strength in ("fatal", "patterns")
        and each.clue.crash is None
        and each.clue.label == fault.clue.label
        and each.clue.line - fault.clue.line <= _MESSAGE_LINES
        for each in following
    )
