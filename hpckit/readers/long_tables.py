"""Tables with a `value` column. The metric's name is in another column or, in TensorBoard's export, in the file's."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from hpckit.model.errors import warn
from hpckit.readers.reports import POSITIONS, parse_name
from hpckit.readers.splits import SPLITS, words_of

_NAME_TITLES = ("metric", "metric_name", "tag", "key", "variable", "name")
_VALUE_TITLES = ("value", "metric_value")
_TENSORBOARD_EXPORT = re.compile(r"run[-_](?P<run>.*?)[-_,]tag[-_](?P<tag>.+)")
_EXTENSIONS = re.compile(r"(?: ?\(\d+\))?(?:\.[a-z]+\d?)*$")  # with the `(1)` of a second download


def is_single_series(titles: list[str]) -> bool:
    """Say whether a table has nothing but a step, a value and perhaps a time."""
    columns = sorted(_column(title) for title in titles if title) if len(titles) <= 4 else []
    return columns in (["step", "value"], ["step", "timestamp", "value"])


def name_series(path: Path, table: pa.Table) -> pa.Table:
    """Name the `value` column after its file, such as `run-val-tag-loss.csv` or `train_loss.csv`."""
    title = _EXTENSIONS.sub("", path.name)
    name = parse_name(title)
    if export := _TENSORBOARD_EXPORT.fullmatch(title):
        title, run = export["tag"], words_of(export["run"])
        if run and run[-1] in SPLITS and (name := parse_name(title)) and not name.split:
            title = f"{run[-1]}/{title}"
    elif not name or not (name.is_metric or name.column in ("lr", "grad_norm")):
        title = "value"
        warn(
            f"{path} does not say what its values are, so they are in the column 'value'. "
            "Name the file after the metric, such as train_loss.csv."
        )
    return table.rename_columns([title if _column(each) == "value" else each for each in table.column_names])


def is_long_table(titles: list[str]) -> bool:
    """Say whether a table has a position, a metric's name and its value in each row."""
    has_pair = _find(titles, _NAME_TITLES) and _find(titles, _VALUE_TITLES)
    return bool(has_pair) and any(_column(title).endswith(POSITIONS) for title in titles)


def records_of_long_table(table: pa.Table) -> dict[int, dict[str, Any]]:
    """Gather the rows that differ only in their metric and time. Each record is under the index of its first row."""
    titles = table.column_names
    if not is_long_table(titles):
        return {}
    name_title, value_title = _find(titles, _NAME_TITLES), _find(titles, _VALUE_TITLES)
    keys = [title for title in titles if title not in (name_title, value_title) and _column(title) != "timestamp"]
    times = [title for title in titles if _column(title) == "timestamp" and pa.types.is_temporal(table[title].type)]
    records: dict[int, dict[str, Any]] = {}
    latest: dict[tuple[str, ...], dict[str, Any]] = {}
    for index, row in enumerate(table.to_pylist()):
        name, value, key = row.pop(name_title), row.pop(value_title), tuple(str(row[title]) for title in keys)
        if isinstance(name, str):
            if key not in latest or (name in latest[key] and name not in row):
                latest[key] = records[index] = row | {title: str(row[title] or "") for title in times}
            latest[key].setdefault(name, value)
    return records


def _column(title: str) -> str:
    name = parse_name(title)
    return name.column if name else ""


def _find(titles: list[str], wanted: tuple[str, ...]) -> str:
    by_spelling = {title.strip().lower().replace(" ", "_"): title for title in titles}
    return next((by_spelling[each] for each in wanted if each in by_spelling), "")
