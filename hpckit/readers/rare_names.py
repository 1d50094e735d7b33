"""Moved to readers.metric_names."""

from hpckit.readers.metric_names import may_have_too_many, names_to_keep

__all__ = ["may_have_too_many", "names_to_keep"]
