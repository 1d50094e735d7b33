"""Plots of one job: loss, validation and throughput. Each function returns None if the job lacks its data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hpckit.model.units import format_number
from hpckit.report.downsampling import bin_starts, envelope, extremes, running_mean
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, LegendEntries, Panel
from hpckit.tables.frames import Numbers
from hpckit.tables.metrics import column, reported
from hpckit.tables.run_data import RunData
from hpckit.tables.series import MetricSeries, curve_rows, held_out_metrics

_SPLIT_STYLES = {"val": ("validation", ORANGE, "o"), "test": ("test", GREEN, "s")}
_ENDS_OF_FOLDED_ROWS = {"min": "_low_loss", "max": "_high_loss"}
_MAX_MARKERS = 60
_MAX_CROSSES = 25
_MAX_TRAININGS = 20


def loss(data: RunData) -> Panel | None:
    if not reported(data.curve, "loss").any():
        return None
    several = f" The run has {len(data.trainings):,} trainings; the other plots show the last." * (
        len(data.trainings) > 1
    )
    return Panel(lambda ax: _draw_loss(ax, data), f"The training loss, as the mean over the ranks.{several}")


def validation(data: RunData) -> Panel | None:
    """Plot the held-out accuracy; or else a held-out loss that the plot of the training loss cannot show."""
    held_out = held_out_metrics(data)
    accuracies = [each for each in held_out if each.metric == "accuracy"]
    candidates = accuracies or [each for each in held_out if each.own_unit or loss(data) is None]
    shown = [each for each in candidates if each.own_unit == candidates[0].own_unit and len(each.values)]
    if not shown:
        return None
    metric, own_unit = shown[0].metric, shown[0].own_unit

    def draw(ax: Axes) -> None:
        split_name = _SPLIT_STYLES[shown[0].split][0]
        canvas.label_axes(ax, f"{split_name.capitalize()} {metric}", own_unit or data.step_unit, metric)
        entries: LegendEntries = []
        for each in shown:
            line, name = _draw_held_out(ax, each)
            last = each.values.iloc[-1]
            entries.append((line, f"{name}, last " + (f"{last:.1%}" if accuracies else format_number(last, 4))))
        if accuracies:
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        if own_unit is None and len(data.curve):
            ax.update_datalim([(step, 0) for step in data.curve["step"].iloc[[0, -1]]], updatey=False)
            entries += _draw_restarts(ax, data.curve)
        canvas.legend(ax, entries)

    return Panel(draw, f"The {metric} on held-out data, as the program reported it.")


def throughput(data: RunData) -> Panel | None:
    measured = data.throughput
    if measured is None:
        return None

    def draw(ax: Axes) -> None:
        y_label = f"{measured.unit}/s" + ("" if measured.of_job else ", as printed")
        canvas.label_axes(ax, "Throughput", measured.step_unit, y_label)
        steps, values = (measured.each_step[name].to_numpy(float) for name in ("step", "rate"))
        (raw,) = ax.plot(*extremes(steps, canvas.drawable(values)), color=BLUE, alpha=0.45, linewidth=0.7)
        edges = np.append(measured.first_steps, max(steps.max(initial=0), measured.first_steps[-1] + 1))
        smoothed = ax.stairs(measured.rates, edges, baseline=None, color=BLUE, linewidth=1.6)
        median = ax.axhline(measured.steady_rate(), color=RED, linestyle="--", linewidth=1)
        ax.set_ylim(0, ax.get_ylim()[1] * 1.1)
        entries = [
            (raw, "measured"),
            (smoothed, "smoothed"),
            (median, f"median {format_number(measured.steady_rate())}"),
        ]
        canvas.legend(ax, [*entries, *_draw_restarts(ax, data.curve)])

    return Panel(draw, "The training throughput. The smoothed line leaves out rare pauses, such as for checkpoints.")


def _draw_loss(ax: Axes, data: RunData) -> None:
    curve = data.curve[reported(data.curve, "loss")]
    steps, losses = curve["step"].to_numpy(float), canvas.drawable(curve["loss"].to_numpy(float))
    canvas.label_axes(ax, "Loss", data.step_unit, "loss")
    entries = _draw_training_loss(ax, steps, losses)
    entries += _draw_earlier_trainings(ax, data)
    low, high = _range_over_ranks(data, curve)
    if (high > low).any():
        band = ax.fill_between(*envelope(steps, low, high), color=BLUE, alpha=0.22, linewidth=0)
        entries.append((band, "range over ranks"))
    held_out = [each for each in held_out_metrics(data) if each.metric == "loss" and each.own_unit is None]
    entries += [_draw_held_out(ax, each) for each in held_out]
    non_finite = steps[np.isnan(losses)]
    if len(non_finite):
        crosses = canvas.mark_at_top(ax, non_finite[bin_starts(len(non_finite), _MAX_CROSSES)])
        entries.append((crosses, f"NaN or Inf, first at {non_finite[0]:,.0f}"))
    canvas.choose_y_scale(ax, np.concatenate([losses, *(each.values.to_numpy(float) for each in held_out)]))
    if np.isnan(losses).all():
        ax.set_yticks([])
    canvas.legend(ax, entries + _draw_restarts(ax, data.curve))


def _draw_earlier_trainings(ax: Axes, data: RunData) -> LegendEntries:
    entries: LegendEntries = []
    for training in data.trainings[-_MAX_TRAININGS:-1]:
        curve = training.curve[np.isfinite(training.curve["loss"])]
        points = extremes(curve["step"].to_numpy(float), canvas.drawable(curve["loss"].to_numpy(float)))
        entries = [(ax.plot(*points, color=GREY, linewidth=0.8, zorder=1)[0], "earlier trainings")]
    return entries


def _draw_training_loss(ax: Axes, steps: Numbers, losses: Numbers) -> LegendEntries:
    """Draw the curve. A long one is drawn faintly, with its running mean on top."""
    finite = np.isfinite(losses)
    trend_steps, trend = running_mean(steps[finite], losses[finite])
    style: dict[str, Any] = {"alpha": 0.45, "linewidth": 0.6} if len(trend) else {"linewidth": 1.4}
    (line,) = ax.plot(*extremes(steps, losses), marker="." if finite.sum() < 15 else "", color=BLUE, **style)
    if not len(trend):
        return [(line, "training")]
    return [(line, "training"), (ax.plot(trend_steps, trend, linewidth=1.6, color=BLUE)[0], "running mean")]


def _range_over_ranks(data: RunData, curve: pd.DataFrame) -> tuple[Numbers, Numbers]:
    """Return the lowest and the highest loss of any rank, for each row of `curve`."""
    rows, steps = curve_rows(data)
    finite = rows["loss"].where(np.isfinite(rows["loss"]))
    ends = pd.DataFrame({end: column(rows, name).fillna(finite) for end, name in _ENDS_OF_FOLDED_ROWS.items()})
    by_step = ends.groupby([rows["attempt"].astype(int), steps]).agg({"min": "min", "max": "max"})
    keys = [curve["_attempt"].to_numpy(int), (curve["step"] - curve["_shift"]).to_numpy(float)]
    ranges = by_step.reindex(pd.MultiIndex.from_arrays(keys))
    return canvas.drawable(ranges["min"].to_numpy(float)), canvas.drawable(ranges["max"].to_numpy(float))


def _draw_held_out(ax: Axes, held_out: MetricSeries) -> tuple[Any, str]:
    name, colour, marker = _SPLIT_STYLES[held_out.split]
    x, y = extremes(held_out.values.index.to_numpy(float), canvas.drawable(np.asarray(held_out.values, float)))
    every = len(x) // _MAX_MARKERS + 1
    return ax.plot(x, y, color=colour, marker=marker, markersize=4, markevery=every, linewidth=1, zorder=3)[0], name


def _draw_restarts(ax: Axes, curve: pd.DataFrame) -> LegendEntries:
    """Draw a line at the first step of each later attempt."""
    first_rows = curve.drop_duplicates("_attempt")
    steps = first_rows.loc[first_rows["_attempt"] > 0, "step"]
    lines = [ax.axvline(int(step), color=GREY, linestyle=":", linewidth=1.2) for step in steps]
    return [(line, "restart") for line in lines[:1]]
