"""What is kept of one rank of a large run, whose rows are folded with the others'."""

from dataclasses import dataclass, field

import numpy as np

from hpckit.readers.rows import Flags, Numbers, Rows

FIRST_STEPS = 8
TIMES = ("step", "own_time_s", "step_time_s", "data_time_s")
_MAX_STRETCHES = 32
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class RankSummary:
    """One process's place among its cohorts, and what checks need to tell it from its peers."""

    places: dict[str, list[int]] = field(default_factory=dict)  # by source: its cohort, and how many reports it made
    times: dict[str, float] = field(default_factory=dict)  # by source: the time of the last of those
    last_report_time: float = np.nan
    last_step: float | None = None  # the probe's
    first_steps: dict[str, list[float]] = field(default_factory=dict)  # the probe's first rows, by column
    # A row for each of TIMES. It has the steps with a compute time, or all if none has one; and of many a sample.
    timings: Numbers = field(default_factory=lambda: np.empty((len(TIMES), 0)))
    is_timed: bool = False
    # By column: the first step at which it differed from its cohort's first rank, its value, and that rank's.
    departures: dict[str, list[float]] = field(default_factory=dict)
    # By source and column: the first and last step of each stretch of NaN or Inf losses, and the first of those.
    non_finite: dict[str, list[list[float]]] = field(default_factory=dict)
    still_non_finite: dict[str, bool] = field(default_factory=dict)

    def add_steps(self, rows: Rows, kept_share: float) -> None:
        """Add rows of the probe."""
        rows = rows.take(~np.isnan(rows.column("step")))
        if not rows.size:
            return
        self.last_step = float(rows["step"][-1])
        had = len(self.first_steps.get("step", ()))
        for name in [*self.first_steps, *rows.keys() - self.first_steps.keys()] if had < FIRST_STEPS else ():
            if name[0] != "_":
                self.first_steps.setdefault(name, [np.nan] * had).extend(
                    rows.column(name)[: FIRST_STEPS - had].tolist()
                )
        is_timed = ~np.isnan(rows.column("own_time_s"))
        if is_timed.any() and not self.is_timed:
            self.is_timed, self.timings = True, self.timings[:, :0]
        kept = np.flatnonzero((is_timed | (not self.is_timed)) & is_sampled(rows["step"], kept_share))
        self.timings = np.hstack([self.timings, [rows.column(name)[kept] for name in TIMES]])

    def thin(self, kept_share: float) -> None:
        self.timings = self.timings[:, is_sampled(self.timings[0], kept_share)]

    def compare(self, name: str, steps: Numbers, values: Numbers, of_first_rank: Numbers) -> None:
        if name not in self.departures and (values != of_first_rank).any():
            differs = ~np.isclose(values, of_first_rank, rtol=1e-6, atol=0) & ~np.isnan(values + of_first_rank + steps)
            if differs.any():
                self.departures[name] = [float(each[differs.argmax()]) for each in (steps, values, of_first_rank)]

    def add_losses(self, key: str, steps: Numbers, losses: Numbers) -> None:
        """Note where training losses are not finite. Of many such stretches, the first few and the last are kept."""
        is_bad = ~np.isfinite(losses)
        if is_bad.any():
            edges = np.flatnonzero(np.diff(is_bad, prepend=False, append=False))
            found = np.stack([steps[edges[::2]], steps[edges[1::2] - 1], losses[edges[::2]]], axis=1).tolist()
            stretches = self.non_finite.setdefault(key, [])
            if is_bad[0] and self.still_non_finite.get(key):
                stretches[-1][1] = found.pop(0)[1]
            stretches += found
            del stretches[_MAX_STRETCHES // 8 : -_MAX_STRETCHES]
        if len(is_bad) and key in self.non_finite:
            self.still_non_finite[key] = bool(is_bad[-1])


def is_sampled(steps: Numbers, share: float) -> Flags:
    """Pick a share of the steps, evenly and alike on all ranks, and out of step with whatever recurs in a program."""
    with np.errstate(invalid="ignore"):
        return steps * _GOLDEN_RATIO % 1 < share
