"""The Slurm scheduler."""

import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.site import Site
from hpckit.model.status import State, Status, StatusCode
from hpckit.schedulers import Extras, OutOfReachError
from hpckit.schedulers.slurm import sinfo
from hpckit.schedulers.slurm.commands import call, require
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory

_STATES: dict[State, tuple[str, ...]] = {
    "pending": ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"),
    "completed": ("COMPLETED",),
    "failed": ("FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "LAUNCH_FAILED"),
    "timeout": ("TIMEOUT", "DEADLINE"),
    "cancelled": ("CANCELLED", "PREEMPTED", "REVOKED"),
}
_CODES: dict[str, StatusCode] = {
    "FAILED": "exit-code",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "OUT_OF_MEMORY": "out-of-memory",
    "TIMEOUT": "time-limit",
    "DEADLINE": "time-limit",
    "CANCELLED": "cancelled",
    "REVOKED": "cancelled",
    "PREEMPTED": "preempted",
}
_CLOCK_SKEW_S = 60
_ACCOUNT = ("JobID", "State", "ExitCode", "NodeList", "Elapsed", "MaxRSS", "MaxRSSNode", "ReqMem")


def describe(site: Site) -> Site:
    if not any(map(shutil.which, ("sbatch", "sinfo"))):
        require("sbatch")  # the name that people know
    return site.model_copy(update={"queues": sinfo.read_queues()})


def submit(directory: RunDirectory, extras: Extras) -> Record:
    from hpckit.schedulers.slurm.sbatch import submit_script

    directives = directory.plan.sbatch if directory.plan else {}
    options = [*dependency(extras.after), *log_option(directory.path, "slurm-%j.out", only_if_needed=True)]
    job_id = submit_script(directory.script, directives, extras.options, options, directory.script_arguments)
    return {"job_id": job_id, "workdir": str(directory.path)}


def find(folder: Path, since: float) -> list[Record]:
    listing = call("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%F|%T|%V|%Z")
    found = set()
    for job_id, state, submitted, workdir in re.findall(r"^(\d+)\|(\w+)\|(\d+)\|(.*)", listing, re.MULTILINE):
        # One that has ended may be of a run that was here before. For a live one, allow for the controller's clock.
        slack_s = 1 if parse_status(state, "").ended else _CLOCK_SKEW_S
        if _same_text(workdir, str(folder)) and int(submitted) >= since - slack_s:
            found.add(int(job_id))
    return [{"job_id": str(job_id), "workdir": str(folder)} for job_id in sorted(found, reverse=True)]


def running_in(folder: Path) -> list[str]:
    states = "--states=RUNNING,SUSPENDED,COMPLETING"
    listing = call("squeue", "--noheader", "--all", states, f"--user={os.getuid()}", "--format=%i|%Z")
    of_the_run = re.compile(rf"{re.escape(str(folder))}(/variants/\d+|/\d+)?")  # a sweep's jobs start further in
    jobs = (line.partition("|") for line in listing.splitlines())
    return [job_id for job_id, _, workdir in jobs if of_the_run.fullmatch(workdir)]


def identify(job_id: str) -> Record:
    """The record by which `query` knows a job that hpckit did not submit. Empty if Slurm does not list it."""
    squeue = partial(_list, [{"job_id": job_id}], "squeue")
    folder = re.search(rf"(?m)^{re.escape(job_id)}\|(.*)", squeue("--format=%i|%Z"))
    submission = re.search(rf"(?m)^{re.escape(job_id)}\|(\d+)\|(.*)", squeue("--format=%i|%V|%j"))
    if not (folder and submission):
        return {}
    known_by = {"workdir": folder[1], "submitted": int(submission[1]), "name": submission[2]}
    return {"scheduler": "slurm", "job_id": job_id, **known_by}


def dependency(after: Sequence[RunDirectory], also: str = "") -> list[str]:
    """The options that hold a job until those runs have completed, and end it if one does not."""
    ids = ":".join(str(directory.scheduler_job()["job_id"]) for directory in after)
    conditions = ",".join(filter(None, (ids and f"afterok:{ids}", also)))
    return [f"--dependency={conditions}", "--kill-on-invalid-dep=yes"] if conditions else []


def log_option(folder: Path, pattern: str, only_if_needed: bool = False) -> list[str]:
    """Slurm expands `%` in the folder's part of the log's path too; a backslash turns all expansion off."""
    if "\\" in str(folder):
        return ["--output=" + str(folder).replace("\\", "\\\\") + "/slurm-job.out"]
    needed = "%" in str(folder) or not only_if_needed
    return [f"--output={str(folder).replace('%', '%%')}/{pattern}"] if needed else []


def query(jobs: Sequence[Record]) -> dict[str, Status]:
    """squeue first: just after a preemption sacct says PREEMPTED of a job that is waiting to restart."""
    found = _in_queue(jobs)
    if gone := [job for job in jobs if job["job_id"] not in found]:
        sacct = partial(_list, gone, "sacct", "--allocations")
        lines = re.sub(r"(?m)^[^|\n]*\|[^|\n]*\|", r"\g<0>|", sacct("--format=JobID,State,WorkDir"))  # no reason
        found = _ours(lines, gone, partial(sacct, "--format=JobID,Submit,JobName")) | found
        # Accounting never learns the folder of a job that was cancelled while it was held.
        never_ran = parse_statuses("\n".join(re.findall(r"(?m)^[^|\n]*\|CANCELLED[^|\n]*\|\|$", lines)))
        found = never_ran | found
    return found


def _in_queue(jobs: Sequence[Record]) -> dict[str, Status]:
    squeue = partial(_list, jobs, "squeue", "--states=all", "--array")
    return _ours(squeue("--format=%i|%T|%r|%Z"), jobs, partial(squeue, "--format=%i|%V|%j"))


def _ours(listing: str, jobs: Sequence[Record], list_submissions: Callable[[], str]) -> dict[str, Status]:
    """The statuses of those listed jobs that are positively ours, since Slurm reuses ids.

    hpckit's jobs are known by their folder. One that was submitted by hand shares its folder with others, and has
    recorded its name and the time of its submission.
    """
    found = parse_statuses(listing, {job["job_id"]: job.get("workdir") for job in jobs})
    if by_hand := [job for job in jobs if "name" in job and job["job_id"] in found]:
        listed = {job_id: rest for job_id, *rest in re.findall(r"(?m)^(.*?)\|(.*?)\|(.*)", list_submissions())}
        for job in by_hand:
            submitted, name = listed.get(job["job_id"], ("", ""))
            if not (_same_text(name, job["name"]) and submitted == str(job.get("submitted", submitted))):
                found.pop(job["job_id"], None)
    return found


def accounts(jobs: Sequence[Record]) -> dict[str, str]:
    """sacct's table for each job, with its steps; only the header where Slurm has nothing to say of it.

    A job that is still being wound up is left out.
    """
    sacct = partial(_list, jobs, "sacct")
    rows = [line.split("|", len(_ACCOUNT)) for line in sacct(f"--format={','.join(_ACCOUNT)},WorkDir").splitlines()]
    listing = "\n".join(f"{row[0]}|{row[1]}||{row[-1]}" for row in rows if len(row) > len(_ACCOUNT))
    ours = _ours(listing, jobs, partial(sacct, "--allocations", "--format=JobID,Submit,JobName"))
    tables = {}
    for job_id in (job["job_id"] for job in jobs):
        own = [row[: len(_ACCOUNT)] for row in rows if job_id in ours and row[0].partition(".")[0] == job_id]
        if job_id not in ours or ours[job_id].ended:
            tables[job_id] = "".join("|".join(row) + "\n" for row in [_ACCOUNT, *own])
    return tables


def lost_nodes(job_id: str) -> list[str]:
    """Those nodes of a job that went down as it ended, by accounting's list of events."""
    listing = call("sacct", "--noheader", "--allocations", "--parsable2", "--format=NodeList,End", f"--jobs={job_id}")
    nodes, _, end = listing.strip().partition("|")
    if not end.isdecimal():
        return []
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(int(end) - _CLOCK_SKEW_S))
    asked = ("show", "event", f"Nodes={nodes}", "States=DOWN", f"Start={since}", "format=NodeName,TimeStart")
    events = re.findall(r"(?m)^(\S+)\|(\d+)$", call("sacctmgr", "--noheader", "--parsable2", *asked))
    return sorted({node for node, went_down in events if abs(int(went_down) - int(end)) <= 1})


