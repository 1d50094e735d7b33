"""Joins the attempts of a run into one line of steps, although a resumed program may count from 1 again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from hpckit.records.processes import Process

_LOSSES_COMPARED = 10
_FALLEN = 4  # standard deviations between a curve's start and its end


@dataclass(frozen=True)
class Start:
    """Where an attempt took up the work of those before it."""

    attempt: int
    after_step: int  # the last step that it kept; 0 for none
    reached: int  # the last step that they had taken
    known_from: Literal["steps", "weights", "losses", "loss level", "nothing"]
    shift: int = 0  # what was added to its own steps


def joined(table: pd.DataFrame, shifts: Mapping[int, int] | None = None) -> tuple[pd.DataFrame, list[Start]]:
    """A later attempt replaces what earlier ones did from its first step on. `shifts` are those known otherwise."""
    if table["attempt"].nunique() < 2:
        return table.reset_index(drop=True), []
    (_, line), *later = table.groupby("attempt")
    starts = []
    for attempt, rows in later:
        start = _start(int(str(attempt)), line, rows, shifts or {})
        rows = rows.assign(step=rows["step"] + start.shift, shift=start.shift)
        line = pd.concat([line[line["step"] < rows["step"].min()], rows])
        starts.append(start)
    return line.reset_index(drop=True), starts


def shifts_by_weights(processes: list[Process]) -> dict[int, tuple[int, int]]:
    """For an attempt, the earlier attempt and its step whose weights are the ones that it began with."""
    seen: dict[tuple[object, object], tuple[int, int]] = {}
    found: dict[int, tuple[int, int]] = {}
    for process in processes:  # by attempt
        events = [*process.events("weights"), *process.events("saved")]
        digests = [(each["step"], each["optimizer"]["digest"]) for each in events if each.get("optimizer")]
        first = next((digest for step, digest in digests if step == 0), None)
        if (origin := seen.get((process.rank, first))) and origin[0] < process.attempt:
            found.setdefault(process.attempt, origin)
        # Weights that a sample shows unchanged, as in a frozen layer, date nothing.
        if len({digest for _, digest in digests}) > 1:
            for step, digest in sorted(digests):
                seen.setdefault((process.rank, digest), (process.attempt, step))
    return found


def _start(attempt: int, line: pd.DataFrame, rows: pd.DataFrame, shifts: Mapping[int, int]) -> Start:
    first, origin, reached = int(rows["step"].min()), int(line["step"].min()), int(line["step"].max())
    # A counter that starts anew, and is logged only now and then, may first show anywhere before the second report.
    if first > origin and first >= line["step"].iloc[:2].max():
        return Start(attempt, int(line["step"][line["step"] < first].max()), reached, "steps")
    from_zero = int(first == 0)
    if attempt in shifts:
        return Start(attempt, shifts[attempt], reached, "weights", shifts[attempt])
    before, after = line["loss"].to_numpy(float), rows["loss"].to_numpy(float)
    if (index := _repeated_from(before, after)) is not None:
        shift = int(line["step"].iloc[index]) - first
        return Start(attempt, shift, reached, "losses", shift)
    fell_back = _fell_back(before[np.isfinite(before)], after[np.isfinite(after)])
    if fell_back:
        return Start(attempt, 0, reached, "loss level")
    return Start(attempt, reached, reached, "nothing" if fell_back is None else "loss level", reached + from_zero)


def _repeated_from(before: "np.ndarray", after: "np.ndarray") -> int | None:
    """A deterministic program gives the steps that it repeats the very same losses."""
    candidates = np.flatnonzero(np.isclose(before, after[0], rtol=1e-7, atol=0))
    for index in map(int, candidates if len(candidates) <= 2 else []):
        count = min(3, len(after), len(before) - index)
        if np.allclose(before[index : index + count], after[:count], rtol=1e-6, atol=0):
            return index
    return None


def _fell_back(before: "np.ndarray", after: "np.ndarray") -> bool | None:
    """Whether the loss is back where it once began. None if it had not moved enough to tell."""
    count = min(_LOSSES_COMPARED, len(before) // 2, len(after))
    if count < 2:
        return None
    began, ended, now = (float(np.mean(part)) for part in (before[:count], before[-count:], after[:count]))
    if abs(began - ended) <= _FALLEN * float(np.std(before[-count:])) / np.sqrt(count):
        return None
    return abs(now - began) < abs(now - ended) / 2
