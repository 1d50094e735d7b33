"""Any metric of a job, as the mean over the ranks, placed on the steps of its training curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpckit.model.errors import warn
from hpckit.readers.rows import Flags, Numbers
from hpckit.tables.final_values import evaluations_of, has_value, is_result, last_series
from hpckit.tables.metrics import column, public
from hpckit.tables.report_rows import by_writer, has_report, held_out_by_writer, is_from, numbers
from hpckit.tables.reported_names import reported_names
from hpckit.tables.rules.means import StepMeans, is_weighted, mean_by_group
from hpckit.tables.rules.names import parse_final_name
from hpckit.tables.rules.steps import number_steps
from hpckit.tables.run_data import RunData
from hpckit.tables.steps import step_numbers, training_steps_before


@dataclass(frozen=True)
class MetricSeries:
    split: str
    metric: str
    values: "pd.Series[float]"  # by position
    own_unit: str | None  # what the positions count, if they could not be placed on the curve's steps


def curve_rows(data: RunData) -> tuple[pd.DataFrame, "pd.Series[float]"]:
    """Return the ranks' rows that the curve was made from, and their step numbers."""
    if data.loss_is_printed:
        return data.printed_training, step_numbers(data.printed_training)[0]
    logged = is_from(data.recorded, "train", "api") & has_report(data.recorded, "loss")
    rows = data.recorded[logged if logged.any() else is_from(data.recorded, "train", "probe")]
    return rows, step_numbers(rows)[0]


def held_out_metrics(data: RunData) -> list[MetricSeries]:
    """Find the loss and accuracy of the `val` and `test` splits."""
    found = (metric_series(data, f"{split}.{metric}") for split in ("val", "test") for metric in ("loss", "accuracy"))
    return [series for series in found if series]


def curve_with_held_out(data: RunData) -> pd.DataFrame:
    """Return the `curve` table, with a column for each validation and test metric, and a row for each evaluation."""
    curve, columns = public(data.curve), {}
    for name in sorted(reported_names(data)):
        split, metric = parse_final_name(name)
        if split != "train" and is_result(split, metric) and (series := metric_series(data, name)):
            if series.own_unit and len(curve):
                warn(f"{name} is left out, as its {series.own_unit}s have no place among the training's steps.")
            else:
                columns[name] = series.values
    if not columns:
        return curve
    held_out = pd.DataFrame(columns).rename_axis("step").reset_index()
    joined = curve.astype({"step": float}).merge(held_out, on="step", how="outer", sort=True)
    step_type = "Int64" if (joined["step"] % 1 == 0).all() else "Float64"
    return joined.assign(run=data.name).astype({"run": curve["run"].dtype, "step": step_type})


def metric_series(data: RunData, name: str) -> MetricSeries | None:
    """Return a metric, by the name that `expect` uses, from the curve's own source if that has it."""
    split, metric = parse_final_name(name)
    same_source, other_source = (data.printed, data.recorded) if data.loss_is_printed else (data.recorded, data.printed)
    for table in (same_source, other_source):
        is_own = is_from(table, split) & has_value(table, split, metric)
        if not is_own.any():
            continue
        source = str(table["source"][is_own].iloc[-1] if "_file" in table else table["source"][is_own].min())
        is_own &= is_from(table, split, source)
        if split == "train":
            return _of_training(table, is_own, metric, data)
        if len(rows := _evaluations(table, is_own, metric, source)):
            positions = _training_steps(rows, *curve_rows(data)) if table is same_source else None
            return _on_curve(rows, metric, positions, data)
    return None


def last_step(data: RunData) -> float | None:
    """Return the job's last training step: the probe's if it counted any, else the curve's."""
    steps = data.steps("probe") if data.records and len(data.steps("probe")) else data.curve
    return float(steps["step"].max()) if len(steps) else None


def reported_at(data: RunData, name: str) -> Numbers:
    """Return the steps, counted as `last_step` does, at which a metric's last attempt reported it, if known."""
    split, metric = parse_final_name(name)
    probed = data.steps("probe") if data.records else data.curve.head(0)
    for is_printed in (False, True) if data.records else (True,):
        table = data.printed if is_printed else data.recorded
        for _, rows, source in last_series(table, split, [metric]):
            if len(probed) and not is_printed:
                steps = rows.column("step" if source == "probe" else "_probe_step")
                shifts = column(probed, "shift")[probed["attempt"] == rows["attempt"][0]].fillna(0)
            elif not len(probed) and is_printed == data.loss_is_printed:
                steps = training_steps_before(table, rows)
                shifts = data.curve["_shift"][data.curve["_attempt"] == rows["attempt"][0]]
            else:
                return np.empty(0)
            return np.unique(steps[~np.isnan(steps)]) + shifts.iloc[0] if len(shifts) else np.empty(0)
    return np.empty(0)


def _of_training(table: pd.DataFrame, is_own: Flags, metric: str, data: RunData) -> MetricSeries:
    rows = by_writer(table, is_own)
    steps, unit = number_steps(rows)
    means = StepMeans(rows, steps)
    values = means.mean(numbers(table, metric)[rows["_row"]], np.ones(rows.size, bool), is_weighted(metric))
    positions = _shifted(pd.Series(means.steps), pd.Series(means.attempts), data.curve)
    series = pd.Series(values, index=positions)[positions.notna().to_numpy()]
    series = series[~series.index.duplicated(keep="last")].sort_index()
    return MetricSeries("train", metric, series, None if unit == data.step_unit else unit)


