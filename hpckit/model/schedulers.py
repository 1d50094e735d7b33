"""Moved to model.schema."""

from hpckit.model.schema import SCHEDULERS, SchedulerName

__all__ = ["SCHEDULERS", "SchedulerName"]
