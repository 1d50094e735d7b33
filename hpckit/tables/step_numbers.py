"""Steps that only go up, although a program may give none, or count them anew in each epoch."""

import pandas as pd

from hpckit.tables.metrics import column


def counted_through(rows: pd.DataFrame) -> tuple["pd.Series[int]", str]:
    """With what they count: steps, epochs or reports."""
    writer = [rows["_process"], rows["attempt"]]
    epoch = rows["epoch"].where(rows["epoch"].abs() < 1e9)
    numbered = len(rows) > 0 and bool((epoch % 1 == 0).mean() > 0.5)
    if rows["step"].isna().all():
        if numbered and epoch.notna().all() and (epoch.groupby(writer).diff() != 0).mean() > 0.9:
            return epoch.astype(int), "epoch"
        return rows.groupby(writer).cumcount() + 1, "report"
    step = rows["step"].astype(int)
    if numbered:
        epoch = epoch.groupby(writer).ffill().fillna(epoch.min())
        next_epoch = epoch.groupby(writer).diff() > 0
        anew = next_epoch.any() and (step.groupby(writer).diff()[next_epoch] <= 0).mean() > 0.5
        laps = (epoch - min(epoch.min(), 1)) * anew
    elif "_lap" in rows:
        laps = rows["_lap"].fillna(0)
    else:  # a run of ours, whose restarts are its attempts
        laps = (step.groupby(writer).diff() < 0).groupby(writer).cumsum() * ("file" not in rows)
    if not laps.any():
        return step, "step"
    total = column(rows, "_total").median() if column(rows, "_total").notna().any() else 0
    length = max(step.max() + (step.min() == 0 and step.max() != total), total if 0 < total < 1e12 else 0)
    return (laps * length + step).clip(upper=2**53).astype(int), "step"
