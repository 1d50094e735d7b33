"""Keeps the probe's own faults away from the program."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable

from .recorder import recorder
from .stand_ins import builtin_stand_in, drop_hidden_frames, hidden

_reported: set[str] = set()


def _report(function: Callable[..., Any], error: Exception) -> None:
    if _from_signal_handler(error):
        raise error
    if function.__qualname__ not in _reported:
        _reported.add(function.__qualname__)
        with contextlib.suppress(Exception):
            recorder.event("probe_error", where=function.__qualname__, error=repr(error))


def _from_signal_handler(error: Exception) -> bool:
    """Then it is the program's, though it arose in our code. A handler is given the frame that it interrupts."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        interrupted, trace = trace.tb_frame, trace.tb_next
        frame, code = trace.tb_frame, trace.tb_frame.f_code
        given = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 1]]
        given += [each for value in given if type(value) is tuple for each in value]  # *args
        if any(each is interrupted for each in given) and frame.f_globals.get("__package__") != __package__:
            return True
    return False


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` return None instead of raising, and record its first failure."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _report(function, error)
            return None

    return call


def untraced(function: Callable[..., Any], dispensable: bool = False) -> Callable[..., None]:
    """A `guarded` hook that torch.compile does not trace, which would run it once and lose every later step.

    That breaks the graph. Where torch has no break of its own, a hook must be `dispensable`, and is left out instead.
    """
    torch = sys.modules["torch"]
    disabled = getattr(torch, "_disable_dynamo", lambda plain: plain)(guarded(function))
    # Disabling costs more than most hooks do, and its first use imports the compiler. So only where it is needed.
    tracing = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: "torch._dynamo" in sys.modules)
    frames = getattr(getattr(getattr(torch, "_C", None), "_dynamo", None), "eval_frame", None)
    watching_frames = getattr(frames, "get_eval_frame_callback", lambda: "torch._dynamo" in sys.modules)

    dispatch_modes = getattr(getattr(torch, "_C", None), "_len_torch_dispatch_stack", int)
    function_modes = getattr(getattr(torch, "_C", None), "_len_torch_function_stack", int)
    jit_tracing = getattr(getattr(torch, "_C", None), "_is_tracing", bool)

    def hook(*args: Any, **kwargs: Any) -> None:
        if tracing() or watching_frames():
            disabled(*args, **kwargs)
            return
        try:
            if dispatch_modes() or function_modes():
                _call_outside_modes(torch, function, args, kwargs)
            elif not jit_tracing():
                function(*args, **kwargs)
        except Exception as error:
            _report(function, error)

    def unless_traced(*args: Any, **kwargs: Any) -> None:  # apart, as the compiler must understand all that it holds
        if not tracing():
            hook(*args, **kwargs)

    return unless_traced if dispensable else hook


def _call_outside_modes(torch: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """A mode would count, log or trace our operations with the program's. Under fake tensors nothing is trained."""
    modes = torch.utils._python_dispatch
    if not any(isinstance(mode, torch._subclasses.FakeTensorMode) for mode in modes._get_current_dispatch_mode_stack()):
        with torch._C.DisableTorchFunction(), modes._disable_current_modes():
            function(*args, **kwargs)


def _never_compile(code: CodeType) -> None:
    """torch.compile then treats the function that this code calls as if it had been called directly."""
    with contextlib.suppress(KeyError, AttributeError, TypeError):  # no torch, or one with other means
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        action = frames._FrameAction
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, action.DEFAULT))


def observe(
    owner: Any,
    name: str,
    before: Callable[..., object] | None = None,
    after: Callable[..., object] | None = None,
) -> None:
    """Wrap `owner.name`. `before` gets the call's arguments; `after` gets the result and then the arguments.

    `after` also runs when the call raises, with the exception as the result. Both must be `guarded`.
    """
    original = call = getattr(owner, name)
    if isinstance(owner, type) and name not in vars(owner):
        # Which class has the next method depends on the instance's, where that has several bases.
        call = hidden(lambda self, /, *args, **kwargs: getattr(super(owner, self), name)(*args, **kwargs))

    @hidden
    def observed(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            before(*args, **kwargs)
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            drop_hidden_frames(error)
            if after is not None:
                after(error, *args, **kwargs)
            raise
        if after is not None:
            after(result, *args, **kwargs)
        return result

    _never_compile(observed.__code__)
    if isinstance(owner, ModuleType) and not isinstance(original, FunctionType):
        setattr(owner, name, builtin_stand_in(owner, original, observed))
    else:
        setattr(owner, name, functools.wraps(original)(observed))
