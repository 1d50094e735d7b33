"""Hides secrets in the text cells and the parameters of a table."""

from collections.abc import Collection

import pandas as pd

from hpckit.model.secrets import hide_secrets, hide_value

_SETTINGS = ("params.", "env.")


def without_secrets(table: pd.DataFrame, known: Collection[str]) -> pd.DataFrame:
    """A copy of `table`, in which only the columns that hold a secret differ."""
    hidden = table.copy(deep=False)
    for name, column in table.items():
        is_setting = str(name).startswith(_SETTINGS)  # a password may be all digits
        if is_setting or not pd.api.types.is_numeric_dtype(column):
            cells = map(str, column.dropna().unique())
            shown = {
                cell: hide_value(str(name), cell, known) if is_setting else hide_secrets(cell, known) for cell in cells
            }
            if any(cell != text for cell, text in shown.items()):
                hidden[name] = column.astype(object).map(str, na_action="ignore").map(shown).astype("string")
    return hidden
