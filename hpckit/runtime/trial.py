"""Ends the program once it has taken the steps of `hpckit run --trial`."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections import Counter
from typing import Any, Iterable

from . import stopping
from .environment import env_int, world_size
from .originals import os, time
from .record_files import open_record
from .recorder import recorder, tick_s

STEPS = env_int("HPCKIT_TRIAL") or 0  # 0 unless this is a trial
_ATTEMPT = os.path.dirname(os.path.dirname(recorder.prefix))
_MAX_WAIT_S = 120  # for the batch script, in case it never answers


class _LoggedSteps:
    """Counts the steps of a program that takes no optimizer step, from its calls of `hpckit.log`."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._stride = self._last = self._before_return = self._in_earlier_epochs = 0.0
        self._epoch: float | None = None
        self._calls: Counter[str] = Counter()

    def add(self, step: float | None, epoch: float | None, names: Iterable[str]) -> float:
        """Return how many steps this process has taken, with those that it did not log."""
        if step is None:
            self._calls.update(names)
            return max(self._calls.values(), default=0)
        if self._first is not None and step == self._first and (step < self._last or epoch != self._epoch):
            self._in_earlier_epochs += self._in_this_epoch(self._first)  # it counts each epoch's steps anew
            self._last, self._before_return = step, self._last
        elif self._last == self._first and step > self._before_return > self._last:
            self._in_earlier_epochs = 0  # it goes on counting, so that was a summary under its epoch's number
        if self._first is None or step < self._first:
            self._first, self._last, self._stride = step, step, 0.0
        self._stride = self._stride or step - self._first
        self._last, self._epoch = max(step, self._last), epoch
        return self._in_earlier_epochs + self._in_this_epoch(self._first)

    def _in_this_epoch(self, first: float) -> float:
        return self._last - first + max(min(self._stride, first), 1)


_logged = _LoggedSteps()


def logged(step: float | None, epoch: float | None, names: Iterable[str]) -> None:
    """Note a training report of `hpckit.log`, and end the trial if that was its last."""
    if not recorder.step and _logged.add(step, epoch, names) >= STEPS:
        stop()


def stop_when_printed() -> None:
    """Stop this process once the guard has read the trial's steps in what the program prints."""
    if recorder.nested and getattr(sys, "argv", None) == ["-c"]:
        return  # such as multiprocessing's resource tracker, which has to outlive the program
    pid = os.getpid()

    def look() -> None:
        if os.getpid() == pid and stopping.has_marker("cancel.printed"):
            signal.pthread_kill(recorder.main_thread, signal.SIGURG)

    def interrupted(number: int, frame: object) -> None:
        if stopping.has_marker("cancel.printed"):
            signal.signal(number, signal.SIG_DFL)
            stop()

    signal.signal(signal.SIGURG, interrupted)  # which does nothing by default, and which programs leave alone
    recorder.on_tick.append(look)
    recorder.start_ticking()


def stop(**schedule: Any) -> None:
    """Wait until every rank has come this far, and raise SystemExit. `should_stop()` stays false: nothing is saved."""
    with contextlib.suppress(OSError):
        recorder.event("trial", **schedule)
        recorder.flush(wait_s=1)
        for marker in (f"{recorder.prefix}.{os.getpid()}.trial", os.path.join(_ATTEMPT, "cancel.trial")):
            os.close(open_record(marker))
        deadline = time.monotonic() + _MAX_WAIT_S
        while "trial.over" not in os.listdir(_ATTEMPT) and time.monotonic() < deadline:
            recorder.note_progress()
            time.sleep(tick_s(world_size()) / 5)
    stopping.count_as_stopped()
    raise SystemExit(0)
