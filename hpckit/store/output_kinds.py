"""Moved to store.output_file."""

from hpckit.store.output_file import REPORT_MARK, output_kind

__all__ = ["REPORT_MARK", "output_kind"]
