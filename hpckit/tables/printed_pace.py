"""The pace of training steps that are known only from what a program printed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.tables.printed_curve import job_rate

# A rate that is not said to be global may be one rank's, or the job's.
_UNITS = {
    "samples_per_s": ("samples", False),
    "global_tokens_per_s": ("tokens", True),
    "tokens_per_s": ("tokens", False),
    "global_words_per_s": ("words", True),
    "words_per_s": ("words", False),
    "steps_per_s": ("steps", True),
}


@dataclass(frozen=True)
class Pace:
    steps: pd.DataFrame  # as from `curve.job_steps`, with `samples` in `unit`
    unit: str
    of_job: bool
    spot_checks: bool  # the times of single steps, far apart, which can fall in with the turns of a data loader


def printed_paces(steps: pd.DataFrame, step_unit: str, replicas: int | None) -> tuple[Pace | None, Pace | None]:
    """Of the last attempt: by the rates or times that it reports, and by the clock at the start of its lines."""
    steps = steps[steps["attempt"] == steps["attempt"].max()]
    steps = steps.assign(steps=steps["steps"].fillna(1))
    if steps.empty:
        return None, None
    by_clock = steps["steps"] / steps["seconds"]
    clock_s = 1 / _sound(by_clock).median() if _sound(by_clock).notna().any() else np.nan
    own_s = steps["step_time_s"].median() if steps["step_time_s"].notna().any() else np.nan
    # Without any clock, a usual step is taken for a second.
    step_s = next(each for each in (own_s, clock_s, 1.0) if each > 0)

    def pace(rate: "pd.Series[float]", unit: str, of_job: bool, spot_checks: bool = False) -> Pace | None:
        rate = _sound(rate)
        if not rate.notna().mean() >= 0.5:
            return None
        seconds = steps["steps"] * step_s * rate.median() / rate
        return Pace(steps.assign(seconds=seconds, samples=rate * seconds), unit, of_job, spot_checks)

    reported = (
        pace(job_rate(steps, replicas), "samples", True),
        *(pace(steps[name], *unit) for name, unit in _UNITS.items()),
        pace(1 / steps["step_time_s"], "steps", True, spot_checks=steps["steps"].median() > 1),
    )
    return next(filter(None, reported), None), pace(by_clock, f"{step_unit}s", True)


def _sound(rate: "pd.Series[float]") -> "pd.Series[float]":
    return rate.where(rate.between(0, np.inf, "neither"))
