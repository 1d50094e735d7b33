"""Moved to readers.rank_labels."""

from hpckit.readers.rank_labels import Claim

__all__ = ["Claim"]