def cancel(jobs: Sequence[Record]) -> None:
    """An id without a task stands for its whole array, of which the `workdir` is known."""
    live = [job_id for job_id, status in _in_queue(jobs).items() if not status.ended]
    ours = {*live, *(job_id.partition("_")[0] for job_id in live)}
    # Those that wait go first, or they would start as the others end.
    if ids := [job["job_id"] for job in reversed(jobs) if job["job_id"] in ours]:
        call("scancel", "--quiet", *ids)


def parse_statuses(listing: str, workdirs: Mapping[str, str | None] | None = None) -> dict[str, Status]:
    """From lines of `id|state|reason|workdir`, or their start. With `workdirs`, only jobs that match one."""
    statuses: dict[str, Status] = {}
    for line in listing.split("\n"):
        job_id, slurm_state, rest = [*line.strip().split("|", 2), "", ""][:3]
        reason, workdir = [*re.split(r"\|(?=/|$)", rest, maxsplit=1), ""][:2]  # either may hold a bar
        for task in _tasks(job_id) if slurm_state else ():
            ours = workdirs and (workdirs.get(task) or workdirs.get(task.partition("_")[0]))
            if workdirs is None or (ours and _same_text(workdir, ours)):
                statuses[task] = parse_status(slurm_state, reason)
    return statuses


