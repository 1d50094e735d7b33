"""Has ranks that share no process group stop at the same call of `should_stop`, through files.

It costs nothing until one of them is asked to stop. Then each names the first call that it has not yet passed, waits
there for the others' numbers, and goes on to the largest. A thread names it, as the rank may be waiting for a peer.
"""

from __future__ import annotations

import contextlib
from typing import Callable

from .background import start_hidden_thread
from .environment import world_size
from .originals import _thread, os, time
from .record_files import open_record
from .recorder import tick_s

_MIN_WAIT_S = 2.0  # for a rank that has died, or has its signal masked; a preemption leaves little more
_MAX_CATCH_UP_S = 20.0  # after a warning; after a TERM, _MIN_WAIT_S
_CALLS_APART = 2  # ranks that wait for one another are no further apart, however long a step takes


class StopVote:
    def __init__(self, attempt: str, name: str, is_asked: Callable[[], bool]) -> None:
        self._directory, self._is_asked = os.path.join(attempt, "stop"), is_asked
        self._file = os.path.join(self._directory, f"{name}.{os.getpid()}")
        self._interval_s = tick_s(world_size()) / 2
        self._lock = _thread.allocate_lock()
        self._calls = 0
        self._vote: int | None = None
        self._voted_at = 0.0
        self._target: int | None = None
        self._left = False
        with contextlib.suppress(OSError):  # then this rank decides alone
            os.close(open_record(self._file))
        start_hidden_thread(self._watch)

    def reached(self, urgent: bool) -> bool:
        """Count one call, and say whether it is the one to stop at."""
        with self._lock:
            self._calls += 1
        if self._vote is None and urgent:
            self._cast(0)
        if self._vote is None or self._calls < self._vote:
            return False
        if self._target is None:
            self._target = self._count_votes(self._vote)
        behind, waited_s = self._target - self._calls, time.monotonic() - self._voted_at
        return behind <= 0 or (behind > _CALLS_APART and waited_s > (_MIN_WAIT_S if urgent else _MAX_CATCH_UP_S))

    def leave(self) -> None:
        """Tell the others not to wait for this rank. A vote that was cast stays."""
        self._left = True
        with contextlib.suppress(OSError):
            os.remove(self._file)

    def _watch(self) -> None:
        while self._vote is None and not self._left:
            if self._is_asked() or any("@" in name for name in self._listing()):
                self._cast(1)
            time.sleep(self._interval_s)

    def _cast(self, calls_ahead: int) -> None:
        with self._lock:
            if self._vote is not None:
                return
            self._vote, self._voted_at = self._calls + calls_ahead, time.monotonic()
        with contextlib.suppress(OSError):
            os.rename(self._file, f"{self._file}@{self._vote}")

    def _count_votes(self, own: int) -> int:
        deadline = self._voted_at + max(_MIN_WAIT_S, 4 * self._interval_s)
        while True:
            votes = [name.partition("@")[2] for name in self._listing()]
            if all(votes) or time.monotonic() > deadline:
                return max([own, *map(int, filter(str.isdecimal, votes))])
            time.sleep(self._interval_s / 5)

    def _listing(self) -> list[str]:
        try:
            return os.listdir(self._directory)
        except OSError:
            return []
