"""The checkpoint files that a run saved, and the other points of its sweep that saved the same ones."""

from collections import defaultdict
from collections.abc import Iterable

from hpckit.model.one_pass import once_in_a_pass
from hpckit.records.data_events import CheckpointWrite
from hpckit.records.event_files import EventFiles
from hpckit.store.files import read_bytes
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

Savers = dict[tuple[str, str], list[Point]]


def saved_files(run: RunDirectory) -> list[CheckpointWrite]:
    """Return the first save of each file in any attempt, by the name that it kept."""
    files = (file for attempt in run.attempts() for wrapper in attempt.wrappers() for file in wrapper.events)
    with_saves = (file for file in files if b'"checkpoint_write"' in read_bytes(file))
    saves = (
        _kept(each for each in EventFiles().read(file)[0] if isinstance(each, CheckpointWrite)) for file in with_saves
    )
    return list({_place(write): write for writes in saves for write in reversed(writes)}.values())


def other_savers(point: Point, write: CheckpointWrite) -> list[Point]:
    """List the other points of the sweep that saved to the same path, on the same disk."""
    return [each for each in _savers(point.sweep).get(_place(write), ()) if each.number != point.number]


@once_in_a_pass  # checking every point must not read every other point each time
def _savers(sweep: SweepDirectory) -> Savers:
    savers: Savers = defaultdict(list)
    for each in SweepDirectory(sweep.path).points:
        for saved in saved_files(each):
            savers[_place(saved)].append(each)
    return savers


def _kept(writes: Iterable[CheckpointWrite]) -> list[CheckpointWrite]:
    """Drop the temporary names of one process's saves."""
    kept: list[CheckpointWrite] = []
    for write in writes:
        if write.renamed:
            first_names = (
                each for each in kept if (each.step, each.line, each.renamed) == (write.step, write.line, False)
            )
            if temporary := next(first_names, None):
                kept.remove(temporary)
        kept.append(write)
    return kept


def _place(write: CheckpointWrite) -> tuple[str, str]:
    return write.file.partition("-")[0], write.path  # the disk; the rest changes when a directory is made again
