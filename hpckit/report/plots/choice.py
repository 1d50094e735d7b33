"""Which plots there are, and which of them suit the jobs at hand."""

from collections.abc import Callable, Sequence
from functools import cached_property

import pandas as pd

from hpckit.comparison.scaling import study
from hpckit.model.errors import HpckitError, suggest
from hpckit.report.check_result import CheckResult
from hpckit.report.digests import Digest, digests_of, varied
from hpckit.report.plots import many_runs, one_run, rank_map
from hpckit.report.plots.canvas import Panel
from hpckit.report.subject import Subject

_OF_ONE: dict[str, Callable[[Subject], Panel | None]] = {
    "loss": one_run.loss,
    "validation": one_run.validation,
    "throughput": one_run.throughput,
    "ranks": rank_map.ranks,
}
_NEEDS = {
    "loss": "a training loss",
    "validation": 'an accuracy on held-out data, as from hpckit.log(split="val", accuracy=...)',
    "throughput": "timed training steps",
    "ranks": "the step times of two ranks or more",
    "sweep": "runs that differ in a parameter, and have a final value",
    "scaling": "runs of two sizes or more that have a rate in samples a second",
}
_SIZES = {"world_size", "nodes", "global_batch"}


class Plots:
    """Of one job or several."""

    def __init__(self, subjects: Sequence[Subject], by: str | None = None, metric: str = "loss") -> None:
        self._subjects, self._by, self._metric = subjects, by, metric

    @cached_property
    def digests(self) -> list[Digest]:
        return digests_of(self._subjects)

    @cached_property
    def study(self) -> tuple[pd.DataFrame, CheckResult] | None:
        observed = [each for subject in self._subjects if (each := subject.afresh().observed) and each.plan]
        if len({each.plan.world_size for each in observed if each.plan}) < 2:
            return None
        table, findings = study(observed)
        return table, CheckResult(findings)

    @property
    def is_study(self) -> bool:
        """Whether these are runs of one job that differ in size alone."""
        keys = set(varied(self.digests))
        jobs = {each.plan.name for subject in self._subjects if (each := subject.afresh().observed) and each.plan}
        return "world_size" in keys and keys <= _SIZES and len(jobs) == 1

    def usual(self) -> list[Panel]:
        """All that have something to show."""
        if len(self._subjects) == 1:
            return [panel for make in _OF_ONE.values() if (panel := make(self._subjects[0]))]
        if self.is_study and self._by is None:
            return [panel for kind in ("loss", "scaling") if (panel := self._make(kind))]
        held_out = [name for name in ("val.accuracy", "val.loss") if any(name in each.final for each in self.digests)]
        metrics = dict.fromkeys([self._metric, *held_out[:1]])
        panels = [self._make("loss"), *(many_runs.sweep(self.digests, self._by, metric) for metric in metrics)]
        return [panel for panel in panels if panel]

    def named(self, kind: str) -> Panel:
        if kind not in _NEEDS:
            raise HpckitError(f"there is no plot '{kind}'. {suggest(str(kind), _NEEDS)}")
        if kind in _OF_ONE.keys() - {"loss"} and len(self._subjects) > 1:
            raise HpckitError(f"the '{kind}' plot is of one run, and these are {len(self._subjects):,}. Choose one.")
        if (panel := self._make(kind)) is None:
            raise HpckitError(f"the '{kind}' plot needs {_NEEDS[kind]}. check() says what was recorded.")
        return panel

    def _make(self, kind: str) -> Panel | None:
        if kind == "scaling":
            return many_runs.scaling(self.study[0]) if self.study else None
        if kind == "sweep":
            return many_runs.sweep(self.digests, self._by, self._metric)
        return (
            _OF_ONE[kind](self._subjects[0]) if len(self._subjects) == 1 else many_runs.losses(self.digests, self._by)
        )
