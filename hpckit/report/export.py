"""Tables for other programs: CSV, JSON or Parquet."""

import json
import math
import re

import pandas as pd

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# Where the decimal mark is a comma, a spreadsheet starts a cell at each semicolon, even inside quotes.
_FORMULA_START = re.compile(rf'(?:^|(?<=[;\t\n]))(?=(?:[^\S\t\n]|")*(?!{_NUMBER}(?:[;\t\n]|\Z))[-+=@])')


def export(table: pd.DataFrame, file_format: str) -> bytes:
    """Serialise a table as `csv`, `json` or `parquet`."""
    if file_format == "parquet":
        # Measurements rarely repeat, and trying dictionary encoding on them takes half the time.
        repeating = [name for name, kind in table.dtypes.items() if kind != "float64"]
        return table.to_parquet(index=False, use_dictionary=repeating)
    if file_format == "json":
        rows = [
            {name: _json_value(value) for name, value in row.items()} for row in table.astype(object).to_dict("records")
        ]
        return ("[" + ",\n".join(map(json.dumps, rows)) + "]\n").encode()
    safe = table.rename(columns=_escape_formula)
    for name in safe.select_dtypes(exclude="number").columns:
        escaped = {cell: _escape_formula(cell) for cell in safe[name].dropna().unique()}
        if changed := {cell: text for cell, text in escaped.items() if text != cell}:
            safe[name] = safe[name].astype(object).map(changed).combine_first(safe[name].astype(object))
    return safe.to_csv(index=False).encode(errors="surrogateescape")


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    return _FORMULA_START.sub("'", re.sub(r"\r\n?", "\n", cell))  # before Python 3.12, csv leaves a lone CR unquoted


def _json_value(value: object) -> object:
    """Replace NaN and infinity, which JSON lacks, with null."""
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value
