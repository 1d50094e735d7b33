"""Makes a wrapper pass for the function that it replaces."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Callable

# `warnings` and `logging` skip frames whose file has these words, so `stacklevel` still finds the caller.
_HIDDEN_FILE = f"{__file__} (skipped like importlib._bootstrap)"


def hidden(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a function's frames out of warnings, and mark them for `drop_hidden_frames`."""
    wrapper.__code__ = wrapper.__code__.replace(co_filename=_HIDDEN_FILE)
    return wrapper


def drop_hidden_frames(error: BaseException) -> None:
    """Take the wrapper that has caught `error` out of its traceback. Before Python 3.11, `raise` puts it back."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename == _HIDDEN_FILE:
        trace = trace.tb_next
    BaseException.with_traceback(error, trace)


def builtin_stand_in(module: ModuleType, original: Any, wrapper: Callable[..., Any]) -> Any:
    """Make a callable that runs `wrapper`, and prints, compares and pickles as the built-in `original` does.

    Like that, and unlike a function, it does not become a method when a class holds it.
    """

    class Builtin:
        __call__ = staticmethod(wrapper)

        def __repr__(self) -> str:
            return repr(original)

        def __eq__(self, other: object) -> bool:
            return other is self or bool(original == other)

        def __hash__(self) -> int:
            return hash(original)

        def __reduce__(self) -> str:
            return str(original.__name__)

    stand_in = functools.update_wrapper(Builtin(), original)
    stand_in.__module__ = module.__name__  # where pickle finds it: os, not posix
    return stand_in
