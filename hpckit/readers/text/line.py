"""Moved to readers.text.formats."""

from hpckit.readers.text.formats import as_shown, read_meaning

__all__ = ["as_shown", "read_meaning"]
