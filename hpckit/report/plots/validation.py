"""A job's validation and test metrics, placed on the steps of its training curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.tables.metrics import column, reported
from hpckit.tables.run_data import RunData
from hpckit.tables.steps import recorded_step_numbers, step_numbers


@dataclass(frozen=True)
class HeldOutMetric:
    split: str
    metric: str
    values: "pd.Series[float]"  # by position
    own_unit: str | None  # what the positions count, if they could not be placed on the curve's steps


def curve_rows(data: RunData) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """Return the ranks' rows that the curve was made from, and their step numbers."""
    if data.loss_is_printed:
        return data.printed_training, step_numbers(data.printed_training)[0]
    rows = data.recorded[data.recorded["split"] == "train"]
    logged = (rows["source"] == "api") & reported(rows, "loss")
    rows = rows[logged if logged.any() else rows["source"] == "probe"]
    return rows, recorded_step_numbers(rows)


def held_out_metrics(data: RunData) -> list[HeldOutMetric]:
    """Find the loss and accuracy of the `val` and `test` splits, from the curve's own source where it has them."""
    training, steps = curve_rows(data)
    same_source, other_source = (data.printed, data.recorded) if data.loss_is_printed else (data.recorded, data.printed)
    found = []
    for split in ("val", "test"):
        for metric in ("loss", "accuracy"):
            for table in (same_source, other_source):
                rows = table[(table["split"] == split).fillna(False) & table[metric].notna()]
                if len(rows):
                    positions = _training_steps(rows, training, steps) if table is same_source else None
                    found.append(_on_curve(rows, metric, positions, data))
                    break
    return found


def _training_steps(rows: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[int]") -> "pd.Series[float] | None":
    """Find the training step after which each row was reported. A row's own `step` may count validation batches."""
    if training.empty:
        return None
    own_steps, from_text = rows["step"].astype(float), column(rows, "_line").gt(0).all()
    if "_file" in rows and not from_text:  # the order of rows in a CSV or TensorBoard file says nothing
        by_epoch = rows["epoch"].map(steps.groupby(training["epoch"]).max()).astype(float)
        positions = own_steps.fillna(by_epoch) if training["step"].eq(steps).all() else by_epoch
    elif training["source"].iloc[0] == "probe" and column(rows, "_probe_step").notna().all():
        positions = rows["_probe_step"]
    else:
        positions = _steps_by_order(rows, training, steps)
    all_at_once = positions.nunique() == 1 and own_steps.nunique() > 1
    if all_at_once and not from_text and _steps_increase(rows) and own_steps.max() <= steps.max():
        return own_steps  # checkpoints that were evaluated after training
    return positions.astype(float) if positions.notna().all() else None


def _steps_by_order(rows: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[int]") -> "pd.Series[float]":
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


def _on_curve(rows: pd.DataFrame, metric: str, positions: "pd.Series[float] | None", data: RunData) -> HeldOutMetric:
    """Shift positions within attempts to the curve's steps, and average over the ranks."""
    curve, attempts, own_unit = data.curve, rows["attempt"].astype(int), None
    if positions is None:
        positions, unit = _own_positions(rows)
        last_step = (curve["step"] - curve["_shift"]).astype(float).max()
        matches_curve = unit == data.step_unit != "report" and last_step / 2 <= positions.max() <= last_step + 1
        own_unit = None if matches_curve else unit
    if own_unit is None:
        by_attempt = curve.groupby("_attempt").agg(shift=("_shift", "first"), first=("step", "min"))
        positions = positions + attempts.map(by_attempt["shift"])
        # Steps that a later attempt repeated are no longer part of the curve.
        positions = positions.mask(positions >= attempts.map(by_attempt["first"].astype(float).shift(-1)))
    # In `Acc@1: 71.2 (76.5)`, the first number is only the last batch's.
    values = column(rows, f"{metric}_mean").fillna(rows[metric]) if "_file" in rows else rows[metric]
    means = values.groupby([positions, rows["_process"]]).last().groupby(level=0).mean()
    return HeldOutMetric(str(rows["split"].iloc[0]), metric, means, own_unit)


def _own_positions(rows: pd.DataFrame) -> tuple["pd.Series[float]", str]:
    if _steps_increase(rows):
        return rows["step"].astype(float), "step"
    if rows["epoch"].notna().all():
        return rows["epoch"], "epoch"
    return rows.groupby("_process").cumcount() + 1.0, "report"
