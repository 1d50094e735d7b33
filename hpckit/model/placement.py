"""Moved to model.plan."""

from hpckit.model.plan import Layout, Placement

__all__ = ["Layout", "Placement"]
