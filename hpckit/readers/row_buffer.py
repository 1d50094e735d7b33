"""Collects a file's rows block by block; for a check, only as many as it needs, so that memory is bounded."""

from dataclasses import dataclass

import numpy as np

from hpckit.readers.rows import Reading, Rows, count, join, take

_KEPT_AT_EACH_END = 100


@dataclass(frozen=True)
class Sample:
    most_rows: int
    columns: frozenset[str]


class Gatherer:
    """Thins the commonest kinds of line at random. Rare kinds, and both ends of every kind, stay whole."""

    def __init__(self, reading: Reading, sample: Sample | None) -> None:
        self._reading, self._sample = reading, sample
        self._parts: list[Rows] = []
        self._held = 0
        self._shares: dict[int, float] = {}
        self._random: np.random.Generator | None = None

    def wants(self, column: str) -> bool:
        return self._sample is None or column.startswith("_") or column in self._sample.columns

    def add(self, rows: Rows) -> None:
        self._parts.append(rows)
        self._held += count(rows)
        if self._sample and self._held > 2 * self._sample.most_rows:
            self._thin(self._sample.most_rows)

    def finish(self) -> None:
        if self._sample and self._reading.sampled:
            self._thin(self._sample.most_rows)
        self._reading.rows = {name: values for name, values in join(self._parts).items() if name != "_draw"}

    def _thin(self, most_rows: int) -> None:
        self._random = self._random or np.random.default_rng(0)
        for part in self._parts:
            if count(part) and "_draw" not in part:
                part["_draw"] = self._random.random(count(part))
        rows = join(self._parts)
        kinds, sizes = np.unique(rows["_kind"], return_counts=True)
        quota = most_rows // max(int((sizes > most_rows // len(kinds)).sum()), 1)
        kept = np.ones(count(rows), bool)
        for kind in kinds[sizes > 2 * _KEPT_AT_EACH_END]:
            middle = np.flatnonzero(rows["_kind"] == kind)[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
            draws, share = rows["_draw"][middle], self._shares.get(kind, 1.0)
            if (draws < share).sum() > quota:
                share = self._shares[kind] = float(np.partition(draws, quota)[quota])
            kept[middle] = draws < share
        self._parts = [take(rows, kept)]
        self._held = min(count(self._parts[0]), most_rows)
        self._reading.sampled = True
