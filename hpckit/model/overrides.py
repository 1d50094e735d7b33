"""Moved to model.job."""

from hpckit.model.job import apply_overrides

__all__ = ["apply_overrides"]
