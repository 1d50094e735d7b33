"""The job's training steps: one row a step, from the rows of all ranks and attempts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hpckit.readers.rows import Flags, Numbers, Rows, last_where
from hpckit.tables.frames import constant
from hpckit.tables.printed import RATES
from hpckit.tables.report_rows import by_writer, has_report, is_from, numbers
from hpckit.tables.restarts import Restart, join_attempts
from hpckit.tables.rules.counters import changes
from hpckit.tables.rules.means import StepMeans
from hpckit.tables.rules.steps import StepUnit, number_steps

_AVERAGED = (
    "step_time_s",
    "global_batch_size",
    "lr",
    "grad_norm",
    "_probe_step",
    "_job_samples",
    "_job_tokens",
    *RATES,
)
_OF_A_STEP = ("samples", "tokens", "step_time_s", "global_batch_size", "lr", *RATES)


def steps_by_attempt(table: pd.DataFrame, leading: Flags, others: Flags) -> tuple[pd.DataFrame, StepUnit]:
    """Return a row for each attempt and step, with the means over the ranks, and what `step` counts.

    Args:
        table: A `metrics` table.
        leading: The rows that give the steps, such as those with a loss.
        others: Rows that may add to those steps, such as a throughput that was logged in a call of its own.

    `steps` and `seconds` cover the interval since the row before; `samples` and `tokens` are one rank's in a step.
    """
    rows = by_writer(table, leading | others)
    is_leading = leading[rows["_row"]]
    steps = np.full(rows.size, np.nan)
    steps[is_leading], unit = number_steps(rows.take(is_leading))
    if not is_leading.all():
        steps = _steps_of_neighbours(rows, steps, is_leading)
    means = StepMeans(rows, steps)
    has_loss = has_report(table, "loss")[rows["_row"]]
    loss = means.mean(rows["loss"], has_loss, weighted=True)
    columns = {"attempt": means.attempts, "step": means.steps, "loss": loss}
    columns["_nan_loss"] = means.any(has_loss) & ~np.isfinite(loss)
    missing = constant(np.nan, len(loss))
    for name in _AVERAGED:
        columns[name] = means.mean(numbers(table, name)[rows["_row"]]) if name in table else missing
    columns |= {"seconds": means.seconds_since_step_before(), "samples": means.samples_per_rank()}
    columns["tokens"] = missing
    if "tokens" in table:  # which add up as samples do
        tokens = numbers(table, "tokens")[rows["_row"]]
        columns["tokens"] = StepMeans(Rows(rows, samples=tokens), steps).samples_per_rank()
    frame = pd.DataFrame(columns, copy=False)
    return frame.assign(steps=frame.groupby("attempt")["step"].diff()), unit


def step_numbers(table: pd.DataFrame) -> tuple["pd.Series[float]", StepUnit]:
    """Return the step within its attempt of each row of one series, and what those count. A summary has none."""
    rows, steps = by_writer(table), np.full(len(table), np.nan)
    steps[rows["_row"]], unit = number_steps(rows)
    return pd.Series(steps, index=table.index), unit


def training_steps_before(table: pd.DataFrame, reports: Rows) -> Numbers:
    """Return the step of the last training loss that each report's process had reported by then."""
    is_training = _leading_printed_rows(table, for_rates=False) & has_report(table, "loss")
    marked = is_training.copy()
    marked[reports["_row"]] = True
    rows = by_writer(table, marked)
    is_training = is_training[rows["_row"]]
    steps = np.full(rows.size, np.nan)
    steps[is_training] = number_steps(rows.take(is_training))[0]
    by_row = np.full(len(table), np.nan)
    by_row[rows["_row"]] = steps[last_where(~np.isnan(steps) | changes(rows["_writer"]))]
    return by_row.take(reports["_row"])


def _steps_of_neighbours(rows: Rows, steps: Numbers, is_leading: Flags) -> Numbers:
    """Give the other rows the step of the leading row that has their own step."""
    own, is_placed = rows.column("step"), ~np.isnan(steps)
    if is_placed.any() and (steps[is_placed] == own[is_placed]).all():
        keys = pd.MultiIndex.from_arrays([rows["attempt"], own])
        is_default = rows.column("_default_step") == 1
        is_same_series = keys.isin(keys[is_placed]) & (is_default == is_default[is_placed][0])
        return np.where(~is_leading & is_same_series, own, steps)
    before = np.maximum(last_where(is_leading), 0)
    after = rows.size - 1 - np.maximum(last_where(is_leading[::-1]), 0)[::-1]
    calls = np.cumsum(changes(rows["_writer"]) | changes(own))  # equal for reports in a row that have one step
    nearest = np.where(is_leading[before] & (calls[before] == calls), before, after)
    return np.where(calls[nearest] == calls, steps[nearest], np.nan)


def recorded_steps(
    metrics: pd.DataFrame, source: str, replicas: int, restarts: list[Restart], with_loss: bool = False
) -> tuple[pd.DataFrame, list[Restart], StepUnit]:
    """Join the steps that `source` recorded in all attempts. Also returns where each later attempt resumed."""
    table, unit = _recorded_by_attempt(metrics, source, replicas, with_loss)
    shifts = {start.attempt: start.shift for start in restarts}
    if source != "probe" and shifts:
        own_steps = table["probe_step"]
        table["probe_step"] = own_steps + table["attempt"].map(shifts).fillna(0)
        # The program's own steps can be shifted like the probe's only if they are counted alike.
        alike = (table["step"] - own_steps).abs().le(1).groupby(table["attempt"]).all()
        sure = (start for start in restarts if start.known_from != "nothing")
        shifts = {each.attempt: each.shift for each in sure if alike.get(each.attempt) or not each.shift}
    return *join_attempts(table, shifts), unit


