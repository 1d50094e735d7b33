"""Interprets the lines of a text log by the lines around them: headings, progress bars and settings."""

import numpy as np

from hpckit.readers.reports import GENERAL, UNNAMED_LOSS, LossKind
from hpckit.readers.rows import SPLIT_NAMES, TRAIN, VAL, Flags, Numbers, Reading
from hpckit.readers.text.headings import apply_headings, give_to_final_test
from hpckit.readers.text.repeats import drop_closing_quotes, drop_duplicates, drop_echoes, kinds_by_series

_MIN_FALLING_LOSSES = 3
_MIN_TURNS = 3
_MAX_SETTING_VALUES = 2
_EPOCH_ROUNDING = 0.011  # of two decimals


def apply_context(reading: Reading, file_split: str | None) -> list[str]:
    """Turn the rows of single lines into one row for each report, with its split, epoch and step.

    `file_split` is the split that the file's path names. Returns a sentence, after the path, for each guess made.
    """
    if not reading.rows.size:
        return []
    messages = give_to_final_test(reading)
    apply_headings(reading)
    messages += _judge_unnamed_losses(reading) + _separate_unnamed_evaluations(reading)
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
    if is_unnamed[training].all() and len(losses) >= _MIN_FALLING_LOSSES and losses[-1] < losses[0]:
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
    """Drop lines such as a lone `kd_loss: 0.5`, which is a setting unless it keeps changing or is a result."""
    rows = reading.rows
    dropped = reading.where(lambda kind: kind.doubtful)
    metrics = [name for name in rows if not name.startswith("_")]
    for kind in np.unique(rows["_kind"][dropped]):
        mask = rows["_kind"] == kind
        if any(len(np.unique(rows[name][mask])) > _MAX_SETTING_VALUES for name in metrics):
            dropped &= ~mask
    # Once the training has begun, the indented lines below `Test results:` are not a configuration.
    has_begun = np.maximum.accumulate(rows.has_training_loss() & ~dropped)
    is_plain = reading.where(lambda kind: not kind.split and not (kind.loss and kind.loss.loss == LossKind.PART))
    reading.rows = rows.take(~dropped | (has_begun & is_plain & (rows["_split"] != TRAIN)))


def _drop_placeholders(reading: Reading) -> None:
    """Drop negative values from the columns that a format lists under `never_negative`."""
    rows = reading.rows
    for name in {name for kind in reading.kinds for name in kind.never_negative} & rows.keys():
        applies = np.array([name in kind.never_negative for kind in reading.kinds])[rows["_kind"]]
        rows.blank(name, applies & (rows[name] < 0))
