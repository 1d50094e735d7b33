"""Joins the attempts of a run into one sequence of steps, although a resumed program may count from 1 again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from hpckit.records import events as ev
from hpckit.records.data_events import FirstUpdate
from hpckit.records.processes import Process

_LOSSES_COMPARED = 10
_MIN_FALL = 4  # standard deviations between a curve's start and its end


@dataclass(frozen=True)
class Restart:
    """Where an attempt resumed the work of those before it."""

    attempt: int
    after_step: int  # the last step that it kept; 0 for none
    reached: int  # the last step that they had taken
    known_from: Literal["steps", "weights", "losses", "loss level", "nothing"]
    shift: int = 0  # what was added to its own steps


def join_attempts(table: pd.DataFrame, shifts: Mapping[int, int] | None = None) -> tuple[pd.DataFrame, list[Restart]]:
    """Join them; a later attempt replaces earlier ones from its first step on. `shifts` are those already known."""
    if table["attempt"].nunique() < 2:
        return table.reset_index(drop=True), []
    (_, earlier), *later = table.groupby("attempt")
    restarts = []
    for attempt, rows in later:
        start = _restart(int(str(attempt)), earlier, rows, shifts or {})
        rows = rows.assign(step=rows["step"] + start.shift, shift=start.shift)
        earlier = pd.concat([earlier[earlier["step"] < rows["step"].min()], rows])
        restarts.append(start)
    return earlier.reset_index(drop=True), restarts


def checkpoint_origins(processes: list[Process]) -> dict[int, tuple[int, int, int]]:
    """Map each attempt to the earlier attempt and step whose weights it began with, and its own step then."""
    seen: dict[tuple[object, object], tuple[int, int]] = {}
    found: dict[int, tuple[int, int, int]] = {}
    for process in processes:  # by attempt
        events: list[ev.Weights | ev.Saved] = [*process.events(ev.Weights), *process.events(ev.Saved)]
        digests = [(each.step, each.optimizer.digest) for each in events if each.optimizer]
        # torch.distributed.checkpoint takes an empty step before it loads the weights.
        empty_steps = update.step if (update := process.last(FirstUpdate)) else 0
        first = next((digest for step, digest in digests if step == empty_steps), None)
        if (origin := seen.get((process.rank, first))) and origin[0] < process.attempt:
            found.setdefault(process.attempt, (*origin, empty_steps))
        # A sample of weights that never changes, as in a frozen layer, identifies no step.
        if len({digest for _, digest in digests}) > 1:
            for step, digest in sorted(digests):
                seen.setdefault((process.rank, digest), (process.attempt, step))
    return found


def _restart(attempt: int, earlier: pd.DataFrame, rows: pd.DataFrame, shifts: Mapping[int, int]) -> Restart:
    first, origin, reached = rows["step"].min(), earlier["step"].min(), int(earlier["step"].max())
    by_probe = "_job_samples" in rows and bool(rows["_job_samples"].notna().any())  # which always counts anew
    # A counter that starts again, and is logged only now and then, may first show anywhere before the second report.
    if not by_probe and first > origin and first >= earlier["step"].iloc[:2].max():
        return Restart(attempt, int(earlier["step"][earlier["step"] < first].max()), reached, "steps")
    from_zero, skipped = int(first == 0), int(first) - 1 if by_probe else 0
    if attempt in shifts:
        return Restart(attempt, shifts[attempt] + skipped, reached, "weights", shifts[attempt])
    before, after = earlier["loss"].to_numpy(float), rows["loss"].to_numpy(float)
    if (index := _repeated_from(before, after)) is not None:
        shift = int(earlier["step"].iloc[index] - first)
        return Restart(attempt, shift, reached, "losses", shift)
    fell_back = _fell_back(before[np.isfinite(before)], after[np.isfinite(after)])
    if fell_back:
        return Restart(attempt, 0, reached, "loss level")
    return Restart(
        attempt, reached, reached, "nothing" if fell_back is None else "loss level", reached + from_zero - skipped
    )


def _repeated_from(before: "np.ndarray", after: "np.ndarray") -> int | None:
    """Find where `after` repeats `before`: a deterministic program gives a repeated step the same loss."""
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
    if abs(began - ended) <= _MIN_FALL * float(np.std(before[-count:])) / np.sqrt(count):
        return None
    return abs(now - began) < abs(now - ended) / 2
