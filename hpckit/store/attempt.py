"""The layout of one attempt's directory in a run."""

import contextlib
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from hpckit.model.status import Status, StatusCode
from hpckit.store.files import Record, entries, subdirectories, write_atomically
from hpckit.store.records import read_event_list, read_events, read_record, write_record

# Releases before `code` was stored in outcome.json wrote only these reasons, so the table never changes.
_CODES_OF_OLD_OUTCOMES = {
    "^CANCELLED.*Dependency|^the run that it waited for": "dependency",
    "^(NODE|BOOT)_FAIL": "node-failure",
    "^OUT_OF_MEMORY": "out-of-memory",
    "^PREEMPTED": "preempted",
    "^FAILED": "exit-code",
    "^it was requeued": "requeued",
    "^it hung": "hang",
    "^its ranks were told": "signal",
    "^it was moved": "moved",
}


@dataclass(frozen=True)
class WrapperFiles:
    """The files of one start of the rank wrapper."""

    record: Path
    log: Path
    events: list[Path]  # one for each Python process under it that recorded events

    @staticmethod
    def metrics_beside(events: Path) -> Path:
        return events.with_name(events.name.removesuffix(".events.jsonl") + ".metrics.jsonl")


@dataclass(frozen=True)
class Attempt:
    number: int
    path: Path

    @property
    def batch_log(self) -> Path:
        return self.path / "batch.log"

    @property
    def teardown_log(self) -> Path:
        return self.path / "teardown.log"

    @property
    def accounting(self) -> Path:
        """The scheduler's accounting of an attempt that did not complete."""
        return self.path / "sacct.txt"

    @property
    def lost_nodes_file(self) -> Path:
        return self.path / "lost-nodes.txt"

    @property
    def batch_file(self) -> Path:
        return self.path / "batch.jsonl"

    def batch_events(self) -> dict[str, Record]:
        return read_events(self.batch_file)

    @property
    def checksums_file(self) -> Path:
        """The checksums of the source files that differed from the submitted ones when it started."""
        return self.path / "code.sha256"

    @property
    def inputs_file(self) -> Path:
        """The fingerprints of the job's inputs."""
        return self.path / "inputs.tsv"

    @property
    def diff_file(self) -> Path:
        return self.path / "code.diff"

    def git(self) -> Record:
        """Return the `commit` that it started with and whether the tree was `dirty`, or {} if its node had no git."""
        return read_record(self.path / "git.json")

    @property
    def resumed(self) -> Path:
        """Exists once `hpckit resume` has asked for another attempt."""
        return self.path / "resumed"

    @property
    def submission_file(self) -> Path:
        """Under `hpckit record`, the scheduler's job that the attempt ran in."""
        return self.path / "submission.json"

    @property
    def outcome_file(self) -> Path:
        return self.path / "outcome.json"

    def outcome(self) -> Status | None:
        return read_outcome(self.outcome_file)

    def save_outcome(self, status: Status) -> None:
        save_outcome(self.outcome_file, status)

    @property
    def requests(self) -> Path:
        """A new file here asks every rank for its stack."""
        return self.path / "requests"

    def watchdog_events(self) -> list[Record]:
        return read_event_list(self.path / "watchdog.jsonl")[0]

    @property
    def guard_log(self) -> Path:
        """What the guard and `notify` printed."""
        return self.path / "guard.log"

    @property
    def notify_script(self) -> Path:
        return self.path / "notify.sh"

    def guard_events(self) -> list[Record]:
        return read_event_list(self.path / "guard.jsonl")[0]

    def add_guard_event(self, event: str, **fields: Any) -> None:
        with (self.path / "guard.jsonl").open("a") as file:
            file.write(json.dumps({"time": time.time(), "event": event, **fields}) + "\n")

    def ask_to_end(self, how: Literal["save", "kill", "printed"]) -> None:
        """Ask the batch script to end the ranks. runtime/shell/guard.sh describes the ways."""
        write_atomically(self.path / f"cancel.{how}", "")

    def hosts(self) -> list[Path]:
        return [path for path in subdirectories(self.path) if path not in (self.requests, self.path / "stop")]

    def rank_files(self) -> list[Path]:
        return [
            host / each.name for host in self.hosts() for each in entries(host) if each.is_file(follow_symlinks=False)
        ]

    def wrappers(self) -> list[WrapperFiles]:
        return [wrapper for host in self.hosts() for wrapper in self.wrappers_on(host)]

    def outer_wrappers(self) -> list[WrapperFiles]:
        """Return the wrappers of the first and the last host. In a pipeline, only the last stage has a loss."""
        hosts = self.hosts()
        return [wrapper for host in dict.fromkeys(hosts[:1] + hosts[-1:]) for wrapper in self.wrappers_on(host)]

    @staticmethod
    def wrappers_on(host: Path) -> list[WrapperFiles]:
        events: dict[str, list[Path]] = {}
        for name in (entry.name for entry in entries(host)):
            if name.startswith(("rank", "node")):
                found = events.setdefault(name.partition(".")[0], [])
                if name.endswith(".events.jsonl"):
                    found.append(host / name)
        return [WrapperFiles(host / f"{stem}.jsonl", host / f"{stem}.log", files) for stem, files in events.items()]


def read_outcome(path: Path) -> Status | None:
    """Read the final status of an attempt, or of a run that had none."""
    record = read_record(path)
    if not record:
        return None
    reason, code = record.get("reason", ""), record.get("code")
    if "code" not in record:
        known = (code for pattern, code in _CODES_OF_OLD_OUTCOMES.items() if re.search(pattern, reason))
        code = next(known, {"timeout": "time-limit", "cancelled": "cancelled"}.get(record["state"]))
    return Status(record["state"], reason, code if code in get_args(StatusCode) else None)


def save_outcome(path: Path, status: Status) -> None:
    with contextlib.suppress(OSError):  # someone else's run can be read, though not written
        write_record(path, state=status.state, reason=status.reason, code=status.code)
