"""Steps that need a whole file, whatever its format: its rank, and which of its losses are the curve."""

from dataclasses import replace

import numpy as np

from hpckit.model.limits import MAX_RANKS
from hpckit.readers.rank_labels import RankLabel
from hpckit.readers.reports import GENERAL, LossKind, RowKind
from hpckit.readers.rows import TEST, TRAIN, VAL, Flags, Reading, Rows

_MAX_POSITION = 1e15
_MIN_SUMMED_BATCHES = 3

# Where a file has several series of training losses, the one with the most weighted rows is the curve.
_KNOWN_FORMAT_WEIGHT = 3.0  # a format's own line beats a debugging print that is a little more frequent
_SUMMARY_WEIGHT = 1e-6  # only if there is nothing else
_PART_WEIGHT = 0.05  # `cls_loss` at every step does not beat the total at every tenth
# Tie-breakers between series of about one length.
_MEAN_WEIGHT, _STEP_WEIGHT, _EPOCH_WEIGHT, _NAMED_WEIGHT = 0.8, 1.2, 1.1, 1.05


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
    """Drop impossible steps, and choose the training curve."""
    rows = reading.rows
    for name in rows.keys() & {"step", "epoch", "_total"}:
        rows.blank(name, np.abs(rows[name]) >= _MAX_POSITION)
    if rows.size:
        _keep_one_curve(reading)
        _set_sums_aside(reading)
        _prefer_means_to_sums(rows)
        _divide_by_totals(rows)


def _keep_one_curve(reading: Reading) -> None:
    """Leave one series of training losses in `loss`. The others, such as epoch means, move to their own columns."""
    rows = reading.rows
    training = rows.has_training_loss()
    sizes = np.bincount(rows["_kind"][training], minlength=len(reading.kinds))
    weights: dict[tuple[object, object], float] = {}
    for kind, size in zip(reading.kinds, sizes, strict=True):
        if size:
            weights[_named_series(kind)] = weights.get(_named_series(kind), 0) + size * _weight(kind)
    if len(weights) < 2:
        return
    main = max(weights, key=weights.__getitem__)
    curve = training & reading.where(lambda kind: _named_series(kind) == main)
    for index, kind in enumerate(reading.kinds):
        if sizes[index] and _named_series(kind) != main:
            own = training & (rows["_kind"] == index)
            if kind.series != main[0] or not _fills_gaps(rows, own, curve):
                _move_losses(rows, own, kind.loss.column if kind.loss else "loss_mean")


def _named_series(kind: RowKind) -> tuple[object, object]:
    """Tell `train loss` from a plain `loss` in lines that are otherwise alike."""
    return kind.series, kind.loss is not None and kind.loss.loss == LossKind.OF_SPLIT


def _fills_gaps(rows: Rows, others: Flags, curve: Flags) -> bool:
    """Say whether losses are at steps that the curve lacks, as when a line has another form at each evaluation."""
    epoch, step = rows.column("epoch"), rows.column("step")
    position = np.nan_to_num(epoch) + 1j * np.nan_to_num(step)
    return not (np.isnan(epoch) & np.isnan(step))[others].any() and not np.isin(position[others], position[curve]).any()


def _set_sums_aside(reading: Reading) -> None:
    """Take an evaluation's `total loss` out of `loss` if another line gives its mean. It is a sum over the batches."""
    rows = reading.rows
    if not any(kind.loss and kind.loss.loss == LossKind.TOTAL for kind in reading.kinds):
        return
    is_mean = reading.where(lambda kind: kind.loss and kind.loss.loss == LossKind.MEAN)
    is_total = reading.where(lambda kind: kind.loss and kind.loss.loss == LossKind.TOTAL)
    for split in (VAL, TEST):
        if (is_mean & (rows["_split"] == split)).any():
            _move_losses(rows, is_total & (rows["_split"] == split), "total_loss")


def _prefer_means_to_sums(rows: Rows) -> None:
    """Take the mean for `loss` where a line also has the sum, which is always several times as large."""
    both = rows.has_value("loss") & rows.has_value("loss_mean")
    if both.sum() > 1 and (rows["loss"][both] > _MIN_SUMMED_BATCHES * np.abs(rows["loss_mean"][both])).all():
        means = rows["loss_mean"]
        _move_losses(rows, both, "total_loss")
        rows["loss"] = np.where(both, means, rows["loss"])
        rows.blank("loss_mean", both)


def _move_losses(rows: Rows, moved: Flags, name: str) -> None:
    if moved.any():
        rows[name] = np.where(moved & ~rows.has_value(name), rows.column("loss"), rows.column(name))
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
    elif kind.loss and kind.loss.loss == LossKind.OF_SPLIT:
        weight *= _NAMED_WEIGHT
    if kind.has_step:
        return weight * _STEP_WEIGHT
    return weight * _EPOCH_WEIGHT if kind.has_epoch else weight


def _divide_by_totals(rows: Rows) -> None:
    """Convert an accuracy such as `45/50` to a fraction of 50 samples. If the total grows, that is the mean so far."""
    if "_out_of" in rows:
        out_of = rows.pop("_out_of")
        rows["accuracy"] = rows.column("accuracy") / np.where(out_of > 0, out_of, 1)
        rows["_running"] = np.zeros(rows.size, bool)
        for writer in rows.by_writer(np.ones(rows.size, bool)):
            rows["_running"][writer] = np.diff(out_of[writer], prepend=np.nan) > 0
        weighs = (rows["_split"] != TRAIN) & ~rows.has_value("samples") & (out_of > 0)
        if weighs.any():
            rows["samples"] = np.where(weighs, out_of, rows.column("samples"))
