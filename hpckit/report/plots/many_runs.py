"""Plots of several runs: their curves, a sweep by parameter, scaling, and a comparison."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from hpckit.comparison.align import Aligned
from hpckit.comparison.curves import CurveComparison
from hpckit.comparison.repeats import Configuration
from hpckit.comparison.settings import short_key
from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.report.downsampling import bin_starts, extremes
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import BLUE, GREEN, GREY, LITERAL, ORANGE, PURPLE, RED, SKY, Panel
from hpckit.report.summary import RunSummary, varied_settings
from hpckit.tables.frames import Numbers

_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, GREY)
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vP*"
_MAX_GROUPS = 12
MAX_CURVES = 60
_MAX_TICKS = 8
_COMPARISON_STYLES: tuple[dict[str, Any], ...] = ({"color": BLUE}, {"color": ORANGE, "linestyle": "--"})


@dataclass(frozen=True)
class Curve:
    """One run's line."""

    points: tuple[Numbers, Numbers]  # positions and finite values, downsampled
    trend: tuple[Numbers, Numbers]  # the running mean of a long curve
    unit: str  # what the positions count
    non_finite_from: float | None = None  # the position from which the value stays NaN or Inf


def choose_setting(runs: Sequence[RunSummary], by: str | None) -> str | None:
    """Resolve `by`, where `lr` is short for `params.lr`. The default has the most values, and is no seed."""
    if by is None:
        seeds, varied = seed_keys(runs), varied_settings(runs)
        return max(varied, key=lambda key: (key not in seeds, len(_distinct_values(runs, key))), default=None)
    known = {name: key for run in runs for key in run.settings for name in (short_key(key), key)}
    if by not in known:
        raise HpckitError(f"these runs have no parameter '{by}'. {suggest(str(by), known)}")
    return known[by]


def seed_keys(runs: Sequence[RunSummary]) -> set[str]:
    return {key for run in runs if run.plan for key in run.plan.seed_keys}


def _distinct_values(runs: Sequence[RunSummary], key: str) -> set[str]:
    return {run.settings[key] for run in runs if key in run.settings}


def loss_curves(runs: Sequence[RunSummary]) -> list[tuple[RunSummary, Curve]]:
    """Return the training loss of each run that has one."""
    trained = [run for run in runs if len(run.losses[0]) or run.non_finite_from is not None]
    return [(run, Curve(run.losses, run.trend, run.step_unit, run.non_finite_from)) for run in trained]


def curves(
    runs: Sequence[RunSummary], drawn: Sequence[tuple[RunSummary, Curve]], by: str | None, metric: str
) -> Panel | None:
    """Plot the curves that some of `runs` have. A few are named in the legend; many are grouped by one setting."""
    key = choose_setting(runs, by)
    if not drawn:
        return None
    shown = [drawn[index] for index in bin_starts(len(drawn), MAX_CURVES)]
    title, noun = ("Loss", "training loss") if metric == "loss" else (canvas.label(metric), metric)
    title += "" if len(shown) == len(drawn) else f" of {len(shown)} of {len(drawn):,} runs"
    if key and (by or len(shown) > _MAX_GROUPS):
        shown.sort(key=lambda pair: _sort_key(pair[0].settings.get(key, "")))
        names = [run.describe([key]) or f"no {short_key(key)}" for run, _ in shown]
    else:
        varied = varied_settings(runs)
        names = [run.describe(varied) for run, _ in shown]
        are_unique = all(names) and len(set(names)) == len(names) and max(map(len, names)) <= 40
        names = names if are_unique else [run.name for run, _ in shown]
    lines = [curve for _, curve in shown]
    return Panel(lambda ax: _draw_curves(ax, lines, names, title, metric), f"The {noun} of each run.")


def _draw_curves(ax: Axes, curves: list[Curve], names: list[str], title: str, metric: str) -> None:
    canvas.label_axes(ax, title, " or ".join(sorted({curve.unit for curve in curves})), metric)
    groups, lines, marks = list(dict.fromkeys(names)), dict[str, Any](), []
    for curve, name in zip(curves, names, strict=True):
        style = line_style(groups.index(name), len(groups))
        steps, values = curve.points[0], canvas.drawable(curve.points[1])
        if len(curve.trend[0]):
            ax.plot(steps, values, color=style["color"], alpha=0.25, linewidth=0.5)
            steps, values = curve.trend[0], canvas.drawable(curve.trend[1])
        (lines[name],) = ax.plot(steps, values, linewidth=1.3, marker="." if len(steps) < 2 else "", **style)
        if curve.non_finite_from is not None:
            marks.append((canvas.mark_at_top(ax, [curve.non_finite_from], style["color"]), "turns NaN or Inf"))
    canvas.choose_y_scale(ax, np.concatenate([curve.points[1] for curve in curves]))
    canvas.legend(ax, [(lines[name], name) for name in some_names(groups)] + marks[:1])


def some_names(names: list[str]) -> list[str]:
    """Choose the lines that a legend names. The colours of many form a scale, of which a few samples are enough."""
    return [names[round(at)] for at in np.linspace(0, len(names) - 1, 6)] if len(names) > _MAX_GROUPS else names


