"""The last value of each metric."""

import math

import numpy as np
import pandas as pd

from hpckit.tables.frames import KEYS
from hpckit.tables.metrics import column, public, reported, reported_nan


def final_loss(curve: pd.DataFrame) -> float | None:
    """Return the mean of the curve's last tenth without its overflows; or its last loss, if that is NaN or Inf."""
    losses = curve["loss"][reported(curve, "loss")].to_numpy(float)
    if not len(losses):
        return None
    tail = losses[-max(len(losses) // 10, 1) :]
    return float(tail[np.isfinite(tail)].mean() if np.isfinite(tail[-1]) else tail[-1])


def last_reported(metrics: pd.DataFrame) -> dict[str, float]:
    """Return each metric's last value in a `metrics` table, by names such as `lr` and `val.accuracy`."""
    values = {}
    names = [name for name in public(metrics.head(0)).columns if name not in (*KEYS, "file", "local_rank")]
    for split, in_split in metrics.groupby("split"):
        for name in names:
            rows = in_split[reported(in_split, name)]
            if not rows.empty:
                values[name if split == "train" else f"{split}.{name}"] = _last_value(rows, name, str(split))
    return values


def _last_value(rows: pd.DataFrame, name: str, split: str) -> float:
    """Average the last reports of the ranks that got furthest."""
    rows, is_printed = rows[rows["attempt"] == rows["attempt"].max()], "_file" in rows
    source = rows["source"].iloc[-1] if is_printed else rows["source"].min()  # `api` before `probe`
    rows = rows[rows["source"] == source].groupby("_process").tail(1)
    if rows["step"].notna().all():
        rows = rows[rows["step"] == rows["step"].max()]
    if reported_nan(rows, name).any():
        return math.nan
    # Of `Acc@1: 71.2 (76.5)` in a validation, the first is only the last batch's.
    has_running_mean = split != "train" and is_printed and column(rows, f"{name}_mean").notna().all()
    return float(column(rows, f"{name}_mean" if has_running_mean else name).mean())
