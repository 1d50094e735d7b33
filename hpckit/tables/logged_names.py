"""Applies the rules for names to what `hpckit.log` recorded, so that `val_loss` is the `loss` of the split `val`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.model.errors import warn
from hpckit.readers.reports import parse_name
from hpckit.tables.rules.names import split_and_column, standard_metric

_SHARED = ("source", "step", "epoch", "timestamp", "_process", "_probe_step", "_default_step")


def apply_names(table: pa.Table) -> pa.Table:
    """Give each split that a row names a row of its own, and fill the standard columns from names such as `top1`."""
    if any(split_and_column(name)[0] for name in table.column_names):
        table = _one_row_per_split(table)
    filling = [(found, name) for name in table.column_names if (found := standard_metric(name))]
    for (standard, _), name in sorted(filling, key=lambda each: each[0]):
        table = _fill(table, standard, name)
    return _with_fallback_loss(table)


def _one_row_per_split(table: pa.Table) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    called = columns.pop("split", pa.nulls(len(table), pa.string())).fill_null("train")
    shared = {name: columns.pop(name) for name in _SHARED if name in columns}
    shared["_order"] = pa.array(np.arange(len(table)))
    has_named = _any_valid([values for name, values in columns.items() if split_and_column(name)[0]], len(table))
    parts = []
    for split in dict.fromkeys(["train", "val", "test", *called.unique().to_pylist()]):
        is_called = np.asarray(pc.equal(called, split))
        own: dict[str, pa.ChunkedArray] = {}
        for name in sorted(columns, key=lambda name: bool(split_and_column(name)[0])):
            named_split, column = split_and_column(name)
            if named_split is None:
                own[name] = pc.if_else(is_called, columns[name], None)
            elif named_split == split and column not in own:
                own[column] = columns[name]
            elif named_split == split:  # beside `loss`, `train_loss` is another number, and keeps its name
                own[name] = pc.if_else(own[column].is_valid(), columns[name], None)
                own[column] = pc.coalesce(own[column], columns[name])
        # `samples` beside `val_accuracy` alone belongs to that.
        has_metric = _any_valid([values for name, values in own.items() if name != "samples"], len(table))
        if "samples" in columns:
            own["samples"] = pc.coalesce(
                own["samples"], pc.if_else(_has_one_split(columns, has_named), columns["samples"], None)
            )
        kept = has_metric | (is_called & ~has_named)
        part = pa.table(shared | {name: values for name, values in own.items() if values.null_count < len(table)})
        parts.append(part.filter(kept).append_column("split", pa.array([split] * int(kept.sum()), pa.string())))
    joined = pa.concat_tables(parts, promote_options="default")
    return joined.take(np.argsort(joined["_order"].to_numpy(), kind="stable")).drop_columns("_order")


def _has_one_split(columns: dict[str, pa.ChunkedArray], has_named: "np.ndarray") -> "np.ndarray":
    """Mark the rows whose metrics all name the same split."""
    by_split: dict[str | None, list[pa.ChunkedArray]] = {}
    for name, values in columns.items():
        if name != "samples":
            by_split.setdefault(split_and_column(name)[0], []).append(values)
    splits = sum(_any_valid(each, len(has_named)).astype(int) for each in by_split.values())
    return np.asarray(has_named & (splits == 1))


def _any_valid(columns: list[pa.ChunkedArray], length: int) -> "np.ndarray":
    found = np.zeros(length, bool)
    for values in columns:
        found |= np.asarray(values.is_valid())
    return found


def _fill(table: pa.Table, standard: str, name: str) -> pa.Table:
    """Fill a standard column from `name`, in the splits that do not have it already."""
    if standard not in table.column_names:
        return table.append_column(standard, table[name])
    split = table["split"].fill_null("train") if "split" in table.column_names else pa.repeat("train", len(table))
    is_logged = pc.equal(table["source"], "api").fill_null(False)
    has_own = pc.is_in(split, split.filter(pc.and_(is_logged, table[standard].is_valid())).unique())
    filled = pc.if_else(pc.or_(has_own, pc.invert(is_logged)), table[standard], table[name])
    return table.set_column(table.column_names.index(standard), standard, filled)


def _with_fallback_loss(table: pa.Table) -> pa.Table:
    """If nothing recorded a training loss, use the first mean or part of one that was logged."""
    if "split" not in table.column_names:
        return table
    is_training = pc.equal(table["split"].fill_null("train"), "train")

    def is_reported(name: str) -> bool:
        return name in table.column_names and bool(pc.any(pc.and_(is_training, table[name].is_valid())).as_py())

    if is_reported("loss"):
        return table
    losses = {name: meaning.loss for name in table.column_names if (meaning := parse_name(name)) and meaning.loss}
    names = sorted(filter(is_reported, losses), key=losses.__getitem__)
    if len(names) > 1 and losses[names[0]] == losses[names[1]]:
        warn(f"the program logs several losses and no total, so its curve is `{names[0]}`. Log the total as `loss`.")
    return _fill(table, "loss", names[0]) if names else table
