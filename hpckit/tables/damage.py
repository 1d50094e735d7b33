"""Which of a run's files could not be read whole, and what is missing for that."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hpckit.model.limits import METRICS_BYTES, RECORDS_BYTES
from hpckit.store.files import entries, is_plain_folder, stat_regular_file
from hpckit.store.records import read_event_list, read_record
from hpckit.store.run_directory import Attempt, RunDirectory
from hpckit.store.sweep_directory import Point
from hpckit.tables.run_data import RunData


@dataclass(frozen=True)
class Damage:
    file: Path
    loss: str  # what is missing
    bears_on_verdict: bool = True

    @property
    def what(self) -> str:
        state = stat_regular_file(self.file)
        if state is None:
            return "is a link or a special file, which is never read" if os.path.lexists(self.file) else "is missing"
        if not os.access(self.file, os.R_OK):
            return "is private to its owner"
        most = METRICS_BYTES if self.file.name.endswith(".metrics.jsonl") else RECORDS_BYTES
        if state.st_size > most:
            return f"is larger than the limit of {most >> 20:,} MB"
        return "is cut short or damaged" if state.st_size else "is empty"


def find_damage(observed: RunData) -> list[Damage]:
    """In a live run, a line that is still on its way looks like damage, so only the files of submission count."""
    directory = observed.directory
    found = list(_of_submission(directory))
    if observed.status.ended:
        for attempt in directory.attempts():
            found += _of_attempt(attempt, observed.status.state == "completed" and attempt == observed.attempt)
        found += _of_processes(observed)
    return list({damage.file: damage for damage in found}.values())


def _of_submission(directory: RunDirectory) -> Iterator[Damage]:
    shared = directory.sweep if isinstance(directory, Point) else directory
    plan_file = directory.plan_source
    if directory.plan is None and (os.path.lexists(plan_file) or os.path.lexists(shared.site_file)):
        yield Damage(plan_file, "the plan, with its layout and its `expect`")
    if isinstance(directory, Point) and not directory.sweep.index:
        yield Damage(directory.sweep.index_file, "the values of the points that never started")
    for file, loss, bears in (
        (shared.manifest_file, "when it was made, and from which commit", True),
        (shared.submission_file, "the job's id", False),
        (shared.submitting_file, "whether a job was submitted", False),
        (shared.after_file, "the runs that it waits for", False),
        (directory.path / "outcome.json", "the scheduler's last word", False),
    ):
        if os.path.lexists(file) and not read_record(file):
            yield Damage(file, loss, bears)
    for file in (directory.job_file, directory.script, shared.job_file, shared.site_file, *shared.helpers()):
        if os.path.lexists(file) and not shared.is_whole(file):
            yield Damage(file, "what is needed to repeat or resume the run", False)
    if os.path.lexists(attempts := directory.path / "attempts") and not is_plain_folder(attempts):
        yield Damage(attempts, "all that the job recorded")
    yield from (Damage(link, "all that it held") for link in _links(attempts))


def _of_attempt(attempt: Attempt, completed: bool) -> Iterator[Damage]:
    batch = attempt.batch_file
    events, whole = read_event_list(batch)
    if os.path.lexists(batch) and (not whole or (completed and all(each["event"] != "end" for each in events))):
        yield Damage(batch, "how the batch script ended")
    if os.path.lexists(attempt.outcome_file) and attempt.outcome() is None:
        yield Damage(attempt.outcome_file, "the scheduler's last word", False)
    # A program may keep files of its own here, and links to them.
    yield from (
        Damage(link, "all that it held", False) for link in _links(attempt.path) if link.suffix in ("", ".log", ".txt")
    )
    for host in attempt.hosts():
        yield from (Damage(link, "all that it held") for link in _links(host) if link.name.startswith(("rank", "node")))


def _of_processes(observed: RunData) -> Iterator[Damage]:
    completed = observed.status.state == "completed"
    for process in observed.all_processes:
        # A wrapper that is killed can leave its file empty, or without an end.
        if process.record_is_torn and (completed or process.started is not None):
            yield Damage(process.record, f"the start or the exit code of {process.name}")
        for interpreter in process.interpreters:
            if interpreter.is_torn:
                yield Damage(interpreter.events_file, f"some of what the probe saw in {process.name}")
    for process in observed.processes if completed else ():
        if process.owns_log and process.ended is None and not process.record_is_torn:
            yield Damage(process.record, f"the exit code of {process.name}", False)
    for file, process in observed.torn_metrics.items():
        yield Damage(file, f"some steps of {process.name}")


def _links(folder: Path) -> list[Path]:
    """And all else that is neither a plain file nor a plain folder."""
    found = entries(folder)
    odd = (each for each in found if not (each.is_file(follow_symlinks=False) or each.is_dir(follow_symlinks=False)))
    return [folder / entry.name for entry in odd]
