"""How one process ended: by a fault of its own, or because another let it down."""

import math
import re
import signal
from dataclasses import dataclass, field
from typing import Literal

from hpckit.diagnosis.signatures import signatures
from hpckit.diagnosis.tracebacks import Raised, last_exception_chain
from hpckit.readers.log_lines import LogTail, clean_line
from hpckit.records import events as ev
from hpckit.records.processes import Process

_RECENT_LINES = 15
_BASH_ON_A_SIGNAL = re.compile(r": line \d+: +\d+ [A-Z]")  # says no more than the exit code does
SHELL_NOISE = re.compile(r"^\++ |: hpckit_ok\[")  # the trace of `set -x`, and a helper of ours
_OUT_OF_MEMORY = "most often the kernel ran out of memory: raise `memory`, or use fewer DataLoader workers"


@dataclass(frozen=True)
class Ending:
    """`mixed` is an error of its own that was followed by losing a peer, which either side may have caused."""

    process: Process
    blame: Literal["own", "mixed", "suffered"]
    id: str = ""
    what: str = ""  # follows "rank 3 on node2"
    lines: list[str] = field(default_factory=list)  # from its log, as evidence
    fix: str = ""

    @property
    def time(self) -> float:
        return float((self.process.exception and self.process.exception.time) or self.process.ended or math.inf)

    @property
    def kind(self) -> tuple[str, str]:
        """Equal for ranks that failed alike, whatever pids, ranks and sizes their messages hold."""
        return self.id, self.what if self.id == "rank-failed" else re.sub(r"0x[0-9a-f]+|\d+", "", self.what)


def read_ending(process: Process) -> Ending | None:
    """None for a process that ended well, or was stopped without a complaint."""
    failed = bool(process.exit_code) and not process.terminated
    if not failed and not process.exception:
        return _killed_unnoticed(process)
    chain = last_exception_chain(
        [clean_line(line) for line in (process.exception.traceback if process.exception else "").split("\n")]
    )
    if chain:
        return _from_exceptions(process, chain)
    lost = signatures().consequence([(process.last(ev.CollectiveError) or ev.CollectiveError()).error])
    if lost and _signal_name(process.exit_code) != "SIGKILL":  # whatever the program made of that error
        return Ending(process, "suffered", lines=[clean_line(lost)])
    lines = LogTail(process.log).lines if process.owns_log else []
    chain = last_exception_chain(lines) if _signal_name(process.exit_code) is None else []
    # Python itself exits 1. After another code, or many more lines, the program had got over that exception.
    if chain and chain[-1].lines_after <= (_RECENT_LINES if process.exit_code == 1 else 0):
        return _from_exceptions(process, chain)
    lines = [line for line in lines if line not in ("", "Terminated") and not SHELL_NOISE.search(line)]
    return _from_exit(process, [line for line in lines if not _BASH_ON_A_SIGNAL.search(line)])


def _killed_unnoticed(process: Process) -> Ending | None:
    """In `python train.py; echo done`, the only traces of a kill are a missing exit record and a line from bash."""
    vanished = any(each.is_worker and not each.last(ev.Exit) for each in process.interpreters)
    if not vanished or process.exit_code != 0 or process.terminated or not process.owns_log:
        return None
    line = next(filter(_BASH_ON_A_SIGNAL.search, LogTail(process.log).last(200)), None)
    return Ending(process, "own", "rank-failed", "was killed by a signal", [line]) if line else None


def _from_exceptions(process: Process, chain: list[Raised]) -> Ending:
    known = signatures()
    if line := known.consequence(chain[0].message[:3]):
        return Ending(process, "suffered", lines=[line])
    own = [raised for raised in chain if not known.consequence(raised.message[:3])]
    blame: Literal["own", "mixed"] = "own" if own[-1] is chain[-1] else "mixed"
    for error in reversed(own):
        if match := known.in_rank(error.message, None):
            what, lines = f"{match[0].summary}: {error.summary}", [error.frame, error.headline, match[1]]
            return Ending(process, blame, match[0].id, what, list(dict.fromkeys(lines)), match[0].run_fix)
    return Ending(process, blame, "python-exception", f"raised {own[-1].summary}", [own[-1].frame, own[-1].headline])


def _from_exit(process: Process, recent: list[str]) -> Ending:
    known, code = signatures(), process.exit_code
    if process.aborted and not known.in_rank(recent[-_RECENT_LINES:], None):
        return Ending(process, "own", "rank-failed", f"had MPI abort the job: {process.aborted}", [process.aborted])
    if match := known.in_rank(recent[-(_RECENT_LINES if process.aborted else 5) :], code):
        cause, line = match
        line = line or "".join(recent[-1:])
        detail = "" if _signal_name(code) else without_script_path(line)
        return Ending(process, "own", cause.id, f"{cause.summary}{detail and ': '}{detail}", [line], cause.run_fix)
    name = _signal_name(code)
    # An abort in native code prints its reason, and then a long stack.
    if name != "SIGKILL" and (line := known.consequence(recent[-(80 if name == "SIGABRT" else _RECENT_LINES) :])):
        return Ending(process, "suffered", lines=[line])
    what = f"was killed by {name} (exit code {code})" if name else f"exited with code {code}"
    fix = _OUT_OF_MEMORY if name == "SIGKILL" else ""
    return Ending(process, "own", "rank-failed", what, recent[-1:], fix)


def without_script_path(line: str) -> str:
    return re.sub(r"^.*?(?:command\.sh|setup\.sh|slurm_script|job\.sbatch|torchrun): line \d+: ", "", line)


def _signal_name(exit_code: int | None) -> str | None:
    number = (exit_code or 0) - 128
    return signal.Signals(number).name if 0 < number < 16 else None
