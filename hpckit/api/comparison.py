"""Two runs, side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpckit.api.loading import Reference, load
from hpckit.api.logged_run import LoggedRun
from hpckit.api.run import Run
from hpckit.api.sweep import Sweep
from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.showing import render_html
from hpckit.model.text import printable
from hpckit.report.check_result import CheckResult
from hpckit.store.lookup import listed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from hpckit.comparison.side import Side

Comparable = Reference | Sequence[Reference]
_WINDOW_COLUMNS = ("position", "step", "a", "b", "low", "high")


class Comparison:
    """What `hpckit.compare` found. docs/compare.md gives the method."""

    def __init__(self, a: Run, b: Run, repeats: Sequence[Run]) -> None:
        from hpckit.comparison import compare_sides

        self.names = a.name, b.name
        self._sides = _side(a), _side(b)
        self._curves, findings = compare_sides(*self._sides, [_side(repeat) for repeat in repeats])
        self._result = CheckResult(findings, self._sides[0].secrets | self._sides[1].secrets)

    def __repr__(self) -> str:
        return f"<hpckit.Comparison {self.names[0]} and {self.names[1]}: {self.curves}>"

    def __str__(self) -> str:
        return "\n".join([printable("A is {}, B is {}".format(*self.names)), self._outcome(), repr(self._result)])

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        page = render_html("html/comparison.html.j2", comparison=self, outcome=self._outcome())
        return {"text/plain": str(self), "text/html": page}

    def _outcome(self) -> str:
        parted = self.curves == "different" and self.first_difference is not None and self._curves.aligned
        return f"curves: {self.curves}" + (f" from {parted.traces[0].unit} {self.first_difference:,}" if parted else "")

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Both curves, the band that B must stay in, and where they part."""
        from hpckit.report.plots.canvas import draw_alone
        from hpckit.report.plots.two_runs import comparison

        if (panel := comparison(self._curves, self.names)) is None:
            raise HpckitError(
                f"there are no two curves to draw: {self._curves.reason}. To mend it, {self._curves.fix}."
            )
        return draw_alone(panel, ax)

    @property
    def curves(self) -> str:
        """`identical`, `equivalent`, `different`, or `unknown`."""
        return self._curves.likeness

    @property
    def first_difference(self) -> int | None:
        """The step of A at which the curves part; of equivalent ones, the first that differs by more than rounding."""
        return self._curves.first_difference

    @property
    def findings(self) -> list[Finding]:
        """The curves, then what differed with the likeliest cause first, then the throughput."""
        return self._result.findings

    @property
    def verdict(self) -> FindingStatus:
        return self._result.verdict

    @property
    def axis(self) -> str | None:
        """What the curves were aligned on: `samples`, `step`, `epoch` or `report`."""
        return self._curves.aligned.axis if self._curves.aligned else None

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each window of reports: its middle on the axis and as A's step, both losses, and B's band."""
        import numpy as np
        import pandas as pd

        aligned, band = self._curves.aligned, self._curves.band
        values: Sequence[Any] = [[]] * len(_WINDOW_COLUMNS)
        if aligned and band:
            middles = np.add.reduceat(aligned.positions, band.starts) / band.sizes
            values = (middles, list(map(aligned.step_at, middles)), band.a, band.b, band.low, band.high)
        return pd.DataFrame(dict(zip(_WINDOW_COLUMNS, values, strict=True)), dtype=float).astype({"step": "Int64"})

    @property
    def throughput(self) -> "pd.DataFrame":
        """One row for each rank, with its median samples a second in `a` and in `b`."""
        import pandas as pd

        rates = pd.DataFrame({"a": self._sides[0].rank_rates, "b": self._sides[1].rank_rates}, dtype=float)
        return rates.sort_index().rename_axis("rank").reset_index().astype({"rank": "Int64"})

    def to_dict(self) -> dict[str, Any]:
        from hpckit.comparison.throughput import job_rate, rank_rate

        rates = {
            name: {
                "global_samples_per_s": job_rate(side),
                "samples_per_s": rank_rate(side),
                "ranks": {str(rank): rate for rank, rate in side.rank_rates.items()},
            }
            for name, side in zip("ab", self._sides, strict=True)
        }
        outcome = {"curves": self.curves, "first_difference": self.first_difference}
        about = {"axis": self.axis, "a": self.names[0], "b": self.names[1], "throughput": rates}
        return {**self._result.to_dict(), **outcome, **about}


def compare(a: Comparable, b: Comparable, repeats: Sequence[Comparable] = ()) -> Comparison:
    """Whether B is the same experiment as A. Each is a run, or whatever `load` takes, such as anyone's logs.

    `repeats` are more runs of A with other seeds, or sweeps of them. The tolerance then comes from their spread.
    """
    return Comparison(_one(a), _one(b), [point for each in listed(repeats) for point in _opened(each).points])


def _opened(reference: Comparable) -> Run:
    return reference if isinstance(reference, Run) else load(reference)


def _one(reference: Comparable) -> Run:
    run = _opened(reference)
    if isinstance(run, Sweep):
        raise HpckitError(f"{run.name} is a sweep. Compare one of its points, such as {run.points[0].path}.")
    return run


def _side(run: Run) -> "Side":
    from hpckit.comparison.side import Side
    from hpckit.comparison.traces import FOR_TRACES

    if isinstance(run, LoggedRun):
        return Side.of(run._read(run._files(), FOR_TRACES))
    return Side.of(run._observe(sampled=True))
