"""Log excerpts that show a finding's evidence with the lines around it."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Evidence, Finding
from hpckit.model.secrets import hide_secrets
from hpckit.readers import log_file as logfiles
from hpckit.readers.log_file import LogTail, as_displayed

_LINES_BEFORE, _LINES_AFTER = 8, 4
_MAX_ITEMS = 8
_MAX_QUOTED_LINES = 40
_TAIL_LINES = 12
_MAX_LINE_LENGTH = 500
_DATA_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")


@dataclass(frozen=True)
class Line:
    number: int | None
    text: str
    cited: bool = False


@dataclass(frozen=True)
class Excerpt:
    title: str
    lines: list[Line]


def excerpts_of(finding: Finding, directory: Path, secrets: Collection[str]) -> list[Excerpt]:
    """Make an excerpt for each cited file, named relative to `directory`. The probe's records share an untitled one."""
    by_file: dict[str, list[Evidence]] = {}
    for item in finding.evidence[:_MAX_ITEMS]:
        by_file.setdefault("" if item.file.endswith(".jsonl") else item.file, []).append(item)
    excerpts = []
    for file, items in by_file.items():
        title = os.path.abspath(file).removeprefix(f"{directory}{os.sep}") if file else ""
        excerpts.append(Excerpt(title, _lines(Path(file), items, secrets)))
    return excerpts


def tail_excerpt(log: Path, directory: Path, secrets: Collection[str]) -> Excerpt | None:
    """Make an excerpt of a log's last lines, unless it is empty."""
    text = hide_secrets("\n".join(LogTail(log).last(_TAIL_LINES)), secrets)
    lines = [Line(None, line[:_MAX_LINE_LENGTH]) for line in text.split("\n")]
    return Excerpt(f"the end of {os.path.relpath(log, directory)}", lines) if text else None


def _lines(path: Path, items: list[Evidence], secrets: Collection[str]) -> list[Line]:
    cited = {item.line for item in items if item.line and not item.file.endswith(_DATA_SUFFIXES)}
    found = _read_lines(
        path, {near for line in cited for near in range(max(line - _LINES_BEFORE, 1), line + _LINES_AFTER + 1)}
    )
    # Hide secrets in all lines at once, as a private key spans many, and before any line is cut.
    found = dict(zip(found, hide_secrets("\n".join(found.values()), secrets).split("\n"), strict=False))
    lines: list[Line] = []
    for number, text in found.items():
        if lines and number - 1 not in found:
            lines.append(Line(None, "…"))
        lines.append(Line(number, text[:_MAX_LINE_LENGTH], number in cited))
    for item in items:  # a quote may be beyond the cut, or no longer in the file
        quoted = item.text.split("\n")
        if quoted[0][:80].strip() not in found.get(item.line or 0, "")[:_MAX_LINE_LENGTH]:
            lines += [Line(None, text[:_MAX_LINE_LENGTH]) for text in quoted[:_MAX_QUOTED_LINES]]
    return lines


def _read_lines(path: Path, wanted: set[int]) -> dict[int, str]:
    found: dict[int, str] = {}
    first = 1  # the number of the line with which a block begins
    with contextlib.suppress(HpckitError):  # the file is gone
        for block in logfiles.blocks(path) if wanted else ():
            following = first + block.count(b"\n")
            if inside := sorted(number for number in wanted if first <= number <= following):
                lines = block.removesuffix(b"\n").split(b"\n")
                for number in (number for number in inside if number - first < len(lines)):
                    found[number] = as_displayed(lines[number - first].decode(errors="replace"))
            first = following
            if first > max(wanted):
                break
    return found
