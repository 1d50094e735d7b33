"""One of the runs that are compared, be it a run of ours or anyone's logs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from hpckit.checks import foreign, frozen_weights, replicas, sharding, throughput, world_size
from hpckit.checks.expectation import final_values
from hpckit.checks.job_secrets import secrets_behind
from hpckit.checks.throughput import Windows
from hpckit.comparison.recipes import Recipe, recipe_of
from hpckit.comparison.traces import Trace, printed_traces, rank_log_traces, recorded_traces
from hpckit.model.finding import Finding
from hpckit.tables.foreign import ForeignLogs
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData

# With one of these failing, a run trains something else than its recipe says.
_OF_THE_TRAINING = (world_size, frozen_weights, replicas, sharding)


@dataclass(frozen=True)
class Side:
    recorded: list[Trace]
    printed: Callable[[], list[Trace]]  # read only if it is needed
    recipe: Recipe
    faults: list[Finding]
    final: dict[str, float]
    pace: Windows | None
    rank_rates: "pd.Series[float]"  # samples a second, by rank
    secrets: set[str] = field(repr=False)

    @classmethod
    def of_run(cls, observed: RunData) -> "Side":
        skipped = observed.plan.skip_checks if observed.plan else []
        findings = (each for check in _OF_THE_TRAINING if check.ID not in skipped for each in check.check(observed))
        recorded = recorded_traces(observed)
        return cls(
            recorded,
            lambda: rank_log_traces(observed),
            recipe_of(observed),
            [finding for finding in findings if finding.status == "fail"] if recorded else [],
            final_values(observed, printed=True),
            throughput.timed_windows(observed),
            _rank_rates(observed.metrics if recorded else observed.printed),
            secrets_behind(observed),
        )

    @classmethod
    def of_logs(cls, logs: ForeignLogs) -> "Side":
        batches = column(logs.training, "global_batch_size").dropna()
        recipe = Recipe(
            world_size=logs.world.size,
            global_batch=int(batches.iloc[-1]) if len(batches) and 0 < batches.iloc[-1] < 2**53 else None,
        )
        final = {name: value for name, value in foreign.final_values(logs).items() if value is not None}
        pace = throughput.timed_windows(logs)
        own_rates = logs.metrics if logs.replicas else logs.metrics.head(0)
        return cls(
            [],
            lambda: printed_traces(logs.metrics),
            recipe,
            [],
            final,
            pace,
            _rank_rates(own_rates),
            secrets_behind(logs),
        )


def _rank_rates(metrics: pd.DataFrame) -> "pd.Series[float]":
    rows = metrics[(metrics["split"] == "train") & metrics["rank"].notna()]
    return column(rows, "samples_per_s").groupby(rows["rank"]).median().dropna()
