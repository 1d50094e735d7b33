"""Decides whether two aligned loss curves are identical, equivalent or different, and from which step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.comparison.align import Aligned
from hpckit.comparison.band import Band, gap_start, make_band, report_noise
from hpckit.model.text import counted
from hpckit.tables.curve import non_finite_tail
from hpckit.tables.frames import Numbers

Outcome = Literal["identical", "equivalent", "different", "unknown"]

# The reports that each outcome needs. Agreement needs the most, since a short curve can hide a gap.
_MIN_REPORTS_IDENTICAL, _MIN_REPORTS_DIFFERENT, _MIN_REPORTS_EQUIVALENT = 3, 5, 8
_MIN_COVERAGE = 0.1  # of the longer run: agreement over less says too little about the rest
# Curves are too noisy to be called equivalent if the noise could hide a gap of both these sizes.
_HIDDEN_SHARE_OF_DROP, _HIDDEN_SHARE_OF_LOSS = 0.25, 0.05
_MIN_NON_FINITE = 3  # fewer at the end may be a passing fp16 overflow
_FLOAT32_ROUNDING = 1e-6  # relative; about eight units in the last place
_MIN_JITTER_CORRELATION = 0.8  # runs on different batches have about 0
_AXIS_NAMES = {"samples": "samples seen", "step": "steps", "epoch": "epochs", "report": "reports"}
_WINDOW_COLUMNS = ("position", "step", "a", "b", "low", "high")
_NEEDS_MORE_REPORTS = "run both for longer, or report the loss more often"


@dataclass(frozen=True)
class CurveComparison:
    outcome: Outcome
    message: str
    first_difference: int | None = None  # a step of A
    fix: str = ""
    aligned: Aligned | None = None
    band: Band | None = None
    same_first_loss: bool | None = None  # apart from rounding; None if the first step was not reported

    @property
    def axis(self) -> str | None:
        return self.aligned.axis if self.aligned else None

    @property
    def headline(self) -> str:
        if self.outcome == "different" and self.first_difference is not None and self.aligned:
            return f"curves: different from {self.aligned.traces[0].unit} {self.first_difference:,}"
        return f"curves: {self.outcome}"

    def windows(self) -> pd.DataFrame:
        """Return a row for each window: its middle on the axis and as A's step, both losses, and the band."""
        aligned, band = self.aligned, self.band
        values: Sequence[Any] = [[]] * len(_WINDOW_COLUMNS)
        if aligned and band:
            middles = band.window_means(aligned.positions)
            values = (middles, list(map(aligned.step_at, middles)), band.a, band.b, band.low, band.high)
        return pd.DataFrame(dict(zip(_WINDOW_COLUMNS, values, strict=True)), dtype=float).astype({"step": "Int64"})


@dataclass(frozen=True)
class _Equality:
    """Which of the reports that A and B have at the same position are equal."""

    positions: Numbers
    within_rounding: NDArray[np.bool_]
    exact: NDArray[np.bool_]
    printed: bool  # whether a loss has few digits, as in a log

    @property
    def first_unequal(self) -> int | None:
        return None if self.within_rounding.all() else int(np.argmin(self.within_rounding))


