"""Finds where quotes and substitutions end."""

import re

_CLOSERS = {"(": ")", "{": "}", "[": "]", '"': '"', "`": "`", "'": "'"}
_OPENING = re.compile(r"""\\.|(?<!\S)#[^\n]*|\$[({]|["']|(?<!\S)\[\[? [^\n;]{0,500}? \]""", re.DOTALL)
_MAX_SCANNED = 2_000_000  # each bracket that is never closed is followed to the end of the script


def closing(text: str, start: int) -> int:
    """The position after the bracket or quote that closes the one at `start`; past the end if none does."""
    opened, position = [text[start]], start + 1
    while opened and position < len(text):
        character, inside = text[position], opened[-1]
        if character == _CLOSERS[inside]:
            opened.pop()
        elif character == "\\" and inside != "'":
            position += 1
        elif inside not in "'`":
            after_dollar = character in "({" and text[position - 1] == "$"
            if after_dollar or character == "`" or (inside != '"' and character in ("'", '"', inside)):
                opened.append(character)
        position += 1
    return position + bool(opened)


def without_substitutions(source: bytes) -> bytes:
    """The same length and lines, with plain letters for each `$(...)`, `${...}` and `[ ... ]` on one line."""
    text, position, quoted = source.decode("latin-1"), 0, False
    result, budget = bytearray(source), _MAX_SCANNED
    while budget > 0 and (match := _OPENING.search(text, position)):
        start, position = match.start(), match.end()
        if match[0] == '"':
            quoted = not quoted
        elif match[0][0] == "#" and quoted:
            position = start + 1
        elif match[0][0] == "[":
            if quoted or match[0].count('"') % 2:
                position = start + 1
            else:
                inside = text.index(" ", start) + 1
                result[inside : position - 2] = b"x" * (position - 2 - inside)
        elif match[0] == "'" and not quoted:
            position = closing(text, start)
        elif match[0][0] == "$":
            end = closing(text, start + 1)
            budget -= end - start
            if end <= len(text) and "\n" not in text[start:end]:
                result[start:end], position = b"x" * (end - start), end
    return bytes(result)
