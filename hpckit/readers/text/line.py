"""What one line of text means. This needs neither numpy nor Arrow, so that a look at a live run stays quick."""

import re
from dataclasses import dataclass, field, replace

from hpckit.readers import world_size as claims
from hpckit.readers.rank_labels import label_spans
from hpckit.readers.text import generic as pairs
from hpckit.readers.text.formats import Format, expand
from hpckit.readers.text.reports import Report, Value

LONGEST_TEXT = 4000
_STAMP = re.compile(r"(?<!\d)20\d\d[-/]\d\d[-/]\d\d[ T_-]\d\d:\d\d:\d\d(?:[.,]\d+)?")
_HINT = re.compile(pairs.HINT)
_NEW_LINE = re.compile(rb"\x08+|\x1b\[\d*[AG]")
_COLOUR = re.compile(rb"\x1b(?:\[[0-?]{0,40}[@-~]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\))")


@dataclass(frozen=True)
class Meaning:
    """Spans count characters from the start of the line."""

    reports: list[Report] = field(default_factory=list)
    label: dict[str, Value] = field(default_factory=dict)
    stamp: Value | None = None
    opens: str | None = None  # the format whose `after` this is
    claims: bool = False


def as_shown(block: bytes) -> bytes:
    """Without colours, and with a carriage return wherever the cursor goes back."""
    if b"\x08" in block or b"\x1b" in block:
        block = _COLOUR.sub(b"", _NEW_LINE.sub(b"\r", block))
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    return block if block.isascii() else block.replace(b"\xc2\xa0", b" ").replace("\uff1a".encode(), b":")


def read_meaning(
    line: str, formats: dict[str, Format], tasks: bool, opened: str | None, hinted: bool = True
) -> Meaning:
    """`opened` is the format whose `after` came last. Without `hinted`, only the label is looked for."""
    spans, start = label_spans(line, tasks)
    label = {f"_{name}": Value(*span) for name, span in spans.items()}
    if not hinted:
        return Meaning(label=label)
    text = line[start : start + LONGEST_TEXT]
    opens = next((name for name, each in formats.items() if each.opening and each.opening.search(text)), None)
    stamp = _STAMP.search(text, 0, 100)
    if stamp and stamp.start() < 60:
        undated = text[: stamp.start()] + "|".rjust(len(stamp[0])) + text[stamp.end() :]
    else:
        stamp, undated = None, text
    reports = _reports(text, undated, formats, opens or opened)
    return Meaning(
        [_shifted(each, start) for each in reports],
        label,
        _moved(Value(*stamp.span()), start) if stamp else None,
        opens,
        claims.read_claim(text) is not None,
    )


def hint_pattern(formats: dict[str, Format]) -> str:
    """Matches every line that means anything, whatever its label. A user's format may put it beyond RE2."""
    patterns = [pattern for each in formats.values() for pattern in (each.after, *(rule.match for rule in each.lines))]
    loose = [expand(pattern.removeprefix("^"), named=False) for pattern in patterns if pattern]
    loose = [re.sub(r"\{[01],\d\d+\}", "*", pattern) for pattern in loose]  # RE2 spells counts out
    return "|".join(f"(?:{pattern})" for pattern in (pairs.HINT, claims.HINT, *loose))


def _reports(text: str, undated: str, formats: dict[str, Format], opened: str | None) -> list[Report]:
    if end := pairs.end_of_bar(text):
        glued = _unglued(text[end:], undated[end:], formats, opened)
        if glued and not glued[0].kind.heading:
            return _unglued(text[:end], undated[:end], formats, opened) + [_shifted(each, end) for each in glued]
    return _unglued(text, undated, formats, opened)


def _unglued(text: str, undated: str, formats: dict[str, Format], opened: str | None) -> list[Report]:
    for name, each in formats.items():
        if (each.after is None or name == opened) and (reports := each.read(name, text, undated)) is not None:
            return reports
    return pairs.read_line(undated) if _HINT.search(undated) else []


def _shifted(report: Report, by: int) -> Report:
    return replace(report, values={name: _moved(value, by) for name, value in report.values.items()})


def _moved(value: Value, by: int) -> Value:
    return replace(value, start=value.start + by, end=value.end + by)
