"""Turns text into shell words and #SBATCH lines that mean exactly that text."""

import os
import re
import shlex
from collections.abc import Sequence

_KEYWORD = re.compile("case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while")
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r", "'": r"\'", "\\": r"\\"}
_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(?::?[-+](?:[\w/.:,=@%+ -]|\$[A-Za-z_])*)?\})", re.ASCII)


def quote(text: str) -> str:
    """One word, on one line: sbatch refuses a script with a carriage return. No `{{` is left to be filled in."""
    if not text.isprintable():
        return "$'" + "".join(map(_escape, text)).replace("{{", r"{\x7b") + "'"
    return re.sub(r"(?<=\{)(?=\{)", "''", shlex.quote(text))


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    return character if character.isprintable() else "".join(rf"\x{byte:02x}" for byte in os.fsencode(character))


def is_plain(text: str) -> bool:
    """Whether bash reads `text` as itself, even as the first word of a command."""
    return quote(text) == text and "=" not in text and not _KEYWORD.fullmatch(text)


def join_words(words: Sequence[str]) -> str:
    first = quote(words[0])
    if first == words[0] and not is_plain(first):
        first = f"'{first}'"
    return " ".join([first, *map(quote, words[1:])])


def quote_with_variables(text: str) -> str:
    """One word in which `$NAME`, `${NAME}` and `${NAME:-default}` expand, and nothing else does."""
    parts = _VARIABLE.split(text)
    if len(parts) == 1:
        return quote(text)
    if text.isprintable():
        escaped = (part if index % 2 else re.sub(r'([$`"\\])', r"\\\1", part) for index, part in enumerate(parts))
        return '"' + "".join(escaped) + '"'
    return "".join(f'"{part}"' if index % 2 else quote(part) for index, part in enumerate(parts) if part)


def directive(option: str, value: str) -> str:
    """An option on an #SBATCH line, where sbatch has quoting rules of its own: `#` ends even a word."""
    if value == "true" and option != "job-name":
        return f"--{option}"
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return f"--{option}={value}"
    return f'--{option}="' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def flag(option: str, value: str) -> str:
    return f"--{option}" if value == "true" else f"--{option}={quote(value)}"


def heredoc_end(text: str, marker: str) -> str:
    while marker in text:
        marker += "_"
    return marker
