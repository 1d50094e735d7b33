"""One job, a run of ours or anyone's logs, as plots and pages see it. Each part is worked out when first used."""

from collections.abc import Callable
from functools import cached_property

import pandas as pd

from hpckit.checks import expectation, foreign, run_checks, throughput
from hpckit.checks.job_secrets import secrets_behind
from hpckit.model.finding import CheckResult
from hpckit.model.secrets import hide_value
from hpckit.model.status import State
from hpckit.report.plots.curve_details import CurveDetails, details_of
from hpckit.report.plots.rank_times import RankTimes, rank_times
from hpckit.store.sweep_directory import Point
from hpckit.tables.foreign import ForeignLogs
from hpckit.tables.ranks import ranks_table
from hpckit.tables.run_data import RunData

Source = RunData | ForeignLogs


class Subject:
    def __init__(self, name: str, state: State | None, read: Callable[[bool], Source]) -> None:
        """`read(True)` takes only a sample of long logs, as checks do."""
        self.name, self.state, self._read = name, state, read

    def afresh(self) -> "Subject":
        """A copy that has read nothing, and whose tables go when it does."""
        return Subject(self.name, self.state, self._read)

    @cached_property
    def source(self) -> Source:
        return self._read(True)

    @property
    def observed(self) -> RunData | None:
        """None for anyone's logs."""
        return self.source if isinstance(self.source, RunData) else None

    @cached_property
    def _whole(self) -> Source:
        """A sample would lose the spikes."""
        return self.observed if self.observed and not self.observed.loss_is_printed else self._read(False)

    @cached_property
    def result(self) -> CheckResult:
        return run_checks(self.source) if isinstance(self.source, RunData) else foreign.check_logs(self.source)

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
    def windows(self) -> throughput.Windows | None:
        return throughput.timed_windows(self._whole)

    @cached_property
    def final(self) -> dict[str, float]:
        """By the names that `expect` uses."""
        if isinstance(self.source, RunData):
            return expectation.final_values(self.source, self.source.loss_is_printed)
        return {name: value for name, value in foreign.final_values(self.source).items() if value is not None}

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Of the latest attempt."""
        if isinstance(self.source, RunData):
            return ranks_table(self.name, self.source.processes)
        return self.source.ranks

    @cached_property
    def settings(self) -> dict[str, str]:
        """What a user chose, by its column in the `runs` table. Secrets are hidden."""
        if self.observed is None or (plan := self.observed.plan) is None:
            return {}
        swept = self.observed.directory.values if isinstance(self.observed.directory, Point) else {}
        chosen = {
            **{f"params.{name}": text for name, text in plan.params.items()},
            **{key: str(value) for key, value in swept.items() if key not in ("ranks", "nodes", "ranks_per_node")},
            **{"world_size": str(plan.world_size), "nodes": str(plan.nodes)},
        }
        return {key: hide_value(key, text, self.secrets) for key, text in chosen.items()}
