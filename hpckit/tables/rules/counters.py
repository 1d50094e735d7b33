"""The steps and epochs of reports, as the program gave them."""

import numpy as np

from hpckit.readers.rows import Flags, Indices, Numbers, Rows

_MAX_EPOCH = 1e9


def own_steps(rows: Rows) -> Numbers:
    """Return the steps that the program gave. `hpckit.log` fills in the probe's count if it is given none."""
    if "_default_step" not in rows:
        return rows.column("step")
    return np.where(rows["_default_step"] == 1, np.nan, rows.column("step"))


def whole_epochs(rows: Rows) -> Numbers:
    """Return the epochs' numbers; all NaN if they are mostly fractions, which only say how far the training is."""
    epoch = rows.column("epoch")
    is_known = np.abs(epoch) < _MAX_EPOCH
    if not is_known.any() or (epoch[is_known] % 1 == 0).mean() <= 0.5:
        return rows.column("")
    return np.where(is_known, epoch, np.nan)


def starts_writer(rows: Rows) -> Flags:
    return changes(rows.column("_writer"))


def count(rows: Rows, marked: Flags) -> float:
    """Count the marked reports. In a large run, a row stands for those of several `_ranks`."""
    return float(rows["_ranks"][marked].sum() if "_ranks" in rows else marked.sum())


def share(rows: Rows, marked: Flags) -> float:
    return count(rows, marked) / count(rows, np.ones(rows.size, bool))


def median_size(rows: Rows, firsts: Indices, sizes: Indices) -> float:
    """Return the median size of some groups of reports, which begin at `firsts`."""
    if "_ranks" not in rows:
        return float(np.median(sizes))
    order = np.argsort(sizes)
    so_far = np.cumsum(rows["_ranks"][firsts][order])
    return float(sizes[order][np.searchsorted(so_far, [(so_far[-1] + 1) // 2, so_far[-1] // 2 + 1])].mean())


def changes(values: Numbers) -> Flags:
    """Mark the first value, and each that differs from the one before. Missing values are equal."""
    changed = np.ones(len(values), bool)
    changed[1:] = (values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
    return changed


def usual_stride(counter: Numbers) -> float:
    """Return the usual distance from one report to the next, or 1 if the counter never rises."""
    distances = np.diff(counter)
    return float(np.median(distances[distances > 0])) if (distances > 0).any() else 1.0
