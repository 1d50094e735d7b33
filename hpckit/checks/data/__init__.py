"""Checks of what a job loads and saves: its batches and its checkpoints."""

from hpckit.checks.check import Check
from hpckit.checks.data import (
    checkpoint_load,
    checkpoint_write,
    data_coverage,
    duplicate_batches,
    epoch_order,
    restarts,
    resume_state,
    sharding,
)

# Causes come before their effects.
CHECKS = (
    Check(sharding.ID, sharding.check),
    Check(data_coverage.ID, data_coverage.check),
    Check(duplicate_batches.ID, duplicate_batches.check),
    Check(epoch_order.ID, epoch_order.check),
    Check(checkpoint_write.ID, checkpoint_write.check),
    Check(checkpoint_load.ID, checkpoint_load.check),
    Check(restarts.ID, restarts.check),
    Check(resume_state.ID, resume_state.check),
)
