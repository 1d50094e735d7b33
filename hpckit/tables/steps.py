"""The job's training steps: one row a step, from the rows of all ranks and attempts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hpckit.tables.metrics import column, reported, reported_nan
from hpckit.tables.printed import RATES
from hpckit.tables.restarts import Restart, join_attempts

_AVERAGED = ("loss", "step_time_s", "global_batch_size", "seconds", *RATES)


def recorded_steps(
    metrics: pd.DataFrame, source: str, replicas: int, restarts: list[Restart], with_loss: bool = False
) -> tuple[pd.DataFrame, list[Restart]]:
    """Join the steps that `source` recorded in all attempts. Also returns where each later attempt resumed."""
    table = _recorded_by_attempt(metrics, source, replicas, with_loss)
    shifts = {start.attempt: start.shift for start in restarts}
    if source == "probe" or not shifts:
        return join_attempts(table, shifts)
    own_steps = table["probe_step"]
    table["probe_step"] = own_steps + table["attempt"].map(shifts).fillna(0)
    # The program's own steps can be shifted like the probe's only if they are counted alike.
    alike = (table["step"] - own_steps).abs().le(1).groupby(table["attempt"]).all()
    sure = (start for start in restarts if start.known_from != "nothing")
    return join_attempts(
        table, {each.attempt: each.shift for each in sure if alike.get(each.attempt) or not each.shift}
    )


def probe_restarts(metrics: pd.DataFrame, replicas: int, origins: Mapping[int, tuple[int, int]]) -> list[Restart]:
    """Find where each later attempt resumed. `origins` has the attempt and step whose weights it began with."""
    if metrics["attempt"].nunique() < 2:
        return []
    table, shifts = _recorded_by_attempt(metrics, "probe", replicas, False), dict[int, int]()
    for attempt, (earlier, step) in sorted(origins.items()):
        before = join_attempts(table[table["attempt"] <= earlier], shifts)[1]
        shifts[attempt] = step + next((start.shift for start in before if start.attempt == earlier), 0)
    return join_attempts(table, shifts)[1]


def _recorded_by_attempt(metrics: pd.DataFrame, source: str, replicas: int, with_loss: bool) -> pd.DataFrame:
    """Return a row for each reported training step: `attempt step loss _nan_loss steps seconds samples probe_step`.

    `steps`, `seconds` and `samples` cover the interval since the row before.
    """
    rows = metrics[(metrics["source"] == source) & (metrics["split"] == "train")]
    if with_loss:
        rows = rows[reported(rows, "loss")]
    keys = [rows["attempt"].astype(int), recorded_step_numbers(rows)]

    def mean(name: str) -> "pd.Series[float]":
        return column(rows, name).groupby(keys).mean()

    any_nan = reported_nan(rows, "loss").groupby(keys).any()
    any_inf = rows["loss"].abs().eq(np.inf).groupby(keys).any()  # whose mean is NaN in pandas 2.0
    table = pd.DataFrame(
        {"loss": mean("loss").mask(any_nan), "_nan_loss": any_nan | any_inf, "probe_step": mean("_probe_step")}
    )
    table["steps"] = pd.Series(table.index.get_level_values(1), index=table.index).groupby(level=0).diff().fillna(1)
    if source == "probe":
        table["seconds"], table["samples"] = mean("step_time_s"), mean("_job_samples")
        table["lr"] = mean("lr")
        if table["samples"].notna().any():  # an update with no loss and no batch, such as one that sets up the state
            empty = table["loss"].isna() & ~any_nan & mean("samples").isna()
            table["samples"] = table["samples"].mask(empty, 0)
    else:
        # Each process's own clock, because the nodes' clocks differ.
        stamps = rows["timestamp"].groupby([rows["_process"], *keys]).max()
        table["seconds"] = stamps.groupby(level=0).diff().groupby(level=[1, 2]).mean()
        rate = mean("global_samples_per_s").fillna(mean("samples_per_s") * replicas)
        table["samples"] = (rate * table["seconds"]).fillna(mean("samples") * replicas * table["steps"])
        table["reported_rate"] = rate
    return table.rename_axis(["attempt", "step"]).reset_index()


def recorded_step_numbers(rows: pd.DataFrame) -> "pd.Series[int]":
    """Number the rows as `step_numbers` does, but prefer the probe's count to epochs."""
    if rows["epoch"].notna().any() and column(rows, "_probe_step").isna().all():
        return step_numbers(rows)[0]
    processes = rows["_process"]
    steps = rows["step"].where(rows["step"].notna(), rows.groupby("_process").cumcount() + 1).astype(int)
    before = steps.groupby(processes).shift()
    restarts = steps < before
    if not restarts.any():
        return steps
    if column(rows, "_probe_step").notna().any():
        return rows["_probe_step"].fillna(0).astype(int)
    return steps + (before + (steps == 0)).where(restarts, 0).groupby(processes).cumsum().astype(int)


