"""Draws a job's loss and throughput in a few lines of text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.model.units import format_number
from hpckit.tables.frames import Numbers
from hpckit.tables.metrics import reported
from hpckit.tables.run_data import RunData

_BLOCKS, _ASCII = " ▁▂▃▄▅▆▇█", " .:#"
_MIN_POINTS = 3
_NAME_WIDTH, _TICK_WIDTH = 10, 9
_MARGIN = _NAME_WIDTH + _TICK_WIDTH
_SPIKE_FACTOR = 3  # a spike is this many times as far from its column's median as is usual in the columns nearby
_LOG_SCALE_RATIO = 20  # of the top to the bottom

Span = tuple[float, float]


@dataclass(frozen=True)
class Series:
    name: str
    steps: Numbers
    values: Numbers
    step_unit: str = "step"
    seconds: Numbers | None = None  # only for a throughput: how long each value held


@dataclass(frozen=True)
class _Scale:
    bottom: float
    top: float
    logarithmic: bool = False

    def fraction(self, values: Numbers) -> Numbers:
        """Return the height of each value, from 0 to 1."""
        transform = np.log if self.logarithmic else np.asarray
        bottom, top = transform([self.bottom, self.top]) / 2  # halved, so that the largest floats do not overflow
        if not top > bottom:  # a constant is drawn at half height
            return np.where(values > self.top, 1, values * 0 + 0.5)
        return np.where(values > self.top, 1, (transform(values) / 2 - bottom) / (top - bottom))


def series_of(data: RunData) -> list[Series]:
    """Return the job's loss and throughput by step, where it has them."""
    curve, throughput = data.curve[reported(data.curve, "loss")], data.throughput
    found = [Series("loss", _numbers(curve["step"]), _numbers(curve["loss"]), data.step_unit)]
    if throughput:
        table = throughput.each_step
        unit, values, seconds = throughput.unit, _numbers(table["rate"]), _numbers(table["seconds"])
        if data.records and data.records.two_hosts:  # the samples of the other ranks were not counted
            unit, values = f"{throughput.step_unit}s", _numbers(table["steps"]) / seconds
        found.append(Series(f"{unit}/s", _numbers(table["step"]), values, throughput.step_unit, seconds))
    return [series for series in found if len(series.steps)]


@np.errstate(all="ignore")  # a diverging loss overflows
def draw(series: Sequence[Series], width: int, unicode: bool) -> list[str]:
    """Return the lines of the chart. Series over nearly the same steps share one x axis."""
    drawn = [each for each in series if len(each.steps) >= _MIN_POINTS and np.ptp(each.steps) > 0]
    groups = [drawn] if drawn and _can_share_axis(drawn) else [[each] for each in drawn]
    columns, lines = width - _MARGIN - 2, []
    for group in groups:
        span, notes = _span(group), []
        for each in group:
            rows, panel_notes = _panel(each, span, columns, _BLOCKS if unicode else _ASCII)
            lines += rows
            notes += panel_notes
        first, last = f"{group[0].step_unit} {span[0]:,.0f} ", f"{span[1]:,.0f}"
        axis = first + last.rjust(columns - len(first))
        lines += [" " * (_MARGIN + 1) + line for line in (axis, *notes)]
    return lines


def _numbers(values: "pd.Series[float]") -> Numbers:
    return np.asarray(values.to_numpy(float, na_value=np.nan), np.float64)


def _span(series: Sequence[Series]) -> Span:
    return min(each.steps.min() for each in series), max(each.steps.max() for each in series)


def _can_share_axis(series: Sequence[Series]) -> bool:
    first, last = _span(series)
    same_end = all(last - each.steps.max() <= (last - first) / 5 for each in series)
    return same_end and len({each.step_unit for each in series}) == 1


