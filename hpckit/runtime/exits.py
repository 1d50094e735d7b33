"""Records how Python processes end: uncaught exceptions, execs, and the fate of ranks that the program starts."""

from __future__ import annotations

import contextlib
import os as program_os
import sys
import threading
import traceback
from types import ModuleType
from typing import Any

from .guard import guarded, observe
from .imports import when_imported
from .originals import os, time
from .recorder import recorder
from .uncaught import uncaught_exception

_LONGEST_TRACEBACK = 20_000
_LONGEST_FAREWELL_S = 10
_HOOKS_THAT_ONLY_PRINT = ("sys", "torch.distributed.distributed_c10d")


def raised_uncaught() -> bool:
    """Whether the main program has ended in an exception other than SystemExit. It needs no hook, and so no probe."""
    return guarded(uncaught_exception)() is not None


class _Failure:
    """Records an uncaught exception at the first chance, as the program may have a `sys.excepthook` of its own."""

    def __init__(self) -> None:
        self._recorded: BaseException | None = None
        self._deadline: float | None = None

    def note(self, *args: object, **kwargs: object) -> None:
        error = uncaught_exception()
        if error is not None and error is not self._recorded:
            self._recorded = error
            own_hook = getattr(getattr(sys, "excepthook", None), "__module__", "sys") not in _HOOKS_THAT_ONLY_PRINT
            _record_exception(error, own_hook=own_hook)

    def joining_starts(self) -> None:
        """After an uncaught exception Python still waits for the program's threads, and all other ranks with it."""
        self.note()
        if self._recorded is not None:
            self._deadline = time.monotonic() + _LONGEST_FAREWELL_S

    def joining_ends(self, result: object) -> None:
        self._deadline = None

    def leave_if_stuck(self) -> None:
        if self._deadline is not None and time.monotonic() > self._deadline:
            with contextlib.suppress(OSError):
                os.write(2, b"hpckit: the program has failed, but a thread keeps it from exiting; ending it\n")
            recorder.finish()
            os._exit(1)


def watch() -> None:
    failure = _Failure()
    note = guarded(failure.note)
    if sys.excepthook is sys.__excepthook__:  # programs ask that, to learn whether anyone has set a hook
        observe(sys, "excepthook", before=note)
        sys.__excepthook__ = sys.excepthook
    observe(threading, "_shutdown", guarded(failure.joining_starts), guarded(failure.joining_ends))
    recorder.before_exit.append(note)
    recorder.on_tick.append(guarded(failure.leave_if_stuck))
    observe(program_os, "_exit", before=guarded(lambda *status, **named: recorder.finish()))  # skips exit handlers
    for name in ("execv", "execve"):  # all other forms call these
        observe(program_os, name, _exec_starts, _exec_failed)
    when_imported("multiprocessing.process", _watch_multiprocessing_children)
    # Where the program may start its own ranks, only it learns their exit codes.
    if "RANK" not in os.environ or "HPCKIT_RECORDED" in os.environ:
        for name in ("subprocess", "multiprocessing.popen_fork", "multiprocessing.popen_forkserver"):
            when_imported(name, _watch_parent)


def _may_execute(path: Any) -> bool:
    """`execvp` tries each folder of the PATH."""
    return isinstance(path, int) or (isinstance(path, (str, bytes, os.PathLike)) and os.access(path, os.X_OK))


@guarded
def _exec_starts(path: Any = None, *args: Any, **kwargs: Any) -> None:
    if _may_execute(path):
        recorder.write_out("exec")


@guarded
def _exec_failed(error: object, path: Any = None, *args: Any, **kwargs: Any) -> None:
    if _may_execute(path):
        recorder.event_if_known("exec_failed")


def _record_exception(error: BaseException, **facts: bool) -> None:
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    recorder.event("exception", traceback=text[-_LONGEST_TRACEBACK:], **facts)
    recorder.flush()


def _watch_multiprocessing_children(module: ModuleType) -> None:
    observe(module.BaseProcess, "run", before=_child_starts, after=_child_ends)


@guarded
def _child_starts(process: Any) -> None:
    if getattr(process._target, "__module__", None) == "torch.multiprocessing.spawn":
        recorder.identity = {"spawn_index": process._args[1]}
    else:
        recorder.identity = {"helper": True}


@guarded
def _child_ends(result: object, process: Any) -> None:
    # torch.multiprocessing turns a rank's exception into sys.exit(1), and prints only one rank's.
    error = result.__context__ if isinstance(result, SystemExit) and result.code else result
    if isinstance(error, Exception):
        _record_exception(error)


def _watch_parent(module: ModuleType) -> None:
    for method in ("poll", "wait"):
        if method in vars(module.Popen):
            observe(module.Popen, method, after=_child_polled)


@guarded
def _child_polled(result: object, child: Any, *args: Any, **kwargs: Any) -> None:
    if child.returncode is None or getattr(child, "_hpckit_seen", False):
        return
    child._hpckit_seen = True
    if child.returncode != 0 or os.access(recorder.events_file(child.pid), os.F_OK):
        exit_code = child.returncode if child.returncode >= 0 else 128 - child.returncode
        recorder.event("child_exit", pid=child.pid, exit_code=exit_code)
