"""Decides whether the comma of `2,125` is a decimal mark or separates thousands, by the file's other numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpckit.readers.cells import to_floats
from hpckit.readers.reports import POSITIONS, parse_name
from hpckit.readers.rows import Numbers, Rows

# Until `resolve_commas`, a column holds its numbers as thousands, and one with this prefix holds them as fractions.
AS_FRACTION = "_fraction_"


def as_thousands(texts: pa.Array) -> Numbers:
    """Read numbers whose commas separate thousands. Gives NaN for one like `2,5`."""
    fits = pc.match_substring_regex(texts, r"^(?:[^,]*|-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?)$")
    return to_floats(pc.if_else(fits, pc.replace_substring(texts, ",", ""), None))


def as_fractions(texts: pa.Array) -> Numbers:
    """Read numbers with a decimal comma. Gives NaN for one like `1,234.5`."""
    return to_floats(pc.replace_substring(texts, ",", "."))


def resolve_commas(rows: Rows, with_points: set[str]) -> list[str]:
    """Choose a reading for each number with a comma. Returns a sentence, after the path, if some stay ambiguous.

    `with_points` are the columns in which a decimal point was seen.
    """
    readings = {name.removeprefix(AS_FRACTION): rows.pop(name) for name in list(rows) if name.startswith(AS_FRACTION)}
    with_commas = {name for name, values in readings.items() if (~np.isnan(values) & np.isnan(rows[name])).any()}
    messages = []
    for name, fractions in readings.items():
        meaning = parse_name(name)
        is_metric, is_count = bool(meaning and meaning.is_metric), name in POSITIONS or name.startswith("_")
        # The nearest evidence decides. A column that is not a metric may hold lists, such as `gpus 0,1`.
        witnesses = [{name}, {"loss"}] if is_metric else [{"loss"}, {name}]
        marks = [
            (bool(each & with_commas), bool(each & with_points)) for each in (*witnesses, with_commas | with_points)
        ]
        has_commas, has_points = next(filter(any, marks), (False, False))
        thousands = rows[name]
        if has_points and not has_commas:
            rows[name] = np.where(np.isnan(thousands), np.trunc(fractions), thousands) if is_count else thousands
        elif (is_count and name not in with_commas) or (name.endswith("_per_s") and not has_commas):
            continue
        else:
            ambiguous = ~np.isnan(thousands) & ~np.isnan(fractions) & (has_commas == has_points)
            rows[name] = np.where(ambiguous, np.nan, np.where(np.isnan(fractions), thousands, fractions))
            if ambiguous.any():
                messages.append(
                    f"has a number with a comma for '{name}' on line {rows['_line'][ambiguous][0]}, which could be a "
                    "fraction or a thousand times that. Such numbers are treated as missing. Print a decimal point."
                )
    return messages[:1]
