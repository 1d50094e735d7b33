"""Takes from a `metrics` table the arrays that the rules work on."""

import numpy as np
import pandas as pd

from hpckit.readers.rows import Flags, Indices, Numbers, Rows, last_where
from hpckit.tables.rules.counters import changes, own_steps

_POSITION_COLUMNS = (
    *("step", "epoch", "timestamp", "samples", "loss"),
    *("_probe_step", "_default_step", "_epochs_before", "_total", "_running", "_ranks"),
)


def numbers(table: pd.DataFrame, name: str) -> Numbers:
    """Return a column as floats, or a read-only array of NaN if there is none."""
    if name not in table:
        return np.broadcast_to(np.nan, len(table))
    values = table[name]
    return values.to_numpy() if values.dtype == np.float64 else values.to_numpy(float, na_value=np.nan)


def has_report(table: pd.DataFrame, name: str) -> Flags:
    """Mark the rows that report a metric, if only as NaN."""
    found: Flags = ~np.isnan(numbers(table, name))
    return found | (numbers(table, f"_nan_{name}") == 1) if f"_nan_{name}" in table else found


def is_from(table: pd.DataFrame, split: str, source: str | None = None) -> Flags:
    marked = table["split"] == split if source is None else (table["split"] == split) & (table["source"] == source)
    return marked.to_numpy(bool, na_value=False)


def by_writer(table: pd.DataFrame, marked: Flags | None = None) -> Rows:
    """Return the marked rows, with those of one process and attempt together. `_row` is their place in the table."""
    attempt = table["attempt"].to_numpy(np.intp)
    writer = table["_process"].to_numpy(np.intp) * (attempt.max(initial=0) + 1) + attempt
    indices = np.arange(len(table)) if marked is None else np.flatnonzero(marked)
    selection: Indices | slice = indices
    if (np.diff(writer[indices]) < 0).any():
        selection = indices = indices[np.argsort(writer[indices], kind="stable")]
    elif len(indices) == len(table):
        selection = slice(None)  # which copies nothing
    rows = Rows(_row=indices, _writer=writer[selection], attempt=attempt[selection])
    rows.update({name: numbers(table, name)[selection] for name in _POSITION_COLUMNS if name in table})
    return rows


def held_out_by_writer(table: pd.DataFrame, marked: Flags) -> Rows:
    """Return validation or test rows as `by_writer` does, and say of each how far its process had trained."""
    is_training = is_from(table, "train") & has_report(table, "loss") & ~is_from(table, "train", "probe")
    rows = by_writer(table, marked | is_training)
    is_training, starts = is_training[rows["_row"]], changes(rows["_writer"])
    counts = np.cumsum(is_training)
    trained = counts - (counts - is_training)[last_where(starts)]
    step = np.where(is_training, own_steps(rows), np.nan)
    step = step[last_where(~np.isnan(step) | starts)]
    probed = rows.column("_probe_step")
    # The probe's count also sees the steps that the program does not report.
    rows["_trained"] = np.where(np.isnan(probed), trained, probed)
    rows["_trained_step"] = np.where(np.isnan(step), np.where(np.isnan(probed), np.sign(trained), probed), step)
    held_out = rows.take(~is_training)
    held_out["samples"] = _samples_of_reports(held_out, numbers(table, "batch_size")[held_out["_row"]])
    return held_out


def _samples_of_reports(rows: Rows, batch_sizes: Numbers) -> Numbers:
    """Return each report's samples. Those that are given once for a step, in any call, hold for all its reports."""
    samples = np.where(np.isnan(rows.column("samples")), batch_sizes, rows.column("samples"))
    groups = np.cumsum(changes(rows["_writer"]) | changes(rows["_trained"]) | changes(rows["step"])) - 1
    is_given = ~np.isnan(samples)
    totals, counts = np.bincount(groups, np.where(is_given, samples, 0)), np.bincount(groups, is_given)
    return np.where(~is_given & (counts == 1)[groups], totals[groups], samples)
