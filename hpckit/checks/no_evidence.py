"""Says why a check has no evidence, and what would give it some."""

from hpckit.model.finding import NOT_RECORDED, Finding
from hpckit.model.status import ENDED_STATES
from hpckit.records import events as ev
from hpckit.records.processes import LIBRARY_NAMES
from hpckit.tables.run_data import RunData

RECORD_IT = "run it with `hpckit run` or `hpckit record`, which measure this"


def not_recorded(check: str) -> Finding:
    """Make the `unknown` finding for a run whose probe was too old to observe this. It never costs a `pass`."""
    message = "the release of hpckit that made this run did not observe this"
    return Finding(check, "unknown", message, fix="run the job again", reason=NOT_RECORDED)


def no_evidence(check: str, missing: str, data: RunData, by_hand: str = "") -> Finding:
    """Make a run's `unknown` finding. `by_hand` is the call with which a program could supply the evidence."""
    instead = f", or call {by_hand}" if by_hand else ""
    errors = [error for process in data.ranks if (error := process.last(ev.ProbeError))]
    if data.plan and not data.plan.probe:
        return Finding(check, "unknown", f"{missing}, as the probe is off", fix=f"remove `probe: false`{instead}")
    if data.state not in ENDED_STATES:
        return Finding(check, "unknown", f"{missing} yet", fix="check again when the job has come further")
    if data.state != "completed":
        return Finding(check, "unknown", f"{missing} before the job ended", fix="run it to the end")
    if errors:
        fix = f"the probe met an error of its own ({errors[0].error}); report that{instead}"
    elif any(rank.library == LIBRARY_NAMES["jax"] for rank in data.ranks):
        fix = f"the probe does not see into JAX's steps{by_hand and f': call {by_hand}'}"
    elif any(rank.last(ev.Backward) and not rank.trained for rank in data.ranks):
        fix = f"the program calls backward(), but no torch optimizer's step(): add that{instead}"
    elif any(rank.last(ev.Versions) for rank in data.ranks):
        fix = f"nothing is wrong if the program is not meant to train{instead}"
    else:
        fix = f"if this program trains with PyTorch, run it without `python -I` or its own PYTHONPATH{instead}"
    return Finding(check, "unknown", missing, fix=fix)
