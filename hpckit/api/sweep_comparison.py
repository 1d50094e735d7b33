"""The comparison of two sweeps, or of two configurations over their seeds."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hpckit.model.finding import Finding, FindingStatus
from hpckit.report.check_result import CheckResult
from hpckit.report.html import notebook

if TYPE_CHECKING:
    import pandas as pd

    from hpckit.comparison.two_sweeps import ComparedSweeps


class SweepComparison:
    """The result of `hpckit.compare` for sweeps. docs/seeds.md describes the method."""

    def __init__(self, names: tuple[str, str], compared: "ComparedSweeps") -> None:
        self._names, self._compared = names, compared
        self._result = CheckResult(compared.findings)

    def __repr__(self) -> str:
        return f"<hpckit.SweepComparison {self.names[0]} and {self.names[1]}: {self.verdict}>"

    def __str__(self) -> str:
        return notebook.comparison_as_text(self.names, self._compared.headline, self._result)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return notebook.comparison_display(self.names, self._compared.headline, self._result)

    @property
    def names(self) -> tuple[str, str]:
        """The names of A and B."""
        return self._names

    @property
    def findings(self) -> list[Finding]:
        """Those on the means, then on the runs that were not compared, then each kind that the pairs of points have."""
        return self._result.findings

    @property
    def verdict(self) -> FindingStatus:
        """The verdict of the findings. It is not `pass` while a difference needs more seeds."""
        return self._result.verdict

    @property
    def curves(self) -> str:
        """The worst of the pairs' loss curves: `different`, `unknown`, `equivalent` or `identical`."""
        return self._compared.curves

    @property
    def table(self) -> "pd.DataFrame":
        """A table with one row for each metric of each pair of configurations: the difference, and its interval."""
        return self._compared.means_table()

    @property
    def pairs(self) -> "pd.DataFrame":
        """A table with one row for each pair of points: their names, `curves`, `first_difference` and `verdict`."""
        return self._compared.pairs_table()

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data.

        Returns:
            What `hpckit compare --json` prints.
        """
        return {
            **self._result.to_dict(),
            "curves": self.curves,
            "a": self.names[0],
            "b": self.names[1],
            "differences": _without_nan([each.to_dict() for each in self._compared.means]),
            "pairs": [dict(pair) for pair in self._compared.pairs],
            "unpaired": list(self._compared.unpaired),
        }


def _without_nan(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {key: None if isinstance(cell, float) and not math.isfinite(cell) else cell for key, cell in row.items()}
        for row in rows
    ]
