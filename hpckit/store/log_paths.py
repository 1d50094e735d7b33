"""Moved to store.lookup."""

from hpckit.store.lookup import find_logs, names_files

__all__ = ["find_logs", "names_files"]
