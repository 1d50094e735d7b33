"""Loads the causes of failure and their patterns, and matches them against log lines.

Matching uses Arrow's RE2, whose time is linear in the text. Python's `re` only extracts a line's groups.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.model.documents import Document, read_document, read_limited
from hpckit.model.errors import HpckitError, suggest, warn
from hpckit.model.limits import MAX_DOCUMENT_BYTES
from hpckit.model.schema import Line, Lines, Section, Texts, validate
from hpckit.model.search_path import named_files
from hpckit.model.text import decode

Strength = Literal["scheduler", "fatal", "patterns", "likely", "hints"]
Match = str | tuple[str, Strength]  # the name of a mark, or a cause's id and a strength
Indices = NDArray[np.intp]
STRONGEST_FIRST: tuple[Strength, ...] = ("scheduler", "fatal", "patterns", "likely", "hints")
_AFTER_LABEL = r"(?:^|[\]:)] *)"
# All patterns in one expression would exceed RE2's memory limit for its automaton, and run a hundred times slower.
_CAUSE_GROUPS, _MARK_GROUPS = 4, 2
_NEVER_PROGRESS = ("exception", "error", "exit", "lost_peer", "stopped", "start")


class CauseFileError(HpckitError):
    """A file in a `causes/` directory is invalid."""


class Cause(Section):
    """One cause of failure. docs/causes.md describes the keys."""

    id: Line
    summary: Line
    fix: Line
    fix_in_run: Line = ""
    blames: Literal["rank", "job"] = "rank"
    order: Literal["first", "symptom", "last"] = "first"
    at_start: bool = False
    explains: Lines = []
    states: Lines = []
    exit_codes: list[int] = []
    likely_exit_codes: list[int] = []
    scheduler: Texts = []
    fatal: Texts = []
    patterns: Texts = []
    likely: Texts = []
    hints: Texts = []


class _CauseFile(Section):
    causes: list[Cause]


class _Index(Section):
    causes: list[str]
    marks: dict[str, list[str]]


class Signatures:
    """The causes, in order of precedence, and the marks: patterns for lines that matter but name no cause."""

    def __init__(self, causes: list[Cause], marks: dict[str, list[str]]) -> None:
        self.causes, self.marks = causes, marks
        self.by_id = {cause.id: cause for cause in causes}

    def of_state(self, state: str) -> Cause | None:
        """Return the cause that one of Slurm's job states, such as `CANCELLED by 0`, stands for."""
        word = re.split(r"[^A-Z_]", state.upper())[0][:9]  # sacct cuts a state to the width of its column
        return next((cause for cause in self.causes if word in (each[:9] for each in cause.states)), None)

    def match(self, lines: pa.Array) -> dict[Match, Indices]:
        """Return the indices of the lines that match each mark, and each cause from the strongest match down."""
        marks, causes = self._expressions
        by_cause = _match_each(lines, causes, _CAUSE_GROUPS)
        matches = _match_each(lines, marks, _MARK_GROUPS) | by_cause
        errors = [*by_cause.values(), *(matches[mark] for mark in _NEVER_PROGRESS if mark in matches)]
        harmless = matches.pop("harmless", np.empty(0, np.intp))
        matches = {match: np.setdiff1d(found, harmless, assume_unique=True) for match, found in matches.items()}
        progress = matching(lines, _any_of(self.marks["progress"]))
        return matches | {"progress": progress[~np.isin(progress, np.concatenate([harmless, *errors]))]}

    @functools.cached_property
    def _expressions(self) -> tuple[dict[Match, str], dict[Match, str]]:
        marks: dict[Match, str] = {name: _any_of(each) for name, each in self.marks.items() if name != "progress"}
        causes: dict[Match, str] = {
            (cause.id, strength): _any_of(getattr(cause, strength))
            for strength in STRONGEST_FIRST
            for cause in self.causes
            if getattr(cause, strength)
        }
        return marks, causes


@functools.cache
def built_in() -> Signatures:
    """Load the causes and marks that come with hpckit."""
    index = validate(_Index, read_document(Path(__file__).with_suffix(".yaml")))
    files = [Path(__file__).with_name("causes") / f"{name}.yaml" for name in index.causes]
    causes = [cause for file in files for cause in validate(_CauseFile, read_document(file)).causes]
    return Signatures(causes, index.marks)


