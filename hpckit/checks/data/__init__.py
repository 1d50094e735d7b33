"""Checks of what a job loads and saves: its batches and its checkpoints."""

from hpckit.checks.check import Check
from hpckit.checks.data import restarts, sharding

# Causes come before their effects.
CHECKS = (
    Check(sharding.ID, sharding.check),
    Check(restarts.ID, restarts.check),
)
