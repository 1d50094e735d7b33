"""Writes this process's events and metrics into the run directory."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import sys
from collections import deque
from typing import Any, Callable

from .appending import AppendedFile
from .background import Ticker, around_forks
from .environment import describe_environment, env_int, world_size
from .originals import _thread, os, time

_MAX_UNBUFFERED_RANKS = 8
# Dozens come in the first steps, on all ranks at once.
_ROUTINE_EVENTS = (
    *("weights", "batch", "gpu_memory", "parameters", "gradients_watched", "clipping", "scheduler", "loss_scale"),
    *("training_mode", "loss_shape", "epoch", "epoch_end", "drawn_samples", "batch_cycle", "first_update"),
    "checkpoint_load",
)
_TICKS_PER_S = 200  # for the whole job, whatever its size
_MIN_TICK_S, _MAX_TICK_S = 0.5, 30.0
_encode = json.JSONEncoder(separators=(",", ":")).encode


def tick_s(ranks: int) -> float:
    """Return how often each rank flushes its rows and looks for requests."""
    return min(max(ranks / _TICKS_PER_S, _MIN_TICK_S), _MAX_TICK_S)


class Recorder:
    """Files are created on the first record, so helpers such as DataLoader workers leave none."""

    def __init__(self) -> None:
        self.prefix = os.environ.get("HPCKIT_RECORD", "")
        self.nested = False
        self.before_exit: list[Callable[[], None]] = []  # also called before an exec, which may fail
        self.on_tick: list[Callable[[], None]] = []  # called from the background thread
        self.on_new_training: list[Callable[[], None]] = []  # must be `guarded`; `step` is still the old one's
        self.identity: dict[str, Any] = {}
        self._log_bytes_at_start = self.log_bytes() if self.prefix else None
        self._start_process()
        if self.prefix:
            atexit.register(self.finish)
            os.register_at_fork(after_in_child=self._forked)
            if sys.version_info >= (3, 12):  # which warns of a fork in a process with threads
                around_forks(lambda: self._ticker.pause(), lambda: self._ticker.resume())

    def _start_process(self) -> None:
        self.step = self.training = self._row_count = 0
        self.progress_at = time.monotonic()
        self.main_thread = _thread.get_ident()
        self._has_started = self._buffered = self._finished = False
        self._rows: list[str] = []
        self._events: deque[str] = deque()
        self._files: dict[str, AppendedFile] = {}
        self._flushing = _thread.allocate_lock()
        self._ticker = Ticker(self._tick, lambda: tick_s(world_size()))

    @property
    def active(self) -> bool:
        return bool(self.prefix)

    def mark_descendants(self) -> None:
        """Note whether another Python started this one. If so, the wrapper's exit code is not ours."""
        outermost, _, prefix = os.environ.get("HPCKIT_INSIDE", "").partition(" ")
        self.nested = prefix == self.prefix and outermost != str(os.getpid())  # an exec keeps the pid
        if not self.nested:
            os.environ["HPCKIT_INSIDE"] = f"{os.getpid()} {self.prefix}"

    def events_file(self, pid: int) -> str:
        """Return the events file of the first Python with this pid."""
        return f"{self.prefix}.{pid}.events.jsonl"

    def log_bytes(self) -> int | None:
        """Return how much this rank has printed so far."""
        try:
            return os.stat(f"{self.prefix}.log").st_size
        except OSError:
            return None

    def event(self, name: str, /, **fields: Any) -> None:
        if self.active:
            self._record_start()
            self._events.append(_encode({"event": name, "time": time.time(), **fields}) + "\n")
            if not (self._buffered and name in _ROUTINE_EVENTS):
                self._flush_events()

    def metric(self, row: dict[str, Any]) -> None:
        """Queue a row for the next flush."""
        if self.active:
            self._record_start()
            self._rows.append(_encode(row) + "\n")
            self._row_count += 1

    def flush_if_small(self) -> None:
        """Flush now in a small job. A large one leaves that to the background thread, to spare the file system."""
        self._ticker.resume()  # after a fork that failed
        if not self._buffered:
            self.flush()

    def note_progress(self) -> None:
        self.progress_at = time.monotonic()

    def heartbeat(self) -> None:
        """Make the metrics file grow, which is how the watchdog tells progress, without adding a row."""
        self._rows.append("\n")

    def flush(self, wait_s: float = 0) -> None:
        # Never waits for ever: a signal handler that logs may have interrupted the holder of this lock.
        if (self._rows or wait_s) and self._flushing.acquire(timeout=wait_s):
            try:
                count = len(self._rows)
                text = "".join(self._rows[:count])
                del self._rows[:count]
                self._file("metrics").append(text)
            finally:
                self._flushing.release()

    def _flush_events(self) -> None:
        lines = []
        with contextlib.suppress(IndexError):  # popping needs no lock, whichever threads are at it
            while True:
                lines.append(self._events.popleft())
        if lines:
            self._file("events").append("".join(lines))

    def start_ticking(self) -> None:
        if self.active:
            self._ticker.start()

    def finish(self) -> None:
        if not self._finished:
            self._finished = True
            self._ticker.stop()  # a daemon thread that is inside torch while Python shuts down aborts the process
            self.write_out("exit")

    def write_out(self, ending: str) -> None:
        """Write all that is held back, and then the event `ending`."""
        with self._ticker.between_ticks():
            for callback in self.before_exit:
                callback()
            self._buffered = False  # for a later exit handler that logs
            if self._has_started:
                with contextlib.suppress(Exception):  # Python would print it among the program's output
                    self.flush(wait_s=1)
                    self.event(ending, step=self.step, rows=self._row_count)

    def event_if_known(self, name: str) -> None:
        """Record an event, unless it would be this process's first."""
        if self._has_started:
            self.event(name)

    def _forked(self) -> None:
        for file in self._files.values():
            file.close()
        self._start_process()  # the parent's buffered rows are the parent's to write
        self.nested = True
        self.identity = {"helper": True}

    def _record_start(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        launcher = {name.lower(): env_int(name) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "GROUP_RANK")}
        place = {"pid": os.getpid(), "nested": self.nested, "log_bytes": self._log_bytes_at_start}
        self.event("process", **{**place, **launcher, **self.identity})
        self.event("environment", **describe_environment())
        self.start_ticking()
        self._buffered = world_size() > _MAX_UNBUFFERED_RANKS and self._ticker.running

    def _tick(self) -> bool:
        if self.identity.get("helper") and not self._has_started:
            return False
        for callback in self.on_tick:
            callback()
        self._flush_events()
        self.flush()
        return True

    def _file(self, kind: str) -> AppendedFile:
        if not self._files:
            # After an exec the pid is the same, but the steps count from 1 again.
            stems = (f"{self.prefix}.{os.getpid()}{f'-{turn}' if turn else ''}" for turn in itertools.count())
            stem = next(stem for stem in stems if not os.access(f"{stem}.events.jsonl", os.F_OK))
            self._files = self._files or {each: AppendedFile(f"{stem}.{each}.jsonl") for each in ("events", "metrics")}
        return self._files[kind]


recorder = Recorder()
