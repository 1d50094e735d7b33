"""The `curve` table: the job's loss, samples and throughput, by step."""

from typing import Any

import numpy as np
import pandas as pd

from hpckit.tables.frames import Numbers, step_column
from hpckit.tables.metrics import column, reported
from hpckit.tables.rules.counters import usual_stride
from hpckit.tables.steps import printed_global_rate
from hpckit.tables.throughput import logged_tokens


def recorded_curve(run: str, logged: pd.DataFrame, probed: pd.DataFrame) -> pd.DataFrame:
    """Build it from the steps with a loss from `hpckit.log` if there are any, else from the probe's."""
    steps = logged if len(logged) else probed
    seconds, samples = steps["seconds"], _logged_samples(logged) if len(logged) else probed["samples"]
    # The total is missing from the first step on whose samples are not known.
    elapsed_s, seen = seconds.fillna(0).cumsum(), samples.cumsum(skipna=False)
    rate = column(steps, "reported_rate").fillna(samples / seconds.where(seconds > 0))
    if len(logged) and len(probed):
        # The program's own loss, with the probe's count of what had been done when it was logged.
        totals = pd.DataFrame(
            {"samples": probed["samples"].cumsum(skipna=False), "seconds": probed["seconds"].cumsum()}
        )
        totals.index = pd.Index(probed["step"].astype(float))
        so_far = totals.reindex(steps["probe_step"].round()).reset_index(drop=True)
        since = so_far - so_far.shift(fill_value=0)
        elapsed_s, seen = so_far["seconds"].fillna(elapsed_s), so_far["samples"].fillna(seen)
        rate = rate.fillna(since["samples"] / since["seconds"])
    return _curve(run, steps, elapsed_s, seen, rate.replace(np.inf, np.nan)).assign(**_tokens(logged, probed))


def _tokens(logged: pd.DataFrame, probed: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    """Return the columns of the tokens so far and of their rate; none if no tokens were counted."""
    if (own := logged_tokens(logged)).notna().any():
        tokens = own * _steps_covered(logged)
        so_far, seconds = tokens.cumsum(skipna=False), logged["seconds"]
    elif probed["tokens"].notna().any():
        totals = pd.DataFrame({"tokens": probed["tokens"].cumsum(skipna=False), "seconds": probed["seconds"].cumsum()})
        tokens, seconds, so_far = probed["tokens"], probed["seconds"], totals["tokens"]
        if len(logged):
            totals = totals.set_axis(probed["step"].astype(float)).reindex(logged["probe_step"].round())
            since = (totals - totals.shift(fill_value=0)).reset_index(drop=True)
            tokens, seconds, so_far = since["tokens"], since["seconds"], totals["tokens"].reset_index(drop=True)
    else:
        return {}
    return {"tokens": _whole_numbers(so_far), "global_tokens_per_s": tokens / seconds.where(seconds > 0)}


def _whole_numbers(counts: "pd.Series[float]") -> "pd.Series[Any]":
    return counts.where(counts.abs() < 2**53).round().astype("Int64")


def _logged_samples(steps: pd.DataFrame) -> "pd.Series[float]":
    """Return the samples since the row before, if steps that were not logged had as many as the next that was."""
    return (steps["step_samples"] * _steps_covered(steps)).fillna(steps["samples"].where(steps["step_samples"].isna()))


def _steps_covered(steps: pd.DataFrame) -> "pd.Series[float]":
    covered = steps["step"].diff()
    # The first report of a new training comes no later than the usual distance between two.
    if steps["step"].iloc[0] <= max(usual_stride(steps["step"].to_numpy(float)), 1):
        covered.iloc[0] = max(steps["step"].iloc[0], 1)
    return covered.clip(lower=1)


def printed_curve(run: str, steps: pd.DataFrame, replicas: int | None) -> pd.DataFrame:
    """Build it from printed steps, which do not say how many samples were seen."""
    steps = steps[reported(steps, "loss")].reset_index(drop=True)
    missing = pd.Series(np.nan, index=steps.index)
    elapsed_s = steps["seconds"].fillna(0).cumsum() if steps["seconds"].notna().any() else missing
    return _curve(run, steps, elapsed_s, missing, printed_global_rate(steps, replicas))


def non_finite_tail(losses: Numbers) -> int:
    """Count the NaN or Inf losses after the last finite one."""
    finite = np.flatnonzero(np.isfinite(losses))
    return len(losses) - 1 - int(finite[-1]) if len(finite) else len(losses)


def _curve(
    run: str, steps: pd.DataFrame, elapsed_s: "pd.Series[float]", samples: "pd.Series[float]", rate: "pd.Series[float]"
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "run": pd.Series(run, index=steps.index, dtype="string"),
            "step": step_column(steps["step"].to_numpy(float)),
            "elapsed_s": elapsed_s,
            "samples": _whole_numbers(samples),
            "loss": steps["loss"],
            "global_samples_per_s": rate,
            "_nan_loss": steps["_nan_loss"],
            "_attempt": steps["attempt"],
            "_shift": column(steps, "shift").fillna(0),
        }
    )
