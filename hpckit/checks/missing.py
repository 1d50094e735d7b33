"""Says why a check has no evidence, and what would give it some."""

from hpckit.model.finding import Finding
from hpckit.tables.run_data import RunData


def no_evidence(check: str, lack: str, observed: RunData, by_hand: str = "") -> Finding:
    """`by_hand` is the call with which a program could supply the evidence itself."""
    instead = f", or call {by_hand}" if by_hand else ""
    errors = [process.last("probe_error") for process in observed.ranks if process.last("probe_error")]
    if observed.plan and not observed.plan.probe:
        return Finding(check, "unknown", f"{lack}, as the probe is off", fix=f"remove `probe: false`{instead}")
    if not observed.status.ended:
        return Finding(check, "unknown", f"{lack} yet", fix="check again when the job has come further")
    if observed.status.state != "completed":
        return Finding(check, "unknown", f"{lack} before the job ended", fix="run it to the end")
    if errors:
        fix = f"the probe met an error of its own ({errors[0].get('error')}); report that{instead}"
    elif any(rank.last("backward") and not rank.trained for rank in observed.ranks):
        fix = f"the program calls backward(), but no torch optimizer's step(): add that{instead}"
    elif any(rank.last("versions") for rank in observed.ranks):
        fix = f"nothing is wrong if the program is not meant to train{instead}"
    else:
        fix = f"if this program trains with PyTorch, run it without `python -I` or its own PYTHONPATH{instead}"
    return Finding(check, "unknown", lack, fix=fix)
