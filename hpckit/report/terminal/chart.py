"""Draws a loss and a rate in a few lines of text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.readers.frames import Numbers
from hpckit.report.series import Series

_BLOCKS, _ASCII = " ▁▂▃▄▅▆▇█", " .:#"
_MIN_POINTS = 3
_NAME, _TICK = 10, 9  # the widths of the two columns at the left
_SPIKE = 3  # times as far from its column's median as is usual in the columns nearby
_LOGARITHMIC_FROM = 20  # the ratio of the top to the bottom

Span = tuple[float, float]


@dataclass(frozen=True)
class _Scale:
    bottom: float
    top: float
    logarithmic: bool = False

    def share(self, values: Numbers) -> Numbers:
        measure = np.log if self.logarithmic else np.asarray
        bottom, top = measure([self.bottom, self.top])
        # A constant is drawn at half height. Halves keep the largest numbers from overflowing.
        share: Numbers = (
            (measure(values) / 2 - bottom / 2) / (top / 2 - bottom / 2) if top > bottom else values * 0 + 0.5
        )
        return np.where(values > self.top, 1, share)


@np.errstate(all="ignore")  # a loss on its way to infinity
def draw(series: Sequence[Series], width: int, unicode: bool) -> list[str]:
    """Series over nearly the same steps share an axis."""
    drawn = [each for each in series if len(each.steps) >= _MIN_POINTS and np.ptp(each.steps) > 0]
    lines = []
    for group in [drawn] if drawn and _share_an_axis(drawn) else [[each] for each in drawn]:
        span, columns, notes = _span(group), width - _NAME - _TICK - 2, list[str]()
        for each in group:
            lines += _panel(each, span, columns, _BLOCKS if unicode else _ASCII, notes)
        first, last = f"{group[0].step_unit} {span[0]:,.0f} ", f"{span[1]:,.0f}"
        lines += [" " * (_NAME + _TICK + 1) + line for line in (first + last.rjust(columns - len(first)), *notes)]
    return lines


def _span(series: Sequence[Series]) -> Span:
    return min(each.steps.min() for each in series), max(each.steps.max() for each in series)


def _share_an_axis(series: Sequence[Series]) -> bool:
    first, last = _span(series)
    same_end = all(last - each.steps.max() <= (last - first) / 5 for each in series)
    return same_end and len({each.step_unit for each in series}) == 1


def _panel(series: Series, span: Span, columns: int, glyphs: str, notes: list[str]) -> list[str]:
    """Its rows, the top one first. What a mark in them means is added to `notes`."""
    place = np.minimum((series.steps - span[0]) / (span[1] - span[0]) * columns, columns - 1).astype(int)
    finite = np.isfinite(series.values)
    found = _losses(series.values, place) if series.seconds is None else _rates(series.values, series.seconds, place)
    # Where there are more columns than values, the nearest value fills them.
    table = pd.DataFrame({"height": found, "broken": pd.Series(~finite).groupby(place).any()})
    table = table.reindex(range(place.min(), place.max() + 1), method="nearest")
    heights, known = table["height"].to_numpy(float), table["height"].dropna().to_numpy(float)
    scale = _Scale(np.nan, np.nan) if not len(known) else _fitting_scale(known)
    if series.seconds is not None:
        scale = _Scale(0, scale.top)
    rows, parts = 3 if series.seconds is None else 2, len(glyphs) - 1
    levels = np.nan_to_num(1 + np.round(scale.share(heights) * (rows * parts - 1))).astype(int)
    cells = np.array([[glyphs[part] for part in np.clip(levels - row * parts, 0, parts)] for row in range(rows)][::-1])
    cells[0, heights > scale.top] = "^"
    cells[0, table["broken"].to_numpy(bool)] = cells[:, np.isnan(heights)] = "!"
    if (heights > scale.top).any():
        notes.append(f"^ off the scale, up to {_tick(series.values[finite].max())}")
    if not finite.all():
        notes.append(f"! not finite, first at {series.step_unit} {series.steps[~finite].min():,.0f}")
    names = [series.name, "(log)" if scale.logarithmic else "", ""]
    ticks = [_tick(scale.top), *[""] * (rows - 2), _tick(scale.bottom)]
    return [
        f"{name:<{_NAME}}{tick:>{_NAME + _TICK - max(len(name), _NAME)}} {' ' * place.min()}{''.join(row)}".rstrip()
        for name, tick, row in zip(names, ticks, cells, strict=False)
    ]


def _losses(values: Numbers, place: NDArray[np.int_]) -> "pd.Series[float]":
    """The mean of each column; but a spike, up or down, stands for its whole column."""
    by_column = pd.Series(np.where(np.isfinite(values), values, np.nan)).groupby(place)
    heights, median = by_column.mean().clip(by_column.min(), by_column.max()), by_column.median()
    for extreme in (by_column.min(), by_column.max()):
        distance = (extreme - median).abs()
        heights = heights.mask(distance > _SPIKE * distance.rolling(9, center=True, min_periods=1).median(), extreme)
    return heights.fillna(by_column.max())


def _rates(values: Numbers, seconds: Numbers, place: NDArray[np.int_]) -> "pd.Series[float]":
    """Work over time, so that a stall shows by as much as it cost."""
    rates = pd.Series(values * seconds).groupby(place).sum() / pd.Series(seconds).groupby(place).sum()
    return rates.where(np.isfinite(rates))


def _fitting_scale(heights: Numbers) -> _Scale:
    """A few huge values must not flatten all the rest."""
    bottom, usual = heights.min(), max(heights[0], np.quantile(heights, 0.9, method="lower"))
    top = heights[heights <= usual + 2 * max(usual - bottom, abs(usual))].max()
    # Nor must a wobble in the last digits fill the picture.
    bottom = min(bottom, top - abs(top) / 10)
    return _Scale(bottom, top, bottom > 0 and top / bottom >= _LOGARITHMIC_FROM)


def _tick(value: float) -> str:
    if 100 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return "" if np.isnan(value) else next(text for text in (f"{value:.3g}", f"{value:.1g}") if len(text) <= _TICK)
