"""Tells how the main program has ended, from what the interpreter itself does then."""

from __future__ import annotations

import gc
import opcode
import sys
from types import TracebackType
from typing import Any, Callable

from .guard import guarded, observe

_OUTERMOST_CODE = ("<module>", "_run_module_as_main")


def uncaught_exception() -> BaseException | None:
    """The exception, other than SystemExit, that has ended the main program.

    Python leaves it in `sys.last_value` before it calls `sys.excepthook`, whoever's that is. But pytest, IPython
    and the like leave errors there that they have handled.
    """
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or sys.flags.inspect:
        return None
    trace = getattr(sys, "last_traceback", None)
    if trace is None:  # as when the script does not compile, and so none of it has run
        ran = any(not name.startswith("__") for name in vars(sys.modules["__main__"]))
        return error if isinstance(error, SyntaxError) and not ran else None
    return error if _left_outermost_frame(trace) else None


def _left_outermost_frame(trace: TracebackType) -> bool:
    frame = trace.tb_frame
    if frame.f_back is not None or frame.f_code.co_name not in _OUTERMOST_CODE:
        return False
    if frame.f_lasti == trace.tb_lasti:
        return True
    # The frame has moved on since: through a `finally` or a bare `raise`, or else it caught the error.
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    name = opcode.opname[operation]
    return name in ("RERAISE", "END_FINALLY") or (name == "RAISE_VARARGS" and argument == 0)


def watch_system_exit(on_status: Callable[[int], None]) -> None:
    """Call `on_status` with the exit status when a SystemExit that nothing has caught ends the process.

    No hook tells of that. But the interpreter then reads the exception's `code`, with no Python frame running.
    """
    slot = vars(SystemExit)["code"]
    report = guarded(on_status)

    def read(error: SystemExit) -> Any:
        code = slot.__get__(error)
        if sys._getframe().f_back is None:
            report(code & 255 if isinstance(code, int) else int(code is not None))
        return code

    (attributes,) = gc.get_referents(vars(SystemExit))  # a built-in class refuses setattr
    attributes["code"] = property(read, slot.__set__, slot.__delete__, slot.__doc__)
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def instantiate_exits() -> None:
    """Before Python 3.12, `sys.exit` makes no exception object unless a handler sees it, as this wrapper's does."""
    if sys.version_info < (3, 12):
        observe(sys, "exit")
