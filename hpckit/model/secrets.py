"""Finds tokens, keys and passwords in text, and hides them.

A secret is recognised by its name (`HF_TOKEN=...`), by its own form (`hf_...`), or by its context (`wandb login ...`).
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Literal
from urllib.parse import quote

Span = tuple[int, int]
NameKind = Literal["password", "secret", "possible"]

HIDDEN = "[hidden]"
_MIN_BARE_LENGTH, _MIN_MIXED_BARE_LENGTH = 8, 6  # a shorter value would match ordinary text
_MAX_SEARCHED_VALUES = 500  # each costs a pass over the text

# By name.

# Every secret's name contains one of these.
_NAME_PREFILTER = r"token|secret|pass|pwd|key|auth|cred|cookie|jwt|[_-]pat|[_-]pw"

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r"(?:password|passwd|passphrase|sshpass)$|_(?:pwd|pw)$")
_SERVICES = (
    "openai|anthropic|claude|gemini|google|cohere|mistral|groq|together|openrouter|deepseek|azure|aws|wandb|comet"
    "|neptune|kaggle|hf|huggingface|ngc|github"
)
_SECRET = re.compile(
    rf"(?:token|secret|jwt|_pat)$|(?:api|access|secret|private|license|auth|account|encryption|signing|{_SERVICES})_?key$"
)
_POSSIBLE = re.compile(
    r"token(?!i[sz])|secret|passw|(?:^|_)(?:pass|keys?|auth|authorization|creds?|credentials?|cookie)(?:_|$)"
)
# Names for information about a secret, such as the file that holds it.
_ABOUT_A_SECRET = re.compile(
    r"_(?:file|path|dir|name|ids?|url|type|len|length|size|count|hash|sha|digest|fingerprint|sock|env|var|prefix)$"
)
_OTHER_MEANING = re.compile(
    r"(?:^|_)(?:eos|bos|pad|unk|mask|sep|cls|eot|eod|special|start|end|stop|next|last|first|per|image|video|audio"
    r"|placeholder|initializer|class|instance)_token$|(?:^|_)(?:cache|sort|hash|public|pub|primary|partition|metric"
    r"|label|missing|unexpected|idempotency|host|run|store|group)_keys?$|tiktoken$"
)
_PLACEHOLDER = re.compile(
    r"(?i:none|null|true|false|yes|no|empty|unset|dummy|offline|disabled|required|optional|str|\*+|x+|\.+)$"
    r"|\$(?:[({]|[A-Z_][A-Z0-9_]*\b|[a-z_]+\b|\d$)|\{\{|\{[\w.]*\}|<.*>$|<\||\[[A-Za-z]+\]?$|--|`|%\(|%s$"
    r"|[-+]?\d*\.\d+(?:e[-+]?\d+)?[a-z]{0,2}$"
)
_PATH = re.compile(
    r"~\w*/|\.\.?/|/(?:[a-z][a-z0-9_.-]{0,23}|Users|Volumes)/|[a-z0-9]+://"
    r"|[\w./-]+\.(?:txt|json|ya?ml|pem|key|env|cfg|ini|toml)$"
)
_AWS_SECRET = re.compile(r"[A-Za-z0-9/+]{40}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_MIN_LENGTH, _MIN_PASSWORD_LENGTH, _MIN_VARIABLE_LENGTH, _MIN_GENERATED_LENGTH = 8, 4, 6, 12
_MAX_INSPECTED_LENGTH = 200  # only the start of a value is inspected

# By form.

# The minimum lengths are shorter than real tokens, since a line may be truncated inside one.
_TOKEN_FORMATS = (
    r"(?:hf|api_org|gh[pousr]|gsk|r8|npm)_[A-Za-z0-9]{16,}",  # Hugging Face, GitHub, Groq, Replicate, npm
    r"(?:github_pat|wandb_v1|dckr_pat|lsv2_[ps][tk]|[sr]k_live|KGAT)_[\w-]{16,}",
    r"(?:sk|xai|nvapi|pplx|tvly|glpat|gldt|glrt|xox[abeprs]|xapp|GOCSPX)-[\w-]{16,}",
    r"pypi-Ag[\w-]{16,}|AIza[\w-]{20,}|ya29\.[\w-]{20,}|dapi[0-9a-f]{32}",
    r"A[KS]IA[A-Z0-9]{16}\b",  # AWS
    r"eyJ[\w-]{16,}(?:\.[\w-]+){0,2}",  # JSON in base64, which is a web token if a dot follows
)
# A token starts a word, or follows an escaped line break, a colour code or a URL's escape.
_TOKEN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=%\w\w))(?:" + "|".join(_TOKEN_FORMATS) + ")",
    re.ASCII,
)
_PART_OF_A_NAME = re.compile(r"[A-Z]?[a-z]{0,15}\d{0,8}[A-Za-z]?|(?:[A-Z]?[a-z]{3,15}){2,5}")
_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# A line of a private key, after whatever a diff, a rank label, YAML or JSON puts between the lines.
_KEY_LINE = re.compile(
    r"""(?:\\[nr]|[\s"']|(?<=\n)(?:[+-](?!----)|\[?(?:rank)?\d+\]?:)|(?:Proc-Type|DEK-Info):.{0,60}){1,80}"""
    r"""([A-Za-z0-9+/=]+)(?=\\[nr]|[\r\n"']|\Z| -----| [A-Za-z0-9+/=]{16})"""
)
# Not within a path or a name, and without the sign that starts a line of a diff.
_WORD_START = r"(?:(?<![\w/.+\\-])(?!^[+-])|(?<=^[+-])|(?<=\\n))(?!_+Z|sha\d+-|eyJ)"
_WORD_END = r"(?![\w/+-]|\.\w)=*"
_RANDOM_WORD = re.compile(_WORD_START + r"[\w-]{32,200}" + _WORD_END, re.ASCII | re.MULTILINE)
_RANDOM_BASE64 = re.compile(
    _WORD_START + r"(?:[A-Za-z0-9/+]{40}|[A-Za-z0-9/+]{60,200})" + _WORD_END, re.ASCII | re.MULTILINE
)
_PUBLIC_LABEL = re.compile(
    r"(?i)(?:sha\d*|md5|hash|digest|checksum|etag|integrity|fingerprint|gdown|cid|(?<![a-z])id|ssh-\w+)\W{1,4}$"
)
_MIN_RANDOM_LENGTH = 20
_CAPITALISED_WORD = re.compile(r"[A-Z](?=[a-z]{0,3}[aeiouy])[a-z]{2,}\d{0,3}")

# By context.

_ASSIGNMENT = re.compile(
    rf"(?<![\w.-])(?=[\w.-]{{0,80}}?(?i:{_NAME_PREFILTER}))(?P<name>[\w.-]{{1,100}})"
    r"""(?:\\?["']\]?)?(?P<link>[ \t]{0,40}=(?!=)[ \t]{0,4}|:[-=]|:[ \t]{0,40}|, (?=["'])|[ \t]{1,4})"""
    r"(?:(?:Bearer|Basic|Token) )?"
)
# Groups: in '...', in "...", in \"...\", and bare. The closing quote may be missing from a truncated line.
_VALUE = re.compile(r"""\$?'((?:[^'\n]|'"'"')*)|"((?:[^"\\\n]|\\.)*)|\\"([^"\\\n]*)|((?:[^\s'"`;&|,\\]|\\[^nt"\n])+)""")
_CODE = re.compile(r"[A-Za-z_][\w.]*[()\[]|[A-Za-z]*(?:[._]{1,3}[A-Za-z]+)+$|[(\[{]")
_GAP = r"""["',]{0,2}[ \t]{1,4}["']?"""  # between the words of a command line, or of a printed list
_SHELL_CHARACTER = r"""[^\s'"`;&|]"""
# The group is the secret, whatever it looks like.
_IN_CONTEXT = tuple(
    map(
        re.compile,
        (
            r"""://[^/\s:@'"]{0,200}:([^/\s'"]{1,2000})@""",
            rf"\bwandb{_GAP}login(?:{_GAP}(?:--host{_GAP}{_SHELL_CHARACTER}{{1,200}}|--{_SHELL_CHARACTER}{{1,200}})){{0,4}}"
            rf"{_GAP}((?=[A-Za-z_-]{{0,40}}\d|[A-Za-z]{{16}})[\w-]{{8,}})",
            r"""\bwandb\.login\((?:key ?= ?)?["']([\w-]{8,})""",
            rf"\b(?:sshpass|(?:docker|podman|registry|skopeo) login[^\n;&|]{{0,200}}?) -p ?[\"']?({_SHELL_CHARACTER}+)",
            rf"\bcurl [^\n;&|]{{0,200}}?(?<= )(?:-u|--user)[ =]?[\"']?[^\s:]{{0,100}}:({_SHELL_CHARACTER}+)",
            rf"\bconfig(?:ure)? set [\w.-]{{0,60}}(?:secret|token|password)[\w.-]{{0,20}} [\"']?({_SHELL_CHARACTER}+)",
            r"\bmachine \S{1,200}\s[^\n]{0,200}?\n?[+ \t-]{0,9}\bpassword (\S+)",  # .netrc
            r"\bBearer ((?=[A-Za-z._-]{0,40}\d)[\w.~+/=-]{8,})",
            r"[?&](?:sig|Signature|X-Amz-Signature|X-Goog-Signature)=([\w%+/=~-]{16,})",
            r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,})",
        ),
    )
)
_TRUNCATION = re.compile(r"(?<!\.)\.\.\.|…|\Z")
_URL_USER = re.compile(r"""https?://([^/\s:@'"]{12,200})[:@](?:(?<=@)|[^/\s@]{0,40}@)""")


