"""The layout of a run directory. docs/run-directory.md describes it; the templates write their part of it."""

import contextlib
import json
import os
import re
import socket
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from hpckit.model.errors import HpckitError
from hpckit.model.plan import Plan
from hpckit.model.status import Status, StatusCode
from hpckit.model.text import valid_text
from hpckit.store.files import (
    Record,
    entries,
    parse_record,
    read_bytes,
    read_part,
    size_and_ending,
    stat_regular_file,
    subfolders,
    write_atomically,
)
from hpckit.store.permissions import owner_of
from hpckit.store.records import read_event_list, read_events, read_record

FORMAT_VERSION = 1
_JOB_IDS = {"slurm": "[0-9]{1,10}(_[0-9]{1,10})?", "local": "[0-9]{1,9}"}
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
Kind = TypeVar("Kind", bound="RunDirectory")


@dataclass(frozen=True)
class WrapperFiles:
    """What one start of the rank wrapper left."""

    record: Path
    log: Path
    events: list[Path]  # one for each Python process under it that had something to say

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
    def accounting(self) -> Path:
        """What sacct said of an attempt that did not complete."""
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
        """Of the source files that differed from the submitted ones when it started."""
        return self.path / "code.sha256"

    @property
    def diff_file(self) -> Path:
        return self.path / "code.diff"

    def git(self) -> Record:
        """The `commit` that it started with, and whether the tree was `dirty`. Empty if its node could not ask."""
        return read_record(self.path / "git.json")

    @property
    def resumed(self) -> Path:
        """There once `hpckit resume` has asked for another attempt."""
        return self.path / "resumed"

    @property
    def outcome_file(self) -> Path:
        return self.path / "outcome.json"

    def outcome(self) -> Status | None:
        return _read_outcome(self.outcome_file)

    def save_outcome(self, status: Status) -> None:
        _save_outcome(self.outcome_file, status)

    @property
    def requests(self) -> Path:
        """A new file here asks every rank for its stack."""
        return self.path / "requests"

    def watchdog_events(self) -> list[Record]:
        return read_event_list(self.path / "watchdog.jsonl")[0]

    def hosts(self) -> list[Path]:
        return [folder for folder in subfolders(self.path) if folder not in (self.requests, self.path / "stop")]

    def rank_files(self) -> list[Path]:
        return [
            host / each.name for host in self.hosts() for each in entries(host) if each.is_file(follow_symlinks=False)
        ]

    def wrappers(self) -> list[WrapperFiles]:
        return [wrapper for host in self.hosts() for wrapper in self.wrappers_on(host)]

    def outer_wrappers(self) -> list[WrapperFiles]:
        """Those of the first and the last host. In a pipeline, only the last stage has a loss."""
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


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_file = path / "run.json"
        self.job_file = path / "job.yaml"
        self.site_file = path / "site.yaml"
        self.plan_file = path / "plan.json"
        self.shared_plan_file = path / "plan.shared.json"
        self.checksums_file = path / "code.sha256"
        self.script = path / "job.sbatch"
        self.wrapper = path / "rank.sh"
        self.runtime = path / "runtime"
        self.submission_file = path / "submission.json"
        self.submitting_file = path / "submitting.json"
        self.after_file = path / "after.json"
        self.local_log = path / "local.out"

    @classmethod
    def open(cls: type[Kind], path: Path) -> Kind:
        directory = cls(Path(os.path.abspath(path)))
        require_readable(directory.path)
        if not os.path.lexists(directory.manifest_file):
            raise HpckitError(f"{path} is not a run directory: it has no run.json. Give a folder that hpckit made.")
        # Whatever else a newer format has changed, and even if the manifest is damaged.
        files = (directory.manifest_file, directory.plan_file, directory.submission_file)
        about = next(filter(None, (parse_record(read_bytes(file)) for file in files)), {})
        if (version := about.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
            maker = f" (made by hpckit {about['hpckit']!s:.20})" if "hpckit" in about else ""
            raise HpckitError(
                f"{path} is in run format {version!s:.20}{maker}, and this hpckit reads format {FORMAT_VERSION}. "
                "Upgrade hpckit."
            )
        return directory

    @property
    def name(self) -> str:
        return valid_text(self.path.name)

    @property
    def whole(self) -> "RunDirectory":
        """What was submitted as one: this run, or the sweep that it is a point of."""
        return self

    @property
    def short_path(self) -> str:
        """The path as a person would type it here."""
        return str(self.path.relative_to(Path.cwd()) if self.path.is_relative_to(Path.cwd()) else self.path)

    @cached_property
    def plan(self) -> Plan | None:
        """None for a run that `hpckit record` made, and for a damaged file."""
        file = self.plan_file if os.access(self.plan_file, os.R_OK) else self.shared_plan_file
        try:
            return Plan.model_validate(self.read(file))
        except ValidationError:
            return None

    @property
    def plan_source(self) -> Path:
        return self.plan_file

    @property
    def recorded(self) -> bool:
        """Made by `hpckit record`, under a launcher that is not ours."""
        return bool(self.read(self.manifest_file).get("recorded"))

    @property
    def git(self) -> Record | None:
        """The `commit` that the latest attempt started with, or else the submitted one, and whether it was `dirty`."""
        git, attempt = self.read(self.manifest_file).get("git"), self.latest_attempt()
        if attempt and not os.path.isdir(self.whole.path / "code"):
            if git and read_part(attempt.checksums_file, 0, 1):  # all that a node without git can tell
                git = git | {"dirty": True}
            git = attempt.git() or git
        return git and {name: git.get(name) for name in ("commit", "dirty")}

    @property
    def script_arguments(self) -> list[str]:
        """By these, a job tells its own run from a later one in the same place."""
        run_id = self.read(self.manifest_file).get("id")
        return [f"run-id={run_id}"] if run_id else []

    @cached_property
    def _made_as(self) -> Path | None:
        """The folder that the run, or its sweep, was submitted in."""
        if self.plan is None:
            return None
        path = Path(self.plan.run_dir)
        in_a_sweep = os.path.lexists(self.whole.path / "sweep.json") and path.name.isdecimal()
        return path.parent if in_a_sweep else path

    @property
    def is_in_place(self) -> bool:
        """Whether it is still where its job writes."""
        with contextlib.suppress(OSError, ValueError):
            return self._made_as is None or self._made_as.samefile(self.whole.path)
        return False

    @property
    def copied_from(self) -> Path | None:
        """The original, if this is a copy of a run that is still in its place."""
        if self._made_as is None or self.is_in_place:
            return None
        with contextlib.suppress(OSError, ValueError):
            if RunDirectory(self._made_as).created == self.created:
                return self._made_as
        return None

    def helpers(self) -> list[Path]:
        """The scripts that the batch script calls."""
        names = ("rank", "linkage", "attempt", "strict", "code", "warning", "watchdog", "point")
        return [self.path / f"{name}.sh" for name in names]

    def describe_written(self, *more: Path) -> Record:
        """YAML and shell do not show by themselves that their end is gone."""
        files = (self.job_file, self.site_file, self.script, *self.helpers(), *more)
        return {
            file.relative_to(self.path).as_posix(): size_and_ending(file) for file in files if stat_regular_file(file)
        }

    def is_whole(self, file: Path) -> bool:
        """Of the job, the profile or a script. One that was edited counts, unless it is shorter and ends otherwise."""
        if (written := self._as_written(file)) is None:
            return read_part(file, -1, 1) == b"\n"
        size, ending = size_and_ending(file)
        return size >= written[0] or ending == written[1]

    def _as_written(self, file: Path) -> list[int] | None:
        return self._written.get(file.relative_to(self.path).as_posix())

    @cached_property
    def _written(self) -> dict[str, list[int]]:
        return dict(self.read(self.manifest_file).get("written", {}))

    def require_whole(self, file: Path, fix: str) -> Path:
        """Half a job file or script would run, as another job."""
        if not self.is_whole(file):
            what = "has lost its end" if stat_regular_file(file) else "is missing, or is a link, which is never read"
            raise HpckitError(f"{file} {what}. {fix}")
        return file

    @property
    def created(self) -> float:
        return float(self.read(self.manifest_file).get("created") or self.manifest_file.lstat().st_mtime)

    @property
    def touched(self) -> float:
        """When it was made, or last resumed."""
        attempt = self.latest_attempt()
        resumed = stat_regular_file(attempt.resumed) if attempt else None
        return resumed.st_mtime if resumed else self.created

    @property
    def submitted(self) -> float:
        """Changes whenever it, or a point of it, is submitted or resumed."""
        state = stat_regular_file(self.submission_file)
        return state.st_mtime if state else 0

    def attempts(self) -> list[Attempt]:
        folders = subfolders(self.path / "attempts")
        found = (Attempt(int(path.name), path) for path in folders if re.fullmatch("[0-9]{1,6}", path.name))
        return sorted(found, key=lambda attempt: attempt.number)

    def latest_attempt(self) -> Attempt | None:
        return next(reversed(self.attempts()), None)

    def current_attempt(self) -> Attempt | None:
        """The one that the run's state is about. None before the first, and while a resumed run waits."""
        attempt = self.latest_attempt()
        return None if attempt is None or stat_regular_file(attempt.resumed) else attempt

    def submission(self) -> Record:
        return self.read(self.submission_file)

    def note_submitter(self, **details: Any) -> None:
        """For whoever finds the run without a job, to tell whether one is still to come."""
        who = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        self.write(self.submitting_file, indent=None, **who | details)

    def forget_submission(self) -> None:
        for name in (self.submission_file.name, "outcome.json"):
            (self.path / name).unlink(missing_ok=True)

    def scheduler_jobs(self) -> list[Record]:
        """The `scheduler` and `job_id` of the current attempt, or else the submission; then any queued to follow."""
        submission, attempt = self.submission(), self.current_attempt()
        events = attempt.batch_events() if attempt else {}
        start = events.get("start")
        job = submission if start is None or start.get("job_id") == submission.get("job_id") else start
        jobs = (job, {"scheduler": "slurm", **events.get("successor", {})})
        # A job that the run queued to continue itself starts in the run's folder.
        folder = {"workdir": self.plan.run_dir} if self.plan else {}
        return [folder | job if job["scheduler"] == "slurm" else job for job in jobs if is_job(job)]

    def scheduler_job(self) -> Record:
        return next(iter(self.scheduler_jobs()), {})

    def job_ids(self) -> set[str]:
        """All that the run has had."""
        starts = (attempt.batch_events().get("start", {}) for attempt in self.attempts())
        return {str(job["job_id"]) for job in (*starts, *self.scheduler_jobs()) if "job_id" in job}

    def scheduler_log(self) -> Path | None:
        """Where the scheduler itself writes, and the script does before it has an attempt."""
        found = list(self.path.glob("slurm-*.out"))
        # The job of a removed run that was here before still opens its log here.
        strangers = [log for log in found if log.stem[6:].isdecimal() and log.stem[6:] not in self.job_ids()]
        own = (log for log in (*found, self.local_log) if log not in strangers)
        logs = {log: state for log in own if (state := stat_regular_file(log))}
        return max(logs, key=lambda log: logs[log].st_mtime, default=None)

    def outcome(self) -> Status | None:
        """The scheduler's last word on the latest attempt, kept because schedulers forget."""
        return _read_outcome(self._outcome_file())

    def save_outcome(self, status: Status) -> None:
        _save_outcome(self._outcome_file(), status)

    def _outcome_file(self) -> Path:
        attempt = self.current_attempt()
        return (attempt.path if attempt else self.path) / "outcome.json"

    @staticmethod
    def read(path: Path) -> Record:
        return read_record(path)

    @staticmethod
    def write(path: Path, indent: int | None = 1, **fields: Any) -> None:
        write_atomically(path, json.dumps({"format": FORMAT_VERSION, **fields}, indent=indent) + "\n")


def require_readable(path: Path) -> None:
    """Refuse a folder that is closed to this user, in which every file would look missing."""
    for folder in (path, *Path(os.path.abspath(path)).parents):
        if os.path.isdir(folder):
            if not os.access(folder, os.X_OK | (os.R_OK if folder == path else 0)):
                problem = (
                    f"you cannot read {path}: {'it' if folder == path else folder} is private to {owner_of(folder)}."
                )
                raise HpckitError(f"{problem} A run is open to colleagues if it is submitted with `share: group`.")
            return


def is_job(job: Record) -> bool:
    """Its scheduler's name chooses a module, and its id becomes an argument of that scheduler's commands."""
    pattern = _JOB_IDS.get(job.get("scheduler", ""))
    whole = job.get("scheduler") != "local" or ("host" in job) == ("run_dir" in job)
    return bool(pattern and re.fullmatch(pattern, job.get("job_id") or "") and whole)


def _read_outcome(path: Path) -> Status | None:
    record = RunDirectory.read(path)
    if not record:
        return None
    reason, code = record.get("reason", ""), record.get("code")
    if "code" not in record:
        known = (code for pattern, code in _CODES_OF_OLD_OUTCOMES.items() if re.search(pattern, reason))
        code = next(known, {"timeout": "time-limit", "cancelled": "cancelled"}.get(record["state"]))
    return Status(record["state"], reason, code if code in get_args(StatusCode) else None)


def _save_outcome(path: Path, status: Status) -> None:
    with contextlib.suppress(OSError):  # someone else's run can be read, though not written
        RunDirectory.write(path, state=status.state, reason=status.reason, code=status.code)
