"""Expands a word as bash would, and leaves a hole wherever that needs the machine."""

import re
from collections.abc import Iterator

from hpckit.model.bash import closing
from hpckit.scripts.shell.arithmetic import calculate
from hpckit.scripts.shell.scope import Scope, Value
from hpckit.scripts.shell.values import HOLE, guess, has_hole, hole, holes, known, number, read_hole, spell, with_quotes

_SPECIAL = re.compile(r"[$`\\'\"]")
_PLAIN = re.compile(r"[\w./:=,+@%-]+", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_PARAMETER = re.compile(r"([A-Za-z_]\w*|[0-9]+|[@*])(?:\[([^]]*)\])?(?:(:?[-=+?])(.*))?", re.DOTALL | re.ASCII)
_GLOB, _BRACES = re.compile(r"[*?]"), re.compile(r"\{[^{}\s]*(?:,|\.\.)[^{}\s]*\}")
_ALL_HOSTS = re.compile(r"\s*scontrol show hostnames?( +[^\s|]+)?\s*")

Piece = tuple[Value, str]  # and how it came about: typed, quoted or expanded


def expand_words(words: list[str], scope: Scope) -> list[str]:
    fields: list[str] = []
    for word in words:
        fields += [word] if _PLAIN.fullmatch(word) else _split(_pieces(word, scope))
    return fields


def expand_text(word: str, scope: Scope, heredoc: bool = False) -> str:
    """Without splitting, as on the right of an assignment."""
    values = (value for value, _ in _pieces(word, scope, heredoc))
    return with_quotes("".join(value if isinstance(value, str) else " ".join(value) for value in values), True)


def _split(pieces: Iterator[Piece]) -> list[str]:
    fields: list[str | None] = [None]
    for value, origin in pieces:
        if origin == "quoted":
            parts = [value] if isinstance(value, str) else list(value)
        else:
            text = value if isinstance(value, str) else " ".join(value)
            if origin == "typed":
                text = _BRACES.sub(lambda match: hole(match[0], "pattern"), text)
            parts = re.split(r"[ \t\n]+", _GLOB.sub(lambda match: hole(match[0], "pattern"), text))
        for index, part in enumerate(parts):
            if index:
                fields.append(None)
            if part or origin == "quoted":
                fields[-1] = (fields[-1] or "") + with_quotes(part, origin == "quoted")
    return [field for field in fields if field is not None]


def _pieces(word: str, scope: Scope, heredoc: bool = False) -> Iterator[Piece]:
    position, quoted = 0, heredoc
    if not heredoc and (word == "~" or word.startswith("~/")):
        position = 1
        yield _parameter("HOME", scope), "quoted"
    while match := _SPECIAL.search(word, position):
        start, character = match.start(), match[0]
        if start > position:
            yield word[position:start], "quoted" if quoted else "typed"
        position, following = start + 1, word[start + 1 : start + 2]
        if character == "\\":
            position += 1
            escapes = not quoted or following in ("$`\\" if heredoc else '$`\\"')
            if following != "\n":
                yield (following if escapes else character + following), "quoted"
        elif (character == "'" and quoted) or (character == '"' and heredoc):
            yield character, "quoted"
        elif character == '"':
            quoted = not quoted
            if quoted and following == '"':
                yield "", "quoted"
        elif character == "'":
            position = closing(word, start)
            yield word[start + 1 : position - 1], "quoted"
        elif character == "$" and following == "'" and not quoted:
            ansi = re.match(r"\$'((?:\\.|[^'\\])*)'?", word[start:], re.DOTALL)
            position = start + (ansi.end() if ansi else 2)
            yield (
                word[start + 2 : position - 1]
                if "\\" not in word[start:position]
                else hole(word[start:position], "pattern"),
                "quoted",
            )
        else:
            value, position = _substitution(word, start, scope)
            yield value, "quoted" if quoted else "expanded"
    if position < len(word):
        yield word[position:], "quoted" if quoted else "typed"


def _substitution(word: str, start: int, scope: Scope) -> tuple[Value, int]:
    if word[start] == "$" and (name := _NAME.match(word, start + 1)):
        return _parameter(name[0], scope), name.end()
    if word[start] == "$" and word[start + 1 : start + 2] not in ("(", "{", "["):
        return "$", start + 1
    opening = start + (word[start] == "$")
    end = closing(word, start)
    inside, whole = word[opening + 1 : end - 1], word[start:end]
    if word[opening] == "{":
        return _parameter(inside, scope), end
    if whole.startswith(("$((", "$[")):
        return _arithmetic(inside, whole, scope), end
    if echoed := re.fullmatch(r'echo +("?\$\{?\w+\}?"?)', inside):
        return expand_text(echoed[1], scope), end
    if inside.startswith("expr ") and "|" not in inside:
        return _arithmetic(re.sub(r"\\(?=[*()])", "", inside[5:]), whole, scope), end
    return hole(whole, "nodelist") if _ALL_HOSTS.fullmatch(inside) else scope.unknown(whole), end


def _parameter(text: str, scope: Scope) -> Value:
    unknown = scope.unknown(f"${{{text}}}")
    if not (match := _PARAMETER.fullmatch(text)):
        return unknown
    name, index, operator, operand = match.groups()
    value = scope.get(name)
    if isinstance(value, tuple) and "@" not in (name, index):
        position = number(index or "0")
        if "*" in (name, index):
            value = " ".join(value)
        elif position is None or position >= len(value) or any(known(each) is None for each in value[: position + 1]):
            return unknown
        else:
            value = value[position]
    elif index and not isinstance(value, tuple):
        switches = isinstance(value, str) and has_hole(value, "switches")
        return hole(f"${{{text}}}", "switches") if switches else unknown
    if not operator or operator.endswith("?"):
        return scope.reference(name) if value is None else value
    if value is None and operator[-1] in "-=" and not scope.in_task:
        default = hole(f"${{{text}}}", "default", expand_text(operand, scope))
        if operator.endswith("="):
            scope.set(name, default)
        return default
    if not isinstance(value, str) or (value and not HOLE.sub(_stand_in, value)):
        return unknown
    if operator.endswith("+"):
        return expand_text(operand, scope) if value else ""
    return value or expand_text(operand, scope)


def _stand_in(match: re.Match[str]) -> str:
    """Something, for a hole that cannot be empty."""
    return "" if read_hole(match[0]).kind in ("unknown", "late", "switches") else "x"


def _arithmetic(expression: str, whole: str, scope: Scope) -> str:
    text = expand_text(expression, scope)
    text = re.sub(r"[A-Za-z_]\w*", lambda name: expand_text(f"${name[0]}", scope), text, flags=re.ASCII)
    kinds, result = {each.kind for each in holes(text)}, calculate(guess(text))
    if result is None or not kinds <= {"size", "default", "early"}:
        return scope.unknown(whole)
    if not kinds:
        return str(result)
    if "default" in kinds:
        return hole(whole, "default", str(result))
    inner = spell(text) if text.startswith("(") and closing(text, 0) == len(text) else f"({spell(text)})"
    return hole(f"$({inner})", "early" if "early" in kinds else "size", str(result))
