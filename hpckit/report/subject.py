"""One job, a run of ours or anyone's logs, as plots and pages see it. Each part is worked out when first used."""

from collections.abc import Callable
from functools import cached_property

import pandas as pd

from hpckit.checks.runner import run_checks
from hpckit.model.secrets import hide_value
from hpckit.model.status import State
from hpckit.report.check_result import CheckResult
from hpckit.report.plots.curve_details import CurveDetails, details_of
from hpckit.report.plots.rank_times import RankTimes, rank_times
from hpckit.store.sweep_directory import Point
from hpckit.tables.ranks import ranks_table
from hpckit.tables.run_data import RunData
from hpckit.tables.secrets import secrets_behind
from hpckit.tables.throughput import Throughput


class Subject:
    def __init__(self, name: str, state: State | None, read: Callable[[bool], RunData]) -> None:
        """`read(True)` takes only a sample of long logs, as checks do."""
        self.name, self.state, self._read = name, state, read

    def afresh(self) -> "Subject":
        """A copy that has read nothing, and whose tables go when it does."""
        return Subject(self.name, self.state, self._read)

    @cached_property
    def source(self) -> RunData:
        return self._read(True)

    @property
    def observed(self) -> RunData | None:
        """None for anyone's logs."""
        return self.source if self.source.records else None

    @cached_property
    def _whole(self) -> RunData:
        """A sample would lose the spikes."""
        return self.observed if self.observed and not self.observed.loss_is_printed else self._read(False)

    @cached_property
    def result(self) -> CheckResult:
        return CheckResult(run_checks(self.source))

    @cached_property
    def secrets(self) -> set[str]:
        """The values to hide in all that is shown of it."""
        return secrets_behind(self.source, self.result.findings)

    @property
    def curve(self) -> pd.DataFrame:
        return self._whole.curve

    @cached_property
    def unit(self) -> str:
        """What the curve's `step` counts."""
        return self._whole.step_unit

    @cached_property
    def details(self) -> CurveDetails:
        return details_of(self._whole)

    @cached_property
    def times(self) -> RankTimes | None:
        return rank_times(self._whole)

    @cached_property
    def windows(self) -> Throughput | None:
        return self._whole.throughput

    @cached_property
    def final(self) -> dict[str, float]:
        """By the names that `expect` uses."""
        return self.source.final_values(self.source.loss_is_printed)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Of the latest attempt."""
        if self.source.records:
            return ranks_table(self.name, self.source.records.processes)
        return self.source.rank_table

    @cached_property
    def settings(self) -> dict[str, str]:
        """What a user chose, by its column in the `runs` table. Secrets are hidden."""
        records, plan = self.source.records, self.source.plan
        if records is None or plan is None:
            return {}
        swept = records.directory.values if isinstance(records.directory, Point) else {}
        chosen = {
            **{f"params.{name}": text for name, text in plan.params.items()},
            **{key: str(value) for key, value in swept.items() if key not in ("ranks", "nodes", "ranks_per_node")},
            **{"world_size": str(plan.world_size), "nodes": str(plan.nodes)},
        }
        return {key: hide_value(key, text, self.secrets) for key, text in chosen.items()}
