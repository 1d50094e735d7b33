"""Checks that each later attempt resumed where the one before had stopped."""

from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.tables.restarts import Restart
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


def check(data: RunData) -> list[Finding]:
    restarts = [restart for restart in data.restarts if restart.reached >= _MIN_STEPS]
    if not restarts:
        return []
    if fresh := [restart for restart in restarts if restart.after_step == 0]:
        last = fresh[-1]
        more = f"; so did {counted(len(fresh) - 1, 'earlier attempt')}" if len(fresh) > 1 else ""
        message = f"attempt {last.attempt} began from scratch and lost {counted(last.reached, 'step')}"
        return [Finding(ID, "warn", f"{message}: {_SIGNS[last.known_from]}{more}", fix=_FIX)]
    if unsure := [restart for restart in restarts if restart.known_from == "nothing"]:
        message = (
            f"attempt {unsure[-1].attempt} counts its steps from the start again, and nothing shows where it resumed"
        )
        return [Finding(ID, "unknown", message, fix="log the program's own step with hpckit.log(step=..., loss=...)")]
    return [Finding(ID, "pass", "; ".join(map(_describe, restarts[-3:])))]


def _describe(restart: Restart) -> str:
    if restart.known_from == "loss level":
        return f"attempt {restart.attempt} resumed at the loss that had been reached"
    repeated = restart.reached - restart.after_step
    again = f", and repeated {counted(repeated, 'step')}" if repeated else ""
    return f"attempt {restart.attempt} resumed after step {restart.after_step:,}{again}"
