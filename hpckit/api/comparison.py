"""`hpckit.compare`: whether two runs are the same experiment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpckit.api.handle import JobHandle, list_names, refresh_all, with_distinct_names
from hpckit.api.references import references_in
from hpckit.api.run import handle_of
from hpckit.api.selection import Reference, Selection, load
from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding, FindingStatus
from hpckit.report.check_result import CheckResult
from hpckit.report.html import notebook
from hpckit.report.isolation import gathered_warnings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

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
            "throughput": self._compared.throughput_dict(),
        }


@gathered_warnings()
def compare(a: Loadable, b: Loadable, repeats: Sequence[Loadable] = ()) -> Comparison:
    """Find out whether B is the same experiment as A, and what differed.

    Args:
        a: The reference: a run, or whatever `hpckit.load` takes, such as log files.
        b: The run to compare with it.
        repeats: More runs of A with other seeds, or sweeps of them. The tolerance then comes from their spread.

    Returns:
        The comparison of the loss curves, the settings and the throughput.

    Raises:
        HpckitError: A run cannot be loaded, or `a` or `b` is a sweep or several jobs.
    """
    job_a, job_b = _single_job(a), _single_job(b)
    if job_a.key != job_b.key:
        job_a, job_b = with_distinct_names([job_a, job_b])
    others = [job for repeat in references_in(repeats) for job in Selection(references_in(repeat)).jobs]
    return Comparison(job_a, job_b, others)


def _single_job(reference: Loadable) -> JobHandle:
    handle = handle_of(load(reference))
    jobs = handle.jobs
    if handle.is_group and handle.runs:
        raise HpckitError(f"{handle.name} is a sweep. Compare one of its points, such as {jobs[0].path}.")
    if handle.is_group:
        names = list_names([job.name for job in jobs])
        raise HpckitError(f"{handle.name} holds several jobs ({names}). Compare the log files of one.")
    return jobs[0]


def _read(job: JobHandle) -> "RunData":
    with gathered_warnings(job.name):
        data = job.read_for_comparison()
        _ = data.curve  # now, so that its warnings name this run
    return data
