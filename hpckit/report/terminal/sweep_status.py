"""Where a sweep stands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hpckit.model.status import Status
from hpckit.model.text import counted, printable
from hpckit.report.terminal.status import Overview

_MAX_LINES = 20


@dataclass(frozen=True)
class PointOverview:
    name: str
    label: str  # its number and its values
    values: dict[str, object]
    status: Status


@dataclass(frozen=True)
class SweepOverview(Overview):
    points: Sequence[PointOverview] = ()

    def heading(self) -> str:
        site = f" on {self.plan.site}" if self.plan else ""
        return printable(f"{self.short_path}: job {self.job_id}{site}, {counted(len(self.points), 'point')}")

    def line(self) -> str:
        return f"{self.status.state}  ({self.remark()})"

    def remark(self) -> str:
        counts = (f"{count:,} {state}" for state, count in sorted(self._counts().items()))
        return ", ".join(filter(None, (*counts, self.status.reason)))

    def report(self) -> str:
        """Of many points, those that need attention."""
        shown = list(self.points)
        if len(shown) > _MAX_LINES:
            shown = [point for point in shown if point.status.state not in ("completed", "pending")]
        lines = [f"  {point.status.state:<9}  {point.label}" for point in shown[:_MAX_LINES]]
        more = [f"  ... `{self.command('collect')} --table runs` lists all"] * (len(lines) < len(self.points))
        return "\n".join(map(printable, [self.heading(), self.line(), *lines, *more]))

    def to_dict(self) -> dict[str, Any]:
        points = [
            {"run": point.name, "state": point.status.state, "reason": point.status.reason or None, **point.values}
            for point in self.points
        ]
        whole = super().to_dict()
        shared = {name: whole[name] for name in ("run", "run_dir", "job_id", "state", "site", "git")}
        return {**shared, "counts": self._counts(), "points": points}

    def _counts(self) -> dict[str, int]:
        return dict(Counter[str](point.status.state for point in self.points))
