"""Finds what the rows of a table belong to: a split, or one of several experiments; and which cells are only filler."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.reports import MetricName
from hpckit.readers.rows import SPLIT_NAMES, Flags, Indices, Numbers, Rows
from hpckit.readers.splits import SPLITS, words_of

_SPLIT_TITLES = ("split", "phase", "mode", "stage", "subset", "set", "loader")
_TRAINING_FLAGS = ("train", "training", "is_train", "is_training")
_EXPERIMENT_WORDS = frozenset(
    ("model", "seed", "fold", "run", "trial", "experiment", "exp", "method", "config", "name", "arch", "variant")
)
_EXPERIMENT = "_experiment"
_MIN_FILLER_SHARE = 0.4  # of the cells before a column's last number; an overflow is rarer


def named_splits(table: pa.Table) -> Indices | None:
    """Read each row's split from a column such as `phase` or `training`, or any that holds splits."""
    for title, column in zip(table.column_names, table.columns, strict=True):
        if not len(column) or not (pa.types.is_string(column.type) or pa.types.is_boolean(column.type)):
            continue
        spelling = "_".join(words_of(title))
        flags = {"true": "train", "false": "val"} if spelling in _TRAINING_FLAGS else {}
        if flags or spelling in _SPLIT_TITLES or _split_in(str(column[0])):
            encoded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
            splits = [flags.get(cell.strip().lower()) or _split_in(cell) for cell in encoded.dictionary.to_pylist()]
            if any(splits):
                numbers = np.array([SPLIT_NAMES.index(split or "train") for split in splits])
                return numbers.take(np.asarray(encoded.indices))
    return None


def _split_in(cell: str) -> str | None:
    """Read `valid`, `val_epoch` or `train_step`."""
    return SPLITS.get(next(iter(words_of(cell)), "").rstrip("0123456789"))


def experiment_codes(table: pa.Table, known: dict[tuple[str, str], int]) -> Rows:
    """Number the values of each column such as `seed` or `model`. `known` keeps the numbers equal in all blocks."""
    codes = Rows()
    for title, column in zip(table.column_names, table.columns, strict=True):
        words = set(words_of(title))
        if words & _EXPERIMENT_WORDS and words <= _EXPERIMENT_WORDS | {"id"} and not pa.types.is_nested(column.type):
            encoded = column.cast(pa.string()).combine_chunks().dictionary_encode()
            numbers = [known.setdefault((title, cell), len(known)) for cell in encoded.dictionary.to_pylist()]
            codes[f"{_EXPERIMENT} {title}"] = np.asarray(pa.array(numbers, pa.float64()).take(encoded.indices))
    return codes


def number_experiments(rows: Rows) -> None:
    """Replace the columns of `experiment_codes` by `_experiment`, if they tell several histories apart."""
    columns = [rows.pop(name) for name in list(rows) if name.startswith(_EXPERIMENT)]
    if telling := [np.nan_to_num(codes, nan=-1) for codes in columns if _separates_histories(rows, codes)]:
        _, first_rows, inverse = np.unique(telling, axis=1, return_index=True, return_inverse=True)
        rows[_EXPERIMENT] = np.argsort(np.argsort(first_rows))[inverse.ravel()].astype(float)


def _separates_histories(rows: Rows, codes: Numbers) -> bool:
    """Say whether several values have several lines each, at the same steps. A resumed run's new id has later ones."""
    lines = np.unique(rows["_line"], return_index=True)[1]
    lines = lines[~np.isnan(codes[lines])]
    if (np.unique(codes[lines], return_counts=True)[1] > 1).sum() < 2:
        return False
    places = [np.nan_to_num(rows.column(name)[lines]) for name in ("epoch", "step", "_rank")]
    return bool(np.unique([*places, codes[lines]], axis=1).shape[1] > 1.2 * np.unique(places, axis=1).shape[1])


def blank_fillers(columns: dict[str, pa.ChunkedArray], names: dict[str, MetricName]) -> None:
    """Make NaN missing where it stands for "not measured": between a column's numbers, or in another split's rows."""
    with_nan = [title for title, cells in columns.items() if not names[title].is_shared and _has_nan(cells)]
    measured = {title: ~np.isnan(np.asarray(columns[title].to_numpy(), float)) for title in columns if with_nan}
    for title in with_nan:
        own, split = measured[title], names[title].split or "train"
        if not own.any():
            continue
        is_nan = np.asarray(pc.is_nan(columns[title]).fill_null(False))
        filler: Flags = np.zeros_like(own)
        if is_nan[: np.flatnonzero(own)[-1] + 1].mean() >= _MIN_FILLER_SHARE:
            filler = is_nan
        for other, theirs in measured.items():
            if names[other].is_metric and (names[other].split or "train") != split and not (own & theirs).any():
                filler = filler | (is_nan & theirs)
        columns[title] = pc.if_else(pa.array(filler), None, columns[title])


def _has_nan(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_floating(cells.type) and np.isnan(cells.to_numpy()).sum() > cells.null_count)
