"""Checks that every pipeline stage trains something. The stage map itself is checked before submission."""

from hpckit.checks.no_evidence import no_evidence
from hpckit.checks.peers import stage_of
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "stages"
_NO_PARAMETERS = ("optimizer got an empty parameter list", "when a module doesn't have any parameter that requires")
_FIX = "move a layer with parameters into that stage; if it is meant to have none, give it no optimizer and no DDP"


def check(data: RunData) -> list[Finding]:
    staged = [(stage, rank) for rank in data.ranks if (stage := stage_of(data, rank)) is not None]
    refused = [(stage, rank) for stage, rank in staged if any(sign in _traceback(rank) for sign in _NO_PARAMETERS)]
    if refused:
        first = refused[0][1]
        error = _traceback(first).strip().rpartition("\n")[2]
        message = f"{_name(refused)} has nothing to train, and torch refuses that"
        return [Finding(ID, "fail", message, _ranks(refused), [first.evidence(error)], _FIX)]
    training = {stage for stage, rank in staged if rank.trained}
    if not staged:
        return []
    if not training or data.state != "completed":
        return [no_evidence(ID, "it was not seen whether every stage trains", data)]
    stepless = [(stage, rank) for stage, rank in staged if stage not in training and rank.last(ev.ProcessGroup)]
    if idle := [
        (stage, rank) for stage, rank in stepless if not (rank.last(ev.Backward) or ev.Backward()).without_parameters
    ]:
        message = f"{_name(idle)} has nothing to train: it took no optimizer step, and the other stages did"
        fix = "move a layer with parameters into that stage, or add `stages` to skip_checks if it is meant to have none"
        return [Finding(ID, "warn", message, _ranks(idle), [idle[0][1].evidence("no optimizer step")], fix)]
    if data.plan and len(training | {stage for stage, _ in stepless}) < len(data.plan.stages):
        return [no_evidence(ID, "some stages were not seen to join the process group", data)]
    message = f"{counted(len(training), 'stage')}, each with something to train"
    if stepless:
        message += f", and {_name(stepless)}, which has nothing to train and passes the gradients on"
    return [Finding(ID, "pass", message)]


def _traceback(rank: Process) -> str:
    return rank.exception.traceback if rank.exception else ""


def _ranks(staged: list[tuple[int, Process]]) -> list[int]:
    return rank_numbers([rank for _, rank in staged])


def _name(staged: list[tuple[int, Process]]) -> str:
    return f"stage {', '.join(map(str, sorted({stage for stage, _ in staged})))} ({name_ranks(_ranks(staged))})"
