"""What all plots share: figures that show themselves, colours, labels and axes."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from hpckit.model.secrets import hide_secrets
from hpckit.model.text import printable
from hpckit.readers.frames import Numbers

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
GREY = "#767676"
# For any text that holds a name: `$a$` is no formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
PANEL_INCHES = (5.0, 3.3)
_LOG_FROM = 50  # the ratio of the largest value to the smallest
_LONGEST_LABEL = 40


@dataclass(frozen=True)
class Panel:
    """One plot, yet to be drawn. `says` tells a reader what its marks mean."""

    draw: Callable[[Axes], None]
    says: str


class _ShownFigure(Figure):
    """Shows as a cell's last line, which a figure that pyplot does not know otherwise would not."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        self.savefig(image := io.BytesIO(), format="png", dpi=192)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}


class _ShownAxes(Axes):
    def _repr_png_(self) -> tuple[bytes, dict[str, int]] | None:
        return self.figure._repr_png_() if isinstance(self.figure, _ShownFigure) else None


def draw_alone(panel: Panel, ax: Axes | None = None, inches: tuple[float, float] = (7.0, 4.0)) -> Axes:
    ax = ax or _ShownFigure(figsize=inches, layout="constrained").add_subplot(axes_class=_ShownAxes)
    panel.draw(ax)
    return ax


def draw_together(panels: Sequence[Panel], title: str, columns: int = 2) -> Figure:
    columns = min(len(panels), columns)
    rows = -(-len(panels) // columns)
    figure = _ShownFigure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.3), layout="constrained")
    figure.suptitle(label(title, 45 * columns), x=0.01, ha="left", fontweight="bold", **LITERAL)
    for number, panel in enumerate(panels, 1):
        panel.draw(figure.add_subplot(rows, columns, number))
    return figure


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Names differ at either end, so a long one loses its middle."""
    text, half = hide_secrets(printable(text)), (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


class ShortNumbers(Formatter):
    """`2,500`, `250k` and `2.5M`. Evenly spaced ticks share their suffix."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        evenly = isinstance(self.axis, Axis) and self.axis.get_scale() == "linear"
        largest = max(map(abs, self.axis.get_view_interval())) if self.axis and evenly else abs(x)
        for least, size, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (2e4, 1e3, "k")):
            if x and least <= largest < 1e12:
                return f"{x / size:.7g}{suffix}"
        return f"{x:,.6g}"


def frame(ax: Axes, title: str, x: str, y: str, whole_x: bool = True) -> None:
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", **LITERAL)
    ax.set_xlabel(label(x), **LITERAL)
    ax.set_ylabel(label(y), **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color=GREY, alpha=0.25, linewidth=0.6)
    ax.set_axisbelow(True)
    if whole_x:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        ax.xaxis.set_major_formatter(ShortNumbers())
    ax.yaxis.set_major_formatter(ShortNumbers())


def spans_decades(values: Numbers) -> bool:
    finite = values[np.isfinite(values)]
    return len(finite) > 1 and 0 < _LOG_FROM * finite.min() < finite.max()


def scale_for(ax: Axes, values: Numbers) -> None:
    """Logarithmic where the end of a curve would otherwise lie flat on the axis."""
    if spans_decades(values):
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(numticks=7))
        ax.yaxis.set_major_formatter(ShortNumbers())
        ax.yaxis.set_minor_formatter(NullFormatter())
        ax.set_ylabel(f"{ax.get_ylabel()} (log scale)", **LITERAL)


def drawable(values: Numbers) -> Numbers:
    """A loss on its way to infinity would overflow the axis."""
    return np.clip(np.where(np.isfinite(values), values, np.nan), -1e38, 1e38)


def mark_at_top(ax: Axes, x: Sequence[float] | Numbers, colour: Any = RED) -> Artist:
    """For what has a place on the x axis, but no value."""
    style: dict[str, Any] = {"linestyle": "", "marker": "x", "markersize": 6, "markeredgewidth": 1.5, "clip_on": False}
    return ax.plot(x, np.full(len(x), 0.97), transform=ax.get_xaxis_transform(), color=colour, **style)[0]


def legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Below the plot, where it hides nothing."""
    if not entries:
        return
    names = [label(name) for _, name in entries]
    room = 16.5 * ax.bbox.width / ax.figure.dpi  # in characters, of which a sample line takes six
    widths = np.array([len(name) + 6 for name in names])
    fitting = (count for count in range(len(names), 0, -1) if sum(map(max, np.array_split(widths, count))) <= room)
    columns = -(-len(names) // -(-len(names) // next(fitting, 1)))  # no more than so many rows need
    below = ax.transAxes + _points_down(ax, 32)
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "columnspacing": 1.2, "handlelength": 1.8}
    handles = [handle for handle, _ in entries]
    # The names are put in afterwards: matplotlib drops one that starts with an underscore.
    made = ax.legend(
        handles,
        ["-"] * len(names),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=columns,
        **style,
    )
    for text, name in zip(made.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)


def _points_down(ax: Axes, points: float) -> ScaledTranslation:
    return ScaledTranslation(0, -points / 72, ax.figure.dpi_scale_trans)
