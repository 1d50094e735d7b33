"""What a plot shows beside the curve, on the curve's own steps: the spread over ranks, validation and restarts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.tables.metrics import column, reported
from hpckit.tables.run_data import RunData
from hpckit.tables.steps import recorded_step_numbers, step_numbers

_HELD_OUT = ("val", "test")


@dataclass(frozen=True)
class HeldOut:
    """One metric of one split, by position."""

    split: str
    metric: str
    values: "pd.Series[float]"
    own_unit: str | None  # what the positions count, if they could not be set on the curve's steps


@dataclass(frozen=True)
class CurveDetails:
    curve: pd.DataFrame
    unit: str  # what the curve's `step` counts
    spread: pd.DataFrame  # `min` and `max` of the ranks' losses, for each row of the curve
    held_out: list[HeldOut]

    @property
    def restarts(self) -> dict[int, int]:
        """The first step that each later attempt has in the curve."""
        firsts = self.curve.drop_duplicates("_attempt")
        return {int(each): int(step) for each, step in zip(firsts["_attempt"], firsts["step"], strict=True) if each}


def details_of(source: RunData) -> CurveDetails:
    if source.loss_is_printed:
        tables = [source.printed, source.recorded] if source.records else [source.printed]
        return _details(source.curve, source.printed_training, *step_numbers(source.printed_training), tables)
    rows = source.recorded[source.recorded["split"] == "train"]
    logged = (rows["source"] == "api") & reported(rows, "loss")
    rows = rows[logged if logged.any() else rows["source"] == "probe"]
    return _details(source.curve, rows, recorded_step_numbers(rows), "step", [source.recorded, source.printed])


def _details(
    curve: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[int]", unit: str, tables: list[pd.DataFrame]
) -> CurveDetails:
    """`training` are the rows of `tables[0]` that the curve was made from, and `steps` their numbers."""
    finite = training["loss"].where(np.isfinite(training["loss"]))
    spread = finite.groupby([training["attempt"].astype(int), steps]).agg(["min", "max"])
    keys = [curve["_attempt"].astype(int), (curve["step"] - curve["_shift"]).astype(int)]
    held_out = []
    for split in _HELD_OUT:
        for metric in ("loss", "accuracy"):
            for table in tables:
                rows = table[(table["split"] == split).fillna(False) & table[metric].notna()]
                if len(rows):
                    places = _places(rows, training, steps) if table is tables[0] else None
                    held_out.append(_held_out(rows, metric, places, curve, unit))
                    break
    return CurveDetails(curve, unit, spread.reindex(pd.MultiIndex.from_arrays(keys)).reset_index(drop=True), held_out)


def _places(rows: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[int]") -> "pd.Series[float] | None":
    """After which of their attempt's training steps they were reported. Their own `step` may count batches."""
    if training.empty:
        return None
    own, in_text = rows["step"].astype(float), column(rows, "_line").gt(0).all()
    if "_file" in rows and not in_text:  # the order of a table's rows says nothing
        by_epoch = rows["epoch"].map(steps.groupby(training["epoch"]).max()).astype(float)
        places = own.fillna(by_epoch) if training["step"].eq(steps).all() else by_epoch
    elif training["source"].iloc[0] == "probe" and column(rows, "_probe_step").notna().all():
        places = rows["_probe_step"]
    else:
        places = _by_order(rows, training, steps)
    if not in_text and places.nunique() == 1 < own.nunique() and _counts_up(rows) and own.max() <= steps.max():
        return own  # checkpoints that were evaluated afterwards
    return places.astype(float) if places.notna().all() else None


def _by_order(rows: pd.DataFrame, training: pd.DataFrame, steps: "pd.Series[int]") -> "pd.Series[float]":
    """Their own step if it lies between the training steps around them, else the one before."""
    in_order = pd.concat([training[["_process", "attempt"]].assign(step=steps), rows[["_process", "attempt"]]])
    writers = in_order.sort_index().groupby(["_process", "attempt"])["step"]
    before, after = writers.ffill().reindex(rows.index), writers.bfill().reindex(rows.index)
    own = rows["step"].astype(float)
    fits = own.between(before.fillna(-np.inf), after.fillna(before + steps.diff().max()).fillna(np.inf))
    return own.where(fits, before).fillna(after)


def _counts_up(rows: pd.DataFrame) -> bool:
    steps = rows["step"].astype(float)
    return bool(steps.notna().all() and not steps.groupby([rows["_process"], rows["attempt"]]).diff().le(0).any())


def _held_out(
    rows: pd.DataFrame, metric: str, places: "pd.Series[float] | None", curve: pd.DataFrame, unit: str
) -> HeldOut:
    split, attempts = str(rows["split"].iloc[0]), rows["attempt"].astype(int)
    own_unit = None
    if places is None:
        places, counted = _own_places(rows)
        last = (curve["step"] - curve["_shift"]).astype(float).max()
        own_unit = None if counted == unit != "report" and last / 2 <= places.max() <= last + 1 else counted
    if own_unit is None:
        of_attempt = curve.groupby("_attempt").agg(shift=("_shift", "first"), first=("step", "min"))
        places = places + attempts.map(of_attempt["shift"])
        # What a later attempt did again is no longer part of the curve.
        places = places.mask(places >= attempts.map(of_attempt["first"].astype(float).shift(-1)))
    # Of `Acc@1: 71.2 (76.5)`, the first is only the last batch's.
    values = column(rows, f"{metric}_mean").fillna(rows[metric]) if "_file" in rows else rows[metric]
    return HeldOut(split, metric, values.groupby([places, rows["_process"]]).last().groupby(level=0).mean(), own_unit)


def _own_places(rows: pd.DataFrame) -> tuple["pd.Series[float]", str]:
    if _counts_up(rows):
        return rows["step"].astype(float), "step"
    if rows["epoch"].notna().all():
        return rows["epoch"], "epoch"
    return rows.groupby("_process").cumcount() + 1.0, "report"
