"""Checks that a regression loss compares each prediction with its own target."""

from hpckit.checks.training import observed
from hpckit.model.finding import Finding
from hpckit.records.training_events import LossShape
from hpckit.tables.run_data import RunData

ID = "loss-shape"


def check(data: RunData) -> list[Finding]:
    if found := observed.with_event(data, LossShape, lambda event: event.all_pairs):
        ranks, event = found
        predicted, compared = _shape(event.predicted), _shape(event.compared)
        message = (
            f"{event.function or 'the loss'} broadcasts predictions of shape {predicted} to {compared} "
            f"{observed.on_ranks(ranks)} in step {event.step}, so each is compared with every target of its batch"
        )
        fix = f"give the predictions and the targets the same shape, with squeeze() or view_as(){observed.if_meant(ID)}"
        message += f" (backward() is at {event.line})" if event.line else ""
        return [observed.alarm(ID, ranks, message, f"{predicted} broadcast to {compared}", fix, "broadcast")]
    if observed.with_event(data, LossShape):
        return [Finding(ID, "pass", "the loss compares each prediction with its own target")]
    return []  # other losses refuse unequal shapes


def _shape(sizes: list[int]) -> str:
    return f"({', '.join(map(str, sizes))})"
