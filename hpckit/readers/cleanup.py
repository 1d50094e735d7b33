"""Steps that need a whole file, whatever its format: its rank, its training curve, its units and its restarts."""

from dataclasses import replace

import numpy as np

from hpckit.model.limits import MAX_RANKS
from hpckit.readers.rank_labels import RankLabel
from hpckit.readers.reports import GENERAL, LossKind, RowKind
from hpckit.readers.rows import SPLIT_NAMES, TRAIN, Indices, Numbers, Reading, Rows

_MAX_POSITION = 1e15
_ACCURACIES = ("accuracy", "accuracy_mean", "accuracy_top5", "accuracy_top5_mean")

# Where a file has several series of training losses, the one with the most weighted rows is the curve.
_KNOWN_FORMAT_WEIGHT = 3.0  # a format's own line beats a debugging print that is a little more frequent
_SUMMARY_WEIGHT = 1e-6  # only if there is nothing else
_PART_WEIGHT = 0.05  # `cls_loss` at every step does not beat the total at every tenth
_MEAN_WEIGHT, _STEP_WEIGHT, _EPOCH_WEIGHT = 0.8, 1.2, 1.1  # tie-breakers between series of about one length

_INTERLEAVED_SHARE = 0.2  # if more rows than this repeat the step before, unlabelled ranks share the file
_EPOCH_EDGE_SHARE = 0.1  # a new epoch goes from the top tenth of the steps to the bottom tenth
_FALLEN_SHARE, _RESET_SHARE = 0.7, 0.85  # of the first loss


def apply_file_label(reading: Reading, file_label: RankLabel) -> None:
    """Give the rank in a file's name to the lines that have no label of their own."""
    rows = reading.rows
    for name in rows.keys() & {"_rank", "_local_rank"}:
        rows.blank(name, (rows[name] < 0) | (rows[name] >= MAX_RANKS) | (rows[name] % 1 > 0))
    if file_label == RankLabel():
        return
    if any(writer.local_rank is not None for writer in reading.writers):
        file_label = RankLabel(task=file_label.task)  # the file holds a whole node's ranks
    fields = {name: value for name, value in vars(file_label).items() if value is not None}

    def complete(label: RankLabel) -> RankLabel:
        return replace(label, **{name: value for name, value in fields.items() if getattr(label, name) is None})

    reading.writers = set(map(complete, reading.writers or {RankLabel()}))
    reading.claims = [replace(claim, label=complete(claim.label)) for claim in reading.claims]
    for name, value in fields.items():
        if f"_{name}" in rows:
            rows[f"_{name}"] = np.nan_to_num(rows[f"_{name}"], nan=value)
        elif rows.size:
            rows[f"_{name}"] = np.broadcast_to(float(value), rows.size)


def clean_rows(reading: Reading) -> None:
    """Drop impossible steps, choose the training curve, convert accuracies and number the restarts."""
    rows = reading.rows
    for name in rows.keys() & {"step", "epoch", "_total"}:
        rows.blank(name, np.abs(rows[name]) >= _MAX_POSITION)
    if rows.size:
        _keep_one_curve(reading)
        _accuracies_to_fractions(reading)
        _number_attempts(reading)


def _keep_one_curve(reading: Reading) -> None:
    """Leave one series of training losses in `loss`. The others, such as epoch means, move to their own columns."""
    rows = reading.rows
    training = rows.has_training_loss()
    sizes = np.bincount(rows["_kind"][training], minlength=len(reading.kinds))
    weights: dict[object, float] = {}
    for kind, size in zip(reading.kinds, sizes, strict=True):
        if size:
            weights[kind.series] = weights.get(kind.series, 0) + size * _weight(kind)
    if len(weights) < 2:
        return
    main = max(weights, key=weights.__getitem__)
    for index, kind in enumerate(reading.kinds):
        if sizes[index] and kind.series != main:
            moved = training & (rows["_kind"] == index)
            name = kind.loss.column if kind.loss else "loss_mean"
            rows[name] = np.where(moved & ~rows.has_value(name), rows["loss"], rows.column(name))
            rows.blank("loss", moved)
            rows.blank("_nan_loss", moved)


