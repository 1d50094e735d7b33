"""`hpckit.compare`: whether two runs, or two sweeps, are the same experiment."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hpckit.api.handle import JobHandle, list_names, refresh_all, with_distinct_names
from hpckit.api.references import references_in
from hpckit.api.rows import results_of
from hpckit.api.selection import Reference, Selection, select
from hpckit.api.sweep_comparison import SweepComparison
from hpckit.model.errors import HpckitError, warn
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.one_pass import one_pass
from hpckit.model.text import counted
from hpckit.report.check_result import CheckResult
from hpckit.report.html import notebook
from hpckit.report.isolation import gathered_warnings, isolated

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from hpckit.comparison.repeats import Configuration, RunResult
    from hpckit.comparison.two_runs import ComparedRuns
    from hpckit.tables.run_data import RunData

Loadable = Reference | Sequence[Reference]


class Comparison:
    """The result of `hpckit.compare`. docs/compare.md describes the method."""

    def __init__(self, a: JobHandle, b: JobHandle, repeats: Sequence[JobHandle]) -> None:
        from hpckit.comparison.two_runs import compare_runs

        refresh_all([a, b, *repeats])
        self._names = a.name, b.name
        self._compared = compare_runs(_read(a), _read(b), list(map(_read, repeats)))
        self._result = CheckResult(self._compared.findings, self._compared.secrets)

    def __repr__(self) -> str:
        return f"<hpckit.Comparison {self.names[0]} and {self.names[1]}: {self.curves}>"

    def __str__(self) -> str:
        return notebook.comparison_as_text(self.names, self._compared.curves.headline, self._result)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return notebook.comparison_display(self.names, self._compared.curves.headline, self._result)

    @property
    def names(self) -> tuple[str, str]:
        """The names of A and B."""
        return self._names

    @property
    def curves(self) -> str:
        """How the loss curves compare: `identical`, `equivalent`, `different` or `unknown`."""
        return self._compared.curves.outcome

    @property
    def first_difference(self) -> int | None:
        """The step of A at which different curves diverge, or equivalent ones first differ by more than rounding."""
        return self._compared.curves.first_difference

    @property
    def findings(self) -> list[Finding]:
        """The finding on the curves, then the differences with the likeliest cause first, then the throughput."""
        return self._result.findings

    @property
    def verdict(self) -> FindingStatus:
        """The verdict of the findings: `pass`, `warn`, `fail` or `unknown`."""
        return self._result.verdict

    @property
    def axis(self) -> str | None:
        """What the curves were aligned on: `samples`, `step`, `epoch` or `report`. None if they could not be."""
        return self._compared.curves.axis

    @property
    def table(self) -> "pd.DataFrame":
        """A table with one row for each window of steps: its position, A's step, both losses, and the tolerance."""
        return self._compared.curves.windows()

    @property
    def throughput(self) -> "pd.DataFrame":
        """A table with one row for each rank: its median samples per second in `a` and in `b`."""
        return self._compared.rank_throughput()

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot both loss curves, the tolerance band that B must stay in, and where they diverge.

        Args:
            ax: The matplotlib axes to draw on. None makes a new figure.

        Returns:
            The axes.

        Raises:
            HpckitError: A run has no loss, or the curves could not be aligned.
        """
        from hpckit.report.plots.many_runs import plot_comparison

        return plot_comparison(self._compared.curves, self.names, ax)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data.

        Returns:
            What `hpckit compare --json` prints.
        """
        return {
            **self._result.to_dict(),
            "curves": self.curves,
            "first_difference": self.first_difference,
            "axis": self.axis,
            "a": self.names[0],
            "b": self.names[1],
            "repeats": list(self._compared.repeats),
            "throughput": self._compared.throughput_dict(),
        }


@gathered_warnings()
def compare(
    a: Loadable,
    b: Loadable,
    repeats: Sequence[Loadable] = (),
    *,
    metrics: str | Sequence[str] = (),
    within: float | str | None = None,
) -> Comparison | SweepComparison:
    """Find out whether B is the same experiment as A, and what differed.

    Args:
        a: The reference: a run, or whatever `hpckit.load` takes, such as log files. Or several runs: a sweep, a list,
            or rows of `hpckit.runs()`.
        b: The run, or the several runs, to compare with it.
        repeats: More runs of a single A with other seeds, or sweeps that hold some. The tolerance then comes from their
            spread. Any other run among them is ignored, with a warning.
        metrics: For several runs, the final metrics whose means to compare. By default the held-out and expected ones.
        within: For several runs, the largest difference that does not matter, like 0.01 or "2%". By default that of the
            job's `expect`, or else 1%.

    Returns:
        For two runs, the comparison of the loss curves, the settings and the throughput. For several on each side, that
        of the means over the seeds, and of the points that have the same values.

    Raises:
        HpckitError: A run cannot be loaded, only one side is several runs, or an argument does not suit the runs.
    """
    return compare_sides(Side.of(a), Side.of(b), repeats, metrics, within)


