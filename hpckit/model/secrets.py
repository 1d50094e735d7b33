"""Hides tokens, keys and passwords in text that is made to be passed on."""

import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote

from hpckit.model.secret_names import (
    MAX_JUDGED_LENGTH,
    NAME_HINT,
    could_be_secret,
    is_secret,
    looks_generated,
    name_kind,
)
from hpckit.model.secret_shapes import Span, shaped_spans

HIDDEN = "[hidden]"
_MIN_BARE_LENGTH, _MIN_MIXED_BARE_LENGTH = 8, 6  # a shorter value would be found in innocent text
_MAX_FOLLOWED_VALUES = 500  # each costs a pass over the text

_NAME = re.compile(
    rf"(?<![\w.-])(?=[\w.-]{{0,80}}?(?i:{NAME_HINT}))(?P<name>[\w.-]{{1,100}})"
    r"""(?:\\?["']\]?)?(?P<link>[ \t]{0,40}=(?!=)[ \t]{0,4}|:[-=]|:[ \t]{0,40}|, (?=["'])|[ \t]{1,4})"""
    r"(?:(?:Bearer|Basic|Token) )?"
)
# A quote may lack its end, where the line was cut.
_VALUE = re.compile(r"""\$?'((?:[^'\n]|'"'"')*)|"((?:[^"\\\n]|\\.)*)|\\"([^"\\\n]*)|((?:[^\s'"`;&|,\\]|\\[^nt"\n])+)""")
_CODE = re.compile(r"[A-Za-z_][\w.]*[()\[]|[A-Za-z]*(?:[._]{1,3}[A-Za-z]+)+$|[(\[{]")
_GAP = r"""["',]{0,2}[ \t]{1,4}["']?"""  # between the words of a command line, or of a printed list
_WORD = r"""[^\s'"`;&|]"""
# The group is the secret, whatever it looks like.
_IN_CONTEXT = tuple(
    map(
        re.compile,
        (
            r"""://[^/\s:@'"]{0,200}:([^/\s'"]{1,2000})@""",
            rf"\bwandb{_GAP}login(?:{_GAP}(?:--host{_GAP}{_WORD}{{1,200}}|--{_WORD}{{1,200}})){{0,4}}"
            rf"{_GAP}((?=[A-Za-z_-]{{0,40}}\d|[A-Za-z]{{16}})[\w-]{{8,}})",
            r"""\bwandb\.login\((?:key ?= ?)?["']([\w-]{8,})""",
            rf"\b(?:sshpass|(?:docker|podman|registry|skopeo) login[^\n;&|]{{0,200}}?) -p ?[\"']?({_WORD}+)",
            rf"\bcurl [^\n;&|]{{0,200}}?(?<= )(?:-u|--user)[ =]?[\"']?[^\s:]{{0,100}}:({_WORD}+)",
            rf"\bconfig(?:ure)? set [\w.-]{{0,60}}(?:secret|token|password)[\w.-]{{0,20}} [\"']?({_WORD}+)",
            r"\bmachine \S{1,200}\s[^\n]{0,200}?\n?[+ \t-]{0,9}\bpassword (\S+)",  # .netrc
            r"\bBearer ((?=[A-Za-z._-]{0,40}\d)[\w.~+/=-]{8,})",
            r"[?&](?:sig|Signature|X-Amz-Signature|X-Goog-Signature)=([\w%+/=~-]{16,})",
            r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,})",
        ),
    )
)
_CUT = re.compile(r"(?<!\.)\.\.\.|…|\Z")
_URL_USER = re.compile(r"""https?://([^/\s:@'"]{12,200})[:@](?:(?<=@)|[^/\s@]{0,40}@)""")


