"""Means over the ranks, and over the reports that one rank makes for one step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hpckit.readers.rows import Flags, Indices, Numbers, Rows
from hpckit.tables.rules.counters import changes, starts_writer

_UNWEIGHTED_ENDINGS = ("_s", "samples", "tokens", "lr", "grad_norm", "batch_size", "_step")


def is_weighted(name: str) -> bool:
    """Say whether a metric is a mean over samples, unlike a time, a throughput or a count."""
    return not name.endswith(_UNWEIGHTED_ENDINGS)


def mean_by_group(
    values: Numbers, groups: Indices, size: int, weights: Numbers | None = None, ranks: Numbers | None = None
) -> Numbers:
    """Return the mean of each of `size` groups. It is weighted if all of the group's weights are known.

    A NaN makes its group's mean NaN, unless its weight is 0. Each value is the mean of so many `ranks`, if given.
    """
    with np.errstate(all="ignore"):
        sums = np.bincount(groups, values if ranks is None else values * ranks, size)
        means: Numbers = sums / np.bincount(groups, ranks, size)
        if weights is None or not len(weights) or (weights == weights[0]).all() or np.isnan(weights).all():
            return means
        weights = np.where((weights >= 0) & np.isfinite(weights), weights if ranks is None else weights * ranks, np.nan)
        totals = np.bincount(groups, weights, size)
        weighted = np.bincount(groups, np.where(weights == 0, 0, values * weights), size) / totals
        return np.where(totals > 0, weighted, means)


def ranks_of(rows: Rows, selection: Indices | Flags) -> Numbers | None:
    """Return how many ranks some rows stand for, where those of a large run are folded; else None."""
    return rows["_ranks"][selection] if "_ranks" in rows else None


@dataclass(frozen=True)
class RankValues:
    """One value for each rank and step that has one."""

    cells: Indices  # one number for each rank and step
    values: Numbers
    samples: Numbers
    ranks: Numbers | None


class StepMeans:
    """Reports that have been given their steps, grouped by attempt and step."""

    def __init__(self, rows: Rows, steps: Numbers) -> None:
        self._rows, self._is_placed = rows, ~np.isnan(steps)
        step_codes, distinct = pd.factorize(steps[self._is_placed], sort=True)
        attempts = rows["attempt"][self._is_placed].astype(np.intp)
        self._step_of_row = np.zeros(rows.size, np.intp)
        if attempts.any():
            step_codes, keys = pd.factorize(attempts * len(distinct) + step_codes, sort=True)
        else:
            keys = np.arange(len(distinct))
        self._step_of_row[self._is_placed] = step_codes
        self.attempts, self.steps = keys // max(len(distinct), 1), distinct[keys % max(len(distinct), 1)]
        self._has_repeats = not (starts_writer(rows)[1:] | (np.diff(steps) > 0)).all()

    def mean(self, values: Numbers, is_reported: Flags | None = None, weighted: bool = False) -> Numbers:
        """Return each step's mean, in which each rank counts once, or if `weighted` by its samples."""
        own = self._by_rank(values, ~np.isnan(values) if is_reported is None else is_reported)
        weights = own.samples if weighted else None
        return mean_by_group(own.values, self._cells[1][own.cells], len(self.steps), weights, own.ranks)

    def any(self, marked: Flags) -> Flags:
        found: Flags = np.bincount(self._step_of_row[marked & self._is_placed], minlength=len(self.steps)) > 0
        return found

    def samples_per_rank(self) -> Numbers:
        """Return the mean over the ranks of each step's samples, with its micro-batches added up."""
        own = self._by_rank(self._rows.column("loss"), ~np.isnan(self._rows.column("samples")))
        return mean_by_group(own.samples, self._cells[1][own.cells], len(self.steps), None, own.ranks)

    def seconds_since_step_before(self) -> Numbers:
        """Return each step's time by each process's own clock, because the nodes' clocks differ."""
        cell_of_row, step_of_cell = self._cells
        is_timed = self._is_placed & ~np.isnan(self._rows.column("timestamp"))
        stamps, writers = np.full(len(step_of_cell), np.nan), np.full(len(step_of_cell), np.nan)
        stamps[cell_of_row[is_timed]] = self._rows.column("timestamp")[is_timed]  # the last report's
        writers[cell_of_row[is_timed]] = self._rows["_writer"][is_timed]
        timed = np.flatnonzero(~np.isnan(stamps))
        follows = np.flatnonzero(~changes(writers[timed]))
        seconds = stamps[timed[follows]] - stamps[timed[follows - 1]]
        last_rows = np.zeros(len(step_of_cell), np.intp)
        last_rows[cell_of_row[is_timed]] = np.flatnonzero(is_timed)
        ranks = ranks_of(self._rows, last_rows[timed[follows]])
        return mean_by_group(seconds, step_of_cell[timed[follows]], len(self.steps), None, ranks)

    @cached_property
    def _cells(self) -> tuple[Indices, Indices]:
        """The cell of each row, and the step of each cell. A writer's cells are together, in the order of the steps."""
        if not self._has_repeats:
            return np.arange(self._rows.size), self._step_of_row
        size = max(len(self.steps), 1)
        writers = np.cumsum(starts_writer(self._rows))
        keys, cell_of_row = np.unique(writers * size + self._step_of_row, return_inverse=True)
        return cell_of_row, keys % size

    def _by_rank(self, values: Numbers, is_reported: Flags) -> RankValues:
        """Make one value of a rank's reports for a step.

        If most steps have several, they are micro-batches. Otherwise a second report replaces the first.
        """
        rows = np.flatnonzero(is_reported & self._is_placed)
        if not self._has_repeats:
            return RankValues(rows, values[rows], self._rows.column("samples")[rows], ranks_of(self._rows, rows))
        rows = rows[np.argsort(self._cells[0][rows], kind="stable")]
        cells, values, samples = self._cells[0][rows], values[rows], self._rows.column("samples")[rows]
        is_first = np.diff(cells, prepend=-1) != 0
        is_last, groups = np.roll(is_first, -1), np.cumsum(is_first) - 1
        size = int(is_first.sum())
        has_several = np.bincount(groups, changes(values) & ~is_first, size) > 0  # not just copies
        ranks = ranks_of(self._rows, rows[is_last])
        if size and np.average(has_several, weights=ranks) > 0.5:
            own_values = mean_by_group(values, groups, size, samples)
            own_samples = np.bincount(groups, samples, size).astype(float)
        else:
            own_values, own_samples = values[is_last], samples[is_last]
        own_samples = np.where(np.isnan(own_samples), self._samples_of_cell[cells[is_last]], own_samples)
        return RankValues(cells[is_last], own_values, own_samples, ranks)

    @cached_property
    def _samples_of_cell(self) -> Numbers:
        """The samples that a rank gave in any report for a step."""
        cell_of_row, step_of_cell = self._cells
        is_known = self._is_placed & ~np.isnan(self._rows.column("samples"))
        samples = np.full(len(step_of_cell), np.nan)
        samples[cell_of_row[is_known]] = self._rows.column("samples")[is_known]
        return samples
