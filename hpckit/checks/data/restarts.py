"""Checks that each later attempt resumed where the one before had stopped."""

from hpckit.checks.data.checkpoint_load import fix_for, missed_loads
from hpckit.checks.training.observed import at_line
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.records.data_events import CheckpointLoad, CheckpointWrite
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
        return [Finding(ID, "warn", f"{message}: {_SIGNS[last.known_from]}{more}", fix=_fix(data, last))]
    if unsure := [restart for restart in restarts if restart.known_from == "nothing"]:
        message = (
            f"attempt {unsure[-1].attempt} counts its steps from the start again, and nothing shows where it resumed"
        )
        return [Finding(ID, "unknown", message, fix="log the program's own step with hpckit.log(step=..., loss=...)")]
    return [Finding(ID, "pass", "; ".join(map(_describe, restarts[-3:])))]


def _fix(data: RunData, restart: Restart) -> str:
    """Name the cause of a start from scratch, where the saves and loads show it."""
    ranks = [rank for rank in data.all_processes if rank.attempt == restart.attempt]
    loads = [(rank, load) for rank in ranks for load in rank.events(CheckpointLoad)]
    if missed := missed_loads(loads):
        return f"load_state_dict{at_line(missed[0][1].line)} matched next to nothing: {fix_for(missed[0][1])}"
    earlier = (rank for rank in data.all_processes if rank.attempt < restart.attempt)
    writes = [write for rank in earlier for write in rank.events(CheckpointWrite) if write.step and write.elements]
    if writes and not loads:
        return f"load the checkpoint at the start: an earlier attempt saved {writes[-1].path}, and this one loaded none"
    return _FIX


def _describe(restart: Restart) -> str:
    if restart.known_from == "loss level":
        return f"attempt {restart.attempt} resumed at the loss that had been reached"
    repeated = restart.reached - restart.after_step
    again = f", and repeated {counted(repeated, 'step')}" if repeated else ""
    return f"attempt {restart.attempt} resumed after step {restart.after_step:,}{again}"
