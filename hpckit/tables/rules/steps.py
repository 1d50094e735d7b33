"""Gives each report its place in the training, from counters that may be missing, reset, repeated or out of order.

The functions take `Rows` in which those of one `_writer`, a process in one attempt, are together and as written.
"""

from typing import Literal

import numpy as np

from hpckit.readers.rows import Flags, Indices, Numbers, Rows, last_where
from hpckit.tables.rules.counters import changes, starts_writer, usual_stride, whole_epochs
from hpckit.tables.rules.summaries import is_step_report

StepUnit = Literal["step", "epoch", "report"]

FOR_RESTARTS = ("step", "epoch", "loss", "_total", "_epochs_before")  # the columns that `find_restarts` reads
_MAX_STEP = 2.0**53
_INTERLEAVED_SHARE = 0.2  # if more reports than this repeat the step before, several share each step
_MAX_REPORTS_OF_A_STEP = 16  # if there are more, and no other step, that number is no step
_NEARBY_REPORTS = 3  # by which an unlabelled rank may lag behind, or a sample of a log may miss an epoch's start
_SHUFFLED_SHARE = 1 / 3  # of the steps go back; in a random order, half do
_EPOCH_EDGE_SHARE = 0.1  # a new epoch goes from the top tenth of the steps to the bottom tenth
_FALLEN_SHARE, _RESET_SHARE = 0.7, 0.85  # of the first loss


def number_steps(rows: Rows) -> tuple[Numbers, StepUnit]:
    """Return each report's step within its attempt, and what those steps count.

    The step is NaN for a summary, and for a report whose step its process went back and did again.
    """
    steps = np.full(rows.size, np.nan)
    kept = np.flatnonzero(is_step_report(rows))
    series = rows.take(kept) if len(kept) < rows.size else rows
    if not series.size:
        return steps, "step"
    counter, unit, is_derived = counter_of(series)
    found, has_laps = _without_resets(series, counter)
    probed = np.nan_to_num(series.column("_probe_step"))
    if (is_derived or has_laps) and unit == "step" and probed.min() < probed.max():
        found = np.where(np.isnan(found), np.nan, probed)  # which is exact, unlike a guess at an epoch's length
    steps[kept] = found
    return steps, unit


def counter_of(rows: Rows) -> tuple[Numbers, StepUnit, bool]:
    """Return a number for each report that rises through the epochs, its unit, and whether epochs went into it."""
    step, epoch = rows.column("step"), whole_epochs(rows)
    if "_default_step" in rows and not np.isnan(step).all():
        step = np.nan_to_num(step)  # before the probe's first step
    if np.isnan(step).all() or _is_stuck(rows):
        reports = np.diff(np.flatnonzero(starts_writer(rows) | changes(epoch)), append=rows.size)
        if not np.isnan(epoch).any() and np.median(reports) == 1 and reports.max() <= 2:
            return epoch, "epoch", False
        return _report_numbers(rows), "report", False
    if np.isnan(epoch).all():
        epoch = rows.column("_epochs_before") - rows.column("_epochs_before").min()
    if np.isnan(epoch).all():
        return step, "step", False
    epoch = _filled(epoch, starts_writer(rows))
    if not _resets_in_each_epoch(step, epoch, rows.column("attempt")):
        return step, "step", False
    return _through_epochs(step, epoch - min(epoch.min(), 1), rows), "step", True


def find_resets(counter: Numbers) -> Indices:
    """Find the reports at which one process goes back to do steps again. Reports that are only late are none."""
    distances = np.diff(counter)
    descents = np.flatnonzero(distances < 0) + 1
    if not len(descents):
        return descents
    stride = usual_stride(counter)
    if (distances == 0).mean() > _INTERLEAVED_SHARE:
        back = -distances[descents - 1]
        to_start = (counter[descents] == counter.min()) & (back > stride)
        return np.extract(to_start | (back > _NEARBY_REPORTS * stride), descents)
    order = np.argsort(counter, kind="stable")
    gaps = np.diff(counter[order])
    if gaps.all() and (np.allclose(gaps, gaps[0]) or len(descents) > _SHUFFLED_SHARE * len(distances)):
        return descents[:0]
    seen_at = np.full(len(counter), -1)  # the last earlier report of the same step, other than the one just before
    seen_at[order[1:][gaps == 0]] = order[:-1][gaps == 0]
    seen_at[1:][distances == 0] = -1
    resets, start = [], 0
    for first, end in zip(descents.tolist(), [*descents[1:].tolist(), len(counter)], strict=True):
        again = counter[first:end][counter[first:end] <= counter[first - 1]]
        if len(again) == 1 and first + 1 < end and counter[first + 1] - counter[first] > stride:
            continue  # one stray report, after which the steps go on
        if seen_at[first:end].max() >= start or _is_between(again, counter[start:first]):
            resets.append(first)
            start = first
    return np.array(resets, np.intp)


