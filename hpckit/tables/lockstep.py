"""Folds the rows of ranks that report in lockstep into one series, so that memory does not grow with their number.

Ranks are in lockstep while each one's n-th report has the same step, split and names. Their cohort keeps sums for each
report, and gives the rows of one made-up process that reported the means. `_ranks` says how many ranks a row stands
for, and the rules weigh it by that.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpckit.readers.rows import Flags, Numbers, Rows, last_where
from hpckit.tables.rules.counters import changes
from hpckit.tables.rules.means import is_weighted

# These say which report it is. `source` and `split` are codes here, and that of `train` is 0.
POSITIONS = ("source", "split", "step", "epoch", "_probe_step", "_default_step", "fold", "trial", "_experiment")
COMPARED = ("lr", "grad_norm")  # of which the first rank's value is kept too
_GROWTH = 1.125


@dataclass
class Reports:
    """Consecutive rows of one process. A NaN in `values` was reported if `is_given` marks it."""

    values: Rows
    is_given: dict[str, Flags]  # no entry for a column that has a value in every row

    def take(self, selection: Flags) -> "Reports":
        values, is_given = Rows(), {}
        for name, column in self.values.items():
            given = self.given(name)[selection]
            if given.any():
                values[name] = column[selection]
                is_given.update({} if given.all() else {name: given})
        return Reports(values, is_given)

    def put(self, name: str, values: Numbers) -> None:
        """Add a column in which NaN means missing."""
        self.values[name] = values
        if (is_missing := np.isnan(values)).any():
            self.is_given[name] = ~is_missing

    def given(self, name: str) -> Flags:
        return self.is_given[name] if name in self.is_given else np.full(self.values.size, name in self.values)

    def signatures(self, with_names: bool) -> NDArray[np.uint64]:
        """Return a number for each row that is equal for equal positions, and if asked, for equal names."""
        found = np.zeros(self.values.size, np.uint64)
        for name, values in self.values.items():
            factor = np.uint64((zlib.crc32(name.encode()) * 0x9E3779B97F4A7C15 | 1) % 2**64)
            if name in POSITIONS:
                bits = values.view(np.uint64)
                found += ((bits ^ (bits >> np.uint64(32))) + np.uint64(1)) * factor * self.given(name)
            elif with_names:
                found += factor * self.given(name)
        return found

    def weights(self, is_probe: bool) -> Numbers:
        """Return each row's samples. For a loss or an evaluation, another call for the same step may give those."""
        rows, samples = self.values, self.values.column("samples")
        if "batch_size" in rows:
            samples = np.where(np.isnan(samples) & (rows["split"] != 0), rows["batch_size"], samples)
        is_known = ~np.isnan(samples)
        if is_known.any() and not is_known.all() and not is_probe:
            starts = changes(rows["split"]) | changes(rows.column("step"))
            ends = np.append(np.flatnonzero(starts)[1:], rows.size)[np.cumsum(starts) - 1] - 1
            is_own = is_known | ((rows["split"] == 0) & ~self.given("loss"))
            samples = np.where(is_own, samples, samples[last_where(is_known | starts)[ends]])
        return np.where((samples >= 0) & (samples < np.inf), samples, np.nan)


