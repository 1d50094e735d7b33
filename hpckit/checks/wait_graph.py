"""Finds the ranks that the others wait for, from the stacks and from how far each rank has come in each group.

Under gloo, a rank that waits stands in the collective. Under NCCL it has gone on, and stands anywhere. Then torch's
flight recorder says whether it waits; without that, only being ahead of another member of a group shows it.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.records.stacks import BARRIER, DEFAULT_GROUP, Position, name_collective
from hpckit.runtime.stacks import GRADIENT_ALL_REDUCE

FOR_THE_GPU = "a call that waits for the GPU"


@dataclass(frozen=True)
class _Rank:
    position: Position
    ahead_in: frozenset[tuple[str, int]]  # groups in which it has entered a collective that another member has not
    is_awaited: bool  # another rank is ahead of it
    is_surely_awaited: bool  # and stands at that very collective, rather than having queued it

    @property
    def is_last_in_line(self) -> bool:
        return self.is_awaited and not self.ahead_in

    @property
    def has_nothing_queued(self) -> bool:
        groups = self.position.groups
        return self.position.exited or (bool(groups) and not any(each.entered for each in groups))

    @property
    def is_in_barrier(self) -> bool:
        """False if the GPU is stuck in an earlier collective, and the host has only run on."""
        groups = self.position.groups
        return self.position.waiting_in == BARRIER and all(each.unfinished in (None, each.entered) for each in groups)


class WaitGraph:
    """`positions` are the given ones, in which a rank also waits if only the counts show that."""

    def __init__(self, positions: list[Position]) -> None:
        positions = _with_timeouts_in_groups(positions)
        self._lowest = _by_group(positions, min, lambda group: group.entered)
        self._highest = _by_group(positions, max, _needed)
        self._stuck_at = _by_group(positions, max, lambda group: group.unfinished or 0)
        self._has_recorder = any(each.flight_recorder for each in positions)
        self._runs_ahead = any(each.timeout or _queues(each.process) for each in positions)
        self._runs_ahead = self._runs_ahead or self._has_recorder or _idle_ranks_have_entered(positions)
        self._ranks = [self._rank(each) for each in positions]
        self.positions = [rank.position for rank in self._ranks]

    def ranks_behind(self) -> list[Position]:
        """Return the ranks that the others wait for, or none if the records do not tell."""
        waiting = [rank for rank in self._ranks if rank.position.waiting_in]
        failing = [rank for rank in waiting if rank.position.handling]
        if 0 < len(failing) < len(waiting):
            return [rank.position for rank in failing]
        return [rank.position for rank in (self._not_waiting() or self._waiting_elsewhere() if waiting else [])]

    def _rank(self, position: Position) -> _Rank:
        ahead = [group for group in position.groups if _needed(group) > self._lowest[group.key]]
        if self._runs_ahead and (position.is_queued or not position.waiting_in):
            waiting_in = self._queued_wait(position, ahead)
            position = replace(position, waiting_in=waiting_in, is_queued=bool(waiting_in))
        certain = self._stuck_at if self._runs_ahead else self._highest
        return _Rank(
            position,
            ahead_in=frozenset(group.key for group in ahead),
            is_awaited=any(group.entered < self._highest[group.key] for group in position.groups),
            is_surely_awaited=any(group.entered < certain[group.key] for group in position.groups),
        )

    def _queued_wait(self, position: Position, ahead: list[ev.GroupProgress]) -> str | None:
        """Name what a rank's GPU waits in, with the same name for the same collective on all ranks."""
        if stuck := [group for group in (*ahead, *position.groups) if group.unfinished]:
            return name_collective(stuck[0].name, _needed(stuck[0]))
        if position.waiting_in or self._has_recorder:
            return position.waiting_in
        if ahead:
            return name_collective(ahead[0].name, self._lowest[ahead[0].key] + 1)
        return FOR_THE_GPU if position.groups and position.may_wait_for_device else None

    def _not_waiting(self) -> list[_Rank]:
        free = [rank for rank in self._ranks if not rank.position.waiting_in]
        silent = [rank for rank in free if not rank.position.frames and not rank.position.exited]
        if self._runs_ahead and not self._has_recorder:  # a rank that seems free may wait for a silent one
            suspects = silent or _earliest([rank for rank in free if rank.is_awaited])
            held = sum(bool(rank.position.waiting_in) and not rank.position.is_queued for rank in self._ranks)
            is_clear = held > len(self._ranks) / 2  # most stand in a call that holds the host, as at the start
            return suspects or [rank for rank in free if is_clear or rank.has_nothing_queued]
        awaited = [rank for rank in free if rank.is_awaited]
        return [*silent, *awaited] if awaited else free

    def _waiting_elsewhere(self) -> list[_Rank]:
        """All wait, but perhaps not for the same thing."""
        last = [rank for rank in self._ranks if rank.is_surely_awaited and not rank.ahead_in]
        if self._runs_ahead and 0 < len(last) <= len(self._ranks) / 2:
            return self._odd_ones(last) or last
        return self._odd_ones(self._ranks) or last

    def _odd_ones(self, ranks: list[_Rank]) -> list[_Rank]:
        """Blame a clear minority, and in a tie those that have left training."""
        timeouts = [rank.position.timeout for rank in ranks if rank.position.timeout]
        in_one = len(timeouts) == len(ranks) and len({(each.group, each.number) for each in timeouts}) == 1
        if in_one and (odd := _minority(ranks, lambda rank: rank.position.timeout)):
            return odd
        voters = [rank for rank in ranks if not rank.position.may_be_barrier]
        in_barrier = [rank for rank in voters if rank.is_in_barrier]
        others = [rank for rank in voters if not rank.is_in_barrier]
        if in_barrier and others and all(map(self._is_at_odds_with_barrier, others)):
            return in_barrier if len(in_barrier) <= len(others) else others
        names = {rank.position.waiting_in for rank in ranks}
        if not self._runs_ahead and len(names) > 1:
            training = next((name for name in (GRADIENT_ALL_REDUCE, "broadcast") if name in names), None)
            left_training = [rank for rank in ranks if training and rank.position.waiting_in != training]
            left_training += [rank for rank in ranks if rank.position.waiting_in == "MPI_Finalize"]
            return _minority(ranks, lambda rank: rank.position.waiting_in) or left_training
        return [rank for rank in _minority(ranks, lambda rank: rank.ahead_in) if rank.ahead_in and rank.is_awaited]

    def _is_at_odds_with_barrier(self, rank: _Rank) -> bool:
        """False if the others may just have queued their barrier behind the collective that this rank is stuck in."""
        if not self._runs_ahead:
            return True
        is_counted = any(group.name == DEFAULT_GROUP for group in rank.position.groups)
        return not rank.is_last_in_line and bool(rank.position.waiting_in or is_counted)