def line_style(index: int, count: int) -> dict[str, Any]:
    if count > _MAX_GROUPS:
        return {"color": colormaps["viridis"](0.15 + 0.75 * index / (count - 1))}
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def _sort_key(text: str) -> tuple[float, str]:
    """Sort numbers by their value, and words after them."""
    try:
        return (float(text), text) if math.isfinite(float(text)) else (math.inf, text)
    except ValueError:
        return math.inf, text


def sweep(runs: Sequence[RunSummary], by: str | None, metric: str, repeated: Sequence[Configuration]) -> Panel | None:
    """Plot each run's final value of `metric` against one setting; if `repeated`, with the mean over the seeds."""
    key, known = choose_setting(runs, by), {name for run in runs for name in run.final}
    if metric not in known | {"loss"}:
        raise HpckitError(f"none of these runs has a final '{metric}'. {suggest(metric, known)}")
    if key is None or metric not in known or (by is None and len(_distinct_values(runs, key)) < 2):
        return None
    if by and (lacking := [run.name for run in runs if key not in run.settings]):
        warn(f"the plot leaves out {len(lacking):,} of the runs, such as {lacking[0]}, which have no '{by}'.")
    seeds = seed_keys(runs) - {key} if repeated else set()
    caption = f"The final {metric} of each run, by {short_key(key)}"
    caption += ", with the mean and standard deviation over the seeds." if seeds else "."
    left_out = {run.name for each in repeated for run in each.left_out}
    shown = [each for each in runs if key in each.settings]
    return Panel(lambda ax: _draw_sweep(ax, shown, key, metric, seeds, left_out), caption)


def _draw_sweep(ax: Axes, runs: list[RunSummary], key: str, metric: str, seeds: set[str], left_out: set[str]) -> None:
    title = canvas.label(f"Final {metric} by {short_key(key)}")
    canvas.label_axes(ax, title, short_key(key), metric, integer_x=False)
    place, numeric = _place_values(ax, sorted({run.settings[key] for run in runs}, key=_sort_key))
    others = [other for other in varied_settings(runs) if other != key and other not in seeds]
    points = pd.DataFrame(
        {
            "x": [place[run.settings[key]] for run in runs],
            "y": canvas.drawable(np.array([run.final.get(metric, np.nan) for run in runs])),
            "group": [run.describe(others) for run in runs],
            "state": [run.state or "completed" for run in runs],
            "counts": [run.name not in left_out for run in runs],
        }
    )
    # The last value of a run that stopped early, or is still running, is not final.
    done = points[(points["state"] == "completed") & points["counts"] & points["y"].notna()]
    entries: canvas.LegendEntries = []
    if done["group"].nunique() > len(_COLOURS):
        ax.plot(done["x"], done["y"], "o", color=BLUE, markersize=3, alpha=0.6)
    else:
        for index, (name, group) in enumerate(done.groupby("group", sort=False)):
            colour, means = _COLOURS[index], group.groupby("x")["y"].mean()
            ax.plot(means.index, means, color=colour, linewidth=1.2 if numeric else 0)
            faint: dict[str, Any] = {"markersize": 4, "alpha": 0.5} if seeds else {}
            (dots,) = ax.plot(group["x"], group["y"], linestyle="", marker=_MARKERS[index], color=colour, **faint)
            if seeds:
                deviations = group.groupby("x")["y"].std().fillna(0).to_numpy()
                ax.errorbar(means.index, means.to_numpy(), deviations, fmt="_", markersize=12, color=colour, capsize=3)
            entries += [(dots, str(name))] if name else []
    unfinished = points.drop(done.index).query("state not in ('pending', 'running')")
    if len(unfinished):
        why = "left out, or no value" if left_out else "stopped early, or no value"
        entries.append((canvas.mark_at_top(ax, unfinished["x"].to_numpy(float)), why))
        ax.margins(y=0.12)
    canvas.choose_y_scale(ax, done["y"].to_numpy(float))
    canvas.legend(ax, entries)


def _place_values(ax: Axes, texts: list[str]) -> tuple[dict[str, float], bool]:
    """Set up the x axis, with ticks as the values were typed. Returns their positions, and whether all are numbers."""
    numbers = np.array([_sort_key(text)[0] for text in texts])
    numeric = bool(np.isfinite(numbers).all()) and len(set(numbers)) == len(texts)
    places = numbers if numeric else np.arange(len(texts), dtype=float)
    if numeric and len(texts) > 2 and numbers[0] > 0 and _unevenness(np.log(numbers)) < _unevenness(numbers):
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    if numeric and len(texts) > _MAX_TICKS:
        ax.xaxis.set_major_formatter(canvas.ShortNumbers())
    else:
        shown = bin_starts(len(texts), 2 * _MAX_TICKS)
        labels = canvas.labels([texts[index] for index in shown], 16)
        slanted: dict[str, Any] = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 44 else {}
        ax.set_xticks(places[shown], labels, **slanted, **LITERAL)
    return dict(zip(texts, places, strict=True)), numeric


