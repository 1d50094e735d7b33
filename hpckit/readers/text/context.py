"""Gives each report of a text log what the lines before it say: its epoch, its split, and a progress bar's step."""

import numpy as np

from hpckit.readers.frames import Numbers
from hpckit.readers.rows import SPLIT_NAMES, Flags, Indices, Reading, filled, get, known, last_where, take
from hpckit.readers.text.reports import GENERAL


def apply_headings(reading: Reading) -> None:
    """Sets `_split`, and leaves only reports. `_bar_step` and `_bar_rate` are those of the last heading with a step."""
    rows, heading = reading.rows, reading.where(lambda kind: kind.heading)
    said = np.array([SPLIT_NAMES.index(kind.split) if kind.split else -1 for kind in reading.kinds])[rows["_kind"]]
    rows["_split"] = np.maximum(said, 0)
    if (said < 0).any():
        _splits_from_headings(reading, said, heading)
        # A summary that names no split sums up the lines before it.
        summary = reading.where(lambda kind: kind.summary and not kind.split)
        rows["_split"][summary] = rows["_split"][np.maximum(last_where(~summary & ~heading), 0)][summary]
    if "epoch" in rows and not known(rows, "epoch").all():
        own = rows["epoch"]
        # Validation belongs to the epoch just trained. A training line must not take that of the summary before it.
        announced = filled(np.where(heading, own, np.nan))
        rows["epoch"] = np.where(np.isnan(own), np.where(rows["_split"] > 0, filled(own), announced), own)
    bar = heading & known(rows, "step")
    if bar.any():
        rate = np.where(known(rows, "steps_per_s"), get(rows, "steps_per_s"), 1 / _positive(get(rows, "step_time_s")))
        drawn = last_where(bar)
        for name, values in (("_bar_step", get(rows, "step")), ("_bar_rate", rate)):
            rows[name] = np.where(drawn >= 0, values[drawn], np.nan)
    reading.rows = take(rows, ~heading)


def take_steps_from_bar(reading: Reading) -> None:
    """Only if the bar moves on between reports. It does not if the two were buffered apart, or it is an epoch's."""
    rows = reading.rows
    if "_bar_step" not in rows:
        return
    steps, rates = rows.pop("_bar_step"), rows.pop("_bar_rate")
    chosen = (rows["_split"] == 0) & known(rows, "loss")
    unplaced = reading.where(lambda kind: not kind.stepped and (kind.source != GENERAL or not kind.has_epoch))
    if chosen.any() and unplaced[chosen].all() and not np.isnan(steps[chosen]).any():
        moves = np.diff(steps[chosen])
        if (moves != 0).all() and (moves < 0).sum() <= len(moves) // 10:
            rows["step"] = np.where(chosen, steps, get(rows, "step"))
            rows["steps_per_s"] = np.where(chosen, rates, get(rows, "steps_per_s"))


def _splits_from_headings(reading: Reading, said: Indices, heading: Flags) -> None:
    """`Validating...` holds for what follows, until training is seen to go on: few programs announce that."""
    rows = reading.rows
    announced = np.flatnonzero(heading & (said > 0))
    if not len(announced):
        return
    step, epoch = get(rows, "step"), get(rows, "epoch")
    cues = np.flatnonzero((said >= 0) | (heading & ~np.isnan(epoch)))
    open_rows = np.flatnonzero(~heading & (said < 0))
    ends = np.append(cues, len(said))[np.searchsorted(cues, announced, "right")]
    firsts, stops = np.searchsorted(open_rows, announced), np.searchsorted(open_rows, ends)
    trained: dict[int, int] = {}  # the last training row of each kind
    done = 0
    for start, first, stop in zip(*(each[firsts < stops] for each in (announced, firsts, stops)), strict=True):
        trained.update(zip(rows["_kind"][open_rows[done:first]].tolist(), open_rows[done:first].tolist(), strict=True))
        done, seen = first, dict[int, int]()
        for row in open_rows[first:stop]:
            kind = int(rows["_kind"][row])
            if kind in trained and _goes_on(row, trained[kind], step, epoch):
                break
            if kind in seen and not (step[row] > step[seen[kind]] and not epoch[row] > epoch[seen[kind]]):
                break
            # A word about the data before training has begun, or the summary that closes an epoch.
            if reading.kinds[kind].has_epoch and (not trained or (seen and kind not in seen)):
                break
            seen[kind], done = row, done + 1
        # Steps that run on to the end of the file, with no training before them, are the training.
        if trained or stop < len(open_rows) or done - first < 3:
            rows["_split"][open_rows[first:done]] = said[start]
        else:
            done = first


def _goes_on(row: int, before: int, step: Numbers, epoch: Numbers) -> bool:
    return bool(epoch[row] > epoch[before] or step[row] > step[before])


def _positive(values: Numbers) -> Numbers:
    return np.where(values > 0, values, np.nan)
