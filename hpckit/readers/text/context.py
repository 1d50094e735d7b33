"""Interprets the lines of a text log by the lines around them: headings, progress bars and settings."""

import numpy as np

from hpckit.readers.reports import GENERAL, UNNAMED_LOSS
from hpckit.readers.rows import SPLIT_NAMES, TEST, TRAIN, VAL, Flags, Indices, Numbers, Reading, Rows, last_where
from hpckit.readers.text.repeats import drop_closing_quotes, drop_duplicates, drop_echoes, kinds_by_series

_NO_SPLIT = -1
_MIN_TRAINING_ROWS = 3  # below an evaluation heading, for them to be taken as training after all
_LOOKAHEAD_ROWS = 200
_MAX_REPORT_LINES = 10
_MIN_TURNS = 3
_MAX_SETTING_VALUES = 2
_EPOCH_ROUNDING = 0.011  # of two decimals


def apply_context(reading: Reading, file_split: str | None) -> list[str]:
    """Turn the rows of single lines into one row for each report, with its split, epoch and step.

    `file_split` is the split that the file's path names. Returns a sentence, after the path, for each guess made.
    """
    if not reading.rows.size:
        return []
    _apply_headings(reading)
    messages = _judge_unnamed_losses(reading) + _separate_unnamed_evaluations(reading)
    repeats = (drop_duplicates, drop_echoes, drop_closing_quotes)
    for stage in (_drop_settings, *repeats, _take_steps_from_bar, _drop_placeholders):
        if reading.rows.size:
            stage(reading)
    rows = reading.rows
    if file_split and rows.size and not rows["_split"].any() and not reading.where(lambda kind: kind.split).any():
        rows["_split"] = np.full(rows.size, SPLIT_NAMES.index(file_split))
    return messages


def _judge_unnamed_losses(reading: Reading) -> list[str]:
    """Keep the numbers of `epoch 3 train: 0.5 val: 0.6` as losses if they fall, and the log names no other."""
    rows = reading.rows
    is_unnamed = reading.where(lambda kind: kind.loss and kind.loss.column == UNNAMED_LOSS.column)
    if not is_unnamed.any():
        return []
    training = rows.has_training_loss()
    losses = rows.column("loss")[training]
    if is_unnamed[training].all() and len(losses) >= _MIN_TRAINING_ROWS and losses[-1] < losses[0]:
        return ["gives numbers after `train` without saying what they are. They fall, so they are taken for losses."]
    reading.rows = rows.take(~is_unnamed)
    return []


def _separate_unnamed_evaluations(reading: Reading) -> list[str]:
    """Find an evaluation that is printed just like training. Its loop is shorter, and the two take turns."""
    rows = reading.rows
    if "_total" not in rows or not rows.size:
        return []
    is_unnamed = reading.where(lambda kind: not kind.split and kind.bar != "epochs")
    looped = np.flatnonzero(is_unnamed & rows.has_training_loss() & (rows["_total"] > 0))
    totals = rows["_total"][looped]
    if len(looped) < 2 or np.count_nonzero(np.diff(totals)) < _MIN_TURNS or len(np.unique(totals)) > len(SPLIT_NAMES):
        return []
    is_short = totals <= totals.max() / 2
    rows["_split"][looped[is_short]] = VAL
    return (
        [
            f"has loops of {totals.max():.0f} and of {totals.min():.0f} steps in turn, with no split named. "
            "The shorter ones are taken for validation."
        ]
        if is_short.any()
        else []
    )


def _apply_headings(reading: Reading) -> None:
    """Set `_split`, `epoch`, `_bar_step` and `_bar_rate` from the headings above each row, and drop the headings."""
    rows, heading = reading.rows, reading.where(lambda kind: kind.heading)
    split_by_kind = np.array([SPLIT_NAMES.index(kind.split) if kind.split else _NO_SPLIT for kind in reading.kinds])
    named_split = split_by_kind[rows["_kind"]]
    _continue_test_heading(reading, named_split, heading)
    rows["_split"] = np.maximum(named_split, TRAIN)
    if (named_split == _NO_SPLIT).any():
        _apply_evaluation_headings(reading, named_split, heading)
        _continue_evaluations(reading, (named_split == _NO_SPLIT) & ~heading, heading)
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


def _continue_test_heading(reading: Reading, named_split: Indices, heading: Flags) -> None:
    """Give a `Validating` bar to the test that was announced just above it. Programs use one function for both."""
    is_bar = heading & (named_split == VAL) & reading.where(lambda kind: kind.bar)
    above = np.maximum(last_where(~is_bar), 0)
    follows_report = np.maximum.accumulate(~heading)  # before the training, a `test` is the data being loaded
    named_split[is_bar & follows_report & heading[above] & (named_split[above] == TEST)] = TEST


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


def _continue_evaluations(reading: Reading, unnamed: Flags, heading: Flags) -> None:
    """Give a line of scores alone, such as `F1: 0.8`, the split of the evaluation's report just above it."""
    rows = reading.rows
    is_bare = reading.where(lambda kind: not (kind.loss or kind.has_step or kind.has_epoch or kind.bar))
    is_bare &= unnamed & (rows["_split"] == TRAIN)
    if not is_bare.any():
        return
    for name in [name for name in rows if name.endswith("_per_s") or "reward" in name]:
        is_bare &= ~rows.has_value(name)
    above = np.maximum(last_where(~is_bare), 0)
    is_near = ~heading[above] & (rows["_line"] - rows["_line"][above] <= _MAX_REPORT_LINES)
    accuracy = rows.has_value("accuracy")
    continues = is_bare & is_near & ~(accuracy & accuracy[above])
    rows["_split"] = np.where(continues, rows["_split"][above], rows["_split"])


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
    for indices in kinds_by_series(reading) if candidates.any() else ():
        own = candidates & np.isin(rows["_kind"], indices)
        if own.any() and len(spread := _steps_before_summary(reading, own, steps)):
            rows["step"] = np.array(rows.column("step"))
            rows["step"][own] = spread
            continue
        changes = np.diff(steps[own])
        advances = (changes != 0).all() and (changes < 0).sum() <= len(changes) // 10
        kind = reading.kinds[indices[0]]
        is_by_epoch = kind.source == GENERAL and len(changes) > 0 and (np.diff(rows.column("epoch")[own]) > 0).all()
        if own.any() and advances and not (np.isnan(steps[own]).any() or kind.summary or is_by_epoch):
            rows["step"] = np.where(own, steps, rows.column("step"))
            rows["steps_per_s"] = np.where(own, rates, rows.column("steps_per_s"))


def _steps_before_summary(reading: Reading, own: Flags, bar_steps: Numbers) -> Numbers:
    """Work out the steps of losses that were all written after the finished bar, from their evenly spaced epochs."""
    epochs, counts = reading.rows.column("epoch"), np.arange(1, own.sum() + 1)
    at_end = epochs[reading.where(lambda kind: kind.summary)]
    if len(at_end) != 1 or not at_end[0] > 0 or np.ptp(bar_steps[own]) != 0:
        return np.empty(0)
    steps_per_epoch = bar_steps[own][0] / at_end[0]
    steps = counts * np.round(epochs[own][-1] * steps_per_epoch / counts[-1])
    fits = steps[0] > 0 and np.allclose(steps / steps_per_epoch, epochs[own], rtol=0, atol=_EPOCH_ROUNDING)
    return steps if fits else np.empty(0)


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


def _forward_fill(values: Numbers) -> Numbers:
    return values[np.maximum(last_where(~np.isnan(values)), 0)]
