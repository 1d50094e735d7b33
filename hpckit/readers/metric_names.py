"""Moved to readers.reports."""

from hpckit.readers.reports import LossKind

__all__ = ["LossKind"]
