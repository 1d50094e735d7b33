"""The fingerprints of a job's `inputs`, which runtime/shell/inputs.sh takes as each attempt starts."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from hpckit.model.plan import PLACEHOLDER
from hpckit.model.text import counted, valid_text
from hpckit.model.units import format_bytes
from hpckit.store.files import read_bytes
from hpckit.store.run_directory import RunDirectory

Kind = Literal["file", "directory", "missing", "unknown"]
Relation = Literal["same", "moved", "other", "unknown"]
_LINE = re.compile(
    r"(?m)^(\d{1,6})\t(file|directory|missing|unknown)"
    + r"\t(-|\d{1,20})" * 3
    + r"\t(-|[0-9a-f]{32})" * 3
    + r"\t(.*)\n"
)


@dataclass(frozen=True)
class Input:
    """One of a job's inputs, as it was found. What is not known is None."""

    written: str  # as in the job file
    path: str
    kind: Kind = "unknown"
    files: int | None = None
    size_bytes: int | None = None
    sampled_files: int | None = None  # 0 if every byte was read
    names: str | None = None  # this and the next two are digests
    sizes: str | None = None
    content: str | None = None

    @property
    def placeholders(self) -> set[str]:
        return placeholders_in(self.written)

    @property
    def covers(self) -> str:
        """Say what the fingerprint covers."""
        if not self.sampled_files:
            return "every byte" if self.content else "nothing"
        if self.kind == "file":
            return "the size, both ends, and blocks between them"
        listed = "names and sizes" if self.sizes else "names"
        sampled = "each" if self.sampled_files == self.files else f"{self.sampled_files:,}"
        return f"the {listed} of all files, and parts of {sampled}"

    def describe(self) -> str:
        if self.files is None:
            return "missing" if self.kind == "missing" else "no fingerprint"
        size = [] if self.size_bytes is None else [format_bytes(self.size_bytes)]
        return ", ".join([*([counted(self.files, "file")] if self.kind == "directory" else []), *size])

    def same_data(self, other: "Input") -> bool | None:
        """Compare the parts of the fingerprints that both have. Returns None if one has no fingerprint."""
        if not (self.content and other.content):
            return None
        same_sizes = self.sizes == other.sizes or None in (self.sizes, other.sizes)
        return same_sizes and (self.kind, self.names, self.content) == (other.kind, other.names, other.content)

    def difference(self, earlier: "Input") -> str:
        """Say how other data differs from what an earlier fingerprint saw."""
        if self.describe() != earlier.describe():
            return f"{self.describe()}, and not {earlier.describe()}"
        return f"{self.describe()} as before, but other {'names' if self.names != earlier.names else 'contents'}"

    def to_line(self, number: int) -> str:
        known = (self.files, self.size_bytes, self.sampled_files, self.names, self.sizes, self.content)
        return (
            "\t".join([str(number), self.kind, *("-" if each is None else str(each) for each in known), self.path])
            + "\n"
        )


def placeholders_in(text: str) -> set[str]:
    return {name.strip().removeprefix("params.") for name in PLACEHOLDER.findall(text)}


def parse_inputs(data: bytes, written: Sequence[str]) -> list[tuple[int, Input]]:
    """Parse the lines of inputs.sh, each with its place among the job's `written` inputs. Damaged lines are skipped."""
    found = []
    for number, kind, *fields, path in _LINE.findall(valid_text(os.fsdecode(data))):
        files, size_bytes, sampled = (None if field == "-" else int(field) for field in fields[:3])
        digests = (None if field == "-" else field for field in fields[3:])
        if int(number) < len(written):
            found.append(
                (int(number), Input(written[int(number)], path, cast(Kind, kind), files, size_bytes, sampled, *digests))
            )
    return found


def inputs_by_attempt(directory: RunDirectory) -> dict[int, list[Input]]:
    """Read the inputs of each attempt that came as far as looking at them."""
    written = directory.plan.inputs if directory.plan else []
    attempts = [attempt for attempt in directory.attempts() if os.path.lexists(attempt.inputs_file)] if written else []
    return {attempt.number: _complete(directory, attempt.inputs_file) for attempt in attempts}


def read_inputs(directory: RunDirectory) -> list[Input]:
    """Return each of the job's inputs as the latest attempt found it, or without a fingerprint if none did."""
    return next(reversed(inputs_by_attempt(directory).values()), None) or _complete(directory, None)


def read_expected_inputs(directory: RunDirectory) -> dict[int, Input]:
    """Return the fingerprints of the run that this one repeats, by the places of its own inputs."""
    if (plan := directory.plan) is None:
        return {}
    # A sweep's points share the file. In place of a path, each line has the input with its placeholders filled.
    lines = parse_inputs(read_bytes(directory.whole.expected_inputs_file), plan.inputs)
    return {number: each for number, each in lines if each.path == valid_text(plan.fill(each.written))}


def pair_inputs(a: Sequence[Input], b: Sequence[Input]) -> list[tuple[Input | None, Input | None, Relation]]:
    """Pair the inputs of two runs: by their data, then by how they are written, and the rest in order."""
    left, right = list(a), list(b)
    pairs: list[tuple[Input | None, Input | None, Relation]] = []
    for by_text, by_data in ((True, True), (True, False), (False, True), (False, False)):
        for first in list(left):
            alike = (each for each in right if (each.written == first.written or not by_text))
            if second := next((each for each in alike if first.same_data(each) or not by_data), None):
                left.remove(first)
                right.remove(second)
                pairs.append((first, second, _relation(first, second)))
    # One job lists an input that the other may have read without listing it.
    return [*pairs, *((each, None, "unknown") for each in left), *((None, each, "unknown") for each in right)]


def _relation(a: Input, b: Input) -> Relation:
    if (same := a.same_data(b)) is None:
        return "unknown"
    return ("same" if a.path == b.path else "moved") if same else "other"


def _complete(directory: RunDirectory, file: Path | None) -> list[Input]:
    if directory.plan is None:
        return []
    plan = directory.plan
    found = dict(parse_inputs(read_bytes(file), plan.inputs)) if file else {}
    return [found.get(number) or Input(text, plan.fill(text)) for number, text in enumerate(plan.inputs)]
