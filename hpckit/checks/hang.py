"""Did the job stand still, and for which rank did the others wait?"""

from collections import Counter
from dataclasses import replace

from hpckit.diagnosis.endings import read_ending
from hpckit.diagnosis.signatures import signatures
from hpckit.model.finding import Evidence, Finding, FindingStatus
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.records.stacks import (
    Position,
    group_stacks,
    position,
    position_when_it_raised,
    ranks_behind,
    recorded_stack,
)
from hpckit.tables.run_data import RunData

ID = "hang"
TIMEOUT_ID = "collective-timeout"
RECOVERED = "recovered"
_LONG_SILENCE_S = 60
_SAME_COLLECTIVES = (
    "give every rank equally many batches (or use DDP's join) and the same collectives; "
    "if that rank's work is meant to take so long, raise the timeout"
)


def check(data: RunData) -> list[Finding]:
    finding = _timed_out(data) or _seen_by_watchdog(data) or _silent(data)
    return [finding] if finding else []


def _timed_out(data: RunData) -> Finding | None:
    """The ranks that time out are the innocent ones."""
    endings = {id(rank): ending for rank in data.ranks if (ending := read_ending(rank))}
    timeouts = [
        ending for ending in endings.values() if ending.blame == "suffered" and signatures().timeout(ending.lines)
    ]
    if not timeouts:
        return None
    first = min(ending.time for ending in timeouts)
    if any(ending.blame == "own" and ending.time < first for ending in endings.values()):
        return None  # they waited for a rank that had crashed

    def place(rank: Process) -> Position:
        stack, ending = recorded_stack(rank, "failure"), endings.get(id(rank))
        # The guilty rank may lose its peers later, too. Its stack from before that is the better witness.
        suffered = ending is not None and ending.blame == "suffered"
        if (
            ending
            and suffered
            and (signatures().timeout(ending.lines) or ending.time <= (stack.time if stack else first + 1))
        ):
            return position_when_it_raised(rank, "".join(ending.lines))
        return position(rank, stack)

    return replace(_finding("fail", "a collective timed out", [place(rank) for rank in data.ranks]), id=TIMEOUT_ID)


def _seen_by_watchdog(data: RunData) -> Finding | None:
    events = data.records.attempt.watchdog_events() if data.records and data.records.attempt else []
    hang = next((event for event in reversed(events) if event.get("event") == "hang"), None)
    if hang is None:
        return None
    positions = [position(rank, recorded_stack(rank, hang["request"])) for rank in data.ranks]
    what = f"no rank made progress for {hang['idle_s']} s"
    if hang["ends_job"] and data.state != "completed":
        return _finding("fail", f"{what}, so hang_after ended the job", positions)
    if events[-1] is not hang or data.state == "completed":
        return replace(_finding("warn", f"{what}, though the job went on later", positions), reason=RECOVERED)
    return _finding("warn", what, positions)


def _silent(data: RunData) -> Finding | None:
    """Without hang_after, ranks still record their stacks once they have been idle for long."""
    if data.state in ("completed", "failed"):
        return None
    stacks = [recorded_stack(rank, None) for rank in data.ranks]
    since = [
        each.time - each.idle_s
        for each in stacks
        if each and each.step and each.idle_s and each.idle_s >= _LONG_SILENCE_S
    ]
    signs_of_life = [data.last_report_time, *(beat.time for rank in data.ranks for beat in rank.events(ev.Heartbeat))]
    if not since or any(time > max(since) + _LONG_SILENCE_S / 4 for time in signs_of_life):
        return None
    positions = [position(rank, stack) for rank, stack in zip(data.ranks, stacks, strict=True)]
    if not any(each.waiting_in for each in positions) or len(since) < len(positions) / 2:
        return None
    return _finding("warn", f"no rank made progress for over {_LONG_SILENCE_S} s", positions)


def _finding(status: FindingStatus, what: str, positions: list[Position]) -> Finding:
    behind = ranks_behind(positions)
    at_fault = {id(each) for each in behind}
    rest = [each for each in positions if id(each) not in at_fault]
    message, fix = what, "the stacks show where the ranks stand; if they were at work there, raise hang_after"
    if collectives := Counter(each.waiting_in for each in rest if each.waiting_in):
        ((collective, _),) = collectives.most_common(1)
        others = name_ranks(rank_numbers([each.process for each in rest if each.waiting_in == collective]))
        message += f": {f'{_describe_behind(behind)}, while ' if behind else ''}{others} waited in {collective}"
        if len(collectives) > 1:
            message += f", and others in {', '.join(sorted(map(str, collectives.keys() - {collective}))[:3])}"
        fix = (
            _SAME_COLLECTIVES
            if behind or len(collectives) > 1
            else "compare the stacks; if they are alike, suspect the network"
        )
    files = {each.process.rank: each.process.evidence("").file for each in positions}
    evidence = []
    for group in (group_stacks(behind)[:2] + group_stacks(rest))[:4]:
        lines = [group.heading(), *(f"  {frame}" for frame in group.own_frames()[-3:])]
        evidence.append(Evidence(files[next(iter(group.ranks), None)], None, "\n".join(lines)))
    return Finding(ID, status, message, rank_numbers([each.process for each in behind]), evidence, fix)


def _describe_behind(behind: list[Position]) -> str:
    first = group_stacks(behind)[0]
    who = behind[0].process.name if len(behind) == 1 else name_ranks(rank_numbers([each.process for each in behind]))
    if first.handling and first.waiting_in:
        return f"{who} raised {first.handling} and went into {first.waiting_in}"
    if first.waiting_in:
        return f"{who} was in {first.waiting_in}"
    if first.frames:
        frame = first.own_frames()[-1]
        return f"{who} fell behind, at {frame.file.rpartition('/')[2]}:{frame.line} in {frame.function}"
    return f"{who} had exited" if first.exited else f"{who} did not answer"
