"""Gives the lines of a text log the split, the epoch and the step of the headings above them."""

from dataclasses import replace

import numpy as np

from hpckit.readers.rows import SPLIT_NAMES, TEST, TRAIN, VAL, Flags, Indices, Numbers, Reading, Rows, last_where

_NO_SPLIT = -1
_MIN_TRAINING_ROWS = 3  # below an evaluation heading, for them to be taken as training after all
_LOOKAHEAD_ROWS = 200
_MAX_REPORT_LINES = 10


def give_to_final_test(reading: Reading) -> list[str]:
    """Take `eval_loss` for the test's where it directly follows the only test heading, after the training."""
    rows, heading = reading.rows, reading.where(lambda kind: kind.heading)
    is_val, is_test = reading.where(lambda kind: kind.split == "val"), reading.where(lambda kind: kind.split == "test")
    trained = np.flatnonzero(rows.has_value("loss") & ~is_val & ~is_test)
    if not len(trained):
        return []
    tests = trained[0] + np.flatnonzero(is_test[trained[0] :])
    if not len(tests) or tests[0] < trained[-1] or not heading[tests].all():
        return []
    below = tests[-1] + np.flatnonzero(~heading[tests[-1] :])
    moved = below[np.logical_and.accumulate(is_val[below])]
    if not len(moved):
        return []
    kinds, inverse = np.unique(rows["_kind"][moved], return_inverse=True)
    rows["_kind"][moved] = len(reading.kinds) + inverse
    reading.kinds += [replace(reading.kinds[kind], split="test") for kind in kinds]
    return [f"names validation on line {rows['_line'][moved[0]]}, below a test's heading. It is taken for the test's."]


def apply_headings(reading: Reading) -> None:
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


def _forward_fill(values: Numbers) -> Numbers:
    return values[np.maximum(last_where(~np.isnan(values)), 0)]
