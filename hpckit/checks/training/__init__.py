"""Checks of the training loop: its weights, gradients and loss."""

from hpckit.checks.check import Check
from hpckit.checks.training import causes, frozen_weights, loss_curve, replicas

# Causes come before their effects.
CHECKS = (
    *causes.CHECKS,
    Check(frozen_weights.ID, frozen_weights.check),
    Check(replicas.ID, replicas.check),
)
LOSS_CURVE = Check(loss_curve.ID, loss_curve.check, needs="metrics")
