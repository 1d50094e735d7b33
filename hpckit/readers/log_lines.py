"""Moved to readers.log_file."""

from hpckit.readers.log_file import LogTail, as_displayed, clean_line

__all__ = ["LogTail", "as_displayed", "clean_line"]
