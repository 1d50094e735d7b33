"""Decides whether accuracies are fractions or percent, and makes them fractions."""

from typing import Any

import numpy as np

from hpckit.readers.rows import Flags, Indices, Numbers

_ACCURACIES = ("accuracy", "accuracy_mean", "accuracy_top5", "accuracy_top5_mean")
_ABOVE_ONE, _ABOVE_HUNDRED = 1 + 1e-6, 100.001
# How many times as large as values up to 1 their neighbours in percent are, if those values are...
_PERCENT_RATIO = 10  # at most this
_FRACTION_RATIOS = (33, 300)


def accuracies_to_fractions(
    columns: dict[str, Any], series: Indices, sources: Indices, unknown_unit: Flags
) -> dict[int, float]:
    """Convert the accuracy columns in place, and return what each series was divided by, if not by 1.

    Args:
        columns: The columns of a `metrics` table.
        series: Equal for the rows that surely have one unit: those of one source, split and kind of line.
        sources: Equal for the rows of one source.
        unknown_unit: The rows whose accuracies are not yet known to be fractions.

    A value that is neither, or could be both, moves to `NAME_as_reported`.
    """
    names = [name for name in _ACCURACIES if name in columns]
    if not names:
        return {}
    highest = np.fmax.reduce([columns[name] for name in names])
    rows = np.flatnonzero(unknown_unit & np.isfinite(highest))
    factors = np.ones(len(highest))
    factors[rows] = _factors(highest[rows], series[rows], sources[rows])
    divide_accuracies(columns, factors)
    changed = np.flatnonzero(factors != 1)
    distinct, firsts = np.unique(series[changed], return_index=True)
    return dict(zip(distinct.tolist(), factors[changed[firsts]].tolist(), strict=True))


def divide_accuracies(columns: dict[str, Any], factors: Numbers) -> None:
    """Divide each row's accuracies in place. With a factor of NaN, they move to `NAME_as_reported`."""
    names = [name for name in _ACCURACIES if name in columns]
    if not names or (factors == 1).all():
        return
    factors = np.where(np.isfinite(np.fmax.reduce([columns[name] for name in names])), factors, 1)
    for name in names:
        if np.isnan(factors).any():
            columns[f"{name}_as_reported"] = np.where(np.isnan(factors), columns[name], np.nan)
        columns[name] = columns[name] / factors


def _factors(values: Numbers, series: Indices, sources: Indices) -> Numbers:
    """Return for each value 100 if it is in percent, 1 if it is a fraction, and NaN if that is not known."""
    factors = np.ones(len(values))
    members = [np.flatnonzero(series == each) for each in np.unique(series)]
    for rows in members:
        if values[rows].max() > _ABOVE_ONE:
            factors[rows] = np.nan if values[rows].max() > _ABOVE_HUNDRED else 100
    is_percent = factors == 100
    for rows in members:
        others = np.flatnonzero(is_percent & (sources == sources[rows[0]]))
        above_zero = rows[values[rows] > 0]
        if factors[rows[0]] == 1 and len(others) and len(above_zero):
            # A program may give one split in percent and another as a fraction. Those reported nearby tell.
            ratio = np.median(np.interp(above_zero, others, values[others]) / values[above_zero])
            is_fraction = _FRACTION_RATIOS[0] < ratio < _FRACTION_RATIOS[1]
            factors[rows] = 1 if is_fraction else 100 if ratio < _PERCENT_RATIO else np.nan
    return factors
