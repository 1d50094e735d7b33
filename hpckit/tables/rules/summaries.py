"""Tells the reports of steps from the summaries among them, such as an epoch's mean loss.

The functions take `Rows` in which those of one `_writer`, a process in one attempt, are together and as written.
"""

import numpy as np

from hpckit.readers.rows import Flags, Numbers, Rows
from hpckit.tables.rules.counters import changes, count, own_steps, share, starts_writer, usual_stride

_MAX_SUMMARY_SHARE = 0.2
_FAR_BACK_REPORTS = 3  # a report that is only late goes back no further than this


def is_step_report(rows: Rows) -> Flags:
    """Mark the reports that make the series."""
    kept = _has_usual_position(rows)
    series = rows.take(kept)
    step = series.column("step")
    is_summary = _names_epoch_alone(series)
    if not np.isnan(step).any() and not (starts_writer(series)[1:] | (np.diff(step) > 0)).all():
        for find in (_counts_epochs, _ends_epoch, _recurs):  # a program has one such habit
            is_summary = is_summary if is_summary.any() else find(series, step)
    kept[kept] = ~is_summary
    return kept


def _has_usual_position(rows: Rows) -> Flags:
    """Among reports with a step, one without is a summary; likewise among those with an epoch."""
    kept = np.ones(rows.size, bool)
    for position in (own_steps(rows), rows.column("epoch")):
        is_given = ~np.isnan(position)
        if 2 * count(rows, is_given) >= count(rows, ~is_given) and is_given.any():
            return kept & is_given
        kept &= ~is_given
    return kept if kept.any() else ~kept


def _names_epoch_alone(rows: Rows) -> Flags:
    """Mark the few reports that give an epoch, if each gives another."""
    has_epoch: Flags = ~np.isnan(rows.column("epoch"))
    if not has_epoch.any() or 2 * count(rows, has_epoch) > count(rows, ~has_epoch):
        return np.zeros(rows.size, bool)
    named = rows.take(has_epoch)
    return has_epoch & bool((changes(named["epoch"]) | starts_writer(named)).all())


def _counts_epochs(rows: Rows, step: Numbers) -> Flags:
    """Mark single reports far behind the steps around them, which give an epoch's number or quote an earlier step."""
    is_first = starts_writer(rows)
    is_last = np.roll(is_first, -1)
    before, after = np.roll(step, 1), np.roll(step, -1)
    is_single = ~is_first & (step < before) & (is_last | (after > before))
    is_far = is_single & (before - step > _FAR_BACK_REPORTS * usual_stride(step))
    singles = rows.take(is_single)
    counts_up = (np.diff(singles.column("step")) == 1)[~starts_writer(singles)[1:]]
    if len(counts_up) and counts_up.all():
        return is_single
    # Other single reports are late, and are kept. A shuffled table has many.
    is_rare = count(rows, is_single) <= count(rows, is_first)
    found: Flags = is_far & is_rare
    return found & ((step <= 1) | _is_repeated(rows, step)) if found.any() else found


def _is_repeated(rows: Rows, step: Numbers) -> Flags:
    keys = np.cumsum(starts_writer(rows)) + 1j * step
    _, key_of_row, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_repeated: Flags = counts[key_of_row] > 1
    return is_repeated


def _ends_epoch(rows: Rows, step: Numbers) -> Flags:
    """Mark each epoch's last report, if those repeat a step or fall between two, and no other report does."""
    epoch, is_first = rows.column("epoch"), starts_writer(rows)
    starts_epoch = changes(epoch) | is_first
    is_end = np.roll(starts_epoch, -1) & ~starts_epoch & ~np.isnan(epoch)
    is_second = ~is_first & ~changes(step)
    is_twice = is_second | np.roll(is_second, -1)
    is_elsewhere = is_second & ~is_end & ~np.roll(is_end, 1)
    if not (is_end & is_twice).any() or is_elsewhere.any() or share(rows, is_second) >= 0.5:
        return np.zeros(rows.size, bool)
    is_odd = is_twice | (step - np.roll(step, 1) != usual_stride(step))
    is_final = np.roll(is_first, -1)
    if not is_odd[is_end & ~is_final].all():
        return np.zeros(rows.size, bool)
    # The job may have stopped within its last epoch.
    sizes = np.diff(np.flatnonzero(starts_epoch), append=rows.size)
    is_whole = (sizes == np.roll(sizes, 1))[np.cumsum(starts_epoch) - 1]
    found: Flags = is_end & (is_odd | is_whole)
    return found


def _recurs(rows: Rows, step: Numbers) -> Flags:
    """Mark second reports of a step that come at regular distances, with other steps in between."""
    is_second = ~starts_writer(rows) & ~changes(step)
    seconds = rows.take(is_second)
    distances = np.diff(seconds.column("step"))[~starts_writer(seconds)[1:]]
    is_regular = len(distances) > 0 and (distances == distances[0]).all() and distances[0] > usual_stride(step)
    return is_second & bool(is_regular and share(rows, is_second) <= _MAX_SUMMARY_SHARE)