def hide_secrets(text: str, known: Collection[str] = ()) -> str:
    """Replace each secret in `text`, and each value in `known`, with `[hidden]`. The number of lines is kept."""
    if not text:
        return text
    spans = list(_secret_spans(text))
    values = {*known, *_distinctive_values(text, spans)}
    spans += [span for value in values for span in _occurrences(value, text)]
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def hide_value(name: str, value: str, known: Collection[str] = ()) -> str:
    """Return the value of a parameter or variable with its secrets hidden."""
    return HIDDEN if is_secret(name, value) else hide_secrets(value, known)


def secrets_in(text: str) -> set[str]:
    """Find the secrets in shell text, both as written and with shell quoting removed. The result suits `known`."""
    written = {text[start:end] for start, end in _secret_spans(text)}
    return written | {re.sub(r"\\(.)", r"\1", value.replace("'\"'\"'", "'")) for value in written}


def secrets_in_log(text: str) -> set[str]:
    """Find the secrets in a log. Plain words are left out, since what follows `token:` may be prose."""
    return set(_distinctive_values(text, _secret_spans(text)))


def _distinctive_values(text: str, spans: Iterable[Span]) -> list[str]:
    values = dict.fromkeys(text[start:end] for start, end in spans)
    return [value for value in values if not (value.isalpha() and value[1:].islower())][:_MAX_SEARCHED_VALUES]


