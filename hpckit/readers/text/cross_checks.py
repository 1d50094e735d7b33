"""Looks for signs that a text log was misread. Each becomes a warning, and may withhold a number."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpckit.model.text import counted
from hpckit.readers.reports import GENERAL
from hpckit.readers.rows import SPLIT_NAMES, TEST, TRAIN, VAL, Indices, Reading, Rows
from hpckit.readers.text.repeats import kinds_by_series

_MIN_SERIES = 5  # lines; fewer are remarks
_MIN_UNREAD_SHARE = 0.5  # of the losses that were read
_MIN_SHARE = 0.2  # of the main series, for another to be a part of the training
_USUAL_RANKS = 8  # of a node, which may all print without a label
_MAX_LIST_GAP = 2  # lines
_ADVICE = "A file in log_formats/ can say what such lines mean."


@dataclass
class UnreadLines:
    """Counts the lines that seem to report a loss but gave none, and the losses that were read."""

    count: int = 0
    first: int = 0
    losses: int = 0

    def add(self, lines: Indices, losses: int) -> None:
        self.first = self.first or int(lines[:1].sum())
        self.count += len(lines)
        self.losses += losses


def cross_check(reading: Reading, unread: UnreadLines) -> list[str]:
    """Return a sentence, after the path, for each probable misreading."""
    if not reading.rows.size:
        return []
    doubts = list(_single_result(reading))
    if series := _training_series(reading):
        doubts += [*_separate_stretches(reading, series), *_closing_score(reading, series[0])]
        if reading.kinds[reading.rows["_kind"][series[0][0]]].source == GENERAL:
            doubts += [*_counter_as_loss(reading.rows, series[0]), *_too_few_steps(reading, series[0])]
    if unread.count >= max(_MIN_SERIES, _MIN_UNREAD_SHARE * unread.losses):
        doubts.append(
            f"has {unread.count:,} lines that name a loss but were not understood, such as line {unread.first}"
        )
    return [f"{doubt}. {_ADVICE}" for doubt in doubts]


def withhold_listed_scores(reading: Reading) -> Iterator[str]:
    """Withhold the last accuracy under a heading if more follow directly, as those of several models or classes do."""
    rows = reading.rows
    if "accuracy" not in rows:
        return
    is_bare = reading.where(lambda kind: not (kind.split or kind.loss or kind.has_step or kind.has_epoch or kind.bar))
    for split in (VAL, TEST):
        scores = np.flatnonzero(rows.has_value("accuracy"))
        for row in scores[rows["_split"][scores] == split][-1:]:
            pair = scores[scores >= row][:2]
            is_list = len(pair) == 2 and is_bare[pair].all() and np.ptp(rows["_line"][pair]) <= _MAX_LIST_GAP
            if is_list and np.ptp(rows["accuracy"][pair]) > 0:
                rows.blank("accuracy", is_bare & (rows["_split"] == split))
                yield (
                    f"lists several accuracies under one heading from line {rows['_line'][row]}, which may be of "
                    f"different models or classes, so none is taken for {SPLIT_NAMES[split]}.accuracy. {_ADVICE}"
                )


def _training_series(reading: Reading) -> list[Indices]:
    """Find the rows of each series of training losses, the longest first."""
    training = np.flatnonzero(reading.rows.has_training_loss())
    kinds = reading.rows["_kind"][training]
    series = (training[np.isin(kinds, indices)] for indices in kinds_by_series(reading))
    return sorted((rows for rows in series if len(rows) >= _MIN_SERIES), key=len, reverse=True)


def _counter_as_loss(rows: Rows, series: Indices) -> Iterator[str]:
    """Find losses that only count upwards by one, as an epoch does."""
    losses = rows["loss"][series]
    if losses[-1] > losses[0] and np.isfinite(losses).all() and np.isin(np.diff(losses), (0, 1)).all():
        yield f"has losses that rise by 1 from line {rows['_line'][series[0]]}, so they may be a counter"


def _too_few_steps(reading: Reading, series: Indices) -> Iterator[str]:
    """Find steps that stand still for more reports than there are steps, or ranks."""
    rows = reading.rows
    steps, epochs = rows.column("step")[series], np.nan_to_num(rows.column("epoch")[series])
    count = int(np.count_nonzero((steps[1:] != steps[:-1]) | (epochs[1:] != epochs[:-1]))) + 1
    ranks = max([_USUAL_RANKS, len(reading.writers), *(claim.size or 0 for claim in reading.claims)])
    are_ends_of_bars = (steps == rows.column("_total")[series]).all()
    if len(series) > count * max(count, ranks) and not are_ends_of_bars:
        yield (
            f"has {len(series):,} losses at only {counted(count, 'step')}, so the number taken for the step "
            f"on line {rows['_line'][series[0]]} may be something else"
        )


def _separate_stretches(reading: Reading, series: list[Indices]) -> Iterator[str]:
    """Find two forms of training line that follow each other instead of taking turns. Only one makes the curve."""
    for other in series[1:]:
        first, second = sorted((series[0], other), key=lambda rows: rows[0])
        kinds = [reading.kinds[reading.rows["_kind"][rows[0]]] for rows in (first, second)]
        if first[-1] < second[0] and kinds[0].series != kinds[1].series and len(other) >= _MIN_SHARE * len(series[0]):
            line = reading.rows["_line"][second[0]]
            yield f"prints its training loss in another form from line {line} on, and the curve may have only one form"
            return


def _closing_score(reading: Reading, series: Indices) -> Iterator[str]:
    """Find an accuracy without a split that first appears after the training. It is seldom the training's."""
    rows = reading.rows
    is_unnamed = reading.where(lambda kind: not (kind.split or kind.has_step or kind.has_epoch or kind.summary))
    scores = np.flatnonzero(is_unnamed & (rows["_split"] == TRAIN) & rows.has_value("accuracy"))
    if not len(scores) or scores[0] <= series[-1]:
        return
    if rows["accuracy"][scores[-1]] not in rows["accuracy"][rows["_split"] != TRAIN]:
        yield f"names no split for the accuracy on line {rows['_line'][scores[-1]]}, so it is taken for training's"


def _single_result(reading: Reading) -> Iterator[str]:
    """Find a last result whose split is only that of a heading, after a series of others that name theirs."""
    rows = reading.rows
    is_named = reading.where(lambda kind: kind.split or kind.source != GENERAL)
    for split, name in itertools.product((VAL, TEST), ("accuracy", "loss")):
        results = np.flatnonzero((rows["_split"] == split) & rows.has_value(name))
        if len(results) <= _MIN_SERIES or is_named[results[-1]] or not is_named[results[:-1]].all():
            continue
        if not np.isclose(rows[name][results[-1]], rows[name][results[-2]], rtol=1e-3):
            before, last = rows["_line"][results[-2:]]
            yield (
                f"names no split on line {last}, which gives the final {SPLIT_NAMES[split]}.{name} only because of "
                f"a heading; line {before} has another value"
            )
            return