def compare_curves(aligned: Aligned, known_cause: bool = False, same_weights: bool = False) -> CurveComparison:
    """Compare A and B. A `known_cause` narrows the band. With `same_weights`, rounding counts as identical."""
    if diverged := _only_one_non_finite(aligned):
        return diverged
    count, is_whole = len(aligned.positions), min(aligned.coverage) > 0.99
    if count < (_MIN_REPORTS_IDENTICAL if is_whole else _MIN_REPORTS_DIFFERENT):
        message = f"they have {counted(count, 'report')} in common"
        return CurveComparison("unknown", message, fix=_NEEDS_MORE_REPORTS, aligned=aligned)
    equality = _equality(aligned)
    band = make_band(aligned.losses, aligned.updates, _have_same_start(aligned, equality), known_cause)
    outcome, message, position = _judge(aligned, equality, band, same_weights)
    has_first_step = len(equality.positions) and aligned.updates[0] <= 1
    same_first_loss = bool(equality.within_rounding[0]) if has_first_step else None
    if overlap := _too_little_overlap(aligned, outcome, is_whole):
        so_far = "" if outcome == "different" else f", over which they are {outcome}"
        message = f"they have only {overlap} in common{so_far}"
        return CurveComparison("unknown", message, None, _NEEDS_MORE_REPORTS, aligned, band, same_first_loss)
    if outcome == "equivalent" and (hidden := _gap_hidden_by_noise(aligned)):
        message = f"their {count:,} reports are so noisy that a gap of {hidden:.2g} in the loss would not show"
        return CurveComparison("unknown", message, None, _NEEDS_MORE_REPORTS, aligned, band, same_first_loss)
    step = None if position is None else aligned.step_at(position)
    return CurveComparison(outcome, message, step, "", aligned, band, same_first_loss)


def _too_little_overlap(aligned: Aligned, outcome: Outcome, is_whole: bool) -> str | None:
    """Describe the overlap if it is too small to support `outcome`."""
    count = len(aligned.positions)
    if outcome == "different":
        return counted(count, "report") if count < _MIN_REPORTS_DIFFERENT else None
    if count < _MIN_REPORTS_EQUIVALENT and not (is_whole and outcome == "identical"):
        return counted(count, "report")
    a, b = aligned.coverage[:2]
    return f"{min(a, b):.1%} of {'B' if b < a else 'A'}" if min(a, b) < _MIN_COVERAGE else None


