"""A finding's evidence among the lines around it."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Evidence, Finding
from hpckit.model.secrets import hide_secrets
from hpckit.readers import log_file as logfiles
from hpckit.readers.log_lines import as_displayed

_BEFORE, _AFTER = 8, 4
_MAX_ITEMS = 8
_LONGEST_LINE = 500
_NOT_FOR_PEOPLE = (".jsonl", ".json", ".csv", ".tsv")


@dataclass(frozen=True)
class Line:
    number: int | None
    text: str
    cited: bool = False


@dataclass(frozen=True)
class Excerpt:
    place: str
    lines: list[Line]


def excerpts_of(finding: Finding, folder: Path, secrets: Collection[str]) -> list[Excerpt]:
    """One for each file, named from `folder`; the probe's records, which are not for people, share one."""
    by_file: dict[str, list[Evidence]] = {}
    for item in finding.evidence[:_MAX_ITEMS]:
        by_file.setdefault("" if item.file.endswith(".jsonl") else item.file, []).append(item)
    return [
        Excerpt(
            os.path.abspath(file).removeprefix(f"{folder}{os.sep}") if file else "", _lines(Path(file), items, secrets)
        )
        for file, items in by_file.items()
    ]


def _lines(path: Path, items: list[Evidence], secrets: Collection[str]) -> list[Line]:
    cited = {item.line for item in items if item.line and not item.file.endswith(_NOT_FOR_PEOPLE)}
    found = _read(path, {near for line in cited for near in range(max(line - _BEFORE, 1), line + _AFTER + 1)})
    # Together, since a private key has many lines, and before any is cut short.
    found = dict(zip(found, hide_secrets("\n".join(found.values()), secrets).split("\n"), strict=False))
    lines: list[Line] = []
    for number, text in found.items():
        lines += [Line(None, "…")] * (bool(lines) and number - 1 not in found)
        lines.append(Line(number, text[:_LONGEST_LINE], number in cited))
    # What is quoted may be only a part of its line, or no longer in the file.
    apart = [
        item
        for item in items
        if item.text.split("\n")[0][:80].strip() not in found.get(item.line or 0, "")[:_LONGEST_LINE]
    ]
    return lines + [Line(None, text[:_LONGEST_LINE]) for item in apart for text in item.text.split("\n")[:40]]


def _read(path: Path, wanted: set[int]) -> dict[int, str]:
    found: dict[int, str] = {}
    first = 1  # the number of the line with which a block begins
    with contextlib.suppress(HpckitError):  # the file is gone
        for block in logfiles.blocks(path) if wanted else ():
            following = first + block.count(b"\n")
            if inside := sorted(number for number in wanted if first <= number <= following):
                lines = block.removesuffix(b"\n").split(b"\n")
                for number in (number for number in inside if number - first < len(lines)):
                    found[number] = as_displayed(lines[number - first].decode(errors="replace"))
            if (first := following) > max(wanted):
                break
    return found
