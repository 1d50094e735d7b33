"""Adds what the guard did to a run's findings: why it ended the job, and where it was missing."""

from dataclasses import replace

from hpckit.checks.order import after_its_causes
from hpckit.model.finding import NOTE, Evidence, Finding
from hpckit.model.text import counted
from hpckit.records.guard_log import GuardLog
from hpckit.records.run_records import RunRecords
from hpckit.store.files import read_tail

ID, AFTER_ID = "guard", "after"
PYTHON_FIX = "set `guard_python` in the site's profile to a Python that runs on the compute nodes and has hpckit"
_CANCELLED = "cancelled"  # the diagnosis's id for any stop
_EXIT_CODES = {126: "could not be executed", 127: "was not found"}


def with_guard_findings(findings: list[Finding], records: RunRecords) -> list[Finding]:
    """Put the cause of a stop by the guard first, and add notes, which change no verdict."""
    logs, code = list(map(GuardLog, records.attempts)), records.status.code
    if code == "on-fail" and logs and (cause := logs[-1].finding("cancel")):
        findings = _cancelled_for(cause, findings, logs[-1])
    elif code == "after-fail":
        findings = [_held_back(records, logs), *(each for each in findings if each.id != _CANCELLED)]
    elif code == "trial":
        findings = [each for each in findings if each.id != _CANCELLED]
    return [*findings, *filter(None, (_unguarded(logs), _started_unchecked(logs)))]


def _cancelled_for(cause: Finding, findings: list[Finding], log: GuardLog) -> list[Finding]:
    # The last steps may have changed the finding. If they hide it, it still is why the job ended.
    cause = next((each for each in findings if (each.id, each.status) == (cause.id, cause.status)), cause)
    first = after_its_causes(cause, findings)
    how = "" if log.last("cancel")["may_save"] else ", with no time to save, as its weights may be damaged"
    message = f"the job was cancelled for `{cause.id}`, as on_fail asks{how}"
    stop = Finding(_CANCELLED, "fail", message, fix="mend that, and submit it again or resume it")
    return [*first, stop, *(each for each in findings if each not in first and each.id != _CANCELLED)]


def _held_back(records: RunRecords, logs: list[GuardLog]) -> Finding:
    cause = logs[-1].finding("held_back") if logs else None
    fix = "mend that run; or, to use it as it is, submit this job again with that finding's id under `accept`"
    message = f"the job never started: {cause.message if cause else records.status.reason}"
    return replace(cause or Finding("", "fail", ""), id=_CANCELLED, message=message, ranks=[], fix=fix, reason="")


def describe_missing(log: GuardLog, exit_code: int) -> tuple[str, list[Evidence]]:
    """Say what became of the guard's Python, with the last line that it printed."""
    what = _EXIT_CODES.get(exit_code) or ("was killed" if exit_code > 128 else f"exited with code {exit_code}")
    last_line = read_tail(log.attempt.guard_log, 1000).decode(errors="replace").strip().rpartition("\n")[2]
    return f"the guard's Python {what}", [Evidence(str(log.attempt.guard_log), None, last_line)] * bool(last_line)


def _unguarded(logs: list[GuardLog]) -> Finding | None:
    unguarded = [log for log in logs if log.last("missing")]
    if not unguarded:
        return None
    log = unguarded[-1]
    what, evidence = describe_missing(log, log.last("missing")["exit_code"])
    who = "the run" if len(logs) == 1 else f"{len(unguarded)} of its {counted(len(logs), 'attempt')}"
    message = f"{who} went unguarded{' for a time' if log.last('started') else ''}: {what}"
    if log.last("stand_in"):
        message += "; the client that submitted it stood in while it waited"
    fix = "see guard.log in the attempt's directory" if log.last("started") else PYTHON_FIX
    return Finding(ID, "unknown", message, evidence=evidence, fix=fix, reason=NOTE)


def _started_unchecked(logs: list[GuardLog]) -> Finding | None:
    event = next(filter(None, (log.last("after_unchecked") for log in logs)), None)
    if event is None:
        return None
    runs = ", ".join(event.get("runs", [])[:3]) or "the runs that it waited for"
    fix = "run `hpckit check` on that" if event.get("runs") else PYTHON_FIX
    return Finding(AFTER_ID, "unknown", f"the job started without a verdict on {runs}", fix=fix, reason=NOTE)
