"""Finds a jump of the loss that it never came back from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MIN_WINDOW, _MAX_WINDOW = 5, 50
_MIN_VALUES_AFTER = 10
_JUMP, _STAYS_ABOVE = 6.0, 2.0  # times the noise
_LOST_SHARE = 0.25  # of the fall so far
_MIN_LOST_SHARE = 0.02


@dataclass(frozen=True)
class Spike:
    index: int  # of its first value
    before: float
    peak: float
    end: float


@np.errstate(over="ignore", invalid="ignore")
def lasting_spike(losses: NDArray[np.float64]) -> Spike | None:
    """Find the first sudden rise of a loss that had been falling, after which it always stays well above its level."""
    window = int(np.clip(len(losses) // 20, _MIN_WINDOW, _MAX_WINDOW))
    series = pd.Series(losses)
    # All of these are indexed by the spike's first value.
    level = series.rolling(window).median()
    before = level.shift()
    lowest_after = level[::-1].cummin()[::-1].shift(1 - window)
    noise = series.diff().abs().rolling(4 * window, min_periods=2 * _MIN_WINDOW - 1).mean().shift()
    fallen = series[:3].median() - before
    peak = series[::-1].rolling(3, min_periods=1).max()[::-1]
    # Either it has lost much of what it had gained, or it has doubled.
    lost = np.maximum(np.minimum(_LOST_SHARE * fallen, before.abs()), _MIN_LOST_SHARE * fallen)
    stays_above = before + np.maximum(lost, _STAYS_ABOVE * noise)
    jumps = (series > stays_above) & (peak > before + np.maximum(_JUMP * noise, _LOST_SHARE * fallen))
    found = np.flatnonzero((jumps & (lowest_after > stays_above) & (fallen > 3 * noise))[:-_MIN_VALUES_AFTER])
    if not len(found):
        return None
    index = int(found[0])
    return Spike(index, before.iloc[index], losses[index : index + window].max(), level.iloc[-1])
