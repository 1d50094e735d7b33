"""Lays the losses of several runs side by side: on samples seen, else on steps, else on epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpckit.comparison.traces import Trace
from hpckit.readers.frames import Numbers

_STEPS_IN_A_REPORT = 30  # a cautious guess, where a log counts only epochs or nothing
_FLOAT32 = 1e-6


@dataclass(frozen=True)
class Aligned:
    """The stretch that all runs share, at the reports of the one that has the fewest."""

    axis: str
    traces: Sequence[Trace]
    positions: Numbers
    losses: list[Numbers]  # for each run
    shares: list[float]  # of each run's own length

    def place(self, run: int) -> Numbers:
        """The position of each of a run's own reports."""
        return _placed(self.traces, self.axis)[run]

    def step_at(self, position: float, run: int = 0) -> int:
        return int(self.traces[run].step[np.argmin(np.abs(self.place(run) - position))])

    def of_run(self, run: int, values: Numbers) -> Numbers:
        """Something that a run reported with each loss, at `positions`."""
        return np.interp(self.positions, self.place(run), values)

    @property
    def learning_rates(self) -> tuple[Numbers, Numbers] | None:
        """Of the first two runs, if both reported theirs."""
        a, b = self.traces[0].lr, self.traces[1].lr
        return None if a is None or b is None or not len(self.positions) else (self.of_run(0, a), self.of_run(1, b))

    @property
    def updates(self) -> Numbers:
        """About how many steps had been taken at each position, by the run that took the fewest."""
        stepped = [self.of_run(run, trace.step) for run, trace in enumerate(self.traces) if trace.unit == "step"]
        counts = np.min(stepped, axis=0) if stepped else self.of_run(0, self.traces[0].step) * _STEPS_IN_A_REPORT
        return np.asarray(np.maximum(counts, 0) + (counts[0] <= 0))

    def report_by_report(self) -> tuple[Numbers, Numbers, Numbers]:
        """The positions at which the first two runs both reported, and their losses there."""
        shared, of_first, of_second = np.intersect1d(self.place(0), self.place(1), return_indices=True)
        return shared, self.traces[0].loss[of_first], self.traces[1].loss[of_second]


def choose_axis(traces: Sequence[Trace]) -> str | None:
    if all(trace.samples is not None and np.all(np.diff(trace.samples) > 0) for trace in traces):
        return "samples"
    units, lengths = {trace.unit for trace in traces}, [trace.per_epoch or np.nan for trace in traces]
    other_batches = np.max(lengths) > 1.05 * np.min(lengths)  # so that a step is not the same work
    if all(trace.epochs is not None for trace in traces) and (other_batches or units != {"step"}):
        return "epoch"
    return units.pop() if len(units) == 1 else None


def align(traces: Sequence[Trace], axis: str) -> Aligned:
    placed = _placed(traces, axis)
    sound = [np.isfinite(trace.loss) for trace in traces]
    finite = [(at[kept], trace.loss[kept]) for at, trace, kept in zip(placed, traces, sound, strict=True)]
    low, high = max(at.min(initial=np.inf) for at, _ in finite), min(at.max(initial=-np.inf) for at, _ in finite)
    inside = [at[(at >= low) & (at <= high)] for at, _ in finite]
    sparsest = int(np.argmin([len(at) for at in inside]))
    grid, of_whole_epochs = inside[sparsest], traces[sparsest].unit == "epoch"
    losses = [_resampled(at, loss, grid, of_whole_epochs) for at, loss in finite]
    shares = [float((high - low) / np.ptp(at)) if len(grid) > 1 else 0.0 for at in placed]
    return Aligned(axis, traces, grid, losses, shares)


def rounding(first: Numbers, second: Numbers) -> tuple[Numbers, bool]:
    """How far two values of one loss may lie apart by rounding alone, and whether printing sets that."""
    of_float32 = _FLOAT32 * np.maximum(np.abs(first), np.abs(second))
    digits = [_decimals(losses) for losses in (first, second)]
    if digits[0] == digits[1]:  # equal values are printed alike
        return of_float32, digits[0] is not None
    return of_float32 + 0.5 * 10.0 ** -min(count for count in digits if count is not None), True


def _decimals(losses: Numbers) -> int | None:
    losses = losses[np.isfinite(losses)]
    return next((count for count in range(7) if np.allclose(losses.round(count), losses, rtol=1e-12, atol=0)), None)


def _placed(traces: Sequence[Trace], axis: str) -> list[Numbers]:
    if axis in ("samples", "epoch"):
        return [np.asarray(trace.samples if axis == "samples" else trace.epochs) for trace in traces]
    # The probe counts from 1, and many programs from 0.
    beside_probe = any(trace.source == "probe" for trace in traces)
    return [trace.step + (beside_probe and trace.step[0] == 0) for trace in traces]


def _resampled(at: Numbers, loss: Numbers, grid: Numbers, of_whole_epochs: bool) -> Numbers:
    """The mean around each point of the grid; or up to it, where the grid's own losses are an epoch's mean."""
    if len(grid) < 2:
        return np.interp(grid, at, loss) if len(grid) else grid
    edges = np.concatenate([[2 * grid[0] - grid[1]], grid])
    if not of_whole_epochs:
        edges = (edges + np.append(grid, 2 * grid[-1] - grid[-2])) / 2
    bins = np.searchsorted(edges, at)
    sums, counts = (np.bincount(bins, weights, len(edges) + 1)[1:-1] for weights in (loss, None))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.interp(grid, at, loss))