def _evaluations(table: pd.DataFrame, is_own: Flags, metric: str, source: str) -> pd.DataFrame:
    """Return the last report of each rank's evaluations, with the evaluation's value and its `_weight`."""
    found = evaluations_of(table, held_out_by_writer(table, is_own), metric, source)
    rows = table.iloc[found.rows["_row"]].assign(
        **{metric: found.values}, step=found.rows["step"], _weight=found.weights
    )
    return rows[np.array([problem is None for problem in found.problems])]


def _training_steps(rows: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[float]") -> "pd.Series[float] | None":
    """Find the training step after which each row was reported. A row's own `step` may count validation batches."""
    if training.empty:
        return None
    own_steps, from_text = rows["step"].astype(float), column(rows, "_line").gt(0).all()
    if "_file" in rows and not from_text:  # the order of rows in a CSV or TensorBoard file says nothing
        by_epoch = rows["epoch"].map(steps.groupby(training["epoch"]).max()).astype(float)
        positions = own_steps.fillna(by_epoch) if training["step"].eq(steps).all() else by_epoch
    elif training["source"].iloc[0] == "probe" and column(rows, "_probe_step").notna().all():
        positions = rows["_probe_step"]
    elif training["source"].iloc[0] == "probe" and "_ranks" in rows:  # folded rows are not in the order of writing
        probed = column(rows, "_probe_step")
        positions = probed.fillna(own_steps.clip(upper=steps.min() if probed.any() else None)).fillna(steps.min())
    else:
        positions = _steps_by_order(rows, training, steps)
    all_at_once = positions.nunique() == 1 and own_steps.nunique() > 1
    if all_at_once and not from_text and _steps_increase(rows) and own_steps.max() <= steps.max():
        return own_steps  # checkpoints that were evaluated after training
    return positions.astype(float) if positions.notna().all() else None


def _steps_by_order(rows: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[float]") -> "pd.Series[float]":
    """Use a row's own step if it lies between the training steps around it, and else the training step before it."""
    in_order = pd.concat([training[["_process", "attempt"]].assign(step=steps), rows[["_process", "attempt"]]])
    by_writer = in_order.sort_index().groupby(["_process", "attempt"])["step"]
    before, after = by_writer.ffill().reindex(rows.index), by_writer.bfill().reindex(rows.index)
    own_steps = rows["step"].astype(float)
    fits = own_steps.between(before.fillna(-np.inf), after.fillna(before + steps.diff().max()).fillna(np.inf))
    return own_steps.where(fits, before).fillna(after)


def _steps_increase(rows: pd.DataFrame) -> bool:
    steps = rows["step"].astype(float)
    return bool(steps.notna().all() and not steps.groupby([rows["_process"], rows["attempt"]]).diff().le(0).any())


def _on_curve(rows: pd.DataFrame, metric: str, positions: "pd.Series[float] | None", data: RunData) -> MetricSeries:
    """Shift positions within attempts to the curve's steps, and average over the ranks."""
    curve, attempts, own_unit = data.curve, rows["attempt"].astype(int), None
    if positions is None:
        positions, unit = _own_positions(rows)
        last_step = (curve["step"] - curve["_shift"]).astype(float).max()
        matches_curve = unit == data.step_unit != "report" and last_step / 2 <= positions.max() <= last_step + 1
        own_unit = None if matches_curve else unit
    if own_unit is None:
        positions = _shifted(positions, attempts, curve)
    last = (
        rows.assign(_position=positions)
        .dropna(subset="_position")
        .drop_duplicates(["_position", "_process"], keep="last")
    )
    groups, distinct = pd.factorize(last["_position"].to_numpy(float), sort=True)
    weights = numbers(last, "_weight") if is_weighted(metric) else None
    ranks = numbers(last, "_ranks") if "_ranks" in last else None
    means = pd.Series(mean_by_group(numbers(last, metric), groups, len(distinct), weights, ranks), distinct)
    return MetricSeries(str(rows["split"].iloc[0]), metric, means, own_unit)


def _shifted(positions: "pd.Series[float]", attempts: "pd.Series[Any]", curve: pd.DataFrame) -> "pd.Series[float]":
    """Turn steps within attempts into the curve's. Those that a later attempt did again are missing."""
    if curve.empty:
        return positions.where(attempts == attempts.max())
    by_attempt = curve.groupby("_attempt").agg(shift=("_shift", "first"), first=("step", "min"))
    positions = positions + attempts.map(by_attempt["shift"])
    return positions.mask(positions >= attempts.map(by_attempt["first"].astype(float).shift(-1)))


def _own_positions(rows: pd.DataFrame) -> tuple["pd.Series[float]", str]:
    if _steps_increase(rows):
        return rows["step"].astype(float), "step"
    if rows["epoch"].notna().all():
        return rows["epoch"], "epoch"
    return rows.groupby("_process").cumcount() + 1.0, "report"
