"""Works out what a program did to its gradients between two updates, from samples of a few of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .losses import BackwardPass

# The moments at which a sample is taken. An operation is torch's own clipping or unscaling.
LAST_UPDATE, PASS_STARTS, PASS_ENDS, OPERATION_STARTS, OPERATION_ENDS, OTHER_UPDATE, UPDATE = range(7)


class Mark(NamedTuple):
    moment: int
    gradients: Any  # a list of elements for each sampled parameter, which is empty if it has no gradient
    backward: BackwardPass | None = None
    weights: Any = None


class Flow(NamedTuple):
    carried_over: bool | None = None  # the last update's gradients are still in this one's; None if not seen
    dropped: tuple[BackwardPass, ...] = ()  # passes whose gradients were cleared, with no update in between
    weights_moved: bool = False  # between the passes, as in SAM or L-BFGS
    ratio: float | None = None  # by which the program multiplied all gradients after the last pass, if it did no more
    size: float | None = None  # about how much they grew in that time, whatever it did
    changed_before_operation: bool = False
    epsilon: float = 0.0  # of the gradients' type


def is_filled(gradients: Any) -> bool:
    return any(any(elements) for elements in gradients)


def _is_finite(gradients: Any) -> bool:
    return math.isfinite(sum(map(sum, gradients)))


def follow(marks: list[Mark], epsilon: float) -> Flow:
    """Follow one optimizer's gradients through the marks from its last update to this one."""
    weights = [mark.weights for mark in marks if mark.weights]
    flow = Flow(_carried_over(marks), _dropped(marks), any(each != weights[0] for each in weights), epsilon=epsilon)
    ends = [index for index, mark in enumerate(marks) if mark.moment == PASS_ENDS]
    after = [mark for mark in marks[ends[-1] :] if mark.moment != OTHER_UPDATE] if ends else []
    # Between an operation's start and its end, the change is torch's and not the program's.
    changes = [_change(first.gradients, second.gradients, epsilon) for first, second in zip(after[::2], after[1::2])]
    if not changes or len(after) % 2 or any(size is None for size, _ in changes):
        return flow
    sizes = [size or 0.0 for size, _ in changes]
    size = math.prod(sizes)
    ratio = size if all(is_uniform for _, is_uniform in changes) else None
    return flow._replace(ratio=ratio, size=size, changed_before_operation=abs(sizes[0] - 1) > 4 * epsilon)


def _carried_over(marks: list[Mark]) -> bool | None:
    marks = [mark for mark in marks if mark.moment != OTHER_UPDATE]
    steps = list(zip(marks, marks[1:]))
    # A master copy's gradient is overwritten, and no pass adds to it.
    is_reached = any(mark.moment == PASS_ENDS and mark.gradients != before.gradients for before, mark in steps)
    if not is_reached or marks[0].moment != LAST_UPDATE or not _is_finite(marks[0].gradients):
        return None
    kept = all(mark.gradients == before.gradients for before, mark in steps if mark.moment == PASS_STARTS)
    return kept and is_filled(marks[0].gradients)


def _dropped(marks: list[Mark]) -> tuple[BackwardPass, ...]:
    dropped: list[BackwardPass] = []
    pending: list[BackwardPass] = []
    for mark in marks:
        if mark.moment == OTHER_UPDATE:  # they were that optimizer's passes, as when a GAN clears its discriminator
            pending = []
        elif mark.moment == PASS_STARTS and not is_filled(mark.gradients):
            dropped, pending = dropped + pending, []
        elif mark.moment == PASS_ENDS and mark.backward and is_filled(mark.gradients):
            pending.append(mark.backward)
    return tuple(dropped)


def _change(before: Any, after: Any, epsilon: float) -> tuple[float | None, bool]:
    """Return by how much the samples grew, and whether all elements grew by that one factor."""
    pairs = [(old, new) for old, new in zip(before, after) if len(old) == len(new) and any(old) and any(new)]
    if not pairs or not _is_finite(before) or not _is_finite(after):
        return None, False
    sizes = sorted(math.hypot(*new) / math.hypot(*old) for old, new in pairs)
    size = sizes[len(sizes) // 2]
    return size, all(
        max(abs(second - size * first) for first, second in zip(old, new)) <= 4 * epsilon * max(map(abs, new))
        for old, new in pairs
    )
