"""One of the runs that are compared, be it a run of ours or anyone's logs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from hpckit.checks import frozen_weights, replicas, sharding, world_size
from hpckit.checks.runner import run_checks
from hpckit.comparison.recipes import Recipe, recipe_of
from hpckit.comparison.traces import Trace, printed_traces, rank_log_traces, recorded_traces
from hpckit.model.finding import Finding
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData
from hpckit.tables.secrets import secrets_behind
from hpckit.tables.throughput import Throughput

# With one of these failing, a run trains something else than its recipe says.
_OF_THE_TRAINING = (world_size.ID, frozen_weights.ID, replicas.ID, sharding.ID)


@dataclass(frozen=True)
class Side:
    recorded: list[Trace]
    printed: Callable[[], list[Trace]]  # read only if it is needed
    recipe: Recipe
    faults: list[Finding]
    final: dict[str, float]
    pace: Throughput | None
    rank_rates: "pd.Series[float]"  # samples a second, by rank
    secrets: set[str] = field(repr=False)

    @classmethod
    def of(cls, data: RunData) -> "Side":
        recorded = recorded_traces(data) if data.records else []
        faults = [each for each in run_checks(data, _OF_THE_TRAINING) if each.status == "fail"] if recorded else []
        rates = data.recorded if recorded else data.printed
        return cls(
            recorded,
            lambda: printed_traces(data.printed) if data.logs else rank_log_traces(data),
            recipe_of(data),
            faults,
            data.final_values(printed=True),
            data.throughput,
            _rank_rates(rates if data.records or data.printing_replicas else rates.head(0)),
            secrets_behind(data),
        )


def _rank_rates(metrics: pd.DataFrame) -> "pd.Series[float]":
    rows = metrics[(metrics["split"] == "train") & metrics["rank"].notna()]
    return column(rows, "samples_per_s").groupby(rows["rank"]).median().dropna()
