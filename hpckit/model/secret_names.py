"""Moved to model.secrets."""

from hpckit.model.secrets import is_secret

__all__ = ["is_secret"]
