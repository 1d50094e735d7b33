"""Did each later attempt go on from where the one before had got to?"""

from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.tables.restarts import Start
from hpckit.tables.run_data import RunData

ID = "restart"
_MIN_STEPS = 2
_SIGNS = {
    "weights": "its first weights are the initial ones",
    "losses": "its losses repeat the first ones",
    "loss level": "its loss is back where it began",
}
_FIX = (
    "save a checkpoint under $HPCKIT_RUN_DIR, now and then and when hpckit.should_stop() is true, "
    "and load it at the start if it is there"
)


def check(observed: RunData) -> list[Finding]:
    starts = [start for start in observed.starts if start.reached >= _MIN_STEPS]
    if not starts:
        return []
    if fresh := [start for start in starts if start.after_step == 0]:
        last, more = fresh[-1], f"; so did {counted(len(fresh) - 1, 'earlier attempt')}" * (len(fresh) > 1)
        message = f"attempt {last.attempt} began from scratch and lost {counted(last.reached, 'step')}"
        return [Finding(ID, "warn", f"{message}: {_SIGNS[last.known_from]}{more}", fix=_FIX)]
    if unsure := [start for start in starts if start.known_from == "nothing"]:
        message = f"attempt {unsure[-1].attempt} counts its steps anew, and nothing shows where it went on from"
        return [Finding(ID, "unknown", message, fix="log the program's own step with hpckit.log(step=..., loss=...)")]
    return [Finding(ID, "pass", "; ".join(map(_describe, starts[-3:])))]


def _describe(start: Start) -> str:
    if start.known_from == "loss level":
        return f"attempt {start.attempt} went on at the loss that had been reached"
    repeated = start.reached - start.after_step
    again = f", and repeated {counted(repeated, 'step')}" if repeated else ""
    return f"attempt {start.attempt} went on after step {start.after_step:,}{again}"
