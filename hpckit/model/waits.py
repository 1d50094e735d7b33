"""Moved to model.units."""

from hpckit.model.units import wait_s

__all__ = ["wait_s"]
