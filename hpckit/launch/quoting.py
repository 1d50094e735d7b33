"""Turns text into shell words that mean exactly that text."""

import os
import re
import shlex
from collections.abc import Sequence

_KEYWORD = re.compile("case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while")
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r", "'": r"\'", "\\": r"\\"}
_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(?::?[-+](?:[\w/.:,=@%+ -]|\$[A-Za-z_])*)?\})", re.ASCII)


def quote(text: str) -> str:
    """Quote text as one word on one line (sbatch refuses a carriage return), with no `{{` left to be filled in."""
    if not text.isprintable():
        return "$'" + "".join(map(_escape, text)).replace("{{", r"{\x7b") + "'"
    return re.sub(r"(?<=\{)(?=\{)", "''", shlex.quote(text))


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    return character if character.isprintable() else "".join(rf"\x{byte:02x}" for byte in os.fsencode(character))


def is_plain(text: str) -> bool:
    """Tell whether bash reads `text` as itself, even as the first word of a command."""
    return quote(text) == text and "=" not in text and not _KEYWORD.fullmatch(text)


def join_words(words: Sequence[str]) -> str:
    first = quote(words[0])
    if first == words[0] and not is_plain(first):
        first = f"'{first}'"
    return " ".join([first, *map(quote, words[1:])])


def quote_with_variables(text: str) -> str:
    """Quote text as one word in which `$NAME`, `${NAME}` and `${NAME:-default}` expand, and nothing else does."""
    parts = _VARIABLE.split(text)
    if len(parts) == 1:
        return quote(text)
    if text.isprintable():
        escaped = (part if index % 2 else re.sub(r'([$`"\\])', r"\\\1", part) for index, part in enumerate(parts))
        return '"' + "".join(escaped) + '"'
    return "".join(f'"{part}"' if index % 2 else quote(part) for index, part in enumerate(parts) if part)


def heredoc_end(text: str, marker: str) -> str:
    """Return a here-document delimiter that does not occur in `text`."""
    while marker in text:
        marker += "_"
    return marker
