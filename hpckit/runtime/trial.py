"""Ends the program once it has taken the steps of `hpckit run --trial`."""

from __future__ import annotations

import contextlib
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
        self._stride = 0.0
        self._calls: Counter[str] = Counter()

    def add(self, step: float | None, names: Iterable[str]) -> float:
        """Return how many steps this process has taken, with those that it did not log."""
        if step is None:
            self._calls.update(names)
            return max(self._calls.values(), default=0)
        if self._first is None or step < self._first:
            self._first, self._stride = step, 0.0
        self._stride = self._stride or step - self._first
        return step - self._first + max(min(self._stride, self._first), 1)


_logged = _LoggedSteps()


def logged(step: float | None, names: Iterable[str]) -> None:
    """Note a training report of `hpckit.log`, and end the trial if that was its last."""
    if not recorder.step and _logged.add(step, names) >= STEPS:
        stop()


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
