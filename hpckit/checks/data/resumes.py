"""Pairs each resumed rank with the checkpoint that it began from, by the fingerprints of their weights."""

from dataclasses import dataclass

from hpckit.records import events as ev
from hpckit.records.data_events import FirstUpdate, SavedState
from hpckit.records.processes import Interpreter, Process
from hpckit.tables.run_data import RunData

Checkpoint = tuple[Process, Interpreter, SavedState]


@dataclass(frozen=True)
class Resume:
    rank: Process
    program: Interpreter
    first: FirstUpdate
    saver: Process  # in an earlier attempt; the same rank, or one of its replicas
    saving_program: Interpreter
    saved: SavedState


def find_resumes(data: RunData) -> list[Resume]:
    """Find the ranks that began from the weights that an earlier attempt of the same program had saved."""
    checkpoints: dict[int, dict[int | None, Checkpoint]] = {}  # by the weights' digest, and by rank
    resumes = []
    for attempt in sorted({process.attempt for process in data.all_processes}):
        ranks = [process for process in data.all_processes if process.attempt == attempt and process.is_rank]
        programs = [(rank, program) for rank in ranks for program in rank.interpreters]
        resumes += [resume for rank, program in programs if (resume := _resume(rank, program, checkpoints))]
        for rank, program in programs:
            digests = {event.step: event.optimizer.digest for event in program.events(ev.Saved)}
            for saved in program.events(SavedState):
                # A sample of weights that never changes, as in a frozen layer, identifies no checkpoint.
                if saved.step in digests and digests[saved.step] != _first_digest(program):
                    checkpoints.setdefault(digests[saved.step], {})[rank.rank] = (rank, program, saved)
    return resumes


def _resume(rank: Process, program: Interpreter, checkpoints: dict[int, dict[int | None, Checkpoint]]) -> Resume | None:
    first, digest = program.last(FirstUpdate), _first_digest(program)
    if first is None or digest is None or digest not in checkpoints:
        return None
    saver, saving_program, saved = checkpoints[digest].get(rank.rank) or next(iter(checkpoints[digest].values()))
    return Resume(rank, program, first, saver, saving_program, saved)


def _first_digest(program: Interpreter) -> int | None:
    """Return the digest of the weights before the first update that had a batch."""
    first = program.last(FirstUpdate)
    at_start = (event.optimizer for event in program.events(ev.Weights) if first and event.step == first.step)
    return next((sample.digest for sample in at_start if sample), None)