def signatures() -> Signatures:
    """Load the causes in the search path's `causes/` directories, followed by the built-in ones."""
    try:
        files = named_files("causes").values()
        return _with_files(tuple((path, read_limited(path, MAX_DOCUMENT_BYTES)) for path in files))
    except HpckitError as error:
        raise CauseFileError(str(error)) from None


@functools.lru_cache(1)
def _with_files(files: tuple[tuple[Path, bytes], ...]) -> Signatures:
    """Add cause files to the built-in causes."""
    documents = []
    for path, content in files:
        if "causes" in decode(content):
            documents.append(read_document(path))
        else:  # a project may use a directory of this name for something else
            warn(f"skipping {path}: hpckit reads causes of failure from that directory, and it has no `causes` key.")
    added = [
        (document, index, cause)
        for document in documents
        for index, cause in enumerate(validate(_CauseFile, document).causes)
    ]
    causes = [cause for _, _, cause in added] + built_in().causes
    for document, index, cause in added:
        _check_cause(document, index, cause, [each.id for each in causes])
    return Signatures(causes, built_in().marks)


def _check_cause(document: Document, index: int, cause: Cause, ids: list[str]) -> None:
    if ids.count(cause.id) > 1:
        problem = f"there is already a cause '{cause.id}'. Choose another id; `explains` puts yours before that one."
        raise document.error(("causes", index, "id"), problem)
    for other in cause.explains:
        if other not in ids:
            raise document.error(("causes", index, "explains"), f"there is no cause '{other}'. {suggest(other, ids)}")
    for strength in STRONGEST_FIRST:
        for position, pattern in enumerate(getattr(cause, strength)):
            key = ("causes", index, strength, position)
            try:
                _compiled(pattern)
                matches_all = len(matching(pa.array([""]), _any_of([pattern]))) > 0
            except (re.error, pa.ArrowInvalid) as error:
                problem = f"invalid pattern ({getattr(error, 'msg', error)}). It must suit both Python's re and RE2."
                raise document.error(key, problem) from None
            if matches_all:
                raise document.error(key, "this pattern matches an empty line. Make it more specific.")


def matching(lines: pa.Array, expression: str) -> Indices:
    """Return the indices of the lines that match an RE2 expression."""
    return np.flatnonzero(pc.match_substring_regex(lines, expression).to_numpy(zero_copy_only=False))


def named_groups(patterns: Sequence[str], line: str) -> dict[str, str]:
    """Return the named groups of the first pattern that matches. Those for numbers are dropped unless they hold one."""
    for pattern in patterns:
        if match := _compiled(pattern).search(line):
            groups = {name: text for name, text in match.groupdict().items() if text}
            return {name: text for name, text in groups.items() if text.isdecimal() or not name.endswith("rank")}
    return {}


def _match_each(lines: pa.Array, expressions: dict[Match, str], groups: int) -> dict[Match, Indices]:
    """Few lines match anything, so each group of expressions filters them before its members are told apart."""
    found: dict[Match, Indices] = {}
    for group in (list(expressions)[start::groups] for start in range(groups)):
        candidates = matching(lines, "|".join(expressions[match] for match in group))
        if len(candidates):
            texts = lines.take(candidates)
            found |= {match: candidates[matching(texts, expressions[match])] for match in group}
    return {match: found[match] for match in expressions if len(found.get(match, ()))}


def _any_of(patterns: Sequence[str]) -> str:
    return "|".join(re.sub(r"\(\?P<\w+>", "(?:", _expanded(pattern)) for pattern in patterns)


def _expanded(pattern: str) -> str:
    """Limit a leading `(?i)` to this pattern, and let `^` match after a rank's label too."""
    flags = "i" if pattern.startswith("(?i)") else ""
    body = re.sub(r"(?:^|(?<=[|(]))(?<!\\[|(])\^", lambda _: _AFTER_LABEL, pattern.removeprefix("(?i)"))
    return f"(?{flags}:{body})"


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(_expanded(pattern), re.ASCII)
