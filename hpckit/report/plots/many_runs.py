"""The plots of several jobs: their losses, a sweep by parameter, and scaling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from hpckit.model.errors import HpckitError, suggest
from hpckit.readers.frames import Numbers
from hpckit.report.digests import Digest, describe, short_key, varied
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import BLUE, GREEN, GREY, LITERAL, ORANGE, PURPLE, RED, SKY, Panel
from hpckit.report.thinning import stretch_starts

_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, GREY)
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vP*"
_MAX_GROUPS = 12
_MAX_CURVES = 60
_MAX_TICKS = 8


def setting_named(digests: Sequence[Digest], by: str | None) -> str | None:
    """`lr` is short for `params.lr`. Left out, it is the setting that takes the most values."""
    if by is None:
        return max(varied(digests), key=lambda key: len(_values_of(digests, key)), default=None)
    known = {name: key for digest in digests for key in digest.settings for name in (short_key(key), key)}
    if by not in known:
        raise HpckitError(f"these runs have no parameter '{by}'. {suggest(by, known)}")
    return known[by]


def _values_of(digests: Sequence[Digest], key: str) -> set[str]:
    return {digest.settings[key] for digest in digests if key in digest.settings}


def losses(digests: Sequence[Digest], by: str | None) -> Panel | None:
    """A few runs each get a name; many are told apart by one setting."""
    trained = [digest for digest in digests if len(digest.losses[0]) or digest.broke_at is not None]
    if not trained:
        return None
    shown = [trained[index] for index in stretch_starts(len(trained), _MAX_CURVES)]
    title = "Loss" if len(shown) == len(trained) else f"Loss of {len(shown)} of {len(trained):,} runs"
    key = setting_named(digests, by)
    if key and (by or len(shown) > _MAX_GROUPS):
        shown.sort(key=lambda digest: _order(digest.settings.get(key, "")))
        names = [describe(digest, [key]) or f"no {short_key(key)}" for digest in shown]
    else:
        names = [describe(digest, varied(digests)) for digest in shown]
        telling = all(names) and len(set(names)) == len(names) and max(map(len, names)) <= 40
        names = names if telling else [digest.name for digest in shown]
    return Panel(lambda ax: _draw_losses(ax, shown, names, title), "The training loss of each run.")


def _draw_losses(ax: Axes, digests: list[Digest], names: list[str], title: str) -> None:
    canvas.frame(ax, title, " or ".join(sorted({digest.unit for digest in digests})), "loss")
    groups, lines, marks = list(dict.fromkeys(names)), dict[str, Any](), []
    for digest, name in zip(digests, names, strict=True):
        style = _style(groups.index(name), len(groups))
        steps, values = digest.losses[0], canvas.drawable(digest.losses[1])
        if len(digest.trend[0]):
            ax.plot(steps, values, color=style["color"], alpha=0.25, linewidth=0.5)
            steps, values = digest.trend[0], canvas.drawable(digest.trend[1])
        (lines[name],) = ax.plot(steps, values, linewidth=1.3, marker="." if len(steps) < 2 else "", **style)
        if digest.broke_at is not None:
            marks.append((canvas.mark_at_top(ax, [digest.broke_at], style["color"]), "turns NaN or inf"))
    canvas.scale_for(ax, np.concatenate([digest.losses[1] for digest in digests]))
    named = groups if len(groups) <= _MAX_GROUPS else [groups[round(at)] for at in np.linspace(0, len(groups) - 1, 6)]
    canvas.legend(ax, [(lines[name], name) for name in named] + marks[:1])


def _style(index: int, count: int) -> dict[str, Any]:
    if count > _MAX_GROUPS:
        return {"color": colormaps["viridis"](0.15 + 0.75 * index / (count - 1))}
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def _order(text: str) -> tuple[float, str]:
    """Numbers by their value, then words."""
    try:
        return (float(text), text) if math.isfinite(float(text)) else (math.inf, text)
    except ValueError:
        return math.inf, text


def sweep(digests: Sequence[Digest], by: str | None, metric: str) -> Panel | None:
    key, known = setting_named(digests, by), {name for digest in digests for name in digest.final}
    if metric not in known | {"loss"}:
        raise HpckitError(f"none of these runs has a final '{metric}'. {suggest(metric, known)}")
    if key is None or metric not in known or (by is None and len(_values_of(digests, key)) < 2):
        return None
    says = f"The final {metric} of each run, by {short_key(key)}."
    return Panel(lambda ax: _draw_sweep(ax, [each for each in digests if key in each.settings], key, metric), says)


def _draw_sweep(ax: Axes, digests: list[Digest], key: str, metric: str) -> None:
    title = canvas.label(f"Final {metric} by {short_key(key)}")
    canvas.frame(ax, title, short_key(key), metric, whole_x=False)
    place, numeric = _place_values(ax, sorted({digest.settings[key] for digest in digests}, key=_order))
    others = [other for other in varied(digests) if other != key]
    points = pd.DataFrame(
        {
            "x": [place[digest.settings[key]] for digest in digests],
            "y": canvas.drawable(np.array([digest.final.get(metric, np.nan) for digest in digests])),
            "group": [describe(digest, others) for digest in digests],
            "state": [digest.state or "completed" for digest in digests],
        }
    )
    # The last value of a run that stopped early, or has yet to end, is no final one.
    done = points[(points["state"] == "completed") & points["y"].notna()]
    entries: list[tuple[Any, str]] = []
    if done["group"].nunique() > len(_COLOURS):
        ax.plot(done["x"], done["y"], "o", color=BLUE, markersize=3, alpha=0.6)
    else:
        for index, (name, group) in enumerate(done.groupby("group", sort=False)):
            colour, means = _COLOURS[index], group.groupby("x")["y"].mean()
            ax.plot(means.index, means, color=colour, linewidth=1.2 if numeric else 0)
            (dots,) = ax.plot(group["x"], group["y"], linestyle="", marker=_MARKERS[index], color=colour)
            entries += [(dots, str(name))] if name else []
    lost = points.drop(done.index).query("state not in ('pending', 'running')")
    if len(lost):
        entries.append((canvas.mark_at_top(ax, lost["x"].to_numpy(float)), "stopped early, or no number"))
        ax.margins(y=0.12)
    canvas.scale_for(ax, done["y"].to_numpy(float))
    canvas.legend(ax, entries)


def _place_values(ax: Axes, texts: list[str]) -> tuple[dict[str, float], bool]:
    """Where each value stands on the x axis, whose ticks read as they were typed; and whether they are numbers."""
    numbers = np.array([_order(text)[0] for text in texts])
    numeric = bool(np.isfinite(numbers).all()) and len(set(numbers)) == len(texts)
    places = numbers if numeric else np.arange(len(texts), dtype=float)
    if numeric and len(texts) > 2 and numbers[0] > 0 and _unevenness(np.log(numbers)) < _unevenness(numbers):
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    if numeric and len(texts) > _MAX_TICKS:
        ax.xaxis.set_major_formatter(canvas.ShortNumbers())
    else:
        shown = stretch_starts(len(texts), 2 * _MAX_TICKS)
        labels = [canvas.label(texts[index], 16) for index in shown]
        slanted: dict[str, Any] = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 44 else {}
        ax.set_xticks(places[shown], labels, **slanted, **LITERAL)
    return dict(zip(texts, places, strict=True)), numeric


def _unevenness(places: Numbers) -> float:
    return float(np.std(np.diff(places)) / np.ptp(places))


def scaling(table: pd.DataFrame) -> Panel | None:
    """`table` is a scaling study's."""
    timed = table.dropna(subset="speedup").astype({"world_size": float})
    means = timed.groupby("world_size")[["speedup", "efficiency"]].mean()
    if len(means) < 2:
        return None

    def draw(ax: Axes) -> None:
        sizes = means.index.to_numpy(float)
        canvas.frame(ax, "Scaling", "ranks", "speed-up", whole_x=False)
        (ideal,) = ax.plot(sizes, sizes / sizes[0], color=GREY, linestyle="--", linewidth=1.2)
        (measured,) = ax.plot(sizes, means["speedup"], color=BLUE, linewidth=1.4)
        (dots,) = ax.plot(timed["world_size"], timed["speedup"], "o", color=BLUE)
        ax.set_xscale("log", base=2)
        ax.set_yscale("log", base=2)
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.4g}x"))
        ticks = sizes[:: -(-len(sizes) // _MAX_TICKS)]
        ax.set_xticks(ticks, [f"{size:,.0f}" for size in ticks])
        ax.minorticks_off()
        ax.margins(0.08, 0.15)
        for size, speedup, efficiency in means.loc[ticks[1:]].itertuples():
            below: dict[str, Any] = {"xytext": (0, -14), "textcoords": "offset points", "ha": "center"}
            ax.annotate(f"{efficiency:.0%}", (size, speedup), fontsize="small", **below, **LITERAL)
        canvas.legend(ax, [((measured, dots), "measured, with efficiency"), (ideal, "ideal")])

    return Panel(draw, "The steady rate of each size against that of the smallest.")