def _secret_spans(text: str) -> Iterator[Span]:
    yield from _token_spans(text)
    yield from _named_spans(text)
    for pattern in _IN_CONTEXT:
        yield from (
            each.span(1) for each in pattern.finditer(text) if _could_be_secret(each[1][:_MAX_INSPECTED_LENGTH])
        )
    yield from (user.span(1) for user in _URL_USER.finditer(text) if _looks_generated(user[1]))


def _named_spans(text: str) -> Iterator[Span]:
    position = 0
    while named := _ASSIGNMENT.search(text, position):
        position = named.end()
        if not _name_kind(named["name"]):
            continue
        # Only a secret is read to its end. Otherwise a long line full of names would take quadratic time.
        start = _VALUE.match(text, position, position + _MAX_INSPECTED_LENGTH)
        if start and _assigns_secret(named, start) and (whole := _VALUE.match(text, position)):
            first, position = whole.start(whole.lastindex or 0), whole.end()
            yield first, first + len(_value_of(whole))


def _value_of(value: re.Match[str]) -> str:
    """Return a matched value, without the bracket or full stop that may follow a bare word."""
    return value[4].rstrip(")]}.:") if value[4] else value[value.lastindex or 0]


def _assigns_secret(named: re.Match[str], found: re.Match[str]) -> bool:
    """Tell an assignment of a secret from prose and source code that only mention one."""
    name, link, value = named["name"], named["link"], _value_of(found)
    is_quoted = not found[4]
    if value.startswith(HIDDEN[:-1]) or not is_secret(name, value):
        return False
    if name.startswith("--") or (name.isupper() and link == "="):
        return True
    if link.strip() in ("", ",") or (link == ":" and not is_quoted):  # mostly prose, a list, or FILE:LINE
        return _looks_generated(value) and not _CODE.match(value)
    if is_quoted:
        return True
    end = found.start() + len(value)
    after = found.string[end : end + 2]
    if _CODE.match(value) and (" =" in link or after.startswith((",", ")")) or re.search(r"[()\[{]", value)):
        return False
    if not value.isalpha() or _looks_generated(value):
        return True
    if ":" in link:
        return not re.match(r" [a-z]", after)  # `password: must be long`
    return not (" =" in link and _name_kind(value))  # `token = secret`


