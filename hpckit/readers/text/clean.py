"""What only a whole file can tell: which lines are its training curve, its units, and where it starts again."""

import numpy as np

from hpckit.readers.frames import Numbers
from hpckit.readers.metric_names import LossKind
from hpckit.readers.rows import Indices, Reading, Rows, by_writer, count, get, known, take
from hpckit.readers.text.reports import GENERAL, Kind

_FURTHEST = 1e15
_ACCURACIES = ("accuracy", "accuracy_top5")


def drop_impossible_positions(reading: Reading) -> None:
    rows = reading.rows
    for name in rows.keys() & {"step", "epoch", "_total"}:
        if not -_FURTHEST < np.fmin.reduce(rows[name]) <= np.fmax.reduce(rows[name]) < _FURTHEST:
            rows[name] = np.where(np.abs(rows[name]) < _FURTHEST, rows[name], np.nan)


def drop_settings(reading: Reading) -> None:
    """A lone `kd_loss: 0.5` is a setting, unless it comes again with other values."""
    rows = reading.rows
    dropped = reading.where(lambda kind: kind.doubtful)
    for index in np.unique(rows["_kind"][dropped]):
        own = rows["_kind"] == index
        if any(len(np.unique(get(rows, name)[own])) > 2 for name in rows if not name.startswith("_")):
            dropped &= ~own
    reading.rows = take(rows, ~dropped)


def drop_placeholders(reading: Reading) -> None:
    rows = reading.rows
    for name in {name for kind in reading.kinds for name in kind.never_negative} & rows.keys():
        promised = reading.where(lambda kind, name=name: name in kind.never_negative)  # type: ignore[misc]
        rows[name] = np.where(promised & (rows[name] < 0), np.nan, rows[name])


def keep_one_curve(reading: Reading) -> None:
    """The commonest kind of line has the training loss. An epoch's mean, or a part, goes into another column."""
    rows = reading.rows
    trained = (rows["_split"] == 0) & known(rows, "loss")
    sizes = np.bincount(rows["_kind"][trained], minlength=len(reading.kinds))
    weights: dict[object, float] = {}
    for kind, size in zip(reading.kinds, sizes, strict=True):
        if size:
            weights[kind.series] = weights.get(kind.series, 0) + size * _weight(kind)
    if len(weights) < 2:
        return
    main = max(weights, key=weights.__getitem__)
    losses = rows["loss"] = rows["loss"].copy()
    for index, kind in enumerate(reading.kinds):
        if sizes[index] and kind.series != main:
            moved = trained & (rows["_kind"] == index)
            name = kind.loss.column if kind.loss else "loss_mean"
            rows[name] = np.where(moved & ~known(rows, name), losses, get(rows, name))
            losses[moved] = np.nan
            if "_nan_loss" in rows:
                rows["_nan_loss"] = np.where(moved, np.nan, rows["_nan_loss"])


def accuracies_as_fractions(reading: Reading) -> None:
    rows = reading.rows
    if "_out_of" in rows:
        out_of = rows.pop("_out_of")
        rows["accuracy"] = get(rows, "accuracy") / np.where(out_of > 0, out_of, 1)
    names = [name for name in rows if name.startswith("accuracy") and name.replace("_mean", "") in _ACCURACIES]
    open_rows = reading.where(lambda kind: not kind.exact_accuracy) if names else None
    for split in range(3) if open_rows is not None and open_rows.any() else ():
        own = open_rows & (rows["_split"] == split)
        if any((rows[name][own] > 1 + 1e-6).any() for name in names):
            for name in names:
                # What goes above 100 is a count of something.
                rows[name] = np.where(
                    own, np.nan if (rows[name][own] > 100.001).any() else rows[name] / 100, rows[name]
                )


def count_attempts(reading: Reading) -> None:
    rows = reading.rows
    if "step" not in rows and "epoch" not in rows:
        return
    trained = (rows["_split"] == 0) & known(rows, "loss")
    if not any(len(back) for own in by_writer(rows, trained) for back in _going_back(rows, own)):
        return
    attempts, laps = np.zeros(count(rows)), np.zeros(count(rows))
    # A writer with no loss of its own, as in a pipeline, is followed by its steps.
    stepped = reading.where(lambda kind: kind.stepped and not kind.summary) & (rows["_split"] == 0)
    for own in by_writer(rows, np.ones(count(rows), bool)):
        restart, lap = _going_back(rows, own[trained[own]] if trained[own].any() else own[stepped[own]])
        attempts[own] = np.searchsorted(restart, own, "right")
        earlier_laps = np.append(0, np.searchsorted(lap, restart))[attempts[own].astype(int)]
        laps[own] = np.searchsorted(lap, own, "right") - earlier_laps
    rows["_attempt"], rows["_lap"] = attempts, laps


def _weight(kind: Kind) -> float:
    weight = 1.0 if kind.source == GENERAL else 3.0
    if kind.summary:
        return weight / 1e6
    if kind.loss and kind.loss.loss == LossKind.PART:
        weight /= 20
    elif kind.loss and kind.loss.loss == LossKind.MEAN:
        weight *= 0.8
    return weight * (1.2 if kind.stepped else 1.1 if kind.has_epoch else 1)


def _going_back(rows: Rows, own: Indices) -> tuple[Indices, Indices]:
    """The rows at which one writer starts again, and those at which it begins an epoch that has no number."""
    step, epoch = (rows[name][own] if name in rows else np.full(len(own), np.nan) for name in ("step", "epoch"))
    step_back, epoch_move = np.diff(step) < 0, np.diff(epoch)
    back = np.flatnonzero((epoch_move < 0) | (step_back & ~(epoch_move > 0))) + 1
    if not len(back):
        return back, back
    loss = get(rows, "loss")[own]
    if ((np.diff(step) == 0) if not np.isnan(step).all() else (epoch_move == 0)).mean() > 0.2:
        # Ranks without labels share the file, and overtake one another.
        far = (step[back] < step[back - 1] / 2) & (step[back] <= np.fmin.reduce(step))
        back = back[np.where(epoch_move[back - 1] < 0, np.isnan(step[back]) | (epoch_move[back - 1] < -1), far)]
    is_lap = np.isnan(epoch[back])
    if is_lap.any():
        lowest, highest = np.fmin.reduce(step), np.fmax.reduce(step)
        reach = 0.1 * (highest - lowest)
        is_lap &= (step[back] <= lowest + reach) & (step[back - 1] >= highest - reach)
        is_lap &= np.array([not _as_at_the_start(loss, at) for at in back.tolist()])
    return own[back[~is_lap]], own[back[is_lap]]


def _as_at_the_start(loss: Numbers, at: int) -> bool:
    """Whether a loss that had clearly fallen is back where it began."""
    first, before = loss[0], np.median(loss[max(at - 3, 0) : at])
    return bool(loss[at] == first or not np.isfinite(before) or (before < 0.7 * first and loss[at] > 0.85 * first))
