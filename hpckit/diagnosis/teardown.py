"""Reports a `teardown` that failed or was cut off, since the job's results may then not be where they should."""

import os

from hpckit.diagnosis.shell_errors import MAY_FAIL, failed_line, last_output, read_the_logs, without_script_path
from hpckit.model.finding import Finding
from hpckit.records.run_records import RunRecords

ID = "teardown-failed"


def failed_only_in_teardown(records: RunRecords) -> bool:
    """Tell whether all ranks completed, and the job then failed by itself."""
    events = records.attempt.batch_events() if records.attempt else {}
    ranks_completed = events.get("teardown", {}).get("exit_code") == 0
    return records.status.state == "failed" and ranks_completed and "teardown_ended" in events


def teardown_findings(records: RunRecords) -> list[Finding]:
    """Return a finding if the `teardown` of a run's latest attempt did not get through."""
    attempt = records.attempt
    if attempt is None or not records.status.ended or records.status.state == "completed":
        return []
    events, script = attempt.batch_events(), attempt.path / "teardown.sh"
    if "launch" not in events or not os.path.lexists(script):
        return []
    ranks_code, code = (events.get(name, {}).get("exit_code") for name in ("teardown", "teardown_ended"))
    line = failed_line(attempt.path / "teardown.jsonl", script, records.plan)
    output = last_output(attempt.teardown_log) if "teardown" in events else []
    if code == 0 or (code is not None and code == ranks_code and not line):  # as after `exit $HPCKIT_EXIT_CODE`
        return []
    if code is None or (ranks_code == 0 and "stopped" in events):
        problem = "was cut off" if "teardown" in events else "did not run, as the job was killed first"
        fix = "see what it left undone; it needs time within the job's limit, and has only seconds after a TERM"
    else:
        error = without_script_path(output[0].text) if output else ""
        problem = f"exited with code {code}" + (f": {error}" if error else "")
        fix = f"correct `teardown`, or {read_the_logs(records, None)}; {MAY_FAIL}"
    message = f"{'the ranks completed, but ' if ranks_code == 0 else ''}`teardown` {problem}"
    return [Finding(ID, "fail", message, evidence=output + line, fix=fix)]