def hide_secrets(text: str, known: Collection[str] = ()) -> str:
    """`text` with `[hidden]` for each secret. All else stays, and so does the number of lines.

    A secret is known by its shape, by the name or command that it is given to, or by being in `known`.
    """
    if not text:  # as most of a finding is
        return text
    spans = list(_secret_spans(text))
    values = {*known, *_worth_following(text, spans)}
    spans += [span for value in values for span in _occurrences(value, text)]
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def hide_value(name: str, value: str, known: Collection[str] = ()) -> str:
    """The value of a parameter or a variable, as it may be shown."""
    return HIDDEN if is_secret(name, value) else hide_secrets(value, known)


def secrets_in(text: str) -> set[str]:
    """The secrets of a script or a command, also as the program gets them from the shell. For `known`."""
    written = {text[start:end] for start, end in _secret_spans(text)}
    return written | {re.sub(r"\\(.)", r"\1", value.replace("'\"'\"'", "'")) for value in written}


def secrets_in_log(text: str) -> set[str]:
    """Like `secrets_in`, without plain words: in a log, what follows `token:` may be prose."""
    return set(_worth_following(text, _secret_spans(text)))


def _worth_following(text: str, spans: Iterable[Span]) -> list[str]:
    values = dict.fromkeys(text[start:end] for start, end in spans)
    return [value for value in values if not (value.isalpha() and value[1:].islower())][:_MAX_FOLLOWED_VALUES]


def _secret_spans(text: str) -> Iterator[Span]:
    yield from shaped_spans(text)
    yield from _named_spans(text)
    for pattern in _IN_CONTEXT:
        yield from (each.span(1) for each in pattern.finditer(text) if could_be_secret(each[1][:MAX_JUDGED_LENGTH]))
    yield from (user.span(1) for user in _URL_USER.finditer(text) if looks_generated(user[1]))


def _named_spans(text: str) -> Iterator[Span]:
    position = 0
    while named := _NAME.search(text, position):
        position = named.end()
        # Only a secret is read to its end, or a long line full of names would take quadratic time.
        start = _VALUE.match(text, position, position + MAX_JUDGED_LENGTH) if name_kind(named["name"]) else None
        if start and _gives_a_secret(named, start) and (whole := _VALUE.match(text, position)):
            first, position = whole.start(whole.lastindex or 0), whole.end()
            yield first, first + len(_value_of(whole))


def _value_of(value: re.Match[str]) -> str:
    """Without the bracket or full stop that may follow a bare word."""
    return value[4].rstrip(")]}.:") if value[4] else value[value.lastindex or 0]


def _gives_a_secret(named: re.Match[str], found: re.Match[str]) -> bool:
    name, link, value = named["name"], named["link"], _value_of(found)
    if value.startswith(HIDDEN[:-1]) or not is_secret(name, value):
        return False
    if name.startswith("--") or (name.isupper() and link == "="):
        return True
    if link.strip() in ("", ",") or (link == ":" and found[4]):  # mostly prose, a list, or FILE:LINE
        return looks_generated(value) and not _CODE.match(value)
    if not found[4]:
        return True
    end = found.start() + len(value)
    after = found.string[end : end + 2]
    if _CODE.match(value) and (" =" in link or after.startswith((",", ")")) or re.search(r"[()\[{]", value)):
        return False
    is_prose = value.isalpha() and (re.match(r" [a-z]", after) if ":" in link else " =" in link and name_kind(value))
    return not is_prose or looks_generated(value)


def _occurrences(value: str, text: str) -> Iterator[Span]:
    """Where `value` stands: whole, escaped for a URL, or cut off by the end of the text or by an ellipsis."""
    if len(value) < (_MIN_BARE_LENGTH if value.isalpha() or value.isdigit() else _MIN_MIXED_BARE_LENGTH):
        return
    for form in {value, quote(value, safe="", errors="replace")}:
        start = text.find(form)
        while start >= 0:
            yield start, start + len(form)
            start = text.find(form, start + len(form))
    if (beginning := value[:_MIN_BARE_LENGTH]) in text:
        for cut in _CUT.finditer(text):
            start = text.rfind(beginning, max(cut.start() - min(len(value), MAX_JUDGED_LENGTH), 0), cut.start())
            if start >= 0 and value.startswith(text[start : cut.start()]):
                yield start, cut.start()
