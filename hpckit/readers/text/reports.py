"""Moved to readers.reports."""

from hpckit.readers.reports import GENERAL, Kind, Value

__all__ = ["GENERAL", "Kind", "Value"]