def starts_lap(counter: Numbers, resets: Indices, epoch: Numbers) -> Flags:
    """Mark the resets that go back to where a counter begins, as at a new epoch, and not just to a checkpoint."""
    distances, stride = np.diff(counter), usual_stride(counter)
    is_regular = (distances[distances > 0] == stride).all()
    edge = 0.99 * stride if is_regular else min(_EPOCH_EDGE_SHARE * np.ptp(counter), _NEARBY_REPORTS * stride)
    starts: Flags = (counter[resets] <= counter.min() + edge) & (counter.min() <= max(stride, 1) + edge)
    is_in_later_epoch = (epoch[resets] > np.fmin.reduce(epoch) + 0.5) & (epoch[resets] <= epoch[resets - 1])
    return np.where(is_in_later_epoch, False, starts)


def find_restarts(rows: Rows) -> tuple[Indices, Indices]:
    """Find the reports of one process's log at which the program was started again, and those that begin a stage.

    A step that goes back is a restart, unless it begins a new epoch, or a new stage that goes on at the same loss.
    """
    kept = np.flatnonzero(is_step_report(rows))
    series = rows.take(kept)
    counter, unit, _ = counter_of(series)
    epoch, loss = series.column("epoch"), series.column("loss")
    if unit == "report" and not np.isnan(epoch).any():
        counter = epoch
    resets = find_resets(counter)
    if not len(resets):
        return resets, resets
    ended_epoch = counter[resets - 1] >= counter.max() - _EPOCH_EDGE_SHARE * (counter.max() - counter.min())
    is_unnumbered_epoch = np.isnan(epoch[resets]) & ended_epoch & starts_lap(counter, resets, epoch)
    for index in np.flatnonzero(is_unnumbered_epoch):
        is_unnumbered_epoch[index] = not _loss_starts_over(loss, int(resets[index]))
    is_next_stage = (epoch[resets] > epoch[resets - 1]) | _loss_goes_on(loss, resets)
    is_lap = is_unnumbered_epoch | (is_next_stage & starts_lap(counter, resets, epoch))
    return kept[resets][~is_lap], kept[resets][is_lap & ~is_unnumbered_epoch]


def find_new_trainings(rows: Rows) -> Indices:
    """Find the reports at which one process begins another training: it restarts, and not from a checkpoint."""
    restarts = find_restarts(rows)[0]
    is_at_start = np.ones(len(restarts), bool)
    for position in (rows.column("step"), rows.column("epoch")):
        is_at_start &= ~(position[restarts] > position[0])
    return restarts[is_at_start]


def _is_stuck(rows: Rows) -> bool:
    """Say whether many reports all have one step, and nothing else that moves."""
    moves = any(changes(rows.column(name))[1:].any() for name in ("step", "epoch", "_epochs_before"))
    return not moves and rows.size > _MAX_REPORTS_OF_A_STEP * starts_writer(rows).sum()


def _report_numbers(rows: Rows) -> Numbers:
    """Count each process's reports. A later attempt counts on from the reports of the epochs before its first."""
    numbers = np.arange(rows.size) - last_where(starts_writer(rows)) + 1.0
    attempt, epoch = rows.column("attempt"), rows.column("epoch")
    for later in np.unique(attempt[attempt > 0]):
        is_before = (attempt < later) & (epoch < epoch[attempt == later].min())
        if is_before.any():
            numbers[attempt == later] += numbers[is_before & (attempt == attempt[is_before].max())].max()
    return numbers


def _filled(values: Numbers, starts: Flags) -> Numbers:
    """Fill a missing value with the writer's one before, or else with the lowest."""
    filled = values[last_where(starts | ~np.isnan(values))]
    return np.where(np.isnan(filled), np.nanmin(values), filled)


def _resets_in_each_epoch(step: Numbers, epoch: Numbers, attempt: Numbers) -> bool:
    """Say whether most epochs use the steps of the epoch before."""
    attempt = np.nan_to_num(attempt)
    order = np.lexsort((epoch, attempt))
    starts = np.flatnonzero(changes(epoch[order]) | changes(attempt[order]))
    first, last = np.minimum.reduceat(step[order], starts), np.maximum.reduceat(step[order], starts)
    overlaps = ((first[1:] < last[:-1]) | (first[1:] <= first[:-1]))[np.diff(attempt[order][starts]) == 0]
    return bool(len(overlaps) and overlaps.mean() > 0.5)