def _needed(group: ev.GroupProgress) -> int:
    """Return the number of the collective that the other members must have entered for this rank to go on."""
    return group.unfinished or group.entered


def _by_group(
    positions: list[Position], extreme: Callable[[int, int], int], value: Callable[[ev.GroupProgress], int]
) -> dict[tuple[str, int], int]:
    found: dict[tuple[str, int], int] = {}
    for group in (group for each in positions for group in each.groups):
        found[group.key] = extreme(found.get(group.key, value(group)), value(group))
    return found


def _earliest(ranks: list[_Rank]) -> list[_Rank]:
    """Keep the ranks that stopped first in their program. The others may wait for a GPU that waits for those."""

    def program(rank: _Rank) -> Hashable:
        return len(rank.position.groups), *rank.position.process.pipeline_stages

    def entered(rank: _Rank) -> int:
        return sum(group.entered for group in rank.position.groups)

    first = {program(rank): entered(rank) for rank in sorted(ranks, key=entered, reverse=True)}
    return [rank for rank in ranks if entered(rank) == first[program(rank)]]


def _minority(ranks: list[_Rank], key: Callable[[_Rank], Hashable]) -> list[_Rank]:
    ((usual, count),) = Counter(map(key, ranks)).most_common(1)
    return [rank for rank in ranks if key(rank) != usual] if count > len(ranks) / 2 else []


def _queues(process: Process) -> bool:
    """Whether a rank has a backend of torch whose collectives return at once: NCCL, or its like for another device."""
    group, placement = process.last(ev.ProcessGroup), process.placement
    backends = " ".join([group.backend or "", *(process.training.backends or ())]) if group else ""
    if "undefined" in backends:  # torch chooses by the device
        return bool(placement.gpu)
    return bool(re.search(r"\wccl", backends)) and placement.trains_on != "cpu"


def _idle_ranks_have_entered(positions: list[Position]) -> bool:
    """Whether most ranks stand in no collective, although they have entered all that the rest stand in."""
    idle = [each for each in positions if each.groups and not each.waiting_in]
    waiting = [each for each in positions if each.waiting_in]
    needed = _by_group(waiting, max, _needed)
    return (
        len(idle) > len(positions) / 2
        and all(each.waiting_in == BARRIER for each in waiting)
        and not any(each.process.pipeline_stages for each in positions)
        and all(group.entered >= needed.get(group.key, 0) for each in idle for group in each.groups)
    )


def _with_timeouts_in_groups(positions: list[Position]) -> list[Position]:
    """Enter the collective that NCCL's watchdog names into each rank's groups, where the others know that group."""
    keys = {group.key for each in positions for group in each.groups}

    def entered(position: Position) -> Position:
        timeout = position.timeout
        if timeout is None or timeout.number is None:
            return position
        known = {group.key for group in position.groups} or keys
        matches = [key for key in known if timeout.group in (None, key[0])]
        if len(matches) != 1:
            return position
        groups = {group.key: group for group in position.groups}
        count = max(groups[matches[0]].entered if groups else 0, timeout.number)
        groups[matches[0]] = ev.GroupProgress(*matches[0], count, timeout.number)
        return replace(position, groups=tuple(groups.values()))

    return [entered(each) for each in positions]
