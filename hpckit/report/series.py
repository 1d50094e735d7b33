"""The loss and the rate of a job, step by step, as its checks saw them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.readers.frames import Numbers
from hpckit.tables.metrics import reported
from hpckit.tables.run_data import RunData


@dataclass(frozen=True)
class Series:
    name: str
    steps: Numbers
    values: Numbers
    step_unit: str = "step"
    seconds: Numbers | None = None  # only of a rate: how long each value held


def series_of(job: RunData) -> list[Series]:
    unit, windows = job.step_unit, job.throughput
    curve = job.curve[reported(job.curve, "loss")]
    found = [Series("loss", _numbers(curve["step"]), _numbers(curve["loss"]), unit)]
    if windows:
        steps, count, seconds, rates = (
            _numbers(windows.each_step[name]) for name in ("step", "steps", "seconds", "rate")
        )
        work = windows.unit
        if job.records and job.records.two_hosts:  # the samples of the other ranks were not counted
            work, rates = f"{windows.step_unit}s", count / seconds
        found.append(Series(f"{work}/s", steps, rates, windows.step_unit, seconds))
    return [series for series in found if len(series.steps)]


def _numbers(values: "pd.Series[float]") -> Numbers:
    return np.asarray(values.to_numpy(float, na_value=np.nan), np.float64)
