"""Checks that a loss scaler lets most updates through."""

from hpckit.checks.training import observed
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.records.training_events import LossScale
from hpckit.tables.run_data import RunData

ID = "loss-scale"
_MIN_SKIPS = 16  # a scaler that has to adapt halves its scale fewer times in a row
_MIN_RUNS = 8
_FIX = (
    "find what overflows in float16: compute that term in float32, outside autocast, or use bfloat16, which needs no "
    "scaler"
)


def check(data: RunData) -> list[Finding]:
    if found := observed.with_event(data, LossScale, _first_bad_step):
        ranks, event = found
        message = (
            f"the loss scaler has skipped {event.skipped:,} of {counted(event.steps, 'step')} "
            f"{observed.on_ranks(ranks)}: the gradients keep overflowing from step {_first_bad_step(event)} on, "
            f"and the scale has fallen to {event.scale:.3g}"
        )
        seen = f"scale {event.scale:.3g} in step {event.step}"
        return [observed.alarm(ID, ranks, message, seen, _FIX + observed.if_meant(ID), "skips")]
    if not (found := observed.with_event(data, LossScale)):
        return []
    event = found[1]
    if event.skipped == event.steps:
        return [Finding(ID, "unknown", "the loss scaler is still looking for its first scale", fix="train for longer")]
    return [Finding(ID, "pass", f"the loss scaler skipped {event.skipped:,} of {counted(event.steps, 'step')}")]


def _first_bad_step(event: LossScale) -> int | None:
    """Return the step since which the scaler skips too much. The skips before its first update are normal."""
    first = event.step - event.steps + 1
    if event.skipped == event.steps:
        return first if event.skipped >= _MIN_SKIPS and (event.scale < 1 or event.skipped >= 3 * _MIN_SKIPS) else None
    fall, since_fall = event.fall, event.step - event.fall.since + 1
    if fall.skips >= _MIN_SKIPS and fall.skips > since_fall / 2 and (event.scale < 1 or fall.skips >= 2 * _MIN_SKIPS):
        return fall.since
    # One rare batch always overflows, however low the scale: it is never applied, and the scale never grows.
    if fall.runs >= _MIN_RUNS and event.step - event.last_skip <= 3 * (event.last_skip - fall.since) / fall.runs:
        return fall.since
    later = event.skipped - event.skipped_at_start
    is_most = later >= 2 * _MIN_SKIPS and later > (event.steps - event.skipped_at_start) / 2
    return first + event.skipped_at_start if is_most else None
