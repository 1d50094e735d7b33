"""What a rule reports."""

from dataclasses import dataclass

from hpckit.model.finding import FindingStatus
from hpckit.scripts.shell.command import Command


@dataclass(frozen=True)
class Problem:
    rule: str
    line: int
    message: str
    fix: str
    status: FindingStatus = "fail"
    command: Command | None = None  # which may stand on another line than the text at fault
