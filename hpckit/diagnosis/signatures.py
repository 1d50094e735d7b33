"""The failure signatures of signatures.yaml and causes/, for hpckit's own runs and for anyone's logs."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hpckit.model.documents import read_document
from hpckit.model.schema import Section, validate

Strength = Literal["scheduler", "fatal", "patterns", "likely", "hints"]
STRONGEST_FIRST: tuple[Strength, ...] = ("scheduler", "fatal", "patterns", "likely", "hints")
_AFTER_LABEL = r"(?:^|[\]:)] *)"


class Cause(Section):
    """docs/causes.md describes the keys."""

    id: str
    summary: str
    fix: str
    fix_in_run: str = ""
    blames: Literal["rank", "job"] = "rank"
    order: Literal["first", "symptom", "last"] = "first"
    at_start: bool = False
    explains: list[str] = []
    states: list[str] = []
    exit_codes: list[int] = []
    scheduler: list[str] = []
    fatal: list[str] = []
    patterns: list[str] = []
    likely: list[str] = []
    hints: list[str] = []

    @property
    def run_fix(self) -> str:
        """The fix in the terms of a job file."""
        return self.fix_in_run or self.fix


class _CauseFile(Section):
    causes: list[Cause]


class _Index(Section):
    causes: list[str]
    marks: dict[str, list[str]]


class Signatures:
    def __init__(self, causes: list[Cause], marks: dict[str, list[str]]) -> None:
        self.causes = causes
        self.marks = marks

    def cause(self, name: str) -> Cause:
        return next(cause for cause in self.causes if cause.id == name)

    def of_state(self, state: str) -> Cause | None:
        """The cause that one of Slurm's job states, such as `CANCELLED by 0`, stands for."""
        word = re.split(r"[^A-Z_]", state.upper())[0][:9]  # sacct cuts a state to the width of its column
        return next((cause for cause in self.causes if word in (each[:9] for each in cause.states)), None)

    def in_rank(self, lines: Sequence[str], exit_code: int | None) -> tuple[Cause, str] | None:
        """The cause of a process's own that these last words show, and the line that shows it if one does."""
        lines = [line for line in lines if not last_match(self.marks["harmless"], [line])]
        for cause in self.causes:
            line = last_match(cause.fatal + cause.patterns, lines)
            if cause.order != "symptom" and (line or exit_code in cause.exit_codes):
                return cause, line
        return None

    def symptom(self, lines: Sequence[str]) -> tuple[Cause, str] | None:
        """What is to blame if no rank has a fault of its own."""
        symptoms = (cause for cause in self.causes if cause.order == "symptom")
        return next(
            ((each, line) for each in symptoms if (line := last_match(each.fatal + each.patterns, lines))), None
        )

    def in_scheduler(self, lines: Sequence[str]) -> tuple[Cause, str] | None:
        return next(((cause, line) for cause in self.causes if (line := last_match(cause.scheduler, lines))), None)

    def consequence(self, lines: Sequence[str]) -> str:
        """The line that shows a rank to have suffered from another, or nothing."""
        if symptom := self.symptom(lines):
            return symptom[1]
        line = last_match([*self.marks["lost_peer"], *self.marks["stopped"], *self.marks["relayed"]], lines)
        return "" if line and self.in_rank([line], None) else line

    def timeout(self, lines: Sequence[str]) -> str:
        """The line in which a rank says that it waited in a collective in vain, or nothing."""
        cause = self.cause("collective-timeout")
        return last_match(cause.fatal + cause.patterns, lines)


@functools.cache
def signatures() -> Signatures:
    index = validate(_Index, read_document(Path(__file__).with_suffix(".yaml")))
    files = (Path(__file__).with_name("causes") / f"{name}.yaml" for name in index.causes)
    causes = [cause for file in files for cause in validate(_CauseFile, read_document(file)).causes]
    return Signatures(causes, index.marks)


def last_match(patterns: Sequence[str], lines: Sequence[str]) -> str:
    return next((line for line in reversed(lines) if any(_compiled(each).search(line) for each in patterns)), "")


def fields(patterns: Sequence[str], line: str) -> dict[str, str]:
    """The named groups of the first pattern that matches."""
    match = next(filter(None, (_compiled(each).search(line) for each in patterns)), None)
    return {name: text for name, text in match.groupdict().items() if text} if match else {}


def any_of(patterns: Sequence[str]) -> str:
    """One expression for RE2, which matches where any of `patterns` does."""
    return "|".join(re.sub(r"\(\?P<\w+>", "(?:", _expanded(pattern)) for pattern in patterns)


def _expanded(pattern: str) -> str:
    flags = "i" if pattern.startswith("(?i)") else ""
    body = re.sub(r"(?:^|(?<=[|(]))(?<!\\[|(])\^", lambda _: _AFTER_LABEL, pattern.removeprefix("(?i)"))
    return f"(?{flags}:{body})"


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(_expanded(pattern), re.ASCII)
