"""A heat map of step time by rank. A row that stands for many ranks shows the slowest, so that one of 4,096 is seen."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from hpckit.checks import straggler
from hpckit.checks.runner import run_checks
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.report.downsampling import bin_starts
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import LITERAL, RED, Panel
from hpckit.tables.frames import Numbers
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData
from hpckit.tables.steps import step_numbers

_MAX_ROWS = 48
_MAX_COLUMNS = 60
_MIN_STEPS_PER_CELL = 5
_MAX_LABELS = 8
_MAX_HOST_LENGTH = 14


@dataclass(frozen=True)
class _RankTimes:
    seconds: pd.DataFrame  # a row for each step of the latest attempt, and a column for each rank, node by node
    ranks: list[int]
    hosts: list[str]
    is_compute_time: bool  # without the waits for other ranks, which make all steps equally long


def ranks(data: RunData) -> Panel | None:
    """Plot the time of each rank by step. Returns None unless several ranks were timed."""
    times = _printed_times(data) if data.logs else _probed_times(data)
    if times is None:
        return None
    caption = "Each rank's time for a step" + (", less its waits for the others" if times.is_compute_time else "")
    caption += "; darker is slower."
    if len(times.ranks) > _MAX_ROWS:
        caption += " A row shows the slowest of its ranks."
    return Panel(lambda ax: _draw(ax, times, data), caption)


def _probed_times(data: RunData) -> _RankTimes | None:
    by_host: dict[str, list[Process]] = {}
    for rank in sorted((rank for rank in data.ranks if rank.trained), key=lambda rank: rank.rank or 0):
        by_host.setdefault(rank.host, []).append(rank)
    processes = [rank for on_host in by_host.values() for rank in on_host]
    if len(processes) < 2:
        return None
    waits_are_timed = all(rank.last(ev.ProcessGroup) for rank in processes)  # only those in torch.distributed are
    for name in ("own_time_s", "step_time_s") if waits_are_timed else ("step_time_s",):
        seconds = data.probed(processes, name).dropna(how="all")
        if len(seconds):
            shifts = data.curve["_shift"][data.curve["_attempt"] == processes[0].attempt]
            seconds.index += int(shifts.iloc[0]) if len(shifts) else 0
            numbers, hosts = [rank.rank or 0 for rank in processes], [rank.host for rank in processes]
            return _RankTimes(seconds, numbers, hosts, is_compute_time=name == "own_time_s")
    return None


def _printed_times(data: RunData) -> _RankTimes | None:
    rows = data.printed_training
    rows = rows[rows["attempt"] == rows["attempt"].max()]
    rows = rows[rows["rank"].notna() & np.isfinite(column(rows, "step_time_s"))]
    if rows["rank"].nunique() < 2:
        return None
    seconds = rows["step_time_s"].groupby([step_numbers(rows)[0], rows["rank"].astype(int)]).mean().unstack()
    known = data.rank_table.dropna(subset=["rank", "host"])
    host_of = dict(zip(known["rank"], known["host"], strict=True))
    numbers = list(map(int, seconds.columns))
    return _RankTimes(seconds, numbers, [host_of.get(rank, "") for rank in numbers], is_compute_time=False)


def _draw(ax: Axes, times: _RankTimes, data: RunData) -> None:
    seconds, count = times.seconds, len(times.ranks)
    medians = _binned_medians(seconds)
    factor, time_unit = (1, "s") if np.nanmedian(medians) >= 1 else (1000, "ms")
    typical = float(np.nanmedian(medians)) * factor
    cells = np.fmax.reduceat(medians, bin_starts(count, _MAX_ROWS)) * factor
    # The upper quartile of each row, so that a single slow cell does not set the scale.
    top = max(2.5 * typical, 1.05 * float(pd.DataFrame(cells).quantile(0.75, axis=1).max())) or 1.0
    extent = (seconds.index[0] - 0.5, seconds.index[-1] + 0.5, count, 0)
    image = ax.imshow(
        cells, _colour_map(typical / top), vmin=0, vmax=top, aspect="auto", interpolation="none", extent=extent
    )
    canvas.label_axes(ax, "Compute time by rank" if times.is_compute_time else "Step time by rank", data.step_unit, "")
    ax.grid(visible=False, axis="y")
    clipped = "max" if np.nanmax(cells) > top else "neither"
    bar = ax.figure.colorbar(image, ax=ax, pad=0.02, extend=clipped, format=canvas.ShortNumbers())
    bar.set_label(time_unit)
    bar.outline.set_visible(False)
    _label_rows(ax, times)
    _mark_stragglers(ax, times, data)


def _binned_medians(seconds: pd.DataFrame) -> Numbers:
    """Return each rank's median in bins of equally many steps. Late in a run, only some steps are timed."""
    offsets = np.asarray(seconds.index - seconds.index[0], int)
    span = int(offsets[-1]) + 1
    min_width = max(_MIN_STEPS_PER_CELL, min(2 * np.diff(offsets).max(initial=1), span // 10))
    count = min(max(span // min_width, 1), _MAX_COLUMNS)
    medians = seconds.groupby(offsets * count // span).median()
    return np.asarray(medians.reindex(range(count), method="ffill"), float).T


def _colour_map(typical: float) -> LinearSegmentedColormap:
    """Use pale blue up to a little above `typical`, a fraction of the scale, and then orange to dark red."""
    pale_until = min(max(1.15 * typical, 0.01), 0.5)
    orange_at = pale_until + (1 - pale_until) * 0.35
    stops = [(0, "#f1f6fa"), (pale_until, "#c9dcea"), (orange_at, "#f0a04b"), (1, "#7a1010")]
    return LinearSegmentedColormap.from_list("slowness", stops)


def _label_rows(ax: Axes, times: _RankTimes) -> None:
    """Label every rank of a few, and else the first ranks of some nodes."""
    count, hosts = len(times.ranks), times.hosts
    node_starts = [row for row in range(count) if row == 0 or hosts[row] != hosts[row - 1]]
    rows = list(range(count)) if count <= _MAX_LABELS or len(node_starts) == 1 else node_starts
    rows = rows[:: math.ceil(len(rows) / _MAX_LABELS)]
    prefixes = {row: f"{canvas.label(hosts[row], _MAX_HOST_LENGTH)} · " for row in rows if hosts[row]}
    labels = [f"{prefixes.get(row, '')}{times.ranks[row]}" for row in rows]
    ax.set_yticks([row + 0.5 for row in rows], labels, **LITERAL)
    ax.tick_params(axis="y", labelsize="small")
    ax.set_ylabel("host · rank" if prefixes else "rank")
    if len(node_starts) <= 2 * _MAX_LABELS:
        for row in node_starts[1:]:
            ax.axhline(row, color="white", linewidth=1.5)


def _mark_stragglers(ax: Axes, times: _RankTimes, data: RunData) -> None:
    """Mark only the ranks that the check names, so that the plot agrees with the verdict."""
    findings = run_checks(data, only=[straggler.ID])
    slow = {rank for finding in findings if finding.status == "warn" for rank in finding.ranks}
    rows = [row for row, rank in enumerate(times.ranks) if rank in slow]
    if not rows:
        return
    y = [row + 0.5 for row in rows[:: len(rows) // _MAX_ROWS + 1]]
    style: dict[str, Any] = {"linestyle": "", "marker": ">", "markersize": 8, "color": RED, "markeredgecolor": "white"}
    (marks,) = ax.plot(
        [0.015] * len(y), y, transform=ax.get_yaxis_transform(), clip_on=False, scalex=False, scaley=False, **style
    )
    hosts = list(dict.fromkeys(times.hosts[row] for row in rows))
    where = canvas.label(hosts[0], _MAX_HOST_LENGTH) if len(hosts) == 1 else f"{len(hosts)} nodes"
    canvas.legend(ax, [(marks, f"slow: {name_ranks(slow)} on {where}")])
