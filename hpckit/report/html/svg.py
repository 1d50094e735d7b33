"""Renders a plot as inline SVG, whose labels stay text and whose colours follow the page's theme."""

import io
import warnings
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

from hpckit.report.plots.canvas import BLUE, Panel, draw_alone

_INCHES = (4.3, 3.2)  # so that the labels can still be read on a phone
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "hpckit", "font.sans-serif": ["DejaVu Sans"]}
_THEME_COLOURS = {"#000000": "currentColor", BLUE: "var(--line)"}


def as_svg(panel: Panel, name: str) -> Markup:
    """Draw a panel. `name` prefixes its ids, and must be unique in the page."""
    # The report looks the same whatever the user's matplotlib style is.
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # a browser has it
        figure = draw_alone(panel, inches=_INCHES).get_figure()
        assert isinstance(figure, Figure)
        figure.savefig(drawn := io.BytesIO(), format="svg", transparent=True, dpi=72)
    root = ElementTree.fromstring(drawn.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: _adapted(key, value, name) for key, value in element.attrib.items()}
        element[:] = [child for child in element if not child.tag.endswith(("}metadata", "}style"))]
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": panel.caption}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _adapted(key: str, value: str, name: str) -> str:
    """Rewrite one attribute for use inside a page."""
    if key == "style":
        for fixed, themed in _THEME_COLOURS.items():
            value = value.replace(fixed, themed)
        return value
    if key == "id":
        return f"{name}-{value}"
    if key == "clip-path" or (key.endswith("href") and value.startswith("#")):
        return value.replace("#", f"#{name}-")
    return " ".join(value.split()) if key == "d" else value
