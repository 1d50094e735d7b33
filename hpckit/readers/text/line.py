"""Parses one line of a text log. It imports neither numpy nor Arrow, so that `hpckit status` starts quickly."""

import re
from dataclasses import dataclass, field, replace

from hpckit.model.text import ESCAPE_SEQUENCE_BYTES
from hpckit.readers import world_size
from hpckit.readers.rank_labels import label_spans
from hpckit.readers.reports import Report, Value
from hpckit.readers.text import generic
from hpckit.readers.text.formats import Format, expand

MAX_PARSED_CHARACTERS = 4000
_MAX_TIMESTAMP_START = 60
_TIMESTAMP = re.compile(r"(?<!\d)20\d\d[-/]\d\d[-/]\d\d[ T_-]\d\d:\d\d:\d\d(?:[.,]\d+)?")
_GENERIC_PREFILTER = re.compile(generic.PREFILTER)
_CURSOR_BACK = re.compile(rb"\x08+|\x1b\[\d*[AG]")


@dataclass(frozen=True)
class ParsedLine:
    """What a line contains. Positions count characters from its start."""

    reports: list[Report] = field(default_factory=list)
    label: dict[str, Value] = field(default_factory=dict)
    timestamp: Value | None = None
    starts_section: str | None = None  # the format whose `after` it matches
    states_world_size: bool = False


def as_shown(block: bytes) -> bytes:
    """Normalise text: remove escape sequences, and put a carriage return wherever the cursor moves back."""
    if b"\x08" in block or b"\x1b" in block:
        block = ESCAPE_SEQUENCE_BYTES.sub(b"", _CURSOR_BACK.sub(b"\r", block))
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    # A no-break space, and a full-width colon.
    return block if block.isascii() else block.replace("\xa0".encode(), b" ").replace("\uff1a".encode(), b":")


def read_meaning(
    line: str, formats: dict[str, Format], task_labels: bool, section: str | None, label_only: bool = False
) -> ParsedLine:
    """Parse a line. `task_labels` is the result of `has_task_labels`; `section` the format whose `after` came last."""
    spans, start = label_spans(line, task_labels)
    label = {f"_{name}": Value(*span) for name, span in spans.items()}
    if label_only:
        return ParsedLine(label=label)
    text = undated = line[start : start + MAX_PARSED_CHARACTERS]
    starts_section = next((name for name, each in formats.items() if each.starts_section(text)), None)
    timestamp = None
    match = _TIMESTAMP.search(text, 0, _MAX_TIMESTAMP_START + 40)
    if match and match.start() < _MAX_TIMESTAMP_START:
        undated = text[: match.start()] + "|".rjust(len(match[0])) + text[match.end() :]
        timestamp = Value(start + match.start(), start + match.end())
    reports = _shift(_parse_around_bar(text, undated, formats, starts_section or section), start)
    return ParsedLine(reports, label, timestamp, starts_section, world_size.read_claim(text) is not None)


def prefilter_pattern(formats: dict[str, Format]) -> str:
    """Build a pattern that matches every line worth parsing. With a user's format, it may be invalid for RE2."""
    patterns = [pattern for each in formats.values() for pattern in (each.after, *(rule.match for rule in each.lines))]
    loose = [expand(pattern.removeprefix("^"), exact=False) for pattern in patterns if pattern]
    loose = [re.sub(r"\{[01],\d\d+\}", "*", pattern) for pattern in loose]  # RE2 unrolls counted repeats
    return "|".join(f"(?:{pattern})" for pattern in (generic.PREFILTER, world_size.PREFILTER, *loose))


def _parse_around_bar(text: str, undated: str, formats: dict[str, Format], section: str | None) -> list[Report]:
    """Parse a progress bar separately from a report that was printed directly after it."""
    if end := generic.end_of_bar(text):
        after = _parse(text[end:], undated[end:], formats, section)
        if after and not after[0].kind.heading:
            return _parse(text[:end], undated[:end], formats, section) + _shift(after, end)
    return _parse(text, undated, formats, section)


def _parse(text: str, undated: str, formats: dict[str, Format], section: str | None) -> list[Report]:
    for name, each in formats.items():
        if (each.after is None or name == section) and (reports := each.read(name, text, undated)) is not None:
            return reports
    return generic.read_line(undated) if _GENERIC_PREFILTER.search(undated) else []


def _shift(reports: list[Report], offset: int) -> list[Report]:
    def shifted(value: Value) -> Value:
        return replace(value, start=value.start + offset, end=value.end + offset)

    return [Report(each.kind, {name: shifted(value) for name, value in each.values.items()}) for each in reports]
