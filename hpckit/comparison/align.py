"""Aligns the losses of several runs on one axis: samples seen, else steps, else epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpckit.comparison.inputs import Trace
from hpckit.tables.frames import Numbers

_ASSUMED_STEPS_PER_REPORT = 30  # where no log counts steps; a low guess, since fewer steps widen the band
_EPOCH_LENGTH_TOLERANCE = 1.05  # an epoch's length is estimated from the reports, and so inexact


@dataclass(frozen=True)
class Aligned:
    """The range that all runs share, sampled at the reports of the run that has the fewest. A is run 0, B run 1."""

    axis: str
    traces: Sequence[Trace]
    own_positions: list[Numbers]  # for each run: where each of its own reports lies on the axis
    positions: Numbers
    losses: list[Numbers]  # for each run, at `positions`
    coverage: list[float]  # for each run: the fraction of its length that is shared

    def step_at(self, position: float, run: int = 0) -> int:
        return int(self.traces[run].step[np.argmin(np.abs(self.own_positions[run] - position))])

    def interpolate(self, run: int, values: Numbers) -> Numbers:
        """Resample something that a run reported with each loss to `positions`."""
        return np.interp(self.positions, self.own_positions[run], values)

    @property
    def learning_rates(self) -> tuple[Numbers, Numbers] | None:
        """The learning rates of A and B, if both reported them."""
        a, b = self.traces[0].lr, self.traces[1].lr
        if a is None or b is None or not len(self.positions):
            return None
        return self.interpolate(0, a), self.interpolate(1, b)

    @property
    def updates(self) -> Numbers:
        """The optimizer steps taken at each position, counted from 1, by the run that took the fewest."""
        by_run = [self.interpolate(run, trace.step) for run, trace in enumerate(self.traces) if trace.unit == "step"]
        if by_run:
            counts = np.min(by_run, axis=0)
        else:
            counts = self.interpolate(0, self.traces[0].step) * _ASSUMED_STEPS_PER_REPORT
        return np.asarray(np.maximum(counts, 0) + (1 if counts[0] <= 0 else 0))

    def common_reports(self) -> tuple[Numbers, Numbers, Numbers]:
        """Return the positions at which both A and B reported a loss, and their losses there."""
        shared, in_a, in_b = np.intersect1d(self.own_positions[0], self.own_positions[1], return_indices=True)
        return shared, self.traces[0].loss[in_a], self.traces[1].loss[in_b]


def choose_axis(traces: Sequence[Trace]) -> str | None:
    """Return `samples`, `step`, `epoch` or `report`; or None if the traces have no axis in common."""
    if all(trace.samples is not None and np.all(np.diff(trace.samples) > 0) for trace in traces):
        return "samples"
    units, epoch_lengths = {trace.unit for trace in traces}, [trace.steps_per_epoch or np.nan for trace in traces]
    batches_differ = np.max(epoch_lengths) > _EPOCH_LENGTH_TOLERANCE * np.min(epoch_lengths)
    if all(trace.epochs is not None for trace in traces) and (batches_differ or units != {"step"}):
        return "epoch"
    return units.pop() if len(units) == 1 else None


def align(traces: Sequence[Trace], axis: str) -> Aligned:
    own_positions = _positions(traces, axis)
    finite = []
    for positions, trace in zip(own_positions, traces, strict=True):
        is_finite = np.isfinite(trace.loss)
        finite.append((positions[is_finite], trace.loss[is_finite]))
    start = max(positions.min(initial=np.inf) for positions, _ in finite)
    end = min(positions.max(initial=-np.inf) for positions, _ in finite)
    shared = [positions[(positions >= start) & (positions <= end)] for positions, _ in finite]
    sparsest = int(np.argmin([len(positions) for positions in shared]))
    grid, is_epoch_mean = shared[sparsest], traces[sparsest].unit == "epoch"
    losses = [_resample(positions, loss, grid, is_epoch_mean) for positions, loss in finite]
    coverage = [float((end - start) / np.ptp(positions)) if len(grid) > 1 else 0.0 for positions in own_positions]
    return Aligned(axis, traces, own_positions, grid, losses, coverage)


def _positions(traces: Sequence[Trace], axis: str) -> list[Numbers]:
    if axis in ("samples", "epoch"):
        return [np.asarray(trace.samples if axis == "samples" else trace.epochs) for trace in traces]
    # The probe counts from 1, and many programs from 0.
    has_probe = any(trace.source == "probe" for trace in traces)
    return [trace.step + 1 if has_probe and trace.step[0] == 0 else trace.step for trace in traces]


def _resample(positions: Numbers, loss: Numbers, grid: Numbers, is_epoch_mean: bool) -> Numbers:
    """Average the loss around each point of the grid; or up to it, if the grid's own losses are an epoch's mean."""
    if len(grid) < 2:
        return np.interp(grid, positions, loss) if len(grid) else grid
    edges = np.concatenate([[2 * grid[0] - grid[1]], grid])
    if not is_epoch_mean:
        edges = (edges + np.append(grid, 2 * grid[-1] - grid[-2])) / 2
    bins = np.searchsorted(edges, positions)
    sums, counts = (np.bincount(bins, weights, len(edges) + 1)[1:-1] for weights in (loss, None))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.interp(grid, positions, loss))
