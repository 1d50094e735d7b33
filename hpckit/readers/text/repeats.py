"""Drops what a text log says more than once: redraws of a progress bar, copies of a line, and echoes of a result."""

import numpy as np

from hpckit.readers.rows import TEST, TRAIN, Flags, Indices, Reading, Rows, last_where

_MIN_DUPLICATED_SHARE = 0.9
_MAX_CLOSING_ROWS = 20
_DUPLICATE_KEY = (
    *("step", "loss", "epoch", "accuracy", "epoch_samples", "_split"),
    *("samples_per_s", "global_samples_per_s", "tokens_per_s", "global_tokens_per_s"),
)


def drop_duplicates(reading: Reading) -> None:
    """Drop the redraws of a progress bar, and the copies of a line that several log handlers print."""
    rows = reading.rows
    dropped = np.zeros(rows.size, bool)
    comparable = rows.has_value("step") | rows.has_value("loss") | rows.has_value("accuracy")
    for indices in kinds_by_series(reading):
        kind = reading.kinds[indices[0]]
        for writer in rows.by_writer(np.isin(rows["_kind"], indices)):
            if kind.bar == "epochs":
                dropped[writer[~_keep_epoch_ends(rows, writer)]] = True
            elif kind.bar:
                if kind.loss and (rows["_split"][writer] == TRAIN).all():
                    _count_lagging_steps(rows, writer)
                dropped[np.setdiff1d(writer, _last_draws(rows, writer), assume_unique=True)] = True
                if kind.split not in (None, "train") and kind.loss:  # a training bar keeps showing the last validation
                    kept = writer[~dropped[writer]]
                    dropped[kept[1:][_same_as_next(rows, kept, "loss", "accuracy")]] = True
            elif len(writer) > 1 and comparable[writer[0]]:
                has_exact_step = kind.has_step and not (rows.column("_step_rounding")[writer] > 0).any()
                dropped[writer[1:][_handler_copies(rows, writer, has_exact_step)]] = True
    reading.rows = rows.take(~dropped)


def drop_echoes(reading: Reading) -> None:
    """Drop an evaluation's loss where another kind of line repeats it, as a checkpoint's message or a summary does."""
    rows = reading.rows
    is_batch = reading.where(lambda kind: kind.bar) | rows.has_value("_total")
    echoes = {name: np.zeros(rows.size, bool) for name in ("loss", "accuracy")}
    for writer in rows.by_writer((rows["_split"] != TRAIN) & rows.has_value("loss") & ~is_batch):
        repeats = _same_as_next(rows, writer, "loss", "epoch", "_split") & (np.diff(rows["_kind"][writer]) != 0)
        repeats &= _same_as_next(rows, writer, "step") | ~rows.has_value("step")[writer[1:]]
        for name, mask in echoes.items():
            mask[writer[1:][repeats & _same_as_next(rows, writer, name)]] = True
    if echoes["loss"].any():
        for name, mask in echoes.items():
            rows.blank(name, mask)
        others = [name for name in rows if name[0] != "_" and name not in ("step", "epoch", "timestamp")]
        reading.rows = rows.take(~echoes["loss"] | np.logical_or.reduce([rows.has_value(name) for name in others]))


def drop_closing_quotes(reading: Reading) -> None:
    """Drop an evaluation that is printed again after the training, as in a list of the best checkpoints."""
    rows = reading.rows
    last_trained = np.flatnonzero(rows.has_training_loss())[-1:]
    if not len(last_trained) or not 1 < rows.size - last_trained[0] <= _MAX_CLOSING_ROWS:
        return
    is_placed = (rows.has_value("epoch") | rows.has_value("step")) & ~rows.has_value("_total")
    is_result = is_placed & (rows["_split"] != TRAIN) & (rows.has_value("loss") | rows.has_value("accuracy"))
    dropped = np.zeros(rows.size, bool)
    for writer in rows.by_writer(is_result):
        columns = [np.nan_to_num(rows.column(name)[writer]) for name in ("_split", "epoch", "step", "loss", "accuracy")]
        is_back = (columns[1] < np.maximum.accumulate(columns[1])) | (columns[2] < np.maximum.accumulate(columns[2]))
        dropped[writer] = is_back & (writer > last_trained[0])
        if dropped[writer].any():
            dropped[writer[np.unique(columns, axis=1, return_index=True)[1]]] = False
    reading.rows = rows.take(~dropped)


def kinds_by_series(reading: Reading) -> list[list[int]]:
    """Group the kinds that have rows by their series and split."""
    series: dict[object, list[int]] = {}
    for index in np.flatnonzero(np.bincount(reading.rows["_kind"])).tolist():
        series.setdefault((reading.kinds[index].series, reading.kinds[index].split), []).append(index)
    return list(series.values())


def _same_as_next(rows: Rows, indices: Indices, *names: str) -> Flags:
    """Mark each row but the last that equals the next in the given columns. Missing values are equal."""
    same = np.ones(max(len(indices) - 1, 0), bool)
    for name in names:
        if name in rows and same.any():
            values = rows[name][indices]
            missing = np.isnan(values)
            same &= (values[1:] == values[:-1]) | (missing[1:] & missing[:-1])
    return same