def _weight(kind: RowKind) -> float:
    weight = 1.0 if kind.source == GENERAL else _KNOWN_FORMAT_WEIGHT
    if kind.summary:
        return weight * _SUMMARY_WEIGHT
    if kind.loss and kind.loss.loss == LossKind.PART:
        weight *= _PART_WEIGHT
    elif kind.loss and kind.loss.loss == LossKind.MEAN:
        weight *= _MEAN_WEIGHT
    if kind.has_step:
        return weight * _STEP_WEIGHT
    return weight * _EPOCH_WEIGHT if kind.has_epoch else weight


def _accuracies_to_fractions(reading: Reading) -> None:
    """Convert `45/50` to a fraction. Treat the accuracies of a split as percentages if any is above 1."""
    rows = reading.rows
    if "_out_of" in rows:
        out_of = rows.pop("_out_of")
        rows["accuracy"] = rows.column("accuracy") / np.where(out_of > 0, out_of, 1)
    names = [name for name in _ACCURACIES if name in rows]
    if not names:
        return
    unknown_unit = reading.where(lambda kind: not kind.accuracy_is_fraction)
    for split in range(len(SPLIT_NAMES)):
        mask = unknown_unit & (rows["_split"] == split)
        if any((rows[name][mask] > 1 + 1e-6).any() for name in names):
            for name in names:
                is_count = (rows[name][mask] > 100.001).any()
                rows[name] = np.where(mask, np.nan if is_count else rows[name] / 100, rows[name])


def _number_attempts(reading: Reading) -> None:
    """Set `_attempt` and `_lap` if the steps ever go back."""
    rows = reading.rows
    if "step" not in rows and "epoch" not in rows:
        return
    training = rows.has_training_loss()
    if not any(len(found) for writer in rows.by_writer(training) for found in _find_resets(rows, writer)):
        return
    attempts, laps = np.zeros(rows.size), np.zeros(rows.size)
    has_step = reading.where(lambda kind: kind.has_step and not kind.summary) & (rows["_split"] == TRAIN)
    for writer in rows.by_writer(np.ones(rows.size, bool)):
        # An early pipeline stage prints steps but no loss.
        mask = training if training[writer].any() else has_step
        restarts, new_epochs = _find_resets(rows, writer[mask[writer]])
        attempts[writer] = np.searchsorted(restarts, writer, "right")
        laps_before_attempt = np.append(0, np.searchsorted(new_epochs, restarts))[attempts[writer].astype(int)]
        laps[writer] = np.searchsorted(new_epochs, writer, "right") - laps_before_attempt
    rows["_attempt"], rows["_lap"] = attempts, laps


def _find_resets(rows: Rows, writer: Indices) -> tuple[Indices, Indices]:
    """Find where one process's step or epoch goes back. Returns the rows of restarts, and of unnumbered new epochs."""
    step, epoch = rows.column("step")[writer], rows.column("epoch")[writer]
    step_change, epoch_change = np.diff(step), np.diff(epoch)
    resets = np.flatnonzero((epoch_change < 0) | ((step_change < 0) & ~(epoch_change > 0))) + 1
    if not len(resets):
        return resets, resets
    position_change = epoch_change if np.isnan(step).all() else step_change
    if (position_change == 0).mean() > _INTERLEAVED_SHARE:
        # The ranks overtake one another, so only a long way back counts.
        step_far_back = (step[resets] < step[resets - 1] / 2) & (step[resets] <= np.fmin.reduce(step))
        epoch_far_back = np.isnan(step[resets]) | (epoch_change[resets - 1] < -1)
        resets = resets[np.where(epoch_change[resets - 1] < 0, epoch_far_back, step_far_back)]
    is_new_epoch = np.isnan(epoch[resets])
    if is_new_epoch.any():
        lowest, highest = np.fmin.reduce(step), np.fmax.reduce(step)
        edge = _EPOCH_EDGE_SHARE * (highest - lowest)
        is_new_epoch &= (step[resets] <= lowest + edge) & (step[resets - 1] >= highest - edge)
        loss = rows.column("loss")[writer]
        is_new_epoch &= np.array([not _loss_starts_over(loss, index) for index in resets.tolist()])
    return writer[resets[~is_new_epoch]], writer[resets[is_new_epoch]]


def _loss_starts_over(loss: Numbers, index: int) -> bool:
    """Say whether the loss at `index` is back at its first value, after it had clearly fallen or diverged."""
    first, before = loss[0], np.median(loss[max(index - 3, 0) : index])
    jumped_back = before < _FALLEN_SHARE * first and loss[index] > _RESET_SHARE * first
    return bool(loss[index] == first or not np.isfinite(before) or jumped_back)
