"""Whether B ends where A's repeats do. The band is too lenient for that: few repeats make it wide."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hpckit.comparison.band import report_noise
from hpckit.comparison.curves import CurveComparison
from hpckit.comparison.statistics import student_t

HELD_OUT_METRICS = ("val.accuracy", "test.accuracy", "val.loss", "test.loss")
_END_SHARE, _MIN_END_REPORTS = 0.1, 3
_MIN_GAP = 0.01  # relative; repeats of an accuracy can be equal by chance
_DOUBTFUL_DEVIATIONS = 3
_DOUBTFUL_SHARE_OF_DROP = 0.05  # beyond the range of the repeats, however erratic they are
_DIFFERENT_LEVEL = 0.999  # high, since several metrics are tried and none is quite normal


def judge_endings(curves: CurveComparison, finals: Sequence[Mapping[str, float]]) -> CurveComparison:
    """Withdraw `equivalent` if B ends apart from A and its repeats. `finals` are those of A, B and the repeats."""
    if curves.outcome != "equivalent" or curves.aligned is None or curves.first_difference is None or len(finals) < 3:
        return curves
    losses = curves.aligned.losses
    count = max(round(_END_SHARE * len(losses[0])), _MIN_END_REPORTS)
    ends = [float(each[-count:].mean()) for each in losses]
    noise = float(np.median([report_noise(each[-2 * count :]) for each in losses])) / np.sqrt(count)
    doubtful_gap = _DOUBTFUL_SHARE_OF_DROP * float(np.ptp(losses[0]))
    judged = [_judge(curves, "the loss", ends, noise, doubtful_gap)]
    for name in HELD_OUT_METRICS:
        values = [final[name] for final in finals if np.isfinite(final.get(name, np.nan))]
        if len(values) == len(finals):
            judged.append(_judge(curves, name, values, 0, np.inf))
    return min(judged, key=lambda each: ("different", "unknown", "equivalent").index(each.outcome))


def _judge(curves: CurveComparison, name: str, ends: list[float], noise: float, doubtful_gap: float) -> CurveComparison:
    b, of_a = ends[1], np.array([ends[0], *ends[2:]])
    gap, beyond_range = abs(b - of_a.mean()), max(of_a.min() - b, b - of_a.max())
    deviation = max(of_a.std(ddof=1), noise) * np.sqrt(1 + 1 / len(of_a))
    is_apart = gap > _DOUBTFUL_DEVIATIONS * deviation or beyond_range > max(doubtful_gap, _DOUBTFUL_DEVIATIONS * noise)
    if not is_apart or gap <= _MIN_GAP * abs(of_a.mean()):
        return curves
    found = f"{name} ends at {b:.4g} in B, and at {of_a.min():.4g} to {of_a.max():.4g} in {len(of_a)} runs of A"
    if deviation and gap > student_t(len(of_a) - 1, _DIFFERENT_LEVEL) * deviation:
        return replace(curves, outcome="different", message=f"{found}, although the curves stay close")
    message = f"{found}, which are too few to tell whether another seed explains that"
    fix = "give more repeats of A; or run B with several seeds too, and compare the two sweeps"
    return replace(curves, outcome="unknown", message=message, first_difference=None, fix=fix)
