"""Finds the files of a run that are missing or damaged, and says what is lost with each."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hpckit.model.limits import MAX_METRICS_BYTES, MAX_RECORDS_BYTES
from hpckit.records.processes import Process
from hpckit.records.run_records import RunRecords
from hpckit.store.attempt import Attempt
from hpckit.store.files import entries, is_real_directory, stat_regular_file
from hpckit.store.records import read_event_list, read_record
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point


@dataclass(frozen=True)
class Damage:
    file: Path
    missing: str
    affects_verdict: bool = True

    @property
    def what(self) -> str:
        state = stat_regular_file(self.file)
        if state is None:
            return "is a link or a special file, which is never read" if os.path.lexists(self.file) else "is missing"
        if not os.access(self.file, os.R_OK):
            return "is private to its owner"
        most = MAX_METRICS_BYTES if self.file.name.endswith(".metrics.jsonl") else MAX_RECORDS_BYTES
        if state.st_size > most:
            return f"is larger than the limit of {most >> 20:,} MB"
        return "is truncated or damaged" if state.st_size else "is empty"


def find_damage(records: RunRecords, damaged_metrics: Callable[[], dict[Path, Process]]) -> list[Damage]:
    """List the damage. In a live run a partly written line looks like damage, so only its submission counts."""
    directory = records.directory
    found = list(_of_submission(directory))
    if records.status.ended:
        for attempt in directory.attempts():
            found += _of_attempt(attempt, records.status.state == "completed" and attempt == records.attempt)
        found += _of_processes(records)
        found += (Damage(file, f"some steps of {process.name}") for file, process in damaged_metrics().items())
    return list({damage.file: damage for damage in found}.values())


def _of_submission(directory: RunDirectory) -> Iterator[Damage]:
    shared = directory.sweep if isinstance(directory, Point) else directory
    plan_file = directory.plan_source
    if directory.plan is None and (os.path.lexists(plan_file) or os.path.lexists(shared.site_file)):
        yield Damage(plan_file, "the plan, with its layout and its `expect`")
    if isinstance(directory, Point) and not directory.sweep.index:
        yield Damage(directory.sweep.index_file, "the values of the points that never started")
    for file, missing, affects_verdict in (
        (shared.manifest_file, "when it was made, and from which commit", True),
        (shared.submission_file, "the job's id", False),
        (shared.submitting_file, "whether a job was submitted", False),
        (shared.after_file, "the runs that it waits for", False),
        (directory.path / "outcome.json", "the job's final state", False),
    ):
        if os.path.lexists(file) and not read_record(file):
            yield Damage(file, missing, affects_verdict)
    for file in (directory.job_file, directory.script, shared.job_file, shared.site_file, *shared.helpers()):
        if os.path.lexists(file) and not shared.is_whole(file):
            yield Damage(file, "what is needed to repeat or resume the run", False)
    if os.path.lexists(attempts := directory.path / "attempts") and not is_real_directory(attempts):
        yield Damage(attempts, "all that the job recorded")
    yield from (Damage(link, "all that it held") for link in _links(attempts))


def _of_attempt(attempt: Attempt, completed: bool) -> Iterator[Damage]:
    batch = attempt.batch_file
    events, whole = read_event_list(batch)
    if os.path.lexists(batch) and (not whole or (completed and all(each["event"] != "end" for each in events))):
        yield Damage(batch, "how the batch script ended")
    if os.path.lexists(attempt.outcome_file) and attempt.outcome() is None:
        yield Damage(attempt.outcome_file, "the job's final state", False)
    # A program may keep files of its own here, and links to them.
    yield from (
        Damage(link, "all that it held", False) for link in _links(attempt.path) if link.suffix in ("", ".log", ".txt")
    )
    for host in attempt.hosts():
        yield from (Damage(link, "all that it held") for link in _links(host) if link.name.startswith(("rank", "node")))


def _of_processes(records: RunRecords) -> Iterator[Damage]:
    completed = records.status.state == "completed"
    for process in records.all_processes:
        # A wrapper that is killed can leave its file empty, or without an end.
        if process.record_is_damaged and (completed or process.started is not None):
            yield Damage(process.record, f"the start or the exit code of {process.name}")
        for interpreter in process.interpreters:
            if interpreter.is_damaged:
                yield Damage(interpreter.events_file, f"some of what the probe saw in {process.name}")
    for process in records.processes if completed else ():
        if process.owns_log and process.ended is None and not process.record_is_damaged:
            yield Damage(process.record, f"the exit code of {process.name}", False)


def _links(directory: Path) -> list[Path]:
    """List the links and special files in a directory."""
    found = entries(directory)
    odd = (each for each in found if not (each.is_file(follow_symlinks=False) or each.is_dir(follow_symlinks=False)))
    return [directory / entry.name for entry in odd]