def parse_status(slurm_state: str, reason: str = "") -> Status:
    """Translate the State and Reason columns of squeue or sacct."""
    word = slurm_state.partition(" ")[0].rstrip("+")  # `CANCELLED by 0`
    state: State = next((state for state, words in _STATES.items() if word in words), "running")
    reason = "" if reason == "None" else reason
    if state == "running":
        return Status(state)
    if state == "pending":
        return Status(state, reason, "queued" if reason else None)
    code = "dependency" if word == "CANCELLED" and reason.startswith("Dependency") else _CODES.get(word)
    return Status(state, f"{slurm_state}, {reason}" if reason else slurm_state, code)


def _same_text(reported: str, ours: str) -> bool:
    """By what survives Slurm's listings, which end at a line break, and its database's character set."""
    return re.findall(r"[A-Za-z0-9/]", reported) == re.findall(r"[A-Za-z0-9/]", ours.partition("\n")[0])


def _tasks(job_id: str) -> list[str]:
    """Tasks of an array that never started share a line: `7_[3-5,9%2]`."""
    array, bracket, ranges = job_id.partition("_[")
    spans = re.findall(r"(\d+)(?:-(\d+))?", ranges.partition("%")[0])
    tasks = [f"{array}_{task}" for first, last in spans for task in range(int(first), int(last or first) + 1)]
    return tasks if bracket else [job_id]


def _list(jobs: Sequence[Record], program: str, *options: str) -> str:
    """What squeue or sacct says of these jobs. Empty if it does not know them, or there is no accounting."""
    ids = ",".join(sorted({job["job_id"].partition("_")[0] for job in jobs}))
    accounting = program == "sacct"
    try:
        return call(program, "--noheader", *["--parsable2"] * accounting, *options, f"--jobs={ids}")
    except HpckitError as error:
        means_unknown = "storage is disabled" if accounting else "Invalid job id"
        if means_unknown in str(error) or (accounting and isinstance(error, OutOfReachError)):
            return ""
        raise
