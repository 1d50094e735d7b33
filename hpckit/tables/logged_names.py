"""Applies the rules for names to what `hpckit.log` recorded, so that `val_loss` is the `loss` of the split `val`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.reports import parse_name
from hpckit.readers.rows import SPLIT_NAMES, Flags
from hpckit.tables.rules.names import split_and_column, standard_metric

_STEP_NAMES = ("global_step", "iteration", "iter")
_SHARED = ("source", "step", "epoch", "timestamp", "_process", "_probe_step", "_default_step")

Columns = dict[str, pa.ChunkedArray]


@dataclass(frozen=True)
class Fill:
    """A standard column takes the values of another name."""

    standard: str
    name: str
    own_splits: list[str] | None  # whose logged rows have the standard column already; None if no row at all has it


def one_row_per_split(table: pa.Table) -> pa.Table:
    """Give each split that a row names a row of its own. No other row matters for that."""
    for name in filter(table.column_names.__contains__, _STEP_NAMES):
        table = _with_steps_from(table, name)
    return _split_rows(table) if any(split_and_column(name)[0] for name in table.column_names) else table


def choose_fills(table: pa.Table) -> list[Fill]:
    """Choose the names, such as `top1`, that fill the standard columns. That takes all of a run's rows."""
    filling = [(found, name) for name in table.column_names if name[:1] != "_" and (found := standard_metric(name))]
    fills = []
    for (standard, _), name in sorted(filling, key=lambda each: each[0]):
        fills.append(_fill_from(table, standard, name))
        table = apply_fills(table, fills[-1:])
    return [*fills, _fill_from(table, "loss", loss)] if (loss := _fallback_loss(table)) else fills


def apply_fills(table: pa.Table, fills: list[Fill]) -> pa.Table:
    for fill in fills:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        own, values = (columns.get(name, pa.nulls(len(table), pa.float64())) for name in (fill.standard, fill.name))
        if fill.own_splits is not None:
            has_own = pc.is_in(_splits(table), pa.array(fill.own_splits, pa.string()))
            values = pc.if_else(pc.or_(has_own, pc.invert(_is_logged(table))), own, values)
        table = pa.table(columns | {fill.standard: values})
    return table


def _with_steps_from(table: pa.Table, name: str) -> pa.Table:
    """Take the step from a name such as `global_step`, in the rows that were given no other."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    step, is_default = (columns.get(each, pa.nulls(len(table), pa.float64())) for each in ("step", "_default_step"))
    is_taken = pc.and_(columns[name].is_valid(), pc.or_(step.is_null(), is_default.is_valid()))
    taken = {"step": pc.if_else(is_taken, columns[name], step), "_default_step": pc.if_else(is_taken, None, is_default)}
    return pa.table(columns | taken)


def _split_rows(table: pa.Table) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    called = columns.pop("split", pa.nulls(len(table), pa.string())).fill_null("train")
    shared = {name: columns.pop(name) for name in _SHARED if name in columns}
    shared["_order"] = pa.array(np.arange(len(table)))
    samples = columns.pop("samples", None)
    splits = dict.fromkeys([*SPLIT_NAMES, *called.unique().to_pylist()])
    own_columns = {split: _columns_of(split, columns, pc.equal(called, split)) for split in splits}
    has_metric = {split: _any_valid(own.values(), len(table)) for split, own in own_columns.items()}
    split_count = np.sum(list(has_metric.values()), axis=0)
    parts = []
    for split, own in own_columns.items():
        is_called = np.asarray(pc.equal(called, split))
        if samples is not None:  # beside `val_accuracy` alone, they belong to that
            unnamed = pc.if_else(is_called | (split_count == 1), samples, None)
            own["samples"] = pc.coalesce(own.get("samples", unnamed), unnamed)
        kept = has_metric[split] | (is_called & (split_count == 0))
        part = pa.table(shared | {name: values for name, values in own.items() if values.null_count < len(table)})
        parts.append(part.filter(kept).append_column("split", pa.array([split] * int(kept.sum()), pa.string())))
    joined = pa.concat_tables(parts, promote_options="default")
    return joined.take(np.argsort(joined["_order"].to_numpy(), kind="stable")).drop_columns("_order")


def _columns_of(split: str, columns: Columns, is_called: pa.ChunkedArray) -> Columns:
    """Return the columns that name `split`, and of the others the rows whose call gave it."""
    own = {
        name: pc.if_else(is_called, values, None) for name, values in columns.items() if not split_and_column(name)[0]
    }
    for name, values in columns.items():
        named_split, column = split_and_column(name)
        if named_split == split and column in own:  # beside `loss`, `train_loss` is another number, and keeps its name
            own[name] = pc.if_else(own[column].is_valid(), values, None)
            own[column] = pc.coalesce(own[column], values)
        elif named_split == split:
            own[column] = values
    return own


def _any_valid(columns: Iterable[pa.ChunkedArray], length: int) -> Flags:
    found = np.zeros(length, bool)
    for values in columns:
        found |= np.asarray(values.is_valid())
    return found


def _fill_from(table: pa.Table, standard: str, name: str) -> Fill:
    if standard not in table.column_names:
        return Fill(standard, name, None)
    has_own = pc.and_(_is_logged(table), table[standard].is_valid())
    return Fill(standard, name, _splits(table).filter(has_own).unique().to_pylist())


def _splits(table: pa.Table) -> pa.ChunkedArray:
    return table["split"].fill_null("train") if "split" in table.column_names else pa.repeat("train", len(table))


def _is_logged(table: pa.Table) -> pa.ChunkedArray:
    return pc.equal(table["source"], "api").fill_null(False)


def _fallback_loss(table: pa.Table) -> str | None:
    """If nothing recorded a training loss, find a mean of one, or a part such as `mse_loss` if it is the only one."""
    if "split" not in table.column_names:
        return None
    is_training = pc.equal(table["split"].fill_null("train"), "train")

    def is_reported(name: str) -> bool:
        return name in table.column_names and bool(pc.any(pc.and_(is_training, table[name].is_valid())).as_py())

    if is_reported("loss"):
        return None
    public = (name for name in table.column_names if name[:1] != "_")
    losses = {name: meaning.loss for name in public if (meaning := parse_name(name)) and meaning.loss}
    names = sorted(filter(is_reported, losses), key=losses.__getitem__)
    is_unique = len(names) == 1 or (len(names) > 1 and losses[names[0]] < losses[names[1]])
    return names[0] if is_unique else None
