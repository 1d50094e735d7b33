"""Moved to readers.log_file."""

from hpckit.readers.log_file import in_threads

__all__ = ["in_threads"]
