"""Checks that a model goes back to training mode after it has been evaluated."""

from hpckit.checks.training import observed
from hpckit.model.finding import Finding
from hpckit.records.training_events import EvalMode, TrainingMode
from hpckit.tables.run_data import RunData

ID = "eval-mode"


def check(data: RunData) -> list[Finding]:
    if found := observed.with_event(data, EvalMode):
        ranks, event = found
        more = event.layer_count - len(event.layers)
        layers = ", ".join(event.layers) + (f" and {more:,} more" if more > 0 else "")
        after = f", after the eval() at {event.line}" if event.line else ""
        message = (
            f"training goes on in eval mode {observed.on_ranks(ranks)} from step {event.step}{after}, "
            f"which turns off dropout and running statistics in {layers}"
        )
        fix = f"call model.train() after each validation{observed.if_meant(ID)}"
        return [observed.alarm(ID, ranks, message, "backward() and an update with `training` false", fix, "in-eval")]
    if observed.with_event(data, TrainingMode):
        return [Finding(ID, "pass", "the model is in training mode in the steps sampled")]
    return []  # it has no layer that depends on the mode, or was in eval() from the start
