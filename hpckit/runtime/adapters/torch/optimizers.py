"""Finds the parameters that an optimizer trains, also where a library hands it master copies or flat shards of them."""

from __future__ import annotations

import weakref
from typing import Any, Callable, NamedTuple


class Wrapping(NamedTuple):
    """How a library's optimizer holds the model's parameters."""

    groups: Callable[[Any], list[list[Any]]]  # gets the library's optimizer
    gradient: Callable[[Any], Any] | None  # of a parameter, between updates; None if the library keeps it elsewhere
    values: Callable[[Any], Any] = lambda parameter: parameter  # the part of a parameter that this rank has
    has_copies: bool = True  # the torch optimizer updates those
    clear_with: str | None = None  # the call that clears the gradients, if zero_grad() does not


# By the torch optimizer inside. The reference to the wrapper is weak, as that refers to the key.
_wrappers: weakref.WeakKeyDictionary[Any, tuple[weakref.ref[Any], Wrapping]] = weakref.WeakKeyDictionary()


def note_wrapper(optimizer: Any, wrapper: Any, wrapping: Wrapping) -> None:
    if optimizer is not wrapper and optimizer not in _wrappers:
        _wrappers[optimizer] = weakref.ref(wrapper), wrapping


def parameter_groups(optimizer: Any) -> list[list[Any]]:
    if optimizer in _wrappers:
        reference, wrapping = _wrappers[optimizer]
        if (wrapper := reference()) is not None:
            return wrapping.groups(wrapper)
    return [group["params"] for group in optimizer.param_groups]


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in parameter_groups(optimizer) for parameter in group]


def weights_of(optimizer: Any) -> list[Any]:
    """List the tensors that hold this rank's part of the trained weights."""
    parameters = parameters_of(optimizer)
    return list(map(_wrappers[optimizer][1].values, parameters)) if optimizer in _wrappers else parameters


def gradient_reader(optimizer: Any) -> Callable[[Any], Any] | None:
    """Return the function that gives a parameter's gradient. None if a library hides those."""
    return _wrappers[optimizer][1].gradient if optimizer in _wrappers else own_gradient


def own_gradient(parameter: Any) -> Any:
    return parameter.grad


def may_have_gradient(optimizer: Any) -> bool:
    read = gradient_reader(optimizer)
    return read is None or any(read(parameter) is not None for parameter in parameters_of(optimizer))


def clearing_call(optimizer: Any) -> str | None:
    return _wrappers[optimizer][1].clear_with if optimizer in _wrappers else None


def updates_copies(optimizer: Any) -> bool:
    return optimizer in _wrappers and _wrappers[optimizer][1].has_copies
