"""Text with holes: a shell value of which some parts are not known until the job runs.

A hole is spelt in private-use characters. So a value is a plain `str`, and its holes come whole through word splitting,
and through being parsed again as the script of a `bash -c`.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

# unknown: the batch shell would know it    late: each task works it out       default: `value`, unless set outside
# size: `value`, from the directives        early: a rank in the batch shell   nodelist: all the job's hosts
# pattern: a glob or a brace expansion      switches: options that a branch may add, none of them a size or an address
Kind = Literal["unknown", "late", "default", "size", "early", "nodelist", "pattern", "switches"]

_OPEN, _QUOTED, _BARE, _BYTES = "\U0010fd00", "\U0010fd01", "\U0010fd02", 0x10FE00
_HIDE = {byte: _BYTES + byte for byte in range(256)}
_SHOW = {hidden: byte for byte, hidden in _HIDE.items()}
HOLE = re.compile(f"({_OPEN}[\U0010fe00-\U0010feff]*[{_QUOTED}{_BARE}])")
RESERVED = re.compile("[\U0010fd00-\U0010feff]")


class Hole(NamedTuple):
    kind: Kind
    spelling: str  # shell text that gives the value
    value: str
    bare: bool  # outside quotes, so that it may be any number of words


def hole(spelling: str, kind: Kind = "unknown", value: str = "") -> str:
    payload = "\0".join((kind, spell(spelling), guess(value)))
    return _OPEN + payload.encode().decode("latin-1").translate(_HIDE) + _QUOTED


@lru_cache(maxsize=4096)
def read_hole(text: str) -> Hole:
    kind, spelling, value = text[1:-1].translate(_SHOW).encode("latin-1").decode().split("\0", 2)
    return Hole(kind, spelling, value, text[-1] == _BARE)  # type: ignore[arg-type]


def holes(text: str) -> list[Hole]:
    return [read_hole(each) for each in HOLE.findall(text)] if _OPEN in text else []


def has_hole(text: str, kind: Kind) -> bool:
    return any(each.kind == kind for each in holes(text))


def with_quotes(text: str, quoted: bool) -> str:
    return text.replace(_BARE, _QUOTED) if quoted else text.replace(_QUOTED, _BARE)


def known(text: str | None) -> str | None:
    """The text, if the script settles all of it."""
    if text is None or _OPEN not in text:
        return text
    return guess(text) if all(each.kind == "size" for each in holes(text)) else None


def number(text: str | None) -> int | None:
    digits = known(text)
    return int(digits) if digits and re.fullmatch(r"[0-9]{1,12}", digits) else None


def guess(text: str) -> str:
    """The text as it is if the submitting shell sets nothing."""
    if _OPEN not in text:
        return text
    return HOLE.sub(lambda match: read_hole(match[0]).value or read_hole(match[0]).spelling, text)


def spell(text: str) -> str:
    return HOLE.sub(lambda match: read_hole(match[0]).spelling, text) if _OPEN in text else text


def is_open(word: str) -> bool:
    """Whether the word is nothing but holes, and so may be anything: an option, a program, or no word at all."""
    return word.startswith(_OPEN) and not HOLE.sub("", word) and known(word) is None


def base_name(word: str) -> str:
    """The name of the program that a word stands for."""
    if _OPEN not in word:
        return word.rpartition("/")[2]
    looked_up = re.fullmatch(r"(?:\$\(|`)(?:which|command -v) ([\w.-]+)[)`]", guess(word))
    return looked_up[1] if looked_up else guess(word).rpartition("/")[2]