def probe_restarts(metrics: pd.DataFrame, replicas: int, origins: Mapping[int, tuple[int, int, int]]) -> list[Restart]:
    """Find where each later attempt resumed. `origins` are those of `checkpoint_origins`."""
    if metrics["attempt"].nunique() < 2:
        return []
    table, shifts = _recorded_by_attempt(metrics, "probe", replicas, False)[0], dict[int, int]()
    for attempt, (earlier, step, empty_steps) in sorted(origins.items()):
        before = join_attempts(table[table["attempt"] <= earlier], shifts)[1]
        shifts[attempt] = step - empty_steps + next((start.shift for start in before if start.attempt == earlier), 0)
    return join_attempts(table, shifts)[1]


def _recorded_by_attempt(
    metrics: pd.DataFrame, source: str, replicas: int, with_loss: bool
) -> tuple[pd.DataFrame, StepUnit]:
    """Return a row for each recorded step, in which `steps`, `seconds` and `samples` cover the interval up to it.

    `step_samples` and `tokens` are the job's in that one step. Without `with_loss`, the steps are those that best give
    a throughput.
    """
    own = is_from(metrics, "train", source)
    leading = own if source == "probe" and not with_loss else own & has_report(metrics, "loss")
    if source != "probe" and not with_loss:
        rated = own & _has_any(metrics, ("samples", "samples_per_s", "global_samples_per_s"))
        leading = rated if rated.sum() > 1 else leading if leading.any() else own
    table, unit = steps_by_attempt(metrics, leading, own & _has_any(metrics, _OF_A_STEP))
    table = table.rename(columns={"_probe_step": "probe_step"}).assign(steps=table["steps"].fillna(1))
    if source == "probe":
        # An update with no loss and no batch, such as one that sets up the optimizer's state, had no samples.
        is_empty = table["loss"].isna() & ~table["_nan_loss"] & table["samples"].isna()
        samples = table["_job_samples"].mask(is_empty & bool(table["_job_samples"].notna().any()), 0)
        table = table.assign(seconds=table["step_time_s"], samples=samples, tokens=table["_job_tokens"])
        # Nor is it a step of the training if it comes before a later attempt has loaded its checkpoint.
        is_setting_up = (samples == 0).groupby(table["attempt"]).cummin() & (table["attempt"] > 0)
        return (table[~is_setting_up].reset_index(drop=True) if is_setting_up.any() else table), unit
    rate = table["global_samples_per_s"].fillna(table["samples_per_s"] * replicas)
    step_samples = table["samples"] * replicas
    samples = (rate * table["seconds"]).fillna(step_samples * table["steps"])
    tokens = table["tokens"] * replicas
    return table.assign(samples=samples, step_samples=step_samples, reported_rate=rate, tokens=tokens), unit


def _has_any(metrics: pd.DataFrame, names: tuple[str, ...]) -> Flags:
    found = np.zeros(len(metrics), bool)
    for name in names:
        if name in metrics:
            found |= ~np.isnan(numbers(metrics, name))
    return found


def training_rows(metrics: pd.DataFrame) -> pd.DataFrame:
    """Pick the printed rows that make the curve."""
    return metrics[_leading_printed_rows(metrics, for_rates=False)]


def _leading_printed_rows(metrics: pd.DataFrame, for_rates: bool) -> Flags:
    """Mark the rows of the source with the most training losses, else throughputs, which may be on other lines."""
    training = is_from(metrics, "train")
    rated, with_loss = training & _has_any(metrics, RATES), training & has_report(metrics, "loss")
    apart = for_rates and rated.sum() > 1 and not (rated & with_loss).any()
    leading = with_loss if with_loss.any() and not apart else rated
    sizes = metrics["source"][leading].value_counts()
    return leading & is_from(metrics, "train", str(sizes.sort_index().idxmax())) if len(sizes) > 1 else leading


def printed_steps(metrics: pd.DataFrame, for_rates: bool = False) -> tuple[pd.DataFrame, list[Restart], StepUnit]:
    """Join the printed steps of all attempts. Also returns where each later attempt resumed."""
    leading = _leading_printed_rows(metrics, for_rates)
    source = str(metrics["source"].iloc[int(leading.argmax())]) if leading.any() else ""
    others = is_from(metrics, "train", source) & ~has_report(metrics, "loss") & _has_any(metrics, _OF_A_STEP)
    table, unit = steps_by_attempt(metrics, leading, others)
    # In existing logs a restart is known only by steps that go back, so those are not shifted.
    unshifted = dict.fromkeys(table["attempt"], 0) if "file" in metrics else {}
    return *join_attempts(table, unshifted), unit


def printed_global_rate(steps: pd.DataFrame, replicas: int | None) -> "pd.Series[float]":
    """Return the job's samples a second. `replicas` is given only where a printed one is known to be per rank."""
    derived = steps["global_batch_size"] / steps["step_time_s"].where(steps["step_time_s"] > 0)
    return steps["global_samples_per_s"].fillna(steps["samples_per_s"] * (replicas or np.nan)).fillna(derived)
