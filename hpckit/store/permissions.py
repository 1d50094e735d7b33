"""Moved to store.files."""

from hpckit.store.files import group_can_read, keep_private, open_to_group, owner_of, who_else_can_write

__all__ = ["group_can_read", "keep_private", "open_to_group", "owner_of", "who_else_can_write"]
