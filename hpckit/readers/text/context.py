"""Interprets the lines of a text log by the lines around them: headings, progress bars, settings and duplicates."""

import numpy as np

from hpckit.readers.reports import GENERAL
from hpckit.readers.rows import SPLIT_NAMES, TEST, TRAIN, Flags, Indices, Numbers, Reading, Rows, last_where

_NO_SPLIT = -1
_MIN_TRAINING_ROWS = 3  # below an evaluation heading, for them to be taken as training after all
_LOOKAHEAD_ROWS = 200
_MAX_SETTING_VALUES = 2
_MIN_DUPLICATED_SHARE = 0.9
_DUPLICATE_KEY = (
    *("step", "loss", "epoch", "accuracy", "epoch_samples", "_split"),
    *("samples_per_s", "global_samples_per_s", "tokens_per_s", "global_tokens_per_s"),
)


def apply_context(reading: Reading, file_split: str | None) -> None:
    """Turn the rows of single lines into one row for each report, with its split, epoch and step.

    `file_split` is the split that the file's path names. It holds if no line names one.
    """
    for stage in (_apply_headings, _drop_settings, _drop_duplicates, _take_steps_from_bar, _drop_placeholders):
        if reading.rows.size:
            stage(reading)
    rows = reading.rows
    if file_split and rows.size and not rows["_split"].any() and not reading.where(lambda kind: kind.split).any():
        rows["_split"] = np.full(rows.size, SPLIT_NAMES.index(file_split))


def _apply_headings(reading: Reading) -> None:
    """Set `_split`, `epoch`, `_bar_step` and `_bar_rate` from the headings above each row, and drop the headings."""
    rows, heading = reading.rows, reading.where(lambda kind: kind.heading)
    split_by_kind = np.array([SPLIT_NAMES.index(kind.split) if kind.split else _NO_SPLIT for kind in reading.kinds])
    named_split = split_by_kind[rows["_kind"]]
    rows["_split"] = np.maximum(named_split, TRAIN)
    if (named_split == _NO_SPLIT).any():
        _apply_evaluation_headings(reading, named_split, heading)
        # A summary that names no split has that of the lines before it.
        summary = reading.where(lambda kind: kind.summary and not kind.split)
        rows["_split"][summary] = rows["_split"][np.maximum(last_where(~summary & ~heading), 0)][summary]
    if "epoch" in rows and not rows.has_value("epoch").all():
        epoch = rows["epoch"]
        # Validation belongs to the epoch just trained. Training must not take the epoch of the summary before it.
        from_heading = _forward_fill(np.where(heading, epoch, np.nan))
        inherited = np.where(rows["_split"] == TRAIN, from_heading, _forward_fill(epoch))
        rows["epoch"] = np.where(np.isnan(epoch), inherited, epoch)
    bar = heading & rows.has_value("step")
    if bar.any():
        step_time = np.where(rows.column("step_time_s") > 0, rows.column("step_time_s"), np.nan)
        rate = np.where(rows.has_value("steps_per_s"), rows.column("steps_per_s"), 1 / step_time)
        last_bar = last_where(bar)
        for name, values in (("_bar_step", rows["step"]), ("_bar_rate", rate)):
            rows[name] = np.where(last_bar >= 0, values[last_bar], np.nan)
    reading.rows = rows.take(~heading)


