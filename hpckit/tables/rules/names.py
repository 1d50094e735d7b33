"""The split and the column that a name given to `hpckit.log` or `expect` stands for."""

import re
from functools import lru_cache

from hpckit.readers.reports import LossKind, parse_name
from hpckit.readers.splits import SPLITS

STANDARD_METRICS = ("loss", "accuracy", "accuracy_top5")
_POSITION_COLUMNS = ("run", "attempt", "rank", "source", "split", "epoch", "step", "timestamp")
_SPLIT_WORD = "|".join(SPLITS)
_WITH_SPLIT = re.compile(
    rf"(?i)(?P<before>{_SPLIT_WORD})[_/. -](?P<rest>.+)|(?P<start>.+?)[_/. -](?P<after>{_SPLIT_WORD})"
)


@lru_cache(4096)
def split_and_column(name: str) -> tuple[str | None, str]:
    """Take the split out of a name such as `val_loss` or `Loss/train`. Other names are returned as they are.

    A word such as `val` in `max_val` is no split: it needs a slash, or a name that is known to be a metric.
    """
    match = _WITH_SPLIT.fullmatch(name)
    if not match:
        return None, name
    word, column = match["before"] or match["after"], match["rest"] or match["start"]
    meaning = parse_name(column)
    has_slash = name.startswith(f"{word}/") or name.endswith(f"/{word}")
    is_metric = column == "samples" or bool(meaning and meaning.is_metric)
    if column in _POSITION_COLUMNS or column.startswith("_") or not (has_slash or is_metric):
        return None, name
    return SPLITS[word.lower()], column


@lru_cache(4096)
def standard_metric(column: str) -> tuple[str, int] | None:
    """Return the standard column that a name such as `top1` or `total_loss` fills, and its rank among such names."""
    meaning = parse_name(column)
    if meaning is None or meaning.split or column in STANDARD_METRICS:
        return None
    if meaning.loss is not None:
        return ("loss", int(meaning.loss)) if meaning.loss < LossKind.MEAN else None
    return (meaning.column, 0) if meaning.column in STANDARD_METRICS else None


def final_name(split: str, column: str) -> str:
    """Return a metric's name in the `runs` table, such as `lr` or `val.accuracy`."""
    return column if split == "train" else f"{split}.{column}"


def parse_final_name(name: str) -> tuple[str, str]:
    """Return the split and the column of a name that `expect` gives: `val.accuracy`, or as logged, `val_accuracy`."""
    split, dot, rest = name.partition(".")
    if not dot or split not in ("train", "val", "test"):
        split, rest = "train", name
    own_split, column = split_and_column(rest)
    return own_split or split, column
