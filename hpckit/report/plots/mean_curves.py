"""The mean of a curve over the seeds of each configuration, with a band of one standard deviation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hpckit.comparison.repeats import Configuration
from hpckit.report.downsampling import bin_starts
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import Panel
from hpckit.report.plots.many_runs import MAX_CURVES, Curve, line_style, some_names
from hpckit.report.summary import RunSummary
from hpckit.tables.frames import Numbers

_Band = tuple[Numbers, Numbers, Numbers]  # positions, means and deviations


def mean_curves(found: Sequence[Configuration], drawn: Sequence[tuple[RunSummary, Curve]], metric: str) -> Panel | None:
    """Plot a line for each configuration, from its runs that count. Returns None if none of those has a curve."""
    by_run = {run.ending: curve for run, curve in drawn if len(curve.points[0])}
    bands, units = {}, set()
    for each in found:
        if curves := [by_run[run] for run in each.counted if run in by_run]:
            count = f"n={len(curves)}" + (f", {len(each.left_out)} left out" if each.left_out else "")
            bands[f"{each.label or 'mean'} ({count})"] = _band(curves)
            units |= {curve.unit for curve in curves}
    if not bands:
        return None
    title, noun = ("Loss", "training loss") if metric == "loss" else (canvas.label(metric), metric)
    names = [list(bands)[index] for index in bin_starts(len(bands), MAX_CURVES)]
    title += "" if len(names) == len(bands) else f" of {len(names)} of {len(bands):,} configurations"

    def draw(ax: Axes) -> None:
        canvas.label_axes(ax, f"{title}, mean ± s.d.", " or ".join(sorted(units)), metric)
        lines: dict[str, Any] = {}
        for index, name in enumerate(names):
            (x, mean, deviation), style = bands[name], line_style(index, len(names))
            (lines[name],) = ax.plot(x, mean, linewidth=1.3, marker="." if len(x) < 2 else "", **style)
            if len(x) == 1:
                ax.vlines(x, mean - deviation, mean + deviation, color=style["color"], alpha=0.5)
            else:
                ax.fill_between(x, mean - deviation, mean + deviation, color=style["color"], alpha=0.2, linewidth=0)
        means = np.concatenate([bands[name][1] for name in names])
        canvas.choose_y_scale(ax, means)
        if ax.get_yscale() == "log":  # where a band may reach down to almost zero
            ax.set_ylim(bottom=max(ax.get_ylim()[0], np.nanmin(means) / 10))
        canvas.legend(ax, [(lines[name], name) for name in some_names(names)])

    return Panel(draw, f"The {noun}: the mean over the seeds, in a band of one standard deviation.")


def _band(curves: list[Curve]) -> _Band:
    """Average curves where all of them have values, at the positions of the one that has the fewest."""
    lines = [curve.trend if len(curve.trend[0]) else curve.points for curve in curves]
    start, end = max(x[0] for x, _ in lines), min(x[-1] for x, _ in lines)
    grid = min((x[(x >= start) & (x <= end)] for x, _ in lines), key=len)
    values = np.array([np.interp(grid, x, canvas.drawable(y)) for x, y in lines])
    return grid, values.mean(axis=0), values.std(axis=0, ddof=1) if len(lines) > 1 else np.full(len(grid), np.nan)
