"""The checks that find a cause of bad training, and so can explain the findings of others."""

from dataclasses import replace

from hpckit.checks.check import Check
from hpckit.checks.order import EFFECTS
from hpckit.checks.training import (
    device,
    eval_mode,
    gradient_handling,
    loss_scale,
    loss_shape,
    lr_schedule,
    untrained_parameters,
)
from hpckit.model.finding import Finding
from hpckit.tables.run_data import RunData

# Among findings of one status, this is the order.
CHECKS = tuple(
    Check(module.ID, module.check)
    for module in (device, gradient_handling, loss_scale, lr_schedule, loss_shape, untrained_parameters, eval_mode)
)


def with_cause(effect: Finding, data: RunData) -> Finding:
    """Replace a finding's general advice with the one cause that another check has found, if one has."""
    if effect.status not in ("warn", "fail") or not data.records:
        return effect
    skipped = data.plan.skip_checks if data.plan else []
    checks = [check for check in CHECKS if effect.id in EFFECTS.get(check.id, ()) and check.id not in skipped]
    cause = next((each for check in checks for each in check.run(data) if each.status in ("warn", "fail")), None)
    return replace(effect, fix=f"mend what `{cause.id}` found, which explains this") if cause else effect
