"""Puts the rows of one log file in the order of the training, and finds the restarts in it."""

import numpy as np

from hpckit.model.errors import warn
from hpckit.readers.rows import TRAIN, Flags, Indices, Numbers, Reading, Rows
from hpckit.tables.rules.counters import changes, usual_stride
from hpckit.tables.rules.steps import FOR_RESTARTS, find_restarts


def put_in_order(reading: Reading) -> None:
    """Turn a file that is sorted newest first, and tell apart reports whose steps were rounded to one number."""
    if not reading.rows.size:
        return
    if _is_newest_first(reading):
        reading.rows = reading.rows.take(np.arange(reading.rows.size)[::-1])
    _count_summarised_epochs(reading.rows)
    if "_step_rounding" in reading.rows and _spread_rounded_steps(reading.rows):
        warn(
            f"{reading.path} rounds its steps, as in `step:2K`, so the reports with one such step were spread evenly. "
            "Those steps are estimates; print whole steps to have them exact."
        )


def number_attempts(reading: Reading) -> None:
    """Set `_attempt`, if the program was started again within this file."""
    rows = reading.rows
    if "_experiment" in rows:
        rows["_attempt"] = np.nan_to_num(rows["_experiment"])
        warn(f"{reading.path} has several experiments. Each is an `attempt`, and the curve is the last one's.")
        return
    if "step" not in rows and "epoch" not in rows:
        return
    training = rows.has_training_loss()
    if not any(_goes_back(rows, writer) for writer in rows.by_writer(training)):
        return
    attempts, last_stages = np.zeros(rows.size), np.empty(0, np.intp)
    has_step = reading.where(lambda kind: kind.has_step and not kind.summary) & (rows["_split"] == TRAIN)
    for writer in rows.by_writer(np.ones(rows.size, bool)):
        # An early pipeline stage prints steps but no loss.
        is_own = (training if training[writer].any() else has_step)[writer]
        if is_own.any():
            own = writer[is_own]
            series = Rows({name: rows.column(name)[own] for name in FOR_RESTARTS})
            restarts, stages = (own[found] for found in find_restarts(series))
            attempts[writer] = np.searchsorted(restarts, writer, "right")
            last_stages = stages[stages > restarts.max(initial=-1)]
    if attempts.any():
        rows["_attempt"] = attempts
    if len(last_stages):
        line = f" on line {rows['_line'][last_stages[0]]}" if rows["_line"].any() else ""
        warn(
            f"{reading.path} counts its steps anew{line} while its loss goes on, so the curve joins "
            f"{len(last_stages) + 1} stages. If they are separate trainings, give each a file of its own."
        )


def _count_summarised_epochs(rows: Rows) -> None:
    """Set `_epochs_before`, if the steps name no epoch but are printed between the summaries of epochs."""
    has_epoch = rows.has_value("epoch")
    if not has_epoch.any() or (has_epoch & rows.has_training_loss()).any():
        return
    named = np.flatnonzero(has_epoch)
    firsts = named[changes(rows["epoch"][named])]
    rows["_epochs_before"] = np.searchsorted(firsts, np.arange(rows.size)).astype(float)


def _goes_back(rows: Rows, writer: Indices) -> bool:
    return any((_distances(rows[name][writer]) < 0).any() for name in ("step", "epoch") if name in rows)


def _distances(values: Numbers) -> Numbers:
    return np.diff(values[~np.isnan(values)])


def _is_newest_first(reading: Reading) -> bool:
    """Say whether the training's steps, or else its epochs, mostly fall. In printed text, all must."""
    rows, is_table = reading.rows, reading.kinds[reading.rows["_kind"][0]].source in ("csv", "json")
    training = rows.has_training_loss()
    writers = rows.by_writer(training if training.any() else rows["_split"] == rows["_split"][0])
    for name in ("step", "epoch"):
        distances = np.concatenate([_distances(rows.column(name)[writer]) for writer in writers])
        if distances.any():
            epochs_rise = any((_distances(rows.column("epoch")[writer]) > 0).any() for writer in writers)
            falls = (distances < 0).sum() > (distances > 0).sum() if is_table else (distances < 0).all()
            return bool(falls and not (name == "step" and epochs_rise))
    return False


def _spread_rounded_steps(rows: Rows) -> bool:
    """Spread the training reports that share a rounded step over the steps that round to it. Says if any did."""
    training = rows.has_training_loss() if rows.has_training_loss().any() else rows["_split"] == TRAIN
    steps, spread = np.array(rows.column("step")), False
    for writer in rows.by_writer(training & rows.has_value("step")):
        is_rounded: Flags = rows["_step_rounding"][writer] > 1
        starts = np.flatnonzero(changes(steps[writer]))
        counts = np.diff(starts, append=len(writer))
        if (counts[is_rounded[starts]] > 1).any():
            steps[writer], spread = _spread(steps[writer], rows["_step_rounding"][writer], starts, counts), True
    rows["step"] = steps
    return spread


def _spread(printed: Numbers, rounding: Numbers, starts: Indices, counts: Indices) -> Numbers:
    steps = printed.copy()
    for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
        value, unit, end = printed[start], rounding[start], start + count
        if not unit > 1 or count == 1:
            continue
        low, high = max(value - unit / 2, unit), value + unit / 2  # below 1000, a step has no suffix
        goes_on = start > 0 and printed[start - 1] < value
        if goes_on and steps[start - 1] >= low:  # after 990 comes `1K`
            low = max(value, steps[start - 1] + 1)
        distance = (high - low) / count
        if goes_on and start > 1 and not (end < len(printed) and printed[end] > value):  # the log ends within it
            distance = min(distance, usual_stride(steps[max(start - 10, 0) : start]))
        steps[start:end] = low + np.floor(distance * np.arange(count)) if distance >= 1 else value
    return steps
