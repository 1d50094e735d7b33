"""A run's training loss, with every measure of progress that it can be laid against another run's by."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.readers.frames import Numbers
from hpckit.tables.metrics import column, reported
from hpckit.tables.printed import FOR_CHECKS, table_of_rank_logs
from hpckit.tables.run_data import RunData
from hpckit.tables.steps import printed_steps, step_numbers, training_rows

_SAMPLES_SEEN = ("consumed_samples", "samples_seen", "seen_samples", "total_samples", "samples")
FOR_TRACES = FOR_CHECKS | {"lr", *_SAMPLES_SEEN}


@dataclass(frozen=True)
class Trace:
    """The losses of one source. What is not known for every one of them is None."""

    source: str
    unit: str  # what `step` counts: step, epoch or report
    step: Numbers
    loss: Numbers
    samples: Numbers | None = None
    per_epoch: float | None = None  # of `step`
    lr: Numbers | None = None

    @property
    def epochs(self) -> Numbers | None:
        """How many have been done."""
        if self.unit == "epoch":
            return self.step + int(self.step[0] == 0)
        return self.step / self.per_epoch if self.per_epoch else None


def recorded_traces(observed: RunData) -> list[Trace]:
    """The probe's first: it means the same in every program, and has every step."""
    steps, metrics = observed.steps("probe"), observed.recorded
    logged = metrics[(metrics["source"] == "api") & metrics["epoch"].notna()]
    traces = []
    if (kept := reported(steps, "loss")).any():
        traces.append(
            Trace(
                "probe",
                "step",
                steps["step"][kept].to_numpy(float),
                steps["loss"][kept].to_numpy(float),
                _all_known(steps["samples"].cumsum(skipna=False)[kept]),
                _per_epoch(column(logged, "_probe_step"), logged["epoch"]),
                _all_known(steps["lr"][kept]),
            )
        )
    own = metrics[(metrics["source"] == "api") & (metrics["split"] == "train") & reported(metrics, "loss")]
    if len(own):
        curve = observed.curve
        step, unit = curve["step"].to_numpy(float), "step" if own["step"].notna().any() else step_numbers(own)[1]
        per_epoch = _per_epoch(logged["step"], logged["epoch"])
        traces.append(Trace("api", unit, step, curve["loss"].to_numpy(float), _all_known(curve["samples"]), per_epoch))
    return traces


def rank_log_traces(observed: RunData) -> list[Trace]:
    return printed_traces(table_of_rank_logs(observed.name, observed.all_processes, FOR_TRACES))


def printed_traces(metrics: pd.DataFrame) -> list[Trace]:
    rows = training_rows(metrics)
    steps, unit = printed_steps(rows)
    steps = steps[reported(steps, "loss")]
    if steps.empty:
        return []
    numbers = step_numbers(rows)[0]

    def at_steps(values: "pd.Series[float]") -> Numbers | None:
        return _all_known(values.groupby(numbers).last().reindex(steps["step"]))

    step = steps["step"].to_numpy(float)
    counts = (at_steps(rows[name]) for name in _SAMPLES_SEEN if name in rows)
    samples = next((count for count in counts if count is not None and np.all(np.diff(count) > 0)), None)
    if samples is None and unit == "step" and steps["global_batch_size"].notna().all():
        samples = np.cumsum(np.diff(step, prepend=min(step[0] - 1, 0)) * steps["global_batch_size"].to_numpy(float))
    per_epoch = _per_epoch(numbers, rows["epoch"])
    source, loss = str(rows["source"].iloc[0]), steps["loss"].to_numpy(float)
    return [Trace(source, unit, step, loss, samples, per_epoch, at_steps(column(rows, "lr")))]


def _all_known(values: "pd.Series[float]") -> Numbers | None:
    numbers = np.asarray(values.to_numpy(float, na_value=np.nan), np.float64)
    return numbers if np.isfinite(numbers).all() else None


def _per_epoch(steps: "pd.Series[float] | pd.Series[int]", epochs: "pd.Series[float]") -> float | None:
    """From the steps at which epochs begin. The first epoch's may be odd, so it counts only if there is no third."""
    begins = steps.astype(float).groupby(epochs).min().dropna()
    begins = begins.iloc[1:] if len(begins) > 2 else begins
    if len(begins) < 2:
        return None
    length = float((begins.iloc[-1] - begins.iloc[0]) / (begins.index[-1] - begins.index[0]))
    return length if 0 < length < np.inf else None
