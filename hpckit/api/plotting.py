"""`hpckit.plot`, which `Run.plot` calls too."""

from typing import TYPE_CHECKING

from hpckit.api.choosing import Choice, chosen, subjects_of
from hpckit.api.run import Run
from hpckit.model.errors import HpckitError
from hpckit.model.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot(
    runs: Choice, kind: str | None = None, *, by: str | None = None, metric: str = "loss", ax: "Axes | None" = None
) -> "Figure | Axes":
    """Draw a run, a sweep, a list or folder of runs, or rows of `hpckit.runs()`.

    Without `kind` or `ax` this gives a figure of all that there is to draw. Otherwise it gives the axes of one plot:
    `loss` (the default); `validation`, `throughput` or `ranks` for one run; `sweep` or `scaling` for several.
    `by` is the parameter that tells several runs apart, and `metric` the final value that `sweep` shows.

    A new figure shows as a cell's last line, and pyplot does not know of it. For a window, pass `ax=plt.gca()`.
    """
    from hpckit.report.plots.canvas import draw_alone, draw_together
    from hpckit.report.plots.choice import Plots

    found = chosen(runs)
    if not found:
        raise HpckitError("no run was chosen, so there is nothing to draw. Check the filter that made the table.")
    plots = Plots(subjects_of(found), by, metric)
    if kind is None and ax is None:
        title = runs.name if isinstance(runs, Run) else found[0].name if len(found) == 1 else counted(len(found), "run")
        return draw_together(plots.usual() or [plots.named("loss")], title)
    return draw_alone(plots.named(kind or "loss"), ax)
