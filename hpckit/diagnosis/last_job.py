"""Cuts a file down to its last job, and tells whether that job got over its errors."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hpckit.diagnosis.scan import Clue, Trail

# `failed`: something certainly died, and that is how the file ends. `last words`: it ends in an error, of which nobody
# says that it was fatal. `went on`: something died, and work followed. `fine`: none of these.
Outcome = Literal["failed", "last words", "went on", "fine"]
MUCH_PROGRESS = 20  # lines; fewer may just have been waiting in a buffer when the process died
_GRACE_PROGRESS = 200  # a program may work on between Slurm's SIGTERM and its SIGKILL
_LAST_LINES, _MORE_THAN_AN_EPILOG = 40, 1000


@dataclass(frozen=True)
class Job:
    trail: Trail
    clues: list[Clue]
    first_line: int
    outcome: Outcome

    @property
    def finished(self) -> bool:
        """Whether the file ends with the program saying that it is done."""
        last = self.trail.progress - 2
        return self.outcome == "fine" and any(clue.has("finished") and clue.progress >= last for clue in self.clues)

    @cached_property
    def has_inner_launcher(self) -> bool:
        """Whether srun's tasks start the ranks, rather than being them."""
        return bool(self.marked("inner_launcher"))

    def marked(self, *marks: str) -> list[Clue]:
        return [clue for clue in self.clues if clue.has(*marks)]


def last_job(trail: Trail) -> Job:
    start = _start_of_last_job(trail)
    clues = trail.clues[start:]
    return Job(trail, clues, trail.clues[start - 1].line + 1 if start else 0, _outcome(trail, clues))


def is_death(clue: Clue) -> bool:
    """Whether it proves that a process ended badly."""
    uncaught = clue.crash is not None and clue.crash.fate == "uncaught"
    return uncaught or clue.has("exit") or clue.strength in ("scheduler", "fatal", "likely")


def is_alarm(clue: Clue) -> bool:
    if clue.crash and clue.crash.fate == "aside":
        return False
    return is_death(clue) or clue.crash is not None or clue.strength == "patterns" or clue.has("gave_up")


def is_secondary(clue: Clue) -> bool:
    """Whether it may be no more than the result of another process's death."""
    if clue.cause and clue.strength != "hints":
        return clue.cause.order == "symptom" or clue.strength == "likely"
    return clue.crash is None or clue.has("lost_peer", "stopped", "relayed", "vague")


def _started_after(last: Clue, clues: list[Clue]) -> bool:
    return any(clue.has("start") and clue.line > last.line for clue in clues)


def _only_a_step_was_stopped(clues: list[Clue], alarms: list[Clue]) -> bool:
    """Slurm ends a step that a script has left in the background, such as a GPU monitor, with the same words."""
    stop = next((clue.line for clue in clues if clue.has("step_stopped")), None)
    return stop is not None and all(
        clue.line >= stop
        and clue.crash is None
        and (clue.strength == "likely" or clue.has("stopped"))
        and clue.strength != "scheduler"
        for clue in alarms
    )


def _is_signal_or_wait(clue: Clue) -> bool:
    return clue.strength == "likely" or (clue.cause is not None and not clue.cause.at_start)


def _start_of_last_job(trail: Trail) -> int:
    clues, start = trail.clues, 0
    died = ended = requeued = False
    alarms = [index for index, clue in enumerate(clues) if is_alarm(clue)]
    last_primary = max((index for index in alarms if not is_secondary(clues[index])), default=-1)
    for index, following in itertools.pairwise([*alarms, len(clues)]):
        clue, is_last = clues[index], following == len(clues)
        died = died or is_death(clue)
        ended = ended or clue.strength == "scheduler" or clue.has("exit")
        progress = (trail.progress if is_last else clues[following].progress) - clue.progress
        between = clues[index + 1 : following]
        restarted = any(each.has("start") for each in between)
        requeued = requeued or clue.has("requeue")
        if is_last:
            # Without a launcher's word, a start may be the dead program's own, flushed after its traceback.
            finished = any(each.has("finished") and each.progress > clue.progress for each in between)
            is_new = progress > 0 and ((restarted and (ended or finished)) or (requeued and finished))
        elif following <= last_primary:
            is_new = progress >= MUCH_PROGRESS or (restarted and (ended or progress > 0))
        else:
            is_new = ended and restarted and progress > 0
        if died and is_new:
            start, died, ended, requeued = index + 1, False, False, False
    return start


def _outcome(trail: Trail, clues: list[Clue]) -> Outcome:
    alarms = [clue for clue in clues if is_alarm(clue)]
    if not alarms:
        return "fine"
    last, deaths = alarms[-1], [clue for clue in alarms if is_death(clue)]
    ends = [clue for clue in clues if clue.has("finished")]
    told = any(clue.has("exit") or clue.strength in ("scheduler", "fatal") for clue in deaths)
    was_done = ends and ends[-1].line < alarms[0].line and last.progress - ends[-1].progress <= 1
    if was_done and not told and all(is_secondary(clue) and not _is_signal_or_wait(clue) for clue in alarms):
        return "fine"  # the ranks tripped over each other on the way out
    if _only_a_step_was_stopped(clues, alarms):
        return "fine" if was_done or trail.progress - last.progress >= MUCH_PROGRESS else "last words"
    if deaths:
        since = max(deaths[-1].progress, last.progress if is_secondary(last) else 0)
        # A script's own `echo finished` follows a crash too, but no work lies between the two.
        finished = any(clue.progress >= since + 2 for clue in ends)
        by_scheduler = deaths[-1].strength == "scheduler"
        if by_scheduler and trail.lines - last.line > _MORE_THAN_AN_EPILOG and _started_after(last, clues):
            return "went on"
        if not finished and trail.progress - since < (_GRACE_PROGRESS if by_scheduler else MUCH_PROGRESS):
            return "failed"
        return "went on" if by_scheduler or any(clue.crash or clue.has("exit") for clue in deaths) else "fine"
    got_over = trail.progress - last.progress > 2 or any(clue.line > last.line for clue in ends)
    last_line = max(clue.line for clue in clues if clue is last or clue.has("lost_peer", "stopped", "vague"))
    return "fine" if got_over or trail.lines - last_line > _LAST_LINES else "last words"
