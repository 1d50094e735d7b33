"""The plots of one job. Each function gives None where the job has nothing for its plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hpckit.readers.frames import Numbers
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, Panel
from hpckit.report.plots.curve_details import CurveDetails, HeldOut
from hpckit.report.subject import Subject
from hpckit.report.thinning import envelope, extremes, running_mean, stretch_starts

Entries = list[tuple[Any, str]]
_SPLITS = {"val": ("validation", ORANGE, "o"), "test": ("test", GREEN, "s")}
_MAX_MARKERS = 60


def loss(subject: Subject) -> Panel | None:
    curve = subject.curve
    if not (curve["loss"].notna() | curve["_nan_loss"]).any():
        return None
    return Panel(lambda ax: _draw_loss(ax, subject.details), "The training loss, as the mean over the ranks.")


def _draw_loss(ax: Axes, details: CurveDetails) -> None:
    shown = (details.curve["loss"].notna() | details.curve["_nan_loss"]).to_numpy(bool)
    curve, spread = details.curve[shown], details.spread[shown]
    steps, losses = curve["step"].to_numpy(float), canvas.drawable(curve["loss"].to_numpy(float))
    low, high = (canvas.drawable(spread[end].to_numpy(float)) for end in ("min", "max"))
    canvas.frame(ax, "Loss", details.unit, "loss")
    entries = draw_line(ax, steps, losses, "training", color=BLUE)
    if (high > low).any():
        band = ax.fill_between(*envelope(steps, low, high), color=BLUE, alpha=0.22, linewidth=0)
        entries.append((band, "range over ranks"))
    held_out = [each for each in details.held_out if each.metric == "loss" and each.own_unit is None]
    entries += [_draw_held_out(ax, each) for each in held_out]
    if len(broken := steps[np.isnan(losses)]):
        marks = canvas.mark_at_top(ax, broken[stretch_starts(len(broken), 25)])
        entries.append((marks, f"NaN or inf, first at {broken[0]:,.0f}"))
    canvas.scale_for(ax, np.concatenate([losses, *(each.values.to_numpy(float) for each in held_out)]))
    if np.isnan(losses).all():
        ax.set_yticks([])
    canvas.legend(ax, entries + _draw_restarts(ax, details))


def draw_line(ax: Axes, steps: Numbers, values: Numbers, name: str, **style: Any) -> Entries:
    """Of many steps, their extremes faintly and their mean on top."""
    finite = np.isfinite(values)
    trend = running_mean(steps[finite], values[finite])
    faint: dict[str, Any] = {"alpha": 0.45, "linewidth": 0.6} if len(trend[0]) else {"linewidth": 1.4}
    (line,) = ax.plot(*extremes(steps, values), marker="." if finite.sum() < 15 else "", **(style | faint))
    if not len(trend[0]):
        return [(line, name)]
    return [(line, name), (ax.plot(*trend, linewidth=1.6, **style)[0], "running mean")]


def _draw_held_out(ax: Axes, held_out: HeldOut) -> tuple[Any, str]:
    name, colour, marker = _SPLITS[held_out.split]
    x, y = extremes(held_out.values.index.to_numpy(float), canvas.drawable(np.asarray(held_out.values, float)))
    every = len(x) // _MAX_MARKERS + 1
    return ax.plot(x, y, color=colour, marker=marker, markersize=4, markevery=every, linewidth=1, zorder=3)[0], name


def _draw_restarts(ax: Axes, details: CurveDetails) -> Entries:
    lines = [ax.axvline(step, color=GREY, linestyle=":", linewidth=1.2) for step in details.restarts.values()]
    return [(line, "restart") for line in lines[:1]]


def validation(subject: Subject) -> Panel | None:
    """Accuracy; or else a loss that has no place in the plot of the training loss."""
    apart = [each for each in subject.details.held_out if each.own_unit or loss(subject) is None]
    shown = [each for each in subject.details.held_out if each.metric == "accuracy"] or apart
    shown = [each for each in shown if each.own_unit == shown[0].own_unit and len(each.values)]
    if not shown:
        return None

    def draw(ax: Axes) -> None:
        metric, unit = shown[0].metric, shown[0].own_unit
        canvas.frame(ax, f"{_SPLITS[shown[0].split][0].capitalize()} {metric}", unit or subject.unit, metric)
        entries = [_draw_held_out(ax, each) for each in shown]
        if unit is None and len(subject.curve):
            ax.update_datalim([(step, 0) for step in subject.curve["step"].iloc[[0, -1]]], updatey=False)
        if metric == "accuracy":
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        lasts = [f"{each.values.iloc[-1]:{'.1%' if metric == 'accuracy' else '.4g'}}" for each in shown]
        entries = [(line, f"{name}, last {last}") for (line, name), last in zip(entries, lasts, strict=True)]
        canvas.legend(ax, entries + ([] if unit else _draw_restarts(ax, subject.details)))

    return Panel(draw, f"The {shown[0].metric} on held-out data, as the program reported it.")


def throughput(subject: Subject) -> Panel | None:
    if (windows := subject.windows) is None:
        return None

    def draw(ax: Axes) -> None:
        canvas.frame(ax, "Throughput", windows.step_unit, f"{windows.unit}/s{'' if windows.of_job else ', as printed'}")
        steps, rates = (windows.each_step[name].to_numpy(float) for name in ("step", "rate"))
        (each,) = ax.plot(*extremes(steps, canvas.drawable(rates)), color=BLUE, alpha=0.45, linewidth=0.7)
        entries: Entries = [(each, "measured")]
        edges = np.append(windows.first_steps, max(steps.max(initial=0), windows.first_steps[-1] + 1))
        entries.append((ax.stairs(windows.rates, edges, baseline=None, color=BLUE, linewidth=1.6), "smoothed"))
        steady = ax.axhline(windows.steady_rate(), color=RED, linestyle="--", linewidth=1)
        entries.append((steady, f"median {windows.format(windows.steady_rate()).partition(' ')[0]}"))
        ax.set_ylim(0, ax.get_ylim()[1] * 1.1)
        canvas.legend(ax, entries + _draw_restarts(ax, subject.details))

    return Panel(draw, "The rate of training. The smoothed line leaves out rare pauses, such as for checkpoints.")
