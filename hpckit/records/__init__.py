"""The typed events that a run's processes recorded."""
