"""Moved to model.site."""

from hpckit.model.site import read_fabric, read_site

__all__ = ["read_fabric", "read_site"]
