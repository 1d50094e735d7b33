"""The job's training steps, from what its programs printed."""

import numpy as np
import pandas as pd

from hpckit.tables.metrics import column, reported, reported_nan
from hpckit.tables.printed import RATES
from hpckit.tables.restarts import Start, joined
from hpckit.tables.step_numbers import counted_through

_AVERAGED = ("loss", "step_time_s", "global_batch_size", "seconds", *RATES)


def training_rows(metrics: pd.DataFrame, for_rates: bool = False) -> pd.DataFrame:
    """Of the source with the most training losses, else with the most rates. Rates may have lines of their own."""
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
    """Like `curve.job_steps`, with each rate's mean over the ranks; and what `step` counts, such as epochs."""
    table, unit = _steps_of_attempts(rows)
    # In anyone's log, steps that go back are what tells a restart, so they are taken at their word.
    unshifted = dict.fromkeys(table["attempt"], 0) if "file" in rows else {}
    return joined(table, unshifted)[0], unit


def printed_starts(rows: pd.DataFrame) -> list[Start]:
    return joined(_steps_of_attempts(rows)[0])[1]


def _steps_of_attempts(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    step, unit = counted_through(rows)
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


def printed_curve(run: str, steps: pd.DataFrame, replicas: int | None) -> pd.DataFrame:
    steps = steps[reported(steps, "loss")].reset_index(drop=True)
    timed = steps["seconds"].notna().any()
    return pd.DataFrame(
        {
            "run": pd.Series(run, index=steps.index, dtype="string"),
            "step": steps["step"].astype("Int64"),
            "elapsed_s": steps["seconds"].fillna(0).cumsum() if timed else np.nan,
            "samples": pd.Series(pd.NA, index=steps.index, dtype="Int64"),
            "loss": steps["loss"],
            "global_samples_per_s": job_rate(steps, replicas),
            "_nan_loss": steps["_nan_loss"],
            "_attempt": steps["attempt"],
            "_shift": column(steps, "shift").fillna(0),
        }
    )


def job_rate(steps: pd.DataFrame, replicas: int | None) -> "pd.Series[float]":
    """`replicas` is given only where a printed rate is known to be one rank's own."""
    derived = steps["global_batch_size"] / steps["step_time_s"].where(steps["step_time_s"] > 0)
    return steps["global_samples_per_s"].fillna(steps["samples_per_s"] * (replicas or np.nan)).fillna(derived)