def _apply_evaluation_headings(reading: Reading, named_split: Indices, heading: Flags) -> None:
    """Give the rows below `Validating...` its split, until training resumes. Few programs announce that."""
    rows = reading.rows
    starts = np.flatnonzero(heading & (named_split > TRAIN))
    if not len(starts):
        return
    # A section ends at the next line that names a split, or at the next epoch heading.
    boundaries = np.flatnonzero((named_split != _NO_SPLIT) | (heading & rows.has_value("epoch")))
    ends = np.append(boundaries, len(named_split))[np.searchsorted(boundaries, starts, "right")]
    # `first`, `stop` and `done` are indices into `undecided`.
    undecided = np.flatnonzero(~heading & (named_split == _NO_SPLIT))
    firsts, stops = np.searchsorted(undecided, starts), np.searchsorted(undecided, ends)
    has_rows = firsts < stops
    last_training: dict[int, int] = {}  # the last row of each kind
    done = 0
    for start, first, stop in zip(starts[has_rows], firsts[has_rows], stops[has_rows], strict=True):
        training = undecided[done:first]
        last_training.update(zip(rows["_kind"][training].tolist(), training.tolist(), strict=True))
        done = first + _count_evaluation_rows(reading, undecided[first:stop], last_training)
        # With no training before them, steps that run to the end of the file or go on later are the training.
        runs_to_end = stop == len(undecided) and done - first >= _MIN_TRAINING_ROWS
        if not last_training and (runs_to_end or _count_goes_on(rows, undecided[first:done], heading)):
            done = first
        rows["_split"][undecided[first:done]] = named_split[start]


def _count_goes_on(rows: Rows, section: Indices, heading: Flags) -> bool:
    """Say whether the next training rows continue the steps of a section at an even pace."""
    if not len(section):
        return False
    step, after = rows.column("step"), np.arange(section[-1] + 1, min(section[-1] + _LOOKAHEAD_ROWS, rows.size))
    later = after[~heading[after] & (rows["_split"][after] == TRAIN) & ~np.isnan(step[after])][:2]
    strides = np.diff(step[[*section[-2:], *later]])
    return bool(len(later) and len(strides) > 1 and strides[0] > 0 and (strides == strides[0]).all())


def _count_evaluation_rows(reading: Reading, section: Indices, last_training: dict[int, int]) -> int:
    """Count the rows at the start of a section that belong to the evaluation."""
    step, epoch = reading.rows.column("step"), reading.rows.column("epoch")
    last_evaluation: dict[int, int] = {}
    for index, row in enumerate(section):
        kind = int(reading.rows["_kind"][row])
        trained, evaluated = last_training.get(kind), last_evaluation.get(kind)
        if trained is not None and (epoch[row] > epoch[trained] or step[row] > step[trained]):
            return index  # training goes on where it stopped
        if evaluated is not None and (not step[row] > step[evaluated] or epoch[row] > epoch[evaluated]):
            return index  # the evaluation's own counter has ended
        if reading.kinds[kind].has_epoch and not last_training:
            return index  # the heading was only a message, such as "loading test data"
        if reading.kinds[kind].has_epoch and last_evaluation and evaluated is None:
            return index  # the summary that closes an epoch
        last_evaluation[kind] = row
    return len(section)


def _take_steps_from_bar(reading: Reading) -> None:
    """Give losses without a step the step of the progress bar above them, if the bar advances between them.

    It does not if the bar counts epochs, or if the two streams were buffered separately.
    """
    rows = reading.rows
    if "_bar_step" not in rows:
        return
    steps, rates = rows.pop("_bar_step"), rows.pop("_bar_rate")
    needs_step = reading.where(lambda kind: not kind.has_step and (kind.source != GENERAL or not kind.has_epoch))
    candidates = rows.has_training_loss() & needs_step
    for indices in _kinds_by_series(reading) if candidates.any() else ():
        own = candidates & np.isin(rows["_kind"], indices)
        changes = np.diff(steps[own])
        advances = (changes != 0).all() and (changes < 0).sum() <= len(changes) // 10
        if own.any() and advances and not np.isnan(steps[own]).any() and not reading.kinds[indices[0]].summary:
            rows["step"] = np.where(own, steps, rows.column("step"))
            rows["steps_per_s"] = np.where(own, rates, rows.column("steps_per_s"))


def _kinds_by_series(reading: Reading) -> list[list[int]]:
    """Group the kinds that have rows by their series and split."""
    series: dict[object, list[int]] = {}
    for index in np.flatnonzero(np.bincount(reading.rows["_kind"])).tolist():
        series.setdefault((reading.kinds[index].series, reading.kinds[index].split), []).append(index)
    return list(series.values())