def _through_epochs(step: Numbers, epochs_done: Numbers, rows: Rows) -> Numbers:
    """Add the lengths of the earlier epochs to steps that are counted within an epoch."""
    totals = rows.column("_total")
    totals = totals[(totals > 0) & (totals < _MAX_STEP)]
    total = float(np.median(totals)) if len(totals) else 0.0
    from_zero = int(step.min() == 0 and step.max() != total)
    length = max(step.max() + from_zero, total)
    epochs, epoch_of_row = np.unique(epochs_done, return_inverse=True)
    shortfall = np.zeros(len(epochs))
    distances = np.diff(step)
    if not total and (distances > 0).any() and (distances[distances > 0] == 1).all():
        # Every step is there, so each epoch's own length is known.
        own_lengths = np.zeros(len(epochs))
        np.maximum.at(own_lengths, epoch_of_row, step + from_zero)
        shortfall[1:] = np.cumsum(length - own_lengths)[:-1]
    through: Numbers = np.minimum(epochs_done * length - shortfall[epoch_of_row] + step, _MAX_STEP)
    return through


def _without_resets(rows: Rows, counter: Numbers) -> tuple[Numbers, bool]:
    """Count on through each new lap of the counter, and blank what a rollback did again. Also says if it had laps."""
    starts = starts_writer(rows)
    descents = np.flatnonzero((np.diff(counter) < 0) & ~starts[1:]) + 1
    if not len(descents):
        return counter, False
    bounds = np.append(np.flatnonzero(starts), rows.size)
    laps, is_replaced = np.zeros(rows.size), np.zeros(rows.size, bool)
    for writer in np.unique(np.searchsorted(bounds, descents, "right") - 1):
        own = slice(bounds[writer], bounds[writer + 1])
        resets = find_resets(counter[own])
        is_lap = starts_lap(counter[own], resets, rows.column("epoch")[own])
        laps[own] = np.searchsorted(resets[is_lap], np.arange(own.stop - own.start), "right")
        lowest_again = np.inf  # of the steps that were done again later in this lap
        spans = zip([0, *resets[:-1]], resets, is_lap, strict=False)
        for first, reset, ends_lap in reversed(list(spans)):
            lowest_again = np.inf if ends_lap else min(lowest_again, counter[own][reset])
            is_replaced[own][first:reset] = counter[own][first:reset] >= lowest_again
    if laps.any():
        counter = _through_epochs(counter, laps + _laps_resumed(rows, counter, laps), rows)
    return np.where(is_replaced, np.nan, counter), bool(laps.any())


def _laps_resumed(rows: Rows, counter: Numbers, laps: Numbers) -> Numbers:
    """Return the laps that earlier attempts had done, for an attempt that starts in the middle of one."""
    attempt, resumed, reached = rows.column("attempt"), np.zeros(rows.size), 0.0
    for number in np.unique(attempt[~np.isnan(attempt)]):
        own = attempt == number
        if counter[own][0] > counter.min() + usual_stride(counter):
            resumed[own] = reached
        reached = (laps + resumed)[own].max()
    return resumed


def _is_between(again: Numbers, earlier: Numbers) -> bool:
    """Say whether new reports alternate with earlier ones, as after a restart that logs at other steps."""
    return len(again) > 1 and bool(((earlier > again[0]) & (earlier < again[-1])).any())


def _loss_goes_on(loss: Numbers, resets: Indices) -> Flags:
    """Mark the resets after which the loss is well below its first value, and nearer to where it just was."""
    first, before, after = loss[0], loss[resets - 1], loss[resets]
    is_new = np.zeros(len(resets), bool)  # a start from the same checkpoint gives the same loss again
    is_new[np.unique(after, return_index=True)[1]] = True
    goes_on: Flags = is_new & (after < _RESET_SHARE * first) & (after < (first + before) / 2)
    return goes_on


def _loss_starts_over(loss: Numbers, index: int) -> bool:
    """Say whether the loss at `index` is back at its first value, after it had clearly fallen or diverged."""
    first, before = loss[0], np.median(loss[max(index - 3, 0) : index])
    jumped_back = before < _FALLEN_SHARE * first and loss[index] > _RESET_SHARE * first
    return bool(loss[index] == first or not np.isfinite(before) or jumped_back)
