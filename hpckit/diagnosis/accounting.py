"""What saved output of sacct or scontrol says of the job, as clues like those of a log."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hpckit.diagnosis.scan import Clue, Trail
from hpckit.diagnosis.signatures import signatures
from hpckit.readers.rank_labels import Label
from hpckit.readers.sacct import describe
from hpckit.store.files import Record

_SEGMENTATION_FAULT = 11


def accounting_trails(records: Mapping[Path, list[Record]], logs: Sequence[Path]) -> Iterator[Trail]:
    named = {number for log in logs for number in re.findall(r"\d+(?:_\d+)?", log.name)}
    for path, found in records.items():
        if found:
            clues = [clue for record in _of_one_job(found, named) if (clue := _clue(path, record))]
            yield Trail(path, clues, lines=max((clue.line for clue in clues), default=0))


def _of_one_job(records: list[Record], named: set[str]) -> list[Record]:
    """The last start of the job that a log is named after, or else of the last job; then its steps."""
    jobs = [index for index, record in enumerate(records) if "." not in record["job_id"]]
    first = ([index for index in jobs if records[index]["job_id"] in named] or jobs or [0])[-1]
    return records[first : next((index for index in jobs if index > first), None)]


def _clue(path: Path, record: Record) -> Clue | None:
    state, is_step = record["state"] or "", "." in record["job_id"]
    host = record["nodes"] if re.fullmatch(r"[\w.-]+", str(record["nodes"] or "")) else None
    place = (path, record["line"] or 0, 0, Label(host=host), describe(record))
    # Slurm cancels the steps of a job that ends for any reason, and a script may get over a step that failed.
    if is_step and not state.startswith("OUT_OF_ME"):
        return None
    if cause := signatures().of_state(state):
        return Clue(*place, cause=cause, strength="scheduler")
    if state == "FAILED" and (record["signal"] == _SEGMENTATION_FAULT or record["exit_code"] == 139):
        return Clue(*place, cause=signatures().cause("segfault"), strength="fatal")
    marks = {"FAILED": "exit", "COMPLETED": "finished"}
    return Clue(*place, frozenset([marks[state]])) if state in marks else None
