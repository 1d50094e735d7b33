"""The kinds of plot, and the choice of those that suit the given runs."""

from collections.abc import Callable, Sequence
from functools import cached_property

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpckit.comparison.scaling import study
from hpckit.model.errors import HpckitError, suggest
from hpckit.model.finding import Finding
from hpckit.report.plots import many_runs, one_run, rank_map
from hpckit.report.plots.canvas import Panel, draw_alone, draw_together
from hpckit.report.summary import RunSource, summarize_all, varied_settings
from hpckit.tables.run_data import RunData

_ONE_RUN_PLOTS: dict[str, Callable[[RunData], Panel | None]] = {
    "loss": one_run.loss,
    "validation": one_run.validation,
    "throughput": one_run.throughput,
    "ranks": rank_map.ranks,
}
_REQUIREMENTS = {
    "loss": "a training loss",
    "validation": 'an accuracy on held-out data, as from hpckit.log(split="val", accuracy=...)',
    "throughput": "timed training steps",
    "ranks": "the step times of two ranks or more",
    "sweep": "runs that differ in a parameter, and have a final value",
    "scaling": "runs of two sizes or more that have a throughput in samples/s",
}
_SIZE_SETTINGS = {"world_size", "nodes", "global_batch"}


def plot(
    sources: Sequence[RunSource], title: str, kind: str | None, by: str | None, metric: str, ax: Axes | None
) -> Figure | Axes:
    """Draw one kind of plot; or, without `kind` and `ax`, a figure of all that have data. See `hpckit.plot`."""
    if kind is not None and kind not in _REQUIREMENTS:
        raise HpckitError(f"there is no plot '{kind}'. {suggest(str(kind), _REQUIREMENTS)}")
    if kind in _ONE_RUN_PLOTS and kind != "loss" and len(sources) > 1:
        raise HpckitError(f"the '{kind}' plot shows one run, but {len(sources):,} were given. Choose one.")
    wants_all, kind = kind is None and ax is None, kind or "loss"
    if len(sources) == 1 and kind in _ONE_RUN_PLOTS:
        data = sources[0].read_for_plots()
        panels = panels_of_run(data) if wants_all else _present([_ONE_RUN_PLOTS[kind](data)])
    else:
        group = RunGroup(sources, by, metric)
        panels = group.panels() if wants_all else _present([group.panel(kind)])
    if not panels:
        raise HpckitError(f"the '{kind}' plot needs {_REQUIREMENTS[kind]}. check() says what was recorded.")
    return draw_together(panels, title) if wants_all else draw_alone(panels[0], ax)


def panels_of_run(data: RunData) -> list[Panel]:
    """Return all plots of one run that have data."""
    return _present([make(data) for make in _ONE_RUN_PLOTS.values()])


class RunGroup:
    """Several runs that are plotted together."""

    def __init__(self, sources: Sequence[RunSource], by: str | None = None, metric: str = "loss") -> None:
        self._sources, self._by, self._metric = sources, by, metric
        self.runs = summarize_all(sources)

    @property
    def is_scaling_study(self) -> bool:
        """Whether these are runs of one job that differ only in size."""
        varied = set(varied_settings(self.runs))
        job_names = {run.plan.name for run in self.runs if run.plan}
        return "world_size" in varied and varied <= _SIZE_SETTINGS and len(job_names) == 1

    @cached_property
    def scaling(self) -> tuple[pd.DataFrame, list[Finding]] | None:
        """The table and findings of the scaling study; None unless the runs have several sizes."""
        if len({run.plan.world_size for run in self.runs if run.plan}) < 2:
            return None
        return study([source.read(True) for source, run in zip(self._sources, self.runs, strict=True) if run.plan])

    def panels(self) -> list[Panel]:
        """Return all plots of the group that have data."""
        if self.is_scaling_study and self._by is None:
            return _present([self.panel("loss"), self.panel("scaling")])
        held_out = [name for name in ("val.accuracy", "val.loss") if any(name in run.final for run in self.runs)]
        metrics = dict.fromkeys([self._metric, *held_out[:1]])
        return _present([self.panel("loss"), *(many_runs.sweep(self.runs, self._by, metric) for metric in metrics)])

    def panel(self, kind: str) -> Panel | None:
        if kind == "scaling":
            return many_runs.scaling(self.scaling[0]) if self.scaling else None
        if kind == "sweep":
            return many_runs.sweep(self.runs, self._by, self._metric)
        return many_runs.losses(self.runs, self._by)


def _present(panels: list[Panel | None]) -> list[Panel]:
    return [panel for panel in panels if panel]