def _panel(series: Series, span: Span, columns: int, glyphs: str) -> tuple[list[str], list[str]]:
    """Draw one series. Returns its rows from the top down, and notes that explain its marks."""
    column_of = np.minimum((series.steps - span[0]) / (span[1] - span[0]) * columns, columns - 1).astype(int)
    finite = np.isfinite(series.values)
    if series.seconds is None:
        rows, by_column = 3, _loss_by_column(series.values, column_of)
    else:
        rows, by_column = 2, _throughput_by_column(series.values, series.seconds, column_of)
    table = pd.DataFrame({"height": by_column, "non_finite": pd.Series(~finite).groupby(column_of).any()})
    table = table.reindex(range(column_of.min(), column_of.max() + 1), method="nearest")  # fills empty columns
    heights = table["height"].to_numpy(float)
    scale = _choose_scale(heights[~np.isnan(heights)])
    if series.seconds is not None:
        scale = _Scale(0, scale.top)

    levels_per_row = len(glyphs) - 1
    levels = np.nan_to_num(1 + np.round(scale.fraction(heights) * (rows * levels_per_row - 1))).astype(int)
    filled = [np.clip(levels - row * levels_per_row, 0, levels_per_row) for row in reversed(range(rows))]
    cells = np.array(list(glyphs))[np.array(filled)]
    cells[0, heights > scale.top] = "^"
    cells[0, table["non_finite"].to_numpy(bool)] = "!"
    cells[:, np.isnan(heights)] = "!"

    notes = []
    if (heights > scale.top).any():
        notes.append(f"^ off the scale, up to {_tick(series.values[finite].max())}")
    if not finite.all():
        notes.append(f"! NaN or Inf, first at {series.step_unit} {series.steps[~finite].min():,.0f}")
    names = [series.name, "(log)" if scale.logarithmic else "", ""]
    ticks = [_tick(scale.top), *[""] * (rows - 2), _tick(scale.bottom)]
    margins = [name + tick.rjust(_MARGIN - len(name)) for name, tick in zip(names, ticks, strict=False)]
    gap = " " * (1 + column_of.min())
    return [f"{margin}{gap}{''.join(row)}".rstrip() for margin, row in zip(margins, cells, strict=True)], notes


def _loss_by_column(values: Numbers, column_of: NDArray[np.int_]) -> "pd.Series[float]":
    """Return the mean of each column, or its spike if it has one, up or down."""
    by_column = pd.Series(np.where(np.isfinite(values), values, np.nan)).groupby(column_of)
    heights, median = by_column.mean().clip(by_column.min(), by_column.max()), by_column.median()
    for extreme in (by_column.min(), by_column.max()):
        distance = (extreme - median).abs()
        usual_distance = distance.rolling(9, center=True, min_periods=1).median()
        heights = heights.mask(distance > _SPIKE_FACTOR * usual_distance, extreme)
    return heights.fillna(by_column.max())


def _throughput_by_column(values: Numbers, seconds: Numbers, column_of: NDArray[np.int_]) -> "pd.Series[float]":
    """Divide each column's work by its time, so that a stall shows by as much as it cost."""
    throughput = pd.Series(values * seconds).groupby(column_of).sum() / pd.Series(seconds).groupby(column_of).sum()
    return throughput.where(np.isfinite(throughput))


def _choose_scale(heights: Numbers) -> _Scale:
    """Choose a range in which a few huge values do not flatten the rest, and rounding noise does not fill it."""
    if not len(heights):
        return _Scale(np.nan, np.nan)
    bottom, usual = heights.min(), max(heights[0], np.quantile(heights, 0.9, method="lower"))
    top = heights[heights <= usual + 2 * max(usual - bottom, abs(usual))].max()
    bottom = min(bottom, top - abs(top) / 10)
    return _Scale(bottom, top, bottom > 0 and top / bottom >= _LOG_SCALE_RATIO)


def _tick(value: float) -> str:
    """Format a value as precisely as the margin allows."""
    if np.isnan(value):
        return ""
    candidates = (format_number(value), f"{value:.3g}", f"{value:.1g}")
    return next(text for text in candidates if len(text) <= _TICK_WIDTH)