def _drop_settings(reading: Reading) -> None:
    """Drop lines such as a lone `kd_loss: 0.5`, which is a setting unless its value keeps changing."""
    rows = reading.rows
    dropped = reading.where(lambda kind: kind.doubtful)
    metrics = [name for name in rows if not name.startswith("_")]
    for kind in np.unique(rows["_kind"][dropped]):
        mask = rows["_kind"] == kind
        if any(len(np.unique(rows[name][mask])) > _MAX_SETTING_VALUES for name in metrics):
            dropped &= ~mask
    reading.rows = rows.take(~dropped)


def _drop_placeholders(reading: Reading) -> None:
    """Drop negative values from the columns that a format lists under `never_negative`."""
    rows = reading.rows
    for name in {name for kind in reading.kinds for name in kind.never_negative} & rows.keys():
        applies = np.array([name in kind.never_negative for kind in reading.kinds])[rows["_kind"]]
        rows.blank(name, applies & (rows[name] < 0))


def _drop_duplicates(reading: Reading) -> None:
    """Drop the redraws of a progress bar, and the copies of a line that several log handlers print."""
    rows = reading.rows
    dropped = np.zeros(rows.size, bool)
    comparable = rows.has_value("step") | rows.has_value("loss") | rows.has_value("accuracy")
    for indices in _kinds_by_series(reading):
        kind = reading.kinds[indices[0]]
        for writer in rows.by_writer(np.isin(rows["_kind"], indices)):
            if kind.bar == "epochs":
                dropped[writer[~_keep_epoch_ends(rows, writer)]] = True
            elif kind.bar:
                dropped[np.setdiff1d(writer, _last_draws(rows, writer), assume_unique=True)] = True
                if kind.split not in (None, "train") and kind.loss:  # a training bar keeps showing the last validation
                    kept = writer[~dropped[writer]]
                    dropped[kept[1:][_same_as_next(rows, kept, "loss", "accuracy")]] = True
            elif len(writer) > 1 and comparable[writer[0]]:
                has_exact_step = kind.has_step and not (rows.column("_step_rounding")[writer] > 0).any()
                dropped[writer[1:][_handler_copies(rows, writer, has_exact_step)]] = True
    reading.rows = rows.take(~dropped)


def _same_as_next(rows: Rows, indices: Indices, *names: str) -> Flags:
    """Mark each row but the last that equals the next in the given columns. Missing values are equal."""
    same = np.ones(max(len(indices) - 1, 0), bool)
    for name in names:
        if name in rows and same.any():
            values = rows[name][indices]
            missing = np.isnan(values)
            same &= (values[1:] == values[:-1]) | (missing[1:] & missing[:-1])
    return same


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
    is_closing = repeats & (step[kept] == total[kept]) & (step[kept][starts] == 0)
    # A finished bar may be drawn once more below the heading of what comes next.
    advances = np.diff(step[kept], prepend=np.nan)
    is_late = repeats & (advances == 0) & np.append(False, advances[:-1] > 0)
    return np.asarray(kept[~(is_closing | is_late)])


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
    if (np.diff(epochs) != 0).all() and (epochs % 1 == 0).all():  # one report an epoch, so the epoch is its step
        return same
    handlers = int(np.bincount(lengths).argmax())
    is_constant = len(lengths) == 1 and handlers > 2
    if handlers == 1 or is_constant or (lengths % handlers == 0).mean() < _MIN_DUPLICATED_SHARE:
        return np.zeros_like(same)
    position_in_group = np.arange(len(writer)) - np.repeat(starts, lengths)
    return position_in_group[1:] % handlers > 0


def _forward_fill(values: Numbers) -> Numbers:
    return values[np.maximum(last_where(~np.isnan(values)), 0)]
