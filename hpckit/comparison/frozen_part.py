"""Does a part of the model learn in one run, and stand still in the other? The loss alone often hides that."""

import numpy as np

from hpckit.comparison.difference import Difference
from hpckit.comparison.recipes import Recipe, Sketches
from hpckit.readers.frames import Numbers

_MIN_STEPS = 16
_MIN_TENSORS = 2  # a layer has a weight and a bias; one alone may be an expert that nothing was routed to
_CLEARLY = 0.01  # of the usual movement; a bias before a norm moves by rounding alone


def frozen_part(a: Recipe, b: Recipe) -> Difference | None:
    for shapes in sorted(a.sketches.keys() & b.sketches.keys()):
        of_a, of_b = a.sketches[shapes], b.sketches[shapes]
        steps = sorted(of_a.keys() & of_b.keys())
        comparable = len({len(each[step]) for each in (of_a, of_b) for step in steps}) == 1
        if not comparable or not of_a[steps[0]] or steps[-1] - steps[0] < _MIN_STEPS:
            continue
        moved = {"A": _movement(of_a, steps), "B": _movement(of_b, steps)}
        for still, other in ("BA", "AB"):
            count = int(((moved[still] == 0) & (moved[other] > _CLEARLY * np.median(moved[other]))).sum())
            if count >= _MIN_TENSORS:
                message = (
                    f"{count} of the {len(moved[still])} tensors sampled do not change in {still} "
                    f"up to step {steps[-1]:,}, and do in {other}"
                )
                fix = f"see that the optimizer of {still} holds those very parameters, and that gradients reach them"
                return Difference("frozen-part", message, fix, of_recipe=True)
    return None


def _movement(sketches: Sketches, steps: list[int]) -> Numbers:
    """NaN where a sum was not finite."""
    return np.asarray(np.ptp(np.array([sketches[step] for step in steps], float), axis=0))
