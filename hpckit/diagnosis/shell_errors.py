"""Finds the line at which the batch script, `setup` or `command` failed, and the error that it printed."""

import re
from pathlib import Path

from hpckit.model.finding import Evidence
from hpckit.model.plan import PLACEHOLDER, Plan
from hpckit.model.text import decode
from hpckit.readers.log_file import LogTail, clean_line
from hpckit.records.run_records import RunRecords
from hpckit.store.files import read_bytes
from hpckit.store.records import read_events

_SHELL_NOISE = r"^\++ |: hpckit_ok\[|^Terminated$|: line \d+: +\d+ [A-Z]"  # `set -x`, our helpers, bash on a signal
_ROUTINE = re.compile(
    rf"{_SHELL_NOISE}|srun: (launch/|Terminating|error: \S+: tasks? )|\*\*\* STEP |^logs are in "
    r"|lacks support for cpu binding|^(WARNING|INFO): |^hpckit: exit code "
)
_SCRIPT_ERROR = re.compile(
    r"^FATAL:|module\(s\) are unknown|Unable to locate a modulefile|Lmod has detected|^srun: (error|fatal)"
)
_SCRIPT_PATH = re.compile(r"^.*?(?:command\.sh|setup\.sh|slurm_script|job\.sbatch|torchrun): line \d+: ")
_REWRITTEN = re.compile("hpckit_|; (:|set -e)")  # what strict mode adds to the user's lines
_SEARCHED_LINES = 20


def script_error(records: RunRecords) -> tuple[str, list[Evidence]]:
    """Return the error with which the batch script stopped, or "" if it printed none, and the evidence."""
    logs, attempt = records.job_logs(), records.attempt
    if not logs:
        return "", []
    events = attempt.batch_events() if attempt else {}
    tail = LogTail(logs[0])
    failed_at = events.get("failed_line", {}).get("log_bytes")  # what follows is from the user's trap
    lines = [line for line in tail.last_before(failed_at, 200) if not _ROUTINE.search(line)]
    failed = failed_line(attempt.batch_file, attempt.path / "setup.sh", records.plan) if attempt else []
    evidence = tail.evidence(lines[-2:]) + failed
    if errors := [line for line in lines[-_SEARCHED_LINES:] if _SCRIPT_ERROR.search(line)]:
        return without_script_path(errors[0]), evidence
    if lines:
        # A launcher follows its error with a line of advice.
        return without_script_path(lines[-2:][0] if "launch" in events else lines[-1]), evidence
    return (f"`{failed[0].text}` failed" if failed else ""), evidence


def last_output(log: Path) -> list[Evidence]:
    """Return the last line that the program wrote to a rank's log, if there is one."""
    tail = LogTail(log)
    lines = [line for line in tail.last(200) if not re.search(_SHELL_NOISE, line)]
    return tail.evidence(lines[-1:])


def failed_line(record: Path, script: Path, plan: Plan | None) -> list[Evidence]:
    """Return the line of `setup` or `command` at which its shell stopped, as the user wrote it."""
    number = read_events(record).get("failed_line", {}).get("line", 0)
    lines = decode(read_bytes(script)).split("\n")
    if not 0 < number <= len(lines):
        return []
    line = lines[number - 1]
    if plan and _REWRITTEN.search(line):
        written = "\n".join([plan.command, *plan.setup, *plan.site_setup, *plan.before_modules]).split("\n")
        originals = [each for each in written if _is_subsequence(PLACEHOLDER.sub("", each), line)]
        line = plan.fill(max(originals, key=len, default="")) or line
    return [Evidence(str(script), number, clean_line(line).strip())]


def without_script_path(line: str) -> str:
    """Remove bash's `/path/command.sh: line 3: ` from an error in a script that hpckit generated."""
    return _SCRIPT_PATH.sub("", line)


def _is_subsequence(short: str, long: str) -> bool:
    characters = iter(long)
    return all(character in characters for character in short)
