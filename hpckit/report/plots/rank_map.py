"""Step time by rank and host. A row that stands for many ranks shows the slowest, so that one of 4,096 is seen."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from hpckit.checks import straggler
from hpckit.model.text import name_ranks
from hpckit.readers.frames import Numbers
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import LITERAL, RED, Panel
from hpckit.report.plots.rank_times import RankTimes
from hpckit.report.subject import Subject
from hpckit.report.thinning import stretch_starts

_MAX_ROWS = 48
_MAX_COLUMNS = 60
_MIN_STEPS = 5  # of which a cell is the median
_MAX_LABELS = 8
_LONGEST_HOST = 14


def ranks(subject: Subject) -> Panel | None:
    if (times := subject.times) is None:
        return None
    says = "Each rank's time for a step" + (", less its waits for the others" if times.own else "")
    rows = " A row shows the slowest of its ranks." if len(times.ranks) > _MAX_ROWS else ""

    def draw(ax: Axes) -> None:
        alarms = [each for each in subject.result.findings if each.id == straggler.ID and each.status == "warn"]
        _draw(ax, times, subject.unit, {rank for finding in alarms for rank in finding.ranks})

    return Panel(draw, f"{says}; darker is slower.{rows}")


def _draw(ax: Axes, times: RankTimes, unit: str, slow: set[int]) -> None:
    seconds, count = times.seconds, len(times.ranks)
    by_stretch = _by_stretch(seconds)
    usual = float(np.nanmedian(by_stretch))
    factor, time_unit = (1, "s") if usual >= 1 else (1000, "ms")
    first_ranks = stretch_starts(count, _MAX_ROWS)
    cells = np.fmax.reduceat(by_stretch, first_ranks) * factor
    # A single slow stretch does not set the scale.
    top = max(2.5 * usual * factor, 1.05 * float(pd.DataFrame(cells).quantile(0.75, axis=1).max())) or 1.0
    extent = (seconds.index[0] - 0.5, seconds.index[-1] + 0.5, count, 0)
    image = ax.imshow(
        cells, _colours(usual * factor / top), vmin=0, vmax=top, aspect="auto", interpolation="none", extent=extent
    )
    canvas.frame(ax, "Own time in a step, by rank" if times.own else "Step time, by rank", unit, "")
    ax.grid(visible=False, axis="y")
    clipped = "max" if np.nanmax(cells) > top else "neither"
    bar = ax.figure.colorbar(image, ax=ax, pad=0.02, extend=clipped, format=canvas.ShortNumbers())
    bar.set_label(time_unit)
    bar.outline.set_visible(False)
    _label_rows(ax, times)
    _mark_stragglers(ax, times, slow)


def _by_stretch(seconds: pd.DataFrame) -> Numbers:
    """Each rank's median in stretches of equally many steps, of which later ones may have few that were timed."""
    since = np.asarray(seconds.index - seconds.index[0], int)
    span = int(since[-1]) + 1
    shortest = max(_MIN_STEPS, min(2 * np.diff(since).max(initial=1), span // 10))
    count = min(max(span // shortest, 1), _MAX_COLUMNS)
    medians = seconds.groupby(since * count // span).median()
    return np.asarray(medians.reindex(range(count), method="ffill"), float).T


def _colours(usual: float) -> LinearSegmentedColormap:
    """Cool and pale up to a little above the usual time, which lies at that share of the scale; then ever darker."""
    calm = min(max(1.15 * usual, 0.01), 0.5)
    stops = [(0, "#f1f6fa"), (calm, "#c9dcea"), (calm + (1 - calm) * 0.35, "#f0a04b"), (1, "#7a1010")]
    return LinearSegmentedColormap.from_list("slowness", stops)


def _label_rows(ax: Axes, times: RankTimes) -> None:
    """Every rank of a few; else the first ranks of some hosts."""
    count, hosts = len(times.ranks), times.hosts
    host_starts = [row for row in range(count) if row == 0 or hosts[row] != hosts[row - 1]]
    rows = list(range(count)) if count <= _MAX_LABELS or len(host_starts) == 1 else host_starts
    rows = rows[:: -(-len(rows) // _MAX_LABELS)]
    on = {row: f"{canvas.label(hosts[row], _LONGEST_HOST)} · " for row in rows if hosts[row]}
    ax.set_yticks([row + 0.5 for row in rows], [f"{on.get(row, '')}{times.ranks[row]}" for row in rows], **LITERAL)
    ax.tick_params(axis="y", labelsize="small")
    ax.set_ylabel("host · rank" if on else "rank")
    for row in host_starts[1:] if len(host_starts) <= 2 * _MAX_LABELS else ():
        ax.axhline(row, color="white", linewidth=1.5)


def _mark_stragglers(ax: Axes, times: RankTimes, slow: set[int]) -> None:
    """Only those that the check names, so that plot and verdict agree."""
    rows = [row for row, rank in enumerate(times.ranks) if rank in slow]
    if not rows:
        return
    at = [row + 0.5 for row in rows[:: len(rows) // _MAX_ROWS + 1]]
    style: dict[str, Any] = {"linestyle": "", "marker": ">", "markersize": 8, "color": RED, "markeredgecolor": "white"}
    (marks,) = ax.plot(
        [0.015] * len(at), at, transform=ax.get_yaxis_transform(), clip_on=False, scalex=False, scaley=False, **style
    )
    hosts = list(dict.fromkeys(times.hosts[row] for row in rows))
    where = canvas.label(hosts[0], _LONGEST_HOST) if len(hosts) == 1 else f"{len(hosts)} hosts"
    canvas.legend(ax, [(marks, f"slow: {name_ranks(slow)} on {where}")])