def _occurrences(value: str, text: str) -> Iterator[Span]:
    """Find `value` in `text`: whole, URL-escaped, or truncated by an ellipsis or the end of the text."""
    if len(value) < (_MIN_BARE_LENGTH if value.isalpha() or value.isdigit() else _MIN_MIXED_BARE_LENGTH):
        return
    for form in {value, quote(value, safe="", errors="replace")}:
        start = text.find(form)
        while start >= 0:
            yield start, start + len(form)
            start = text.find(form, start + len(form))
    if (beginning := value[:_MIN_BARE_LENGTH]) in text:
        for cut in _TRUNCATION.finditer(text):
            start = text.rfind(beginning, max(cut.start() - min(len(value), _MAX_INSPECTED_LENGTH), 0), cut.start())
            if start >= 0 and value.startswith(text[start : cut.start()]):
                yield start, cut.start()


@functools.lru_cache(4096)
def _name_kind(name: str) -> NameKind | None:
    """Classify a name. For `possible`, as with `MY_KEY`, the value decides whether it is a secret."""
    words = "_".join(_NAME_WORD.findall(name.removeprefix("params."))).lower()
    if _OTHER_MEANING.search(words) or _ABOUT_A_SECRET.search(words):
        return None
    if _PASSWORD.search(words) or (name.isupper() and words.endswith("_pass")):
        return "password"
    if _SECRET.search(words):
        return "secret"
    return "possible" if _POSSIBLE.search(words) else None


def is_secret(name: str, value: str) -> bool:
    """Say whether the value of a variable, option or parameter is a secret."""
    kind, value = _name_kind(name), value[:_MAX_INSPECTED_LENGTH]
    if kind == "secret" and "access" in name.lower() and _AWS_SECRET.fullmatch(value):  # it may start like a path
        return True
    if kind is None or not _could_be_secret(value):
        return False
    if kind == "possible":
        return _looks_generated(value)
    if kind == "password":
        return len(value) >= _MIN_PASSWORD_LENGTH
    return len(value) >= (_MIN_VARIABLE_LENGTH if name.isupper() else _MIN_LENGTH)


def _could_be_secret(value: str) -> bool:
    """Rule out a variable, a placeholder, a number, the next option, and a file path."""
    return not _PLACEHOLDER.match(value) and (not _PATH.match(value) or _looks_random(value))


def _looks_generated(value: str) -> bool:
    """Say whether a value looks machine-generated: a UUID, or a long run of hex or of mixed letters and digits."""
    longest = max(re.findall(r"[A-Za-z0-9]+", value), key=len, default="")
    if _UUID.fullmatch(value) or _looks_random(value):
        return True
    if len(longest) < _MIN_GENERATED_LENGTH or longest.isdigit() or longest.isalpha() or " " in value:
        return False
    runs = sum(1 for _ in itertools.groupby(map(_character_class, longest.lower())))
    return runs > 3 or bool(re.fullmatch(r"[0-9a-fA-F]+", longest))


def _token_spans(text: str) -> Iterator[Span]:
    """Find tokens of known formats, private keys, and long random words that are not checksums or ids."""
    for token in _TOKEN.finditer(text):
        is_plain_json = token[0].startswith("eyJ") and "." not in token[0]  # such as DeepSpeed's --world_info
        if not is_plain_json and (token[0][:4].isupper() or not _is_made_of_words(token[0])):
            yield token.span()
    for beginning in _KEY_BEGINS.finditer(text):
        position = beginning.end()
        while line := _KEY_LINE.match(text, position):
            yield line.span(1)
            position = line.end()
    for word in itertools.chain(_RANDOM_WORD.finditer(text), _RANDOM_BASE64.finditer(text)):
        if _looks_random(word[0]) and not _PUBLIC_LABEL.search(text[max(word.start() - 20, 0) : word.start()]):
            yield word.span()


def _is_made_of_words(word: str) -> bool:
    """Say whether a match is an ordinary name, such as `sk-learn-baseline-run-2`."""
    return all(map(_PART_OF_A_NAME.fullmatch, re.split(r"[-_.]", word[:200]))) and not re.search("[a-z]{24}", word)


def _character_class(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isupper():
        return "A"
    return "a" if character.islower() else "-"


def _looks_random(word: str) -> bool:
    """Say whether upper case, lower case and digits alternate at random, unlike in a hash or in CamelCase."""
    kinds = "".join(map(_character_class, word))
    alphanumeric = kinds.replace("-", "")
    if len(alphanumeric) < max(_MIN_RANDOM_LENGTH, 0.87 * len(word)):
        return False
    if sum(map(len, _CAPITALISED_WORD.findall(word))) >= 0.7 * len(word):  # ResNet50ImageNetBaselineSeed3
        return False
    changes = sum(first != second for first, second in itertools.pairwise(alphanumeric))
    return min(kinds.count("A"), kinds.count("a")) >= 0.18 * len(word) and changes >= 0.4 * len(alphanumeric)