@dataclass
class Cohort:
    """Ranks of one attempt whose reports from one source are in lockstep. Some may have come further than others."""

    kind: str  # only ranks for which this is equal can be members
    is_probe: bool
    size: int = 0
    # By kind and name, such as `sum loss`. They have room beyond `size`.
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def accepts(self, start: int, signatures: NDArray[np.uint64]) -> bool:
        """Say whether a rank that has made `start` of these reports may go on with those that have `signatures`."""
        shared = min(len(signatures), self.size - start)
        return shared >= 0 and (
            not shared or np.array_equal(self.arrays["signature "][start : start + shared], signatures[:shared])
        )

    def begins_like(self, other: "Cohort", count: int) -> bool:
        return not count or (self.size >= count and self.accepts(0, other.arrays["signature "][:count]))

    @np.errstate(all="ignore")
    def add(self, start: int, reports: Reports, signatures: NDArray[np.uint64], loss_name: str | None) -> None:
        """Add one rank's reports, from its `start`-th on."""
        rows, end = reports.values, start + reports.values.size
        known, weights = max(self.size - start, 0), reports.weights(self.is_probe)

        def part(kind: str, name: str = "") -> Numbers:
            return self._array(kind, name, end)[start:end]

        for name in rows.keys() - set(POSITIONS):
            given = reports.is_given.get(name)
            if given is not None or (self.size and f"sum {name}" not in self.arrays):
                self._count(name)
            values = rows[name] if given is None else np.where(given, rows[name], 0)
            part("sum", name)[:] += values
            if f"count {name}" in self.arrays:
                part("count", name)[:] += 1 if given is None else given
            if is_weighted(name) and name[0] != "_":
                own = weights if given is None else np.where(given, weights, 0)
                part("weight", name)[:] += own
                part("weighted", name)[:] += np.where(own == 0, 0, values * own)
        for name in [key[4:] for key in self.arrays if key.startswith("sum ") and key[4:] not in rows]:
            self._count(name)
        part("ranks")[:] += 1
        if end > self.size:
            part("signature")[known:] = signatures[known:]
            for name in rows.keys() & {*POSITIONS, *(COMPARED if self.is_probe else ())}:
                part("first", name)[known:] = rows[name][known:]
            self.size = end
        if loss_name:
            finite = np.where(np.isfinite(rows[loss_name]), rows[loss_name], np.nan)
            np.fmin(part("low"), finite, out=part("low"))
            np.fmax(part("high"), finite, out=part("high"))

    def first_values(self, name: str, start: int, end: int) -> Numbers:
        """Return what the first rank to make these reports gave for one of COMPARED."""
        return self._array("first", name, end)[start:end]

    @np.errstate(all="ignore")
    def hand_over(self, other: "Cohort", count: int) -> None:
        """Move a rank that has made `count` reports to a cohort that began alike, or is new.

        Its own values are no longer known, so it takes the means along. That leaves the job's means as they are.
        """
        if not count:
            return
        for name in {key[4:] for each in (self, other) for key in each.arrays if key.startswith("sum ")}:
            self._count(name)
            other._count(name)
        ranks = self._array("ranks", "", count)[:count].copy()
        for key in list(self.arrays):
            kind, _, name = key.partition(" ")
            ours, theirs = (each._array(kind, name, count)[:count] for each in (self, other))
            if kind in ("low", "high"):
                (np.fmin if kind == "low" else np.fmax)(ours, theirs, out=theirs)
            elif kind not in ("signature", "first"):
                share = ours / ranks
                theirs += share
                ours[:] = np.where(ranks > 1, np.where(np.isfinite(share), ours - share, ours), 0)
            elif not other.size:
                theirs[:] = ours
        other.size = max(other.size, count)

    @np.errstate(all="ignore")
    def means(self) -> Reports:
        """Return the rows of the made-up process."""
        ranks = self._array("ranks", "", self.size)[: self.size]
        values, is_given = Rows(_ranks=ranks), {}
        for key in list(self.arrays):
            kind, _, name = key.partition(" ")
            array = self._array(kind, name, self.size)[: self.size]
            if kind in ("low", "high") or (kind == "first" and name in POSITIONS):
                name = name or f"_{kind}_loss"
                values[name], is_given[name] = array, ~np.isnan(array)
            elif kind == "sum":
                count = self._array("count", name, self.size)[: self.size] if f"count {name}" in self.arrays else ranks
                # What the ranks add to a total is a mean over all of them, so that `_ranks` gives that total back.
                values[name], is_given[name] = array / (ranks if name.startswith("_part_") else count), count > 0
                if f"weight {name}" in self.arrays:
                    weight, weighted = (
                        self._array(each, name, self.size)[: self.size] for each in ("weight", "weighted")
                    )
                    values[name] = np.where(weight > 0, weighted / weight, values[name])
        if "_since" in values:  # only differences of times are used, which each rank took on its own clock
            values["timestamp"] = np.cumsum(np.where(is_given["_since"], values.pop("_since"), 0))
            is_given["timestamp"] = is_given.pop("_since")
        return Reports(values, is_given)

    def used_arrays(self) -> dict[str, NDArray[Any]]:
        return {key: array[: self.size] for key, array in self.arrays.items()}

    def _count(self, name: str) -> None:
        """Begin to count the values of a column, which so far every report has had, or none."""
        if f"count {name}" not in self.arrays:
            ranks = self._array("ranks", "", self.size)
            self.arrays[f"count {name}"] = ranks.copy() if f"sum {name}" in self.arrays else np.zeros(len(ranks))

    def _array(self, kind: str, name: str, size: int) -> Numbers:
        """Return an array with room for `size` reports."""
        key = f"{kind} {name}"
        array = self.arrays.get(key)
        if array is None or len(array) < size:
            empty = np.nan if kind in ("first", "low", "high") else 0
            grown = np.full(int(max(size, self.size) * _GROWTH), empty, np.uint64 if kind == "signature" else float)
            if array is not None:
                grown[: len(array)] = array
            array = self.arrays[key] = grown
        return array
