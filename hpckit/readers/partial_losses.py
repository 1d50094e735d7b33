"""Decides which part of the loss, such as `box_loss`, stands in for `loss` in a file that gives no total."""

import numpy as np

from hpckit.readers.reports import LossKind
from hpckit.readers.rows import SPLIT_NAMES, Flags, Reading

_MAX_PARTS_PER_TOTAL = 20  # a rarer total, such as a closing summary, makes no curve
_MIN_SHARE = 0.5  # of the rows of the commonest part; a rarer one is a stray line
_SPLIT_ADJECTIVES = {"train": "training", "val": "validation", "test": "test"}


def choose_partial_losses(reading: Reading) -> list[str]:
    """Leave at most one part in each split's `loss`. Returns a sentence, after the path, for each choice made."""
    rows = reading.rows
    if "loss" not in rows or not any(kind.loss and kind.loss.loss == LossKind.PART for kind in reading.kinds):
        return []
    is_part = reading.where(lambda kind: kind.loss and kind.loss.loss == LossKind.PART)
    is_total = ~is_part & reading.where(lambda kind: not kind.summary)
    messages: list[str] = []
    for number, split in enumerate(SPLIT_NAMES):
        losses = rows.has_value("loss") & (rows["_split"] == number)
        parts, totals = _rows_by_part(reading, losses & is_part), int((losses & is_total).sum())
        most = max((int(mask.sum()) for mask in parts.values()), default=0)
        dropped = losses & is_part
        if most > totals * _MAX_PARTS_PER_TOTAL:
            name, chosen = next((name, mask) for name, mask in parts.items() if mask.sum() >= _MIN_SHARE * most)
            dropped &= ~chosen
            if messages or dropped.any() or reading.where(lambda kind: kind.has_several_losses)[chosen].any():
                messages.append(
                    f"has several losses and no total, so '{name}' is used as the {_SPLIT_ADJECTIVES[split]} loss. "
                    "Each also has its own column."
                )
        rows.blank("loss", dropped)
        rows.blank("_nan_loss", dropped)
    return messages


def _rows_by_part(reading: Reading, mask: Flags) -> dict[str, Flags]:
    """Mark the rows of each part, in the order in which the parts first appear."""
    kinds, first_rows = np.unique(reading.rows["_kind"][mask], return_index=True)
    parts: dict[str, Flags] = {}
    for index in kinds[np.argsort(first_rows)].tolist():
        if loss := reading.kinds[index].loss:
            parts[loss.column] = parts.get(loss.column, False) | (mask & (reading.rows["_kind"] == index))
    return parts
