"""The plot of a comparison."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hpckit.comparison.alignment import Aligned
from hpckit.comparison.curves import Curves
from hpckit.readers.frames import Numbers
from hpckit.report.plots import canvas
from hpckit.report.plots.canvas import BLUE, ORANGE, RED, Panel
from hpckit.report.thinning import extremes

_STYLES: tuple[dict[str, Any], ...] = ({"color": BLUE}, {"color": ORANGE, "linestyle": "--"})


def comparison(curves: Curves, names: tuple[str, str]) -> Panel | None:
    if (aligned := curves.aligned) is None:
        return None
    says = "The means of both losses in each window, and the band that B's must stay in."
    return Panel(lambda ax: _draw(ax, curves, aligned, names), says)


def _draw(ax: Axes, curves: Curves, aligned: Aligned, names: tuple[str, str]) -> None:
    axis, places, shared = _x_axis(aligned)
    canvas.frame(ax, f"The curves are {curves.likeness}" if curves.likeness != "unknown" else "Loss", axis, "loss")
    if axis == "epoch":
        ax.locator_params("x", integer=False)
    band, losses = curves.band, [canvas.drawable(trace.loss) for trace in aligned.traces[:2]]
    faint: dict[str, Any] = {"alpha": 0.35, "linewidth": 0.7, "linestyle": "-"} if band else {}
    lines = [ax.plot(*extremes(places[run], losses[run]), **(_STYLES[run] | faint))[0] for run in (0, 1)]
    more: list[tuple[Any, str]] = []
    if band:
        middles = np.add.reduceat(shared, band.starts) / band.sizes
        means = [canvas.drawable(band.a), canvas.drawable(band.b)]
        lines = [ax.plot(middles, means[run], linewidth=1.8, zorder=3, **_STYLES[run])[0] for run in (0, 1)]
        low, high = canvas.drawable(band.low), canvas.drawable(band.high)
        more.append((ax.fill_between(middles, low, high, color=BLUE, alpha=0.18, linewidth=0), "tolerance"))
    if len(broken := np.concatenate([places[run][np.isnan(losses[run])][:1] for run in (0, 1)])):
        more.append((canvas.mark_at_top(ax, broken), "first NaN or inf"))
    if curves.likeness == "different" and (step := curves.first_difference) is not None:
        at = np.interp(step, aligned.traces[0].step, places[0])
        line = ax.axvline(float(at), color=RED, linestyle=":", linewidth=1.5)
        more.append((line, f"they part at {aligned.traces[0].unit} {step:,}"))
    canvas.scale_for(ax, np.concatenate(losses))
    canvas.legend(ax, [*((lines[run], f"{'AB'[run]}: {canvas.label(names[run], 37)}") for run in (0, 1)), *more])


def _x_axis(aligned: Aligned) -> tuple[str, list[Numbers], Numbers]:
    """Its name, and where each run's reports and the shared ones lie. Steps, if they mean the same in both."""
    a, b = aligned.traces[:2]
    if a.unit == b.unit and len(aligned.positions):
        steps = aligned.of_run(0, a.step)
        if np.allclose(steps, aligned.of_run(1, b.step), rtol=0, atol=0.5):
            return a.unit, [a.step, b.step], steps
    return aligned.axis.replace("samples", "samples seen"), [aligned.place(0), aligned.place(1)], aligned.positions
