"""Lets one pass over many runs look only once at what they share, such as the files of their sweep.

Nothing is remembered outside a pass, so a `Run` that a notebook keeps for hours never goes by an old look.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("results", default=None)


@contextlib.contextmanager
def one_pass() -> Iterator[None]:
    """Begin a pass, unless one is under way."""
    outer, thresholds = _results.get(), gc.get_threshold()
    if outer is None and thresholds[0]:  # thousands of runs make many objects and hardly any cycles
        gc.set_threshold(max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS))
    token = _results.set({} if outer is None else outer)
    try:
        yield
    finally:
        _results.reset(token)
        gc.set_threshold(*thresholds)


def is_in_a_pass() -> bool:
    return _results.get() is not None


def look_again() -> None:
    """Forget what this pass has seen, as time has passed or something was written."""
    (_results.get() or {}).clear()


def once_in_a_pass(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Remember a function's results until the pass ends. Its callers must not change them."""

    @functools.wraps(function)
    def remembering(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        results, key = _results.get(), (function, args, *options.items())
        if results is None:
            return function(*args, **options)
        if key not in results:
            results[key] = function(*args, **options)
        result: Result = results[key]
        return result

    return remembering
