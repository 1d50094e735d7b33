"""Moved to model.schema."""

from hpckit.model.schema import CLEAR_THE_ENVIRONMENT, NO_IMAGE, Container

__all__ = ["CLEAR_THE_ENVIRONMENT", "NO_IMAGE", "Container"]
