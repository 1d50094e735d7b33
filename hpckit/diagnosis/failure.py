"""Why did the job not complete, or not really?"""

import re
import shutil
import time
from dataclasses import replace

from hpckit.diagnosis.blame import MAY_FAIL, failed_line, left_early, left_mpi_early, logs_command, own_faults
from hpckit.diagnosis.endings import SHELL_NOISE, Ending, read_ending, without_script_path
from hpckit.diagnosis.from_logs import diagnose_files
from hpckit.diagnosis.signatures import last_match, signatures
from hpckit.model.finding import Evidence, Finding
from hpckit.model.status import STOPPED
from hpckit.readers.log_lines import LogTail
from hpckit.readers.sacct import describe, read_jobs
from hpckit.records.processes import rank_numbers
from hpckit.records.run_records import RunRecords
from hpckit.store.files import is_plain_folder, read_bytes, stat_regular_file

# The probe, the scheduler and the other checks know these better than the text does.
_JUDGED_FROM_RECORDS = {
    *("python-exception", "collective-timeout", "time-limit", "preempted", "cancelled"),
    *("mpi-launcher-mismatch", "nccl-socket-fallback"),
}
_RECENT_S = 24 * 3600
_COMPLAINT = re.compile(r"^FATAL:|module\(s\) are unknown|Unable to locate a modulefile|^srun: (error|fatal)")
_ROUTINE = re.compile(
    r"srun: (launch/|Terminating|error: \S+: tasks? )|\*\*\* STEP |^logs are in "
    r"|lacks support for cpu binding|^(WARNING|INFO): |^hpckit: exit code "
)


def check(observed: RunRecords) -> list[Finding]:
    findings = _failures(observed)
    if not findings:
        return []
    first = _with_full_disk(observed, _with_accounting(observed, _deepened(observed, findings[0])))
    return [first, *(each for each in findings[1:] if first.id == findings[0].id or each.id != first.id)]


def is_routine(line: str) -> bool:
    """Whether a line of the batch log says nothing of why a job failed."""
    return bool(_ROUTINE.search(line) or SHELL_NOISE.search(line))


def _failures(observed: RunRecords) -> list[Finding]:
    endings = [ending for process in observed.processes if (ending := read_ending(process))]
    state = observed.status.state
    if state == "completed":
        return _hidden_failures(observed, endings)
    if not observed.status.ended:
        return own_faults(observed, endings)
    stopped = _stopped_by_scheduler(observed)
    if state != "failed":
        # Whatever a rank says once it has been told to stop is a consequence.
        stops = (process.ended for process in observed.processes if process.terminated and process.ended)
        stop = min(stops, default=0)
        earlier = own_faults(observed, [ending for ending in endings if ending.time < stop - 2])
        return earlier + stopped + ([] if earlier else left_mpi_early(observed))
    blamed = own_faults(observed, endings)
    if stopped and stopped[0].id == "host-oom" and blamed and blamed[0].id == "rank-failed":
        return [replace(stopped[0], ranks=blamed[0].ranks, message=f"{blamed[0].message}: {stopped[0].message}")]
    return (
        stopped
        or blamed
        or left_early(observed, endings)
        or _all_suffered(observed, endings)
        or left_mpi_early(observed)
        or [_no_rank_says(observed)]
    )


def _deepened(observed: RunRecords, finding: Finding) -> Finding:
    """The records say who failed. Why may stand earlier in the logs, as NCCL's warnings do before its vague error."""
    if not observed.processes or finding.id in ("time-limit", "preempted", "cancelled"):
        return finding
    at_fault = [rank for rank in observed.ranks if rank.rank in finding.ranks[:1]]
    logs = [process.log for process in at_fault or observed.processes]
    # Of a rank that exited by itself, the launcher's log has only what followed.
    if observed.attempt and not (at_fault and 0 < (at_fault[0].exit_code or 0) < 128):
        logs.append(observed.attempt.batch_log)
    known = signatures()
    vague = finding.id in ("rank-failed", "job-failed") or last_match(known.marks["vague"], [finding.message])
    deeper = {cause.id for cause in known.causes if vague or finding.id in cause.explains}
    # A rank's own exit code says whether it crashed; a crash in the batch log is the launcher's.
    deeper -= _JUDGED_FROM_RECORDS | ({"segfault"} if at_fault and finding.id == "rank-failed" else set())
    found = next(iter(diagnose_files([log for log in logs if stat_regular_file(log)])), None) if deeper else None
    if found is None or found.id not in deeper:
        return finding
    cause = known.cause(found.id)
    if not last_match(cause.scheduler + cause.fatal + cause.patterns + cause.hints, [found.evidence[0].text]):
        return finding  # a SIGKILL is `rank-failed` until Slurm says why, and a silent NaN is for `loss-curve`
    message = f"{finding.message}; it {cause.summary}" if finding.ranks else found.message
    return replace(finding, id=cause.id, message=message, evidence=found.evidence, fix=cause.run_fix)