def _gap_hidden_by_noise(aligned: Aligned) -> float | None:
    """Return two standard errors of the mean gap in the second half, if that is large beside the loss and its drop."""
    a, b = aligned.losses[:2]
    half, both = len(a) // 2, (a + b) / 2
    # A half of few reports may be smooth by chance, so the noise of the whole curve counts too, at the half's level.
    level, gap = abs(float(both[half:].mean())), b - a
    overall = report_noise(gap) * min(level / (float(np.abs(both).mean()) or 1), 1)
    hidden = 2 * max(report_noise(gap[half:]), overall) / np.sqrt(len(a) - half)
    drop = abs(float(both[: half // 2].mean() - both[half:].mean()))
    return float(hidden) if hidden > max(_HIDDEN_SHARE_OF_DROP * drop, _HIDDEN_SHARE_OF_LOSS * level) else None


def _judge(aligned: Aligned, equality: _Equality, band: Band, same_weights: bool) -> tuple[Outcome, str, float | None]:
    """Return the outcome, its message, and the position of the first difference."""
    unequal = equality.first_unequal
    first, last = (aligned.step_at(aligned.positions[index]) for index in (0, -1))
    extent = f"over {aligned.traces[0].unit}s {first:,} to {last:,}, aligned on {_AXIS_NAMES[aligned.axis]}"
    if unequal is None and len(equality.positions) >= len(aligned.positions):
        if equality.printed:
            return "identical", f"equal in every printed digit {extent}", None
        if equality.exact.all():
            return "identical", f"equal bit for bit {extent}", None
        return "identical" if same_weights else "equivalent", f"equal within float32 rounding {extent}", None
    runs_of_a = len(aligned.traces) - 1
    tolerance = "the tolerance" if runs_of_a == 1 else f"the tolerance from {runs_of_a} runs of A"
    departure = band.first_departure()
    if departure is None:
        position = aligned.positions[0] if unequal is None else equality.positions[unequal]
        since = f"B first differs at {_name_step(aligned, position)}, and stays " if unequal else ""
        ends = f"they end at {band.a[-1]:.4g} in A and {band.b[-1]:.4g} in B"
        return "equivalent", f"{since}within {tolerance} {extent}; {ends}", position
    position = aligned.positions[gap_start(aligned.losses[0], aligned.losses[1], band, departure)]
    if unequal and _separates_at_once(equality, unequal):
        position = equality.positions[unequal]
    elif unequal:
        position = max(position, equality.positions[unequal])
    start = departure[0]
    worst = start + int(np.argmax(band.distance[start:] * np.sign(band.distance[start])))
    worst_step = _name_step(aligned, aligned.positions[band.starts[worst] + band.sizes[worst] // 2])
    message = (
        f"the curves separate at {_name_step(aligned, position)}. Around {worst_step}, the loss is "
        f"{band.a[worst]:.4g} in A and {band.b[worst]:.4g} in B, outside {tolerance} "
        f"({band.low[worst]:.3g} to {band.high[worst]:.3g})"
    )
    return "different", message + _constant_factor_hint(band), position


def _equality(aligned: Aligned) -> _Equality:
    positions, a, b = aligned.common_reports()
    finite = np.isfinite(a) & np.isfinite(b)
    positions, a, b = positions[finite], a[finite], b[finite]
    allowed = _FLOAT32_ROUNDING * np.maximum(np.abs(a), np.abs(b))
    decimals = [printed_decimals(a), printed_decimals(b)]
    printed = [count for count in decimals if count is not None]
    if decimals[0] != decimals[1]:  # with the same number of decimals, equal values are printed alike
        allowed = allowed + 0.5 * 10.0 ** -min(printed)
    exact = np.isclose(a, b, rtol=1e-12, atol=0)  # the mean over the ranks may have been summed in another order
    return _Equality(positions, np.abs(a - b) <= allowed, exact, bool(printed))


def printed_decimals(losses: Numbers) -> int | None:
    """Return how many decimals the losses were rounded to, or None if they have more than six."""
    for decimals in range(7):
        if np.allclose(losses.round(decimals), losses, rtol=1e-12, atol=0):
            return decimals
    return None


def _separates_at_once(equality: _Equality, unequal: int) -> bool:
    """Whether the first unequal loss is the real start of the gap, and not rounding error that has been growing."""
    return unequal == 1 or bool(equality.exact[:unequal].all() and not equality.printed)


def _have_same_start(aligned: Aligned, equality: _Equality) -> bool:
    """Whether A and B began with the same weights and batches.

    Equal first losses are not enough, as a last layer of zeros gives those too. Their jitter must also be correlated.
    """
    if len(equality.positions) < 10 or not equality.within_rounding[0] or aligned.updates[0] > 1:
        return False
    a, b = (np.diff(losses[:20], 2) for losses in aligned.losses[:2])
    return bool(a @ b > _MIN_JITTER_CORRELATION * np.sqrt((a @ a) * (b @ b)))


def _only_one_non_finite(aligned: Aligned) -> CurveComparison | None:
    """Report a loss that stays NaN or Inf from some step on, while the other is still finite."""
    for run, other in ((0, 1), (1, 0)):
        trace = aligned.traces[run]
        tail = non_finite_tail(trace.loss)
        if tail < min(_MIN_NON_FINITE, len(trace.loss)):
            continue
        position = aligned.own_positions[run][-tail]
        other_finite = aligned.own_positions[other][np.isfinite(aligned.traces[other].loss)]
        if other_finite.max(initial=-np.inf) >= position:
            message = f"only {'AB'[run]}'s loss is NaN or Inf from {trace.unit} {trace.step[-tail]:,.0f} on"
            return CurveComparison("different", message, aligned.step_at(position), aligned=aligned)
    return None


def _constant_factor_hint(band: Band) -> str:
    with np.errstate(all="ignore"):
        ratios = band.b / band.a
    loss_changes = np.ptp(band.a) > 0.2 * np.abs(band.a).max()
    if loss_changes and np.ptp(ratios) < 0.02 * ratios.mean():
        return f". B's is {ratios.mean():.3g} times A's throughout, so one may sum what the other averages"
    return ""


def _name_step(aligned: Aligned, position: float) -> str:
    a, b = aligned.traces[:2]
    step_a, step_b = aligned.step_at(position, 0), aligned.step_at(position, 1)
    if a.unit == b.unit and abs(step_a - step_b) <= 1:
        return f"{a.unit} {step_a:,}"
    return f"{a.unit} {step_a:,} of A ({b.unit} {step_b:,} of B)"