def _count_lagging_steps(rows: Rows, writer: Indices) -> None:
    """Give each new loss a step, where a bar's counter stands still for some and then jumps over as many steps."""
    step, total = rows.column("step")[writer], rows.column("_total")[writer]
    starts = np.flatnonzero(np.append(True, ~_same_as_next(rows, writer, "step", "epoch", "_total")))
    sizes = np.diff(starts, append=len(writer))
    is_new = np.append(True, ~_same_as_next(rows, writer, "loss"))
    new_losses = np.add.reduceat(is_new.astype(np.intp), starts)
    jumps = np.diff(step[starts], append=-1)
    lags = (new_losses > 1) & (new_losses <= np.where(jumps > 0, jumps, (total - step)[starts]))
    if (lags & (jumps == new_losses)).sum() > lags.sum() / 2:
        seen = np.cumsum(is_new)
        ahead = np.maximum(seen - np.repeat((seen - is_new)[starts], sizes) - 1, 0)
        rows["step"] = np.array(rows["step"])
        rows["step"][writer] += ahead * np.repeat(lags, sizes)


def _last_draws(rows: Rows, writer: Indices) -> Indices:
    """Find the last draw of each step of a progress bar, without those that only show an earlier step's loss again."""
    is_redrawn = _same_as_next(rows, writer, "step", "epoch", "_split", "_total")
    step, total = rows.column("step"), rows.column("_total")
    if (step[writer] == total[writer]).all() and np.isnan(rows.column("epoch")[writer]).all():
        # Only the ends of the bars were saved, so a new line with another loss is the next bar.
        is_redrawn &= _same_as_next(rows, writer, "_line") | _same_as_next(rows, writer, "loss", "accuracy")
    kept = writer[np.append(~is_redrawn, True)]
    repeats = np.append(False, _same_as_next(rows, kept, "loss", "accuracy"))
    # At step 0, a reused bar still shows the last loss of the epoch before.
    is_fresh = ~(repeats & (step[kept] == 0))
    kept, repeats = kept[is_fresh], repeats[is_fresh]
    # A bar that has a loss at step 0 counts the steps before the current one, so its end has no loss of its own.
    starts = last_where(np.append(True, np.diff(step[kept]) < 0))
    is_closing = repeats & ((step[kept] == total[kept]) | (kept == writer[-1])) & (step[kept][starts] == 0)
    # A finished bar may be drawn once more below the heading of what comes next.
    advances = np.diff(step[kept], prepend=np.nan)
    is_late = repeats & (advances == 0) & np.append(False, advances[:-1] > 0)
    return _once_an_epoch(rows, kept[~(is_closing | is_late)])


def _once_an_epoch(rows: Rows, draws: Indices) -> Indices:
    """Keep one draw of each epoch, if the bar's loss is an epoch's: it only ever changes at the bar's end, or start."""
    step, total = rows.column("step")[draws], rows.column("_total")[draws]
    changes = np.append(False, ~_same_as_next(rows, draws, "loss"))
    for is_edge in (step == total, np.append(True, np.diff(step) < 0)):
        if is_edge[changes].all() and 0 < is_edge.sum() <= min(2 * changes.sum(), len(draws) / 3):
            return np.asarray(draws[is_edge])
    return draws


def _keep_epoch_ends(rows: Rows, writer: Indices) -> Flags:
    """Mark the last redraw of each finished bar.

    Also moves Keras's `model.evaluate` to the test split: its bar follows the last epoch's, with a different length.
    """
    step, total, epoch = (rows.column(name)[writer] for name in ("step", "_total", "epoch"))
    finished = np.flatnonzero(step >= total)
    if not len(finished):
        return np.zeros(len(writer), bool)
    starts_epoch = np.append(True, epoch[finished][1:] != epoch[finished][:-1])
    training_total = total[finished[last_where(starts_epoch)]]
    rows["_split"][writer[finished[total[finished] != training_total]]] = TEST
    is_redrawn = ~starts_epoch[1:] & (np.diff(total[finished]) == 0)
    kept = np.zeros(len(writer), bool)
    kept[finished] = ~np.append(is_redrawn, False)
    return kept


def _handler_copies(rows: Rows, writer: Indices, has_step: bool) -> Flags:
    """Mark each row but the first that is a copy of the row before.

    Without a step, equal lines may be a loss that did not change. They are copies only if nearly all lines repeat.
    """
    same = _same_as_next(rows, writer, *_DUPLICATE_KEY)
    if has_step or not same.any():
        return same
    starts = np.flatnonzero(np.append(True, ~same))
    lengths = np.diff(starts, append=len(writer))
    epochs = rows.column("epoch")[writer[starts]]
    advances = np.diff(epochs) != 0
    if (epochs % 1 == 0).all() and advances.sum() >= _MIN_DUPLICATED_SHARE * len(advances):  # the epoch is the step
        return same
    handlers = int(np.bincount(lengths).argmax())
    is_constant = len(lengths) == 1 and handlers > 2
    if handlers == 1 or is_constant or (lengths % handlers == 0).mean() < _MIN_DUPLICATED_SHARE:
        return np.zeros_like(same)
    position_in_group = np.arange(len(writer)) - np.repeat(starts, lengths)
    return position_in_group[1:] % handlers > 0