def _with_accounting(observed: RunRecords, finding: Finding) -> Finding:
    """Adds Slurm's word where no rank could say why it died."""
    file = observed.attempt.accounting if observed.attempt else None
    records = read_jobs(file) if file and stat_regular_file(file) else []
    if not records or finding.id not in ("host-oom", "node-failure", "rank-failed", "job-failed"):
        return finding
    starved = [record for record in records if record["state"] == "OUT_OF_MEMORY"]
    largest = max(starved or records, key=lambda record: record["max_rss_bytes"] or 0)
    shown = [records[0]] if largest is records[0] else [records[0], largest]
    evidence = [*finding.evidence, *(Evidence(str(file), record["line"], describe(record)) for record in shown)]
    cause = signatures().of_state("OUT_OF_MEMORY" if starved else records[0]["state"] or "")
    if cause and cause.id in ("host-oom", "node-failure") and finding.id in ("rank-failed", "job-failed"):
        message = f"{finding.message}: Slurm says that the job {cause.summary}"
        finding = replace(finding, id=cause.id, message=message, fix=cause.run_fix)
    return replace(finding, evidence=evidence)


def _with_full_disk(observed: RunRecords, finding: Finding) -> Finding:
    """On a full disk, the words that would say so cannot be written."""
    silent = finding.id == "job-failed" or (finding.id == "rank-failed" and "exited with code" in finding.message)
    if not silent or finding.status != "fail":
        return finding
    if _began_without_room(observed):
        sign = "the script could create its files, and write nothing into them"
    elif _disk_is_still_full(observed):
        sign = "the disk that holds the run is full"
    else:
        return finding
    fix = "make room on that disk or in your quota, or choose another with --run-dir"
    return replace(finding, id="disk-full", message=f"{finding.message}; {sign}", fix=fix)


def _began_without_room(observed: RunRecords) -> bool:
    """Then the script has made its folders, and the first file that it wrote to is empty."""
    attempt = observed.attempt
    if attempt is None or observed.processes or not is_plain_folder(attempt.requests):
        return False
    scheduler_log = observed.directory.scheduler_log()
    first = stat_regular_file(attempt.batch_file) or (stat_regular_file(scheduler_log) if scheduler_log else None)
    return first is not None and first.st_size == 0


def _disk_is_still_full(observed: RunRecords) -> bool:
    """A disk that is full today says nothing about a run of last month, or one that was copied here."""
    if observed.plan is None or observed.plan.run_dir != str(observed.directory.path):
        return False
    room = shutil.disk_usage(observed.directory.whole.path)
    if room.free or not room.total:
        return False
    logs = map(stat_regular_file, (*observed.job_logs(), *(process.log for process in observed.processes)))
    return any(log and time.time() - log.st_mtime < _RECENT_S for log in logs)


def _hidden_failures(observed: RunRecords, endings: list[Ending]) -> list[Finding]:
    """A script that the command starts may exit 0 whatever Python does. With a mere helper, that may be meant."""
    if observed.plan and not observed.processes:
        fix = "make sure that every node can write the run directory"
        return [Finding("job-failed", "warn", "the script exited 0, but no rank left a record", fix=fix)]
    findings = own_faults(observed, endings) or left_early(observed, endings) or _all_suffered(observed, endings)
    at_work = any(ending.process.interpreters[-1].is_worker for ending in endings if ending.process.interpreters)
    note = "; yet the command exited 0 (a shell script of your own needs `set -eo pipefail` to keep the exit code)"
    return [replace(each, status="fail" if at_work else "warn", message=each.message + note) for each in findings]


