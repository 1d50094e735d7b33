"""All that is worked out from a run's metrics, as plain values that can be compared between two ways of reading it."""

import warnings

import numpy as np
import pandas as pd

import hpckit
from hpckit.checks.runner import run_checks
from hpckit.tables.reported_names import reported_names
from hpckit.tables.series import metric_series, reported_at


def opened(path):
    handle = hpckit.load(path)._handle
    handle.refresh()
    return [job.read() for job in handle.jobs]


def everything(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hpckit.HpckitWarning)
        findings = run_checks(data)
        found = {"final": data.final_values(printed=True), "absent": data.absent, "curve": data.curve}
    found["findings"] = [(each.id, each.status, each.ranks, each.message, repr(each.evidence)) for each in findings]
    found["steps"] = {source: data.steps(source) for source in ("probe", "api")}
    found["names"], found["restarts"] = sorted(reported_names(data)), repr(data.restarts)
    for name in (name for name in found["names"] if name != "loss" and not name.endswith(".samples")):  # as in plots
        series = metric_series(data, name)
        found[f"series {name}"] = series and [series.own_unit, series.values.index.to_numpy(float), series.values]
        found[f"reported at {name}"] = reported_at(data, name)
    found["gaps"] = sorted(file.name for file in data.incomplete_metrics)
    found["last"] = [data.last_steps(data.ranks), data.last_report_time]
    if data.ranks:
        found["timings"] = vars(data.timings(data.ranks))
        found["first"] = [data.first_steps(data.ranks, name) for name in ("loss", "samples", "_job_samples")]
        found["differences"] = [data.first_difference(data.ranks, name) for name in ("lr", "grad_norm")]
    return found


def assert_same(ours, theirs, where=""):
    """Numbers may differ by rounding, as sums are taken in another order."""
    if isinstance(theirs, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6, atol=1e-9, check_index_type=False, obj=where)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where} {key}")
    elif isinstance(theirs, list | tuple) and isinstance(ours, list | tuple):
        assert len(ours) == len(theirs), f"{where}: {ours} against {theirs}"
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, where)
    elif isinstance(theirs, float | np.ndarray | pd.Series) and ours is not None:
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, err_msg=where)
    else:
        assert ours == theirs, f"{where}: {ours} against {theirs}"
