"""Works out a step's loss from its backward passes. docs/probe.md has the rules.

The loss is right or absent: where the passes could mean two things, there is none, and an event says why.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...environment import world_size
from ...recorder import recorder
from .gradient_flow import Flow

_MIN_SCALE = 16  # a smaller factor is more often a term's weight
MIN_CERTAIN_SCALE = 128
_PLAIN_STEPS_TO_RELAX = 64


class Factor(NamedTuple):
    value: Any  # a snapshot; None if it cannot be read
    divides: bool


class Term(NamedTuple):
    """A reduction over samples, and the constants that the program applied to it, the last one first."""

    factors: tuple[Factor, ...]
    reduction: str  # `mean`, `sum`, or `hidden` in compiled code
    counts: tuple[int, ...] = ()  # of a sum: the divisors that would make it a mean


class BackwardPass:
    terms: Sequence[Term] = ()
    site: int | None = None  # stands for the whole call stack
    line: str | None = None
    loading_s = 0.0  # in the step so far, which grows with each new batch
    retains_graph = unsynced = False

    def __init__(self, losses: list[Any], scale: Any) -> None:
        self.losses = losses  # snapshots
        self.scale = scale  # a snapshot of the GradScaler's scale that they carry
        self.clips: list[Any] = []  # that followed it

    def value(self) -> float | None:
        if any(loss is None for loss in self.losses) or self.scale is None or float(self.scale) == 0:
            return None
        return sum(map(float, self.losses)) / float(self.scale)

    def main_term(self) -> tuple[list[float], Term] | None:
        """Return the term with the largest weight, and its multipliers. None if one cannot be read."""
        if not self.terms or any(not (each.value is not None and float(each.value)) for each in self._factors()):
            return None
        found = [
            ([abs(float(each.value)) ** (-1 if each.divides else 1) for each in term.factors], term)
            for term in self.terms
        ]
        return max(found, key=lambda each: math.prod(each[0]))

    def _factors(self) -> list[Factor]:
        return [factor for term in self.terms for factor in term.factors]


class _Unclear(Exception):
    """The loss cannot be told. The argument is the reason, as `LossNotRecorded` lists them."""


def _close(first: float, second: float, tolerance: float = 1e-5) -> bool:
    return abs(first - second) <= tolerance * second


def _is_power_of_two(value: float) -> bool:
    return math.frexp(value)[0] == 0.5


def are_micro_batches(passes: list[BackwardPass]) -> bool:
    """Whether the passes repeat one computation on new data, rather than back-propagate different losses."""
    is_one_loop = len({each.site for each in passes}) == 1 and not any(each.retains_graph for each in passes)
    return is_one_loop or len({each.loading_s for each in passes}) == len(passes)


def _repeats(passes: list[BackwardPass]) -> int:
    """Count the micro-batches: how often each line that back-propagates was run."""
    counts = set(Counter(each.site for each in passes).values())
    if counts == {1} and any(each.unsynced for each in passes):
        return len(passes)  # one branch under no_sync(), and one outside
    forwards = sum(not each.retains_graph for each in passes) or len(passes)
    return min(counts.pop() if len(counts) == 1 else len(passes), forwards)


class LossRules:
    """Gets the steps in order, and remembers how the earlier ones were made."""

    def __init__(self) -> None:
        self.divisor = 1.0  # by which the program divided the last step's gradients, to undo a scale or a sum
        self._divided_by_scale = False
        self._micro_batches = 0  # in a full step, where the program divides each loss by that number
        self.needs_gradients = 0  # for so many more steps, as a recent loss could be told only from them
        self._reasons: set[str] = set()

    def loss(self, step: int, passes: list[BackwardPass], flow: Flow | None, summing_ranks: int) -> float | None:
        """Return the step's loss. `summing_ranks` is the world size if the program may average gradients by hand."""
        if len(passes) == 1 and flow is None and self.divisor == 1 and not self._micro_batches:
            return passes[0].value()
        if not passes or any(each.value() is None for each in passes):
            return None
        try:
            if flow is None and self.divisor != 1:
                raise _Unclear("rescaled")
            kept = passes if flow is None else self._follow_gradients(passes, flow, summing_ranks)
            return self._combine(kept, len(passes) if len(kept) < len(passes) and are_micro_batches(passes) else 0)
        except _Unclear as unclear:
            reason = unclear.args[0]
            if reason != "micro-batches":
                self.needs_gradients = _PLAIN_STEPS_TO_RELAX
            self.note_unclear(step, reason)
            return None

    def note_unclear(self, step: int, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.add(reason)
            recorder.event("loss_not_recorded", step=step, reason=reason)

    def _follow_gradients(self, passes: list[BackwardPass], flow: Flow, summing_ranks: int) -> list[BackwardPass]:
        """Set `divisor`, and return the passes that the update was made from."""
        kept = [each for each in passes if each not in flow.dropped]
        if len(kept) < len(passes) and flow.weights_moved:
            kept = passes[:1]  # the only one at the weights that the step began with
        elif len(kept) < len(passes) and flow.size is not None and flow.ratio is None:
            raise _Unclear("gradients-replaced")
        terms = [each.main_term() for each in kept]
        scale = min(max(term[0], default=1.0) if term else 1.0 for term in terms) / float(kept[0].scale)
        is_sum = any(term and term[1].reduction == "sum" for term in terms)
        divisor = _exact_divisor(flow, max(scale, 1.0), len(kept), is_sum, summing_ranks)
        if divisor is None:
            divisor = self._rough_divisor(flow, scale, is_sum)
        if divisor == 1 and scale >= MIN_CERTAIN_SCALE and _is_power_of_two(scale) and scale != world_size():
            raise _Unclear("scaled")
        self.divisor, self._divided_by_scale = divisor, scale > 1 and divisor % scale == 0
        is_plain = divisor == 1 and len(kept) == len(passes)
        self.needs_gradients = max(self.needs_gradients - 1, 0) if is_plain else _PLAIN_STEPS_TO_RELAX
        return kept

    def _rough_divisor(self, flow: Flow, scale: float, is_sum: bool) -> float:
        """Find the divisor where it is mixed with clipping or averaging by hand, or the gradients have overflowed."""
        if self.divisor != 1:
            if self._divided_by_scale and not is_sum:
                return max(scale, 1.0)
            raise _Unclear("rescaled")
        if flow.size is not None and scale >= _MIN_SCALE and flow.size < 4 / scale:
            if _is_power_of_two(scale):
                return scale
            raise _Unclear("rescaled")
        if flow.size is not None and is_sum and flow.size < 1 / 4:
            raise _Unclear("rescaled")
        return 1.0

    def _combine(self, passes: list[BackwardPass], with_dropped: int) -> float:
        """Add up parts of one loss, and average the losses of micro-batches that nothing has divided."""
        total = sum(each.value() or 0.0 for each in passes) / self.divisor
        count, repeats = len(passes), _repeats(passes)
        terms = [term for each in passes if (term := each.main_term())]
        if len(terms) < count:
            return total
        outermost = 1 / self.divisor / float(passes[0].scale)
        depth = max(len(factors) for factors, _ in terms)
        products = [[*accumulate([outermost, *factors, *[1.0] * depth], operator.mul)] for factors, _ in terms]
        for weights in zip(*products):  # after each of the constants in turn
            if count > 1 and _close(sum(weights), 1):
                self._micro_batches = count if are_micro_batches(passes) else 0
                return total
            if repeats > 1 and _close(sum(weights), count / repeats):
                return total
            for full in (self._micro_batches, with_dropped):
                if count < full and all(_close(weight, 1 / full) for weight in weights):
                    return total * full / count  # a short step, as at the end of an epoch
        return total if repeats == 1 else total / _undivided(terms, [each[-1] for each in products], repeats)


def _exact_divisor(flow: Flow, scale: float, passes: int, is_sum: bool, summing_ranks: int) -> float | None:
    """Return what the program divided the gradients by, if that is a scale or a count. Clipping gives neither."""
    if not flow.ratio:
        return None
    found, tolerance = 1 / flow.ratio, 2 * flow.epsilon
    for ranks in (summing_ranks, 1):
        for divisor in (1.0, scale, scale * passes):
            if _close(found, divisor * ranks, tolerance):
                return divisor
    whole = found * world_size() if is_sum else found  # a count of tokens may be that of all ranks
    if tolerance > 1e-5 or found < 1 or not _close(whole, round(whole), tolerance):
        return None
    if not is_sum and scale == 1 and found < _MIN_SCALE:
        return 1.0  # a mean stays the loss, whatever is done to its gradients
    if summing_ranks > 1:
        raise _Unclear("rescaled")
    return found * round(whole) / whole


def _undivided(terms: list[tuple[list[float], Term]], weights: list[float], repeats: int) -> int:
    """Return what the sum of the micro-batches' losses must still be divided by."""
    if all(term.reduction == "sum" for _, term in terms):
        innermost = [factors[-1] if factors and term.factors[-1].divides else 1.0 for factors, term in terms]
        own_counts = all(any(_close(1 / last, n) for n in term.counts) for last, (_, term) in zip(innermost, terms))
        if len(set(innermost)) == 1 and not (own_counts and innermost[0] != 1):
            return 1  # sums, or sums over one count for the whole step
        weights = [weight / last for weight, last in zip(weights, innermost)]
    if sum(weights) <= len(weights) / repeats:
        return 1
    if all(_close(weight, 1) for weight in weights) and all(term.reduction != "hidden" for _, term in terms):
        return repeats
    raise _Unclear("micro-batches")
