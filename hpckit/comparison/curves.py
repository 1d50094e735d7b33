"""Are two loss curves identical, equivalent or different, and from which step?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpckit.comparison.alignment import Aligned, rounding
from hpckit.comparison.band import Band, make_band, where_gap_opens
from hpckit.model.text import counted
from hpckit.readers.frames import Numbers

Likeness = Literal["identical", "equivalent", "different", "unknown"]
_MIN_TO_DIFFER, _MIN_TO_AGREE = 5, 8
_SMALLEST_SHARE = 0.1
_STAYS_NON_FINITE = 3
_AXES = {"samples": "samples seen", "step": "steps", "epoch": "epochs", "report": "reports"}
_MORE = "run both for longer, or report the loss more often"


@dataclass(frozen=True)
class Curves:
    likeness: Likeness
    reason: str
    first_difference: int | None = None  # a step of A
    fix: str = ""
    aligned: Aligned | None = None
    band: Band | None = None
    same_first_loss: bool | None = None  # but for rounding; None where that says nothing


@dataclass(frozen=True)
class _Equality:
    """Of the reports that both runs have at the same position."""

    positions: Numbers
    gaps: Numbers  # in units of what rounding allows
    exact: "np.ndarray"
    printed: bool

    @property
    def first_unequal(self) -> int | None:
        return next(iter(map(int, np.flatnonzero(self.gaps > 1))), None)


def compare_curves(aligned: Aligned, known_cause: bool = False, same_weights: bool = False) -> Curves:
    """A `known_cause` narrows the band. With `same_weights`, rounding is no difference."""
    equality = _equality(aligned)
    if broken := _one_is_not_finite(aligned):
        return broken
    count, whole = len(aligned.positions), min(aligned.shares) > 0.99
    if count < (3 if whole else _MIN_TO_DIFFER):
        return Curves("unknown", f"they have {counted(count, 'report')} in common", fix=_MORE, aligned=aligned)
    same_start = _same_start(aligned, equality)
    band = make_band(aligned.losses, aligned.updates, same_start, known_cause)
    likeness, reason, position = _judge(aligned, equality, band, same_weights)
    enough = count >= _MIN_TO_AGREE or (whole and likeness == "identical")
    too_few = count < _MIN_TO_DIFFER if likeness == "different" else not enough
    if too_few or (likeness != "different" and min(aligned.shares[:2]) < _SMALLEST_SHARE):
        longer = "AB"[int(aligned.shares[1] < aligned.shares[0])]
        little = counted(count, "report") if too_few else f"{min(aligned.shares[:2]):.1%} of {longer}"
        so_far = "" if likeness == "different" else f", over which they are {likeness}"
        likeness, reason, position = "unknown", f"they have only {little} in common{so_far}", None
    step = None if position is None else aligned.step_at(position)
    first_loss = bool(equality.gaps[0] <= 1) if len(equality.gaps) and aligned.updates[0] <= 1 else None
    return Curves(likeness, reason, step, _MORE * (likeness == "unknown"), aligned, band, first_loss)


def _judge(aligned: Aligned, equality: _Equality, band: Band, same_weights: bool) -> tuple[Likeness, str, float | None]:
    """With the position at which they part."""
    unequal = equality.first_unequal
    extent = f"{_extent(aligned)}, aligned on {_AXES[aligned.axis]}"
    if unequal is None and len(equality.positions) >= len(aligned.positions):
        if equality.printed:
            return "identical", f"equal in every printed digit {extent}", None
        if equality.exact.all():
            return "identical", f"equal bit for bit {extent}", None
        return "identical" if same_weights else "equivalent", f"equal but for float32's rounding {extent}", None
    tolerance = "their own noise" if len(aligned.traces) == 2 else f"the spread of {len(aligned.traces) - 1} runs of A"
    stretch = band.stretch_outside()
    ends = f"{band.a[-1]:.4g} in A and {band.b[-1]:.4g} in B"
    if stretch is None:
        position = aligned.positions[0] if unequal is None else equality.positions[unequal]
        equal = f"equal until {_at(aligned, position)}, then " if unequal else ""
        return "equivalent", f"{equal}within {tolerance} {extent}; they end at {ends}", position
    position = aligned.positions[where_gap_opens(aligned.losses[0], aligned.losses[1], band, stretch)]
    if unequal and _parts_at_once(equality, unequal):
        position = equality.positions[unequal]
    elif unequal:
        position = max(position, equality.positions[unequal])
    worst = stretch[0] + int(np.argmax(band.excess[stretch[0] :] * np.sign(band.excess[stretch[0]])))
    there = _at(aligned, aligned.positions[band.starts[worst] + band.sizes[worst] // 2])
    reason = (
        f"they part at {_at(aligned, position)}. Around {there}, B's loss is {band.b[worst]:.4g} and A's "
        f"{band.a[worst]:.4g}, where {tolerance} allows {band.low[worst]:.3g} to {band.high[worst]:.3g}"
    )
    return "different", reason + _scale_hint(band), position


def _equality(aligned: Aligned) -> _Equality:
    positions, a, b = aligned.report_by_report()
    both = np.isfinite(a) & np.isfinite(b)
    positions, a, b = positions[both], a[both], b[both]
    allowed, printed = rounding(a, b)
    exact = np.isclose(a, b, rtol=1e-12, atol=0)  # the mean over the ranks may have been added up in another order
    return _Equality(positions, np.abs(a - b) / np.maximum(allowed, 1e-300), exact, printed)


def _parts_at_once(equality: _Equality, unequal: int) -> bool:
    """Rounding errors grow by degrees. Runs that had none, or only a first step, part where they first differ."""
    return unequal == 1 or bool(equality.exact[:unequal].all() and not equality.printed)


def _same_start(aligned: Aligned, equality: _Equality) -> bool:
    """The same weights and batches: equal first losses, which a zeroed last layer gives too, and the same jitter."""
    if len(equality.gaps) < 10 or equality.gaps[0] > 1 or aligned.updates[0] > 1:
        return False
    a, b = (np.diff(losses[:20], 2) for losses in aligned.losses[:2])
    return bool(a @ b > 0.8 * np.sqrt((a @ a) * (b @ b)))


def _one_is_not_finite(aligned: Aligned) -> Curves | None:
    """One stops being finite for good, while the other goes on."""
    for run in (0, 1):
        trace, other = aligned.traces[run], aligned.traces[1 - run]
        bad = ~np.isfinite(trace.loss)
        tail = len(bad) if bad.all() else int(np.argmin(bad[::-1]))
        goes_on = aligned.place(1 - run)[np.isfinite(other.loss)].max(initial=-np.inf)
        if tail >= min(_STAYS_NON_FINITE, len(bad)) and goes_on >= (position := aligned.place(run)[-tail]):
            reason = f"the loss of {'AB'[run]} stops being finite at {trace.unit} {trace.step[-tail]:.0f}"
            return Curves("different", f"{reason}, and the other's does not", aligned.step_at(position), "", aligned)
    return None


def _scale_hint(band: Band) -> str:
    with np.errstate(all="ignore"):
        ratios = band.b / band.a
    if np.ptp(band.a) > 0.2 * np.abs(band.a).max() and np.ptp(ratios) < 0.02 * ratios.mean():
        return f". B's is {ratios.mean():.3g} times A's throughout, so one may sum what the other averages"
    return ""


def _at(aligned: Aligned, position: float) -> str:
    (a, b), steps = aligned.traces[:2], [aligned.step_at(position, run) for run in (0, 1)]
    own = f" of A ({b.unit} {steps[1]:,} of B)" if a.unit != b.unit or abs(steps[0] - steps[1]) > 1 else ""
    return f"{a.unit} {steps[0]:,}{own}"


def _extent(aligned: Aligned) -> str:
    first, last = (aligned.step_at(aligned.positions[index]) for index in (0, -1))
    return f"over {aligned.traces[0].unit}s {first:,} to {last:,}"
