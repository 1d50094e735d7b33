"""Background threads that the program does not notice."""

from __future__ import annotations

import contextlib
import functools
import operator
import os as program_os
import signal
import sys
from collections.abc import Iterator
from signal import pthread_sigmask
from typing import Any, Callable

from .originals import _thread, os, time
from .stand_ins import builtin_stand_in

_BLOCKED = signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_MAX_PAUSE_WAIT_S = 1.0
_MAX_TICK_WAIT_S = 5.0


def start_hidden_thread(function: Callable[..., object], *args: object) -> bool:
    """Run `function(*args)` in a daemon thread that `threading` does not list. False if no thread is to be had.

    The thread has all signals blocked, so it takes none from the program, and can `sigwait` for any.
    It must not call `threading.current_thread()`, as `logging` does: that would put it on the list.
    """

    def run() -> None:
        with contextlib.suppress(Exception):
            function(*args)

    usual = pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)  # a thread begins with its starter's mask
        _thread.start_new_thread(run, ())
    except RuntimeError:
        return False
    finally:
        pthread_sigmask(signal.SIG_SETMASK, usual)
    return True


class Ticker:
    """Calls `tick` in a hidden thread, every `interval_s()` seconds, until it returns False."""

    def __init__(self, tick: Callable[[], bool], interval_s: Callable[[], float]) -> None:
        self._tick = tick
        self._interval_s = interval_s
        self._due: float | None = None
        self._ticking = _thread.RLock()
        self._keep_running: Any = None  # a lock; the thread leaves once it is released
        self._native_id: int | None = None
        self._paused = self._stopped = False

    @property
    def running(self) -> bool:
        return self._keep_running is not None

    def start(self) -> None:
        if self._keep_running is None and not self._stopped:
            self._paused, self._native_id = False, None
            self._keep_running = _thread.allocate_lock()
            self._keep_running.acquire()
            if not start_hidden_thread(self._run, self._keep_running):
                self._keep_running = None

    def stop(self) -> None:
        """Let no further tick begin."""
        self._stopped = True

    @contextlib.contextmanager
    def between_ticks(self) -> Iterator[None]:
        """Wait for a tick that has begun, unless it is stuck, and hold back the next."""
        held = self._ticking.acquire(timeout=_MAX_TICK_WAIT_S)
        try:
            yield
        finally:
            if held:
                self._ticking.release()

    def pause(self) -> None:
        """End the thread until `resume`, if the program has only one of its own."""
        if self._keep_running is None or len(sys._current_frames()) > 2:
            return
        keep_running, self._keep_running, self._paused = self._keep_running, None, True
        keep_running.release()
        deadline = time.monotonic() + _MAX_PAUSE_WAIT_S
        while time.monotonic() < deadline and (
            self._native_id is None or os.access(f"/proc/self/task/{self._native_id}", os.F_OK)
        ):
            time.sleep(0.0001)

    def resume(self) -> None:
        if self._paused:
            self.start()

    def _run(self, keep_running: Any) -> None:
        self._native_id = _thread.get_native_id()
        while True:
            self._due = self._due or time.monotonic() + self._interval_s()  # kept through a pause
            if keep_running.acquire(timeout=max(self._due - time.monotonic(), 0)):
                return
            self._due = None
            with self._ticking:
                if self._stopped or not self._tick():
                    self._keep_running = None
                    return


def around_forks(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Call these around `os.fork` and `os.forkpty`. Python counts threads even after `register_at_fork`'s hooks."""
    never = object()
    for name in ("fork", "forkpty"):
        fork = getattr(program_os, name)
        # Made of built-ins alone: a warning that is due must name the program's line, not a wrapper's.
        calls = zip(iter(before, never), iter(fork, never), iter(after, never))
        wrapper = functools.partial(next, map(operator.itemgetter(1), calls))
        setattr(program_os, name, builtin_stand_in(program_os, fork, wrapper))
