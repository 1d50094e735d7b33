"""Runs a job's `notify`."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from typing import Any

from hpckit.model.units import wait_s
from hpckit.store.attempt import Attempt
from hpckit.store.files import stat_regular_file

_TIME_LIMIT_S = 30


def notify(attempt: Attempt, event: str, report: dict[str, Any]) -> None:
    """Give the report to the attempt's `notify`, if it has one. A failure is only logged.

    This executes a file of the run, so only the run's own job, and the process that submitted it, may call it.
    """
    if not stat_regular_file(attempt.notify_script):
        return
    limit_s = wait_s("HPCKIT_NOTIFY_S", _TIME_LIMIT_S)
    with tempfile.TemporaryFile("w+", dir=attempt.path) as text, attempt.guard_log.open("a") as log:
        print(json.dumps({"event": event, **report}), file=text)
        text.seek(0)
        command = ["bash", str(attempt.notify_script)]
        with subprocess.Popen(command, stdin=text, stdout=log, stderr=log, start_new_session=True) as process:
            try:
                problem = f"exited with code {process.returncode}" if process.wait(limit_s) else ""
            except subprocess.TimeoutExpired:
                problem = f"was ended after {limit_s:g} s"
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if problem:
            print(f"hpckit: `notify` {problem}, for the event {event}", file=log)
    attempt.add_guard_event("notified", of=event, exit_code=process.returncode)
