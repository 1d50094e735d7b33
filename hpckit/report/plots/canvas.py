"""What all plots share: figures, colours, labels, axes, legends and SVG output."""

import io
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from hpckit.model.errors import HpckitError
from hpckit.model.secrets import hide_secrets
from hpckit.model.text import printable
from hpckit.model.units import format_number
from hpckit.tables.frames import Numbers

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
GREY = "#767676"
# For any text that holds a name, so that `$a$` is not typeset as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
PANEL_INCHES = (5.0, 3.3)
_SVG_INCHES = (4.3, 3.2)  # so that the labels can still be read on a phone
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "hpckit", "font.sans-serif": ["DejaVu Sans"]}
_THEME_COLOURS = {"#000000": "currentColor", BLUE: "var(--line)"}
_LOG_SCALE_RATIO = 50  # the ratio of the largest value to the smallest
_MAX_LABEL_LENGTH = 40
_CHARACTERS_PER_INCH = 16.5  # in a legend

LegendEntries = list[tuple[Any, str]]


@dataclass(frozen=True)
class Panel:
    """One plot that has not been drawn yet."""

    draw: Callable[[Axes], None]
    caption: str


class _NotebookFigure(Figure):
    """A figure that shows as a cell's last line, although pyplot does not know it."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        self.savefig(image := io.BytesIO(), format="png", dpi=192)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}


class _NotebookAxes(Axes):
    def _repr_png_(self) -> tuple[bytes, dict[str, int]] | None:
        return self.figure._repr_png_() if isinstance(self.figure, _NotebookFigure) else None


def draw_alone(panel: Panel, ax: Axes | None = None, inches: tuple[float, float] = (7.0, 4.0)) -> Axes:
    if ax is not None and not isinstance(ax, Axes):
        raise HpckitError(f"`ax` must be one matplotlib Axes, such as plt.gca(). Found a {type(ax).__name__}.")
    ax = ax or _NotebookFigure(figsize=inches, layout="constrained").add_subplot(axes_class=_NotebookAxes)
    panel.draw(ax)
    return ax


def draw_together(panels: Sequence[Panel], title: str, columns: int = 2) -> Figure:
    columns = min(len(panels), columns)
    rows = math.ceil(len(panels) / columns)
    figure = _NotebookFigure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.3), layout="constrained")
    figure.suptitle(label(title, 45 * columns), x=0.01, ha="left", fontweight="bold", **LITERAL)
    for number, panel in enumerate(panels, 1):
        panel.draw(figure.add_subplot(rows, columns, number))
    return figure


def label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Make text safe for a plot. A long name loses its middle, as names differ at either end."""
    text, half = hide_secrets(printable(text)), (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"


def labels(texts: Sequence[str], max_length: int = _MAX_LABEL_LENGTH) -> list[str]:
    """Apply `label` to each text. If two would then read alike, keep the part from where they start to differ."""
    short = [label(text, max_length) for text in texts]
    if len(set(short)) == len(set(texts)):
        return short
    whole = [label(text, sys.maxsize) for text in texts]
    for index, name in enumerate(original := list(short)):
        alike = {text for text, other in zip(whole, original, strict=True) if other == name}
        shared = sum(1 for _ in itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False)))
        if len(alike) > 1:
            start = max(shared - max_length // 4, 0)
            short[index] = f"…{whole[index][start : start + max_length - 2]}…"
    return short if len(set(short)) == len(set(whole)) else whole


class ShortNumbers(Formatter):
    """Formats ticks as `2,500`, `250k` or `2.5M`. All ticks of a linear axis share their suffix."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        is_linear = isinstance(self.axis, Axis) and self.axis.get_scale() == "linear"
        largest = max(map(abs, self.axis.get_view_interval())) if self.axis and is_linear else abs(x)
        for least, size, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (2e4, 1e3, "k")):
            if x and least <= largest < 1e12:
                return format_number(x / size, 7) + suffix
        return format_number(x, 6)


def label_axes(ax: Axes, title: str, x: str, y: str, integer_x: bool = True) -> None:
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold", **LITERAL)
    ax.set_xlabel(label(x), **LITERAL)
    ax.set_ylabel(label(y), **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color=GREY, alpha=0.25, linewidth=0.6)
    ax.set_axisbelow(True)
    if integer_x:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        ax.xaxis.set_major_formatter(ShortNumbers())
    ax.yaxis.set_major_formatter(ShortNumbers())


def choose_y_scale(ax: Axes, values: Numbers) -> None:
    """Use a logarithmic y axis where the end of a curve would otherwise lie flat at the bottom."""
    finite = values[np.isfinite(values)]
    if len(finite) > 1 and 0 < _LOG_SCALE_RATIO * finite.min() < finite.max():
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(numticks=7))
        ax.yaxis.set_major_formatter(ShortNumbers())
        ax.yaxis.set_minor_formatter(NullFormatter())
        ax.set_ylabel(f"{ax.get_ylabel()} (log scale)", **LITERAL)


def drawable(values: Numbers) -> Numbers:
    """Turn Inf into NaN, and clip the huge values of a diverging loss, which would overflow the axis."""
    return np.clip(np.where(np.isfinite(values), values, np.nan), -1e38, 1e38)


def mark_at_top(ax: Axes, x: Sequence[float] | Numbers, colour: Any = RED) -> Artist:
    """Draw crosses for points that have an x position but no value."""
    style: dict[str, Any] = {"linestyle": "", "marker": "x", "markersize": 6, "markeredgewidth": 1.5, "clip_on": False}
    return ax.plot(x, np.full(len(x), 0.97), transform=ax.get_xaxis_transform(), color=colour, **style)[0]


def legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Draw the legend below the plot, where it hides nothing."""
    if not entries:
        return
    names = labels([name for _, name in entries])
    below = ax.transAxes + ScaledTranslation(0, -32 / 72, ax.figure.dpi_scale_trans)
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "columnspacing": 1.2, "handlelength": 1.8}
    handles = [handle for handle, _ in entries]
    # The names are put in afterwards: matplotlib drops one that starts with an underscore.
    made = ax.legend(
        handles,
        ["-"] * len(names),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=_legend_columns(names, ax.bbox.width / ax.figure.dpi),
        **style,
    )
    for text, name in zip(made.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)