@dataclass(frozen=True)
class Side:
    """The runs on one side of a comparison."""

    name: str
    jobs: list[JobHandle]
    is_group: bool  # a sweep is one even with a single point
    parameters: "pd.DataFrame | None" = None

    @classmethod
    def of(cls, reference: Loadable, where: Sequence[str] = ()) -> "Side":
        selection, parameters = select(reference)
        if not selection.handles:
            raise HpckitError("no run was chosen, so there is nothing to compare. Check the filter or the pattern.")
        only = selection.handles[0] if len(selection.handles) == 1 else None
        name = only.name if only else counted(len(selection.jobs), "run")
        if where:
            return cls(f"{name} where {' and '.join(where)}", selection.where(where).jobs, True)
        return cls(name, selection.jobs, only is None or only.is_group, parameters)


def compare_sides(
    a: Side, b: Side, repeats: Sequence[Loadable], metrics: str | Sequence[str], within: float | str | None
) -> Comparison | SweepComparison:
    """Compare two runs or two groups of runs. The other arguments are those of `compare`."""
    others = [job for repeat in references_in(repeats) for job in Selection(references_in(repeat)).jobs]
    if a.is_group and b.is_group:
        if others:
            raise HpckitError("repeats go with two single runs. Leave them out: a sweep's seeds are its repeats.")
        return _compare_groups(a, b, [metrics] if isinstance(metrics, str) else metrics, within)
    if several := next((side for side in (a, b) if len(side.jobs) > 1), None):
        problem = f"{several.name} holds several jobs ({list_names([job.name for job in several.jobs])})"
        raise HpckitError(f"{problem}, and the other side one. Compare one of them, and give the rest as repeats.")
    if metrics or within is not None:
        raise HpckitError("means are compared over seeds, and these are single runs. Give two sweeps.")
    job_a, job_b, *others = _named_apart([a.jobs[0], b.jobs[0], *others])
    return Comparison(job_a, job_b, _true_repeats(job_a, job_b, others) if others else [])


def _named_apart(jobs: Sequence[JobHandle]) -> list[JobHandle]:
    """Give each job a name of its own. One that comes twice is the same handle both times."""
    distinct: dict[Hashable, JobHandle] = {}
    for job in jobs:
        distinct.setdefault(job.key, job)
    named = dict(zip(distinct, with_distinct_names(list(distinct.values())), strict=True))
    return [named[job.key] for job in jobs]


def _true_repeats(a: JobHandle, b: JobHandle, given: Sequence[JobHandle]) -> list[JobHandle]:
    """Keep the jobs that are A with another seed. A sweep that was given may well hold A itself."""
    from hpckit.comparison.repeats import name_left_out, non_repeats

    jobs = [job for job in dict.fromkeys(given) if not (job is a and job.runs)]
    of_a, of_b, *results = results_of([a, b, *jobs])
    job_of = dict(zip(results, jobs, strict=True))
    ignored = {run: "B itself" for run in results if job_of[run] is b}
    ignored |= {run: "A itself" for run in results if job_of[run] is a}
    ignored |= non_repeats(of_a, of_b, [run for run in results if run not in ignored])
    if ignored:
        warn(f"ignoring {len(ignored)} of the repeats: {name_left_out(ignored)}.")
    return [job for run, job in job_of.items() if run not in ignored]


def _compare_groups(a: Side, b: Side, metrics: Sequence[str], within: float | str | None) -> SweepComparison:
    from hpckit.comparison.repeats import configurations
    from hpckit.comparison.two_runs import compare_runs
    from hpckit.comparison.two_sweeps import compare_sweeps

    margin = None if within is None else _margin(str(within))
    named = {job.key: job for job in _named_apart([*a.jobs, *b.jobs])}
    job_of: dict[RunResult, JobHandle] = {}

    def configurations_of(side: Side) -> list["Configuration"]:
        jobs = [named[job.key] for job in side.jobs]
        names = {job.name: named[job.key].name for job in side.jobs}
        results = results_of(jobs, None if side.parameters is None else side.parameters.rename(index=names))
        job_of.update(zip(results, jobs, strict=True))
        return configurations(results)

    def compare_points(in_a: "RunResult", in_b: "RunResult") -> "ComparedRuns | None":
        with isolated(in_b.name, f"it is not compared with {in_a.name}"):
            return compare_runs(_read(job_of[in_a]), _read(job_of[in_b]), [])
        return None

    names = (a.name, b.name) if a.name != b.name else (_common_name(a, named), _common_name(b, named))
    with one_pass():
        compared = compare_sweeps(configurations_of(a), configurations_of(b), compare_points, metrics, margin)
    return SweepComparison(names, compared)


def _common_name(side: Side, named: Mapping[Hashable, JobHandle]) -> str:
    return os.path.commonpath([named[job.key].name for job in side.jobs]) or side.name


def _margin(within: str) -> str:
    from hpckit.model.job import Expectation

    try:
        Expectation(value=1, within=within)
    except ValueError:
        raise HpckitError(f"`within` must be a distance like 0.01 or a share like 2%, not '{within:.60}'.") from None
    return within


def _read(job: JobHandle) -> "RunData":
    with gathered_warnings(job.name):
        data = job.read_for_comparison()
        _ = data.curve  # now, so that its warnings name this run
    return data
