"""Text helpers: decoding, control codes, number ranges and counted nouns."""

import re
from collections.abc import Iterable, Iterator

import webencodings

ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
ESCAPE_SEQUENCE_BYTES = re.compile(ESCAPE_SEQUENCE.pattern.encode())
_CONTROL = re.compile(ESCAPE_SEQUENCE.pattern + r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MAX_RANGES_SHOWN = 6


def decode(data: bytes) -> str:
    """Decode UTF-8, or what a byte-order mark names. Invalid bytes become U+FFFD."""
    return str(webencodings.decode(data, "utf-8")[0])


def decode_stream(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decode a stream as `decode` does. A chunk may end inside a character."""
    yield from webencodings.iter_decode(chunks, "utf-8")[0]


def strip_ansi(text: str) -> str:
    return ESCAPE_SEQUENCE.sub("", text)


def parse_ranges(text: str) -> list[range]:
    """Parse a list of numbers and ranges, such as `0-3,7`. Anything between them is skipped."""
    return [
        range(int(first), int(last or first) + 1) for first, last in re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", text)
    ]


def printable(text: str) -> str:
    """Make one line that is safe to print: each character that a terminal would obey or hide becomes a space."""
    return "".join(each if each.isprintable() else " " for each in strip_ansi(text))


def printable_lines(text: str) -> str:
    """Apply `printable` to each line."""
    return "\n".join(map(printable, text.split("\n")))


def sanitize_log(log: str, colours: bool) -> str:
    """Remove terminal control codes from a log, except tabs, carriage returns and, with `colours`, colours."""
    shown = _CONTROL.sub(lambda code: code[0] if colours and _COLOUR.fullmatch(code[0]) else "", log)
    return shown + "\x1b[0m" if "\x1b" in shown else shown


def name_ranks(ranks: Iterable[int]) -> str:
    """Format ranks as `rank 3` or `ranks 0-2, 7`. A long list is cut short."""
    numbers = sorted(set(ranks))
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    text = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans[:_MAX_RANGES_SHOWN])
    more = f", ... ({len(numbers)} in all)" if len(spans) > _MAX_RANGES_SHOWN else ""
    return f"rank{'s' if len(numbers) != 1 else ''} {text}{more}"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun: `1 rank`, `1,024 ranks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def valid_text(text: str) -> str:
    """Escape lone surrogates, such as the stray bytes of a file name, which a table cannot hold."""
    return text.encode(errors="backslashreplace").decode()
