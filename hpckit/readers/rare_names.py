"""Moved to readers.columns."""

from hpckit.readers.columns import may_have_too_many, names_to_keep

__all__ = ["may_have_too_many", "names_to_keep"]