def _unevenness(places: Numbers) -> float:
    return float(np.std(np.diff(places)) / np.ptp(places))


def scaling(table: pd.DataFrame) -> Panel | None:
    """Plot the speed-up in a scaling study's table."""
    timed = table.dropna(subset="speedup").astype({"world_size": float})
    means = timed.groupby("world_size")[["speedup", "efficiency"]].mean()
    if len(means) < 2:
        return None

    def draw(ax: Axes) -> None:
        sizes = means.index.to_numpy(float)
        canvas.label_axes(ax, "Scaling", "ranks", "speed-up", integer_x=False)
        (ideal,) = ax.plot(sizes, sizes / sizes[0], color=GREY, linestyle="--", linewidth=1.2)
        (measured,) = ax.plot(sizes, means["speedup"], color=BLUE, linewidth=1.4)
        (dots,) = ax.plot(timed["world_size"], timed["speedup"], "o", color=BLUE)
        ax.set_xscale("log", base=2)
        ax.set_yscale("log", base=2)
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.4g}x"))
        ticks = sizes[:: math.ceil(len(sizes) / _MAX_TICKS)]
        ax.set_xticks(ticks, [f"{size:,.0f}" for size in ticks])
        ax.minorticks_off()
        ax.margins(0.08, 0.15)
        for size, speedup, efficiency in means.loc[ticks[1:]].itertuples():
            below: dict[str, Any] = {"xytext": (0, -14), "textcoords": "offset points", "ha": "center"}
            ax.annotate(f"{efficiency:.0%}", (size, speedup), fontsize="small", **below, **LITERAL)
        canvas.legend(ax, [((measured, dots), "measured, with efficiency"), (ideal, "ideal")])

    return Panel(draw, "The steady throughput of each size, relative to the smallest.")


def plot_comparison(curves: CurveComparison, names: tuple[str, str], ax: Axes | None) -> Axes:
    """Plot both losses, the band that B must stay in, and the step at which they separate."""
    aligned = curves.aligned
    if aligned is None:
        raise HpckitError(f"cannot plot the comparison: {curves.message}. Fix: {curves.fix}.")
    caption = "The mean of both losses in each window, and the band that B must stay in."
    return canvas.draw_alone(Panel(lambda ax: _draw_comparison(ax, curves, aligned, names), caption), ax)


def _draw_comparison(ax: Axes, curves: CurveComparison, aligned: Aligned, names: tuple[str, str]) -> None:
    axis, x_by_run, shared_x = _comparison_axis(aligned)
    canvas.label_axes(ax, f"The curves are {curves.outcome}" if curves.outcome != "unknown" else "Loss", axis, "loss")
    if axis == "epoch":
        ax.locator_params("x", integer=False)
    band, values = curves.band, [canvas.drawable(trace.loss) for trace in aligned.traces[:2]]
    faint: dict[str, Any] = {"alpha": 0.35, "linewidth": 0.7, "linestyle": "-"} if band else {}
    lines = [ax.plot(*extremes(x_by_run[run], values[run]), **(_COMPARISON_STYLES[run] | faint))[0] for run in (0, 1)]
    marks: canvas.LegendEntries = []
    if band:
        middles = band.window_means(shared_x)
        means = [canvas.drawable(band.a), canvas.drawable(band.b)]
        lines = [ax.plot(middles, means[run], linewidth=1.8, zorder=3, **_COMPARISON_STYLES[run])[0] for run in (0, 1)]
        low, high = canvas.drawable(band.low), canvas.drawable(band.high)
        marks.append((ax.fill_between(middles, low, high, color=BLUE, alpha=0.18, linewidth=0), "tolerance"))
    first_non_finite = np.concatenate([x_by_run[run][np.isnan(values[run])][:1] for run in (0, 1)])
    if len(first_non_finite):
        marks.append((canvas.mark_at_top(ax, first_non_finite), "first NaN or Inf"))
    if curves.outcome == "different" and curves.first_difference is not None:
        x = np.interp(curves.first_difference, aligned.traces[0].step, x_by_run[0])
        line = ax.axvline(float(x), color=RED, linestyle=":", linewidth=1.5)
        marks.append((line, f"they separate at {aligned.traces[0].unit} {curves.first_difference:,}"))
    canvas.choose_y_scale(ax, np.concatenate(values))
    canvas.legend(ax, [*((lines[run], f"{'AB'[run]}: {canvas.label(names[run], 37)}") for run in (0, 1)), *marks])


def _comparison_axis(aligned: Aligned) -> tuple[str, list[Numbers], Numbers]:
    """Return the x axis's name, each run's x values and the shared ones: steps, if a step is the same work in both."""
    a, b = aligned.traces[:2]
    if a.unit == b.unit and len(aligned.positions):
        steps = aligned.interpolate(0, a.step)
        if np.allclose(steps, aligned.interpolate(1, b.step), rtol=0, atol=0.5):
            return a.unit, [a.step, b.step], steps
    name = "samples seen" if aligned.axis == "samples" else aligned.axis
    return name, aligned.own_positions[:2], aligned.positions
