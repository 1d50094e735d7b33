"""The job's training steps as a whole: the `curve` table, and the timings behind throughput."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hpckit.tables.metrics import column, reported, reported_nan
from hpckit.tables.restarts import Start, joined
from hpckit.tables.step_numbers import counted_through

SOURCES = ("api", "probe")


def job_steps(
    metrics: pd.DataFrame, source: str, replicas: int, probe_starts: list[Start], with_loss: bool = False
) -> tuple[pd.DataFrame, list[Start]]:
    """The steps of all attempts in one line, and where each later attempt began in it."""
    table = _steps_of_attempts(metrics, source, replicas, with_loss)
    shifts = {start.attempt: start.shift for start in probe_starts}
    if source == "probe" or not shifts:
        return joined(table, shifts)
    own_steps = table["probe_step"]
    table["probe_step"] = own_steps + table["attempt"].map(shifts).fillna(0)
    # The program's own steps can be shifted like the probe's only if they are counted alike.
    alike = (table["step"] - own_steps).abs().le(1).groupby(table["attempt"]).all()
    sure = (start for start in probe_starts if start.known_from != "nothing")
    return joined(table, {each.attempt: each.shift for each in sure if alike.get(each.attempt) or not each.shift})


def probe_starts(metrics: pd.DataFrame, replicas: int, origins: Mapping[int, tuple[int, int]]) -> list[Start]:
    """`origins` gives the earlier attempt and its step whose weights an attempt began with."""
    if metrics["attempt"].nunique() < 2:
        return []
    table, shifts = _steps_of_attempts(metrics, "probe", replicas, False), dict[int, int]()
    for attempt, (earlier, step) in sorted(origins.items()):
        before = joined(table[table["attempt"] <= earlier], shifts)[1]
        shifts[attempt] = step + next((start.shift for start in before if start.attempt == earlier), 0)
    return joined(table, shifts)[1]


def _steps_of_attempts(metrics: pd.DataFrame, source: str, replicas: int, with_loss: bool) -> pd.DataFrame:
    """A row for each reported training step: `attempt step loss _nan_loss steps seconds samples probe_step`.

    `steps`, `seconds` and `samples` cover the stretch since the row before.
    """
    rows = metrics[(metrics["source"] == source) & (metrics["split"] == "train")]
    if with_loss:
        rows = rows[reported(rows, "loss")]
    keys = [rows["attempt"].astype(int), own_steps_of(rows)]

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


def own_steps_of(rows: pd.DataFrame) -> "pd.Series[int]":
    """As `counted_through`, but the probe's count is surer than epochs are."""
    if rows["epoch"].notna().any() and column(rows, "_probe_step").isna().all():
        return counted_through(rows)[0]
    processes = rows["_process"]
    steps = rows["step"].where(rows["step"].notna(), rows.groupby("_process").cumcount() + 1).astype(int)
    before = steps.groupby(processes).shift()
    restarts = steps < before
    if not restarts.any():
        return steps
    if column(rows, "_probe_step").notna().any():
        return rows["_probe_step"].fillna(0).astype(int)
    return steps + (before + (steps == 0)).where(restarts, 0).groupby(processes).cumsum().astype(int)


def curve_table(run: str, metrics: pd.DataFrame, replicas: int, starts: list[Start]) -> pd.DataFrame:
    """From the first source that has a loss. `samples` counts all that the job has seen so far."""
    candidates = (job_steps(metrics, source, replicas, starts, with_loss=True)[0] for source in SOURCES[:-1])
    probed = job_steps(metrics, "probe", replicas, starts)[0]
    steps = next((candidate for candidate in candidates if len(candidate)), probed)
    seconds, samples = steps["seconds"], steps["samples"]
    elapsed_s, seen = seconds.fillna(0).cumsum(), _running_total(samples)
    rate = column(steps, "reported_rate").fillna(samples / seconds)
    if steps is not probed and len(probed):
        # The program's own loss, with the probe's count of what had been done when it was logged.
        totals = pd.DataFrame({"samples": _running_total(probed["samples"]), "seconds": probed["seconds"].cumsum()})
        totals.index = pd.Index(probed["step"].astype(float))
        so_far = totals.reindex(steps["probe_step"].round()).reset_index(drop=True)
        since = so_far - so_far.shift(fill_value=0)
        elapsed_s, seen = so_far["seconds"].fillna(elapsed_s), so_far["samples"].fillna(seen)
        rate = rate.fillna(since["samples"] / since["seconds"])
    return pd.DataFrame(
        {
            "run": pd.Series(run, index=steps.index, dtype="string"),
            "step": steps["step"].astype("Int64"),
            "elapsed_s": elapsed_s,
            "samples": seen.where(seen.abs() < 2**53).round().astype("Int64"),
            "loss": steps["loss"],
            "global_samples_per_s": rate.replace(np.inf, np.nan),
            "_nan_loss": steps["_nan_loss"],
            "_attempt": steps["attempt"],
            "_shift": column(steps, "shift").fillna(0),
        }
    )


def _running_total(samples: "pd.Series[float]") -> "pd.Series[float]":
    """Missing from the first step whose samples are not known."""
    return samples.cumsum(skipna=False)