def _stopped_by_scheduler(observed: RunRecords) -> list[Finding]:
    status, tails = observed.status, [LogTail(log) for log in observed.job_logs()]
    # The scheduler's own log spans all attempts, so only its last line is about this one.
    lines = [line for tail in tails for line in tail.last(50 if tail.path.name == "batch.log" else 1)]
    known = signatures()
    cause, line = known.in_scheduler(lines) or (None, "")
    by_state = known.of_state(status.reason) or known.of_state(status.state)
    if by_state and by_state is not cause and (cause is None or by_state.id != "cancelled"):
        cause, line = by_state, ""
    if cause is None:
        return []
    evidence = [evidence for tail in tails if line in tail.lines for evidence in tail.evidence([line])]
    if cause.id == "cancelled" and re.search("Dependency|waited for", status.reason):
        message = "the job never started, as the run that it waited for did not complete"
        return [Finding(cause.id, "fail", message, fix="resume that run, and then this one")]
    if status == STOPPED["requeued"]:
        fix = known.cause("preempted").run_fix
        return [Finding(cause.id, "fail", "Slurm requeued the job, which was not run again from its start", fix=fix)]
    if status == STOPPED["signal"]:
        fix = "resume it; a TERM from `timeout` or the like counts too, once the program asks should_stop()"
        return [Finding(cause.id, "fail", "the ranks stopped at a TERM, and no requeue was left", fix=fix)]
    if cause.id == "node-failure" and (lost := _lost_nodes(observed, lines)):
        ranks = rank_numbers([process for process in observed.processes if process.host in lost])
        message = f"the job lost {', '.join(lost[:4])}" + f" and {len(lost) - 4} more nodes" * (len(lost) > 4)
        return [Finding(cause.id, "fail", message, ranks, evidence[:1], cause.run_fix)]
    return [Finding(cause.id, "fail", f"the job {cause.summary}", evidence=evidence[:1], fix=cause.run_fix)]


def _lost_nodes(observed: RunRecords, lines: list[str]) -> list[str]:
    """Those that srun or accounting names. Else the hosts on which all ranks fell silent, unlike the others."""
    patterns = [pattern for pattern in signatures().cause("node-failure").scheduler if "?P<host>" in pattern]
    named = [match["host"] for pattern in patterns for line in lines if (match := re.search(pattern, line))]
    down = read_bytes(observed.attempt.lost_nodes_file).decode(errors="replace") if observed.attempt else ""
    hosts = {process.host for process in observed.processes}
    silent = hosts - {process.host for process in observed.processes if process.ended}
    only_one = len(hosts) == 1 and observed.plan is not None and observed.plan.nodes == 1
    return sorted({*named} or {*down.split()} or (hosts if only_one else silent if silent != hosts else ()))


def _all_suffered(observed: RunRecords, endings: list[Ending]) -> list[Finding]:
    if not endings:
        return []
    first = min(endings, key=lambda ending: ending.time)
    message = f"{first.process.name} lost a peer or waited for one in vain, and no rank shows a fault of its own"
    evidence = LogTail(first.process.log).evidence(first.lines)
    return [Finding("job-failed", "fail", message, [], evidence, f"read the logs with `{logs_command(observed)}`")]


def _no_rank_says(observed: RunRecords) -> Finding:
    reason = f" ({observed.status.reason})" if observed.status.reason else ""
    tail = next((LogTail(log) for log in observed.job_logs()), None)
    events = observed.attempt.batch_events() if observed.attempt else {}
    failed_at = events.get("failed_line", {}).get("log_bytes")  # what follows is from the user's trap
    said = [line for line in (tail.last_before(failed_at, 200) if tail else []) if not is_routine(line)]
    evidence = tail.evidence(said[-2:]) if tail else []
    fix = f"read the logs with `{logs_command(observed)}`"
    if observed.attempt is None:
        fix = "the compute nodes must be able to write the run directory: use --run-dir on a shared file system"
        return Finding("job-failed", "fail", f"the job left no attempt{reason}", [], evidence, fix)
    if observed.processes:
        return Finding("job-failed", "fail", f"the job failed, and no rank says why{reason}", [], evidence, fix)
    message = "the job failed before any rank started"
    failed = failed_line(observed.attempt.batch_file, observed.attempt.path / "setup.sh", observed.plan)
    evidence += failed
    fix += f"; {MAY_FAIL}" * bool(failed)
    if events.get("setup_ended", {}).get("exit_code") == 0 and "failed_line" not in events:
        fix = "remove the `exit`, `exec` or `return` from `setup`, or from a file that it sources"
        return Finding("job-failed", "fail", f"{message}: `setup` left its shell", [], evidence, fix)
    if tail and (match := signatures().in_rank(said[-5:], None)):
        cause, line = match
        return Finding(
            cause.id, "fail", f"{message}: {without_script_path(line)}", [], tail.evidence([line]), cause.run_fix
        )
    launched = "launch" in events
    telling = next(filter(_COMPLAINT.search, said[-20:]), None) or "".join(said[-2:][:1] if launched else said[-1:])
    telling = telling or "".join(f"`{each.text}` failed" for each in failed)
    message += f": {without_script_path(telling)}" if telling else reason
    key = "`container` and its mounts" if observed.plan and observed.plan.container else "the launcher's options"
    return Finding("job-failed", "fail", message, [], evidence, f"correct {key if launched else '`setup`'}, or {fix}")