def _legend_columns(names: list[str], inches: float) -> int:
    """Return the number of columns that gives the fewest rows within that width."""
    widths = np.array([len(name) + 6 for name in names])  # a sample line is six characters wide
    for columns in range(len(names), 1, -1):
        if sum(map(max, np.array_split(widths, columns))) <= _CHARACTERS_PER_INCH * inches:
            rows = math.ceil(len(names) / columns)
            return math.ceil(len(names) / rows)
    return 1


def as_svg(panel: Panel, name: str) -> Markup:
    """Draw a panel as inline SVG in the colours of the page. `name` prefixes its ids, and must be unique."""
    # The report looks the same whatever the user's matplotlib style is.
    with matplotlib.style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # a browser has it
        figure = draw_alone(panel, inches=_SVG_INCHES).get_figure()
        assert isinstance(figure, Figure)
        figure.savefig(drawn := io.BytesIO(), format="svg", transparent=True, dpi=72)
    root = ElementTree.fromstring(drawn.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {
            key.rpartition("}")[2]: _inline_attribute(key, value, name) for key, value in element.attrib.items()
        }
        element[:] = [child for child in element if not child.tag.endswith(("}metadata", "}style"))]
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": panel.caption}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _inline_attribute(key: str, value: str, name: str) -> str:
    if key == "style":
        for fixed, themed in _THEME_COLOURS.items():
            value = value.replace(fixed, themed)
        return value
    if key == "id":
        return f"{name}-{value}"
    if key == "clip-path" or (key.endswith("href") and value.startswith("#")):
        return value.replace("#", f"#{name}-")
    return " ".join(value.split()) if key == "d" else value