def training_rows(metrics: pd.DataFrame, for_rates: bool = False) -> pd.DataFrame:
    """Pick the rows of the source with the most training losses, else throughputs, which may be on other lines."""
    training = (metrics["split"] == "train").to_numpy(bool, na_value=False)
    rated = pd.concat([column(metrics, name).notna() for name in RATES], axis=1).any(axis=1)
    with_loss = reported(metrics, "loss") & training
    rated &= training
    apart = for_rates and rated.sum() > 1 and not (rated & with_loss).any()
    rows = metrics[with_loss if with_loss.any() and not apart else rated]
    if rows["source"].nunique() > 1:
        rows = rows[rows["source"] == rows["source"].value_counts().sort_index().idxmax()]
    return rows[rows["step"].notna()] if rows["step"].notna().mean() > 0.5 else rows.assign(step=np.nan)


def printed_steps(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Join the printed steps of all attempts, averaged over the ranks. Also returns what `step` counts."""
    table, unit = _printed_by_attempt(rows)
    # In existing logs a restart is known only by steps that go back, so those are not shifted.
    unshifted = dict.fromkeys(table["attempt"], 0) if "file" in rows else {}
    return join_attempts(table, unshifted)[0], unit


def printed_restarts(rows: pd.DataFrame) -> list[Restart]:
    return join_attempts(_printed_by_attempt(rows)[0])[1]


def _printed_by_attempt(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    step, unit = step_numbers(rows)
    attempt, writer = rows["attempt"].astype(int), [rows["_process"], rows["attempt"]]
    # Each process's own clock, because the nodes' clocks differ.
    moved = rows["timestamp"].groupby(writer).diff()
    rows = rows.assign(seconds=moved.where(step.groupby(writer).diff() > 0))
    values = pd.DataFrame({name: column(rows, name) for name in _AVERAGED})
    values["_nan_loss"] = reported_nan(rows, "loss") | np.isinf(rows["loss"])
    table = values.groupby([attempt.rename("attempt"), step.rename("step")]).mean().reset_index()
    table["_nan_loss"] = table["_nan_loss"] > 0
    table["loss"] = table["loss"].mask(table["_nan_loss"] & np.isfinite(table["loss"]))
    table["steps"] = table.groupby("attempt")["step"].diff()
    return table, unit


def step_numbers(rows: pd.DataFrame) -> tuple["pd.Series[int]", str]:
    """Number the rows with steps that only go up, although a program may give none, or reset them in each epoch.

    Also returns what the numbers count: step, epoch or report.
    """
    writer = [rows["_process"], rows["attempt"]]
    epoch = rows["epoch"].where(rows["epoch"].abs() < 1e9)
    numbered = len(rows) > 0 and bool((epoch % 1 == 0).mean() > 0.5)
    if rows["step"].isna().all():
        if numbered and epoch.notna().all() and (epoch.groupby(writer).diff() != 0).mean() > 0.9:
            return epoch.astype(int), "epoch"
        return rows.groupby(writer).cumcount() + 1, "report"
    step = rows["step"].astype(int)
    if numbered:
        epoch = epoch.groupby(writer).ffill().fillna(epoch.min())
        next_epoch = epoch.groupby(writer).diff() > 0
        resets = next_epoch.any() and (step.groupby(writer).diff()[next_epoch] <= 0).mean() > 0.5
        if not resets:
            return step, "step"
        epochs_done = epoch - min(epoch.min(), 1)
    elif "_lap" in rows:
        epochs_done = rows["_lap"].fillna(0)
    elif "file" in rows:  # existing logs, in which a step that goes back is a restart
        return step, "step"
    else:
        epochs_done = (step.groupby(writer).diff() < 0).groupby(writer).cumsum()
    if not epochs_done.any():
        return step, "step"
    total = column(rows, "_total").median() if column(rows, "_total").notna().any() else 0
    counts_from_zero = step.min() == 0 and step.max() != total
    length = max(step.max() + int(counts_from_zero), total if 0 < total < 1e12 else 0)
    return (epochs_done * length + step).clip(upper=2**53).astype(int), "step"


def printed_global_rate(steps: pd.DataFrame, replicas: int | None) -> "pd.Series[float]":
    """Return the job's samples a second. `replicas` is given only where a printed one is known to be per rank."""
    derived = steps["global_batch_size"] / steps["step_time_s"].where(steps["step_time_s"] > 0)
    return steps["global_samples_per_s"].fillna(steps["samples_per_s"] * (replicas or np.nan)).fillna(derived)
