"""Decides from a name, and from how its value looks, whether that value is a secret."""

import functools
import itertools
import re
from typing import Literal

from hpckit.model.secret_shapes import character_kind, looks_random

# Every secret's name holds one of these, which makes a quick first filter.
NAME_HINT = r"token|secret|pass|pwd|key|auth|cred|cookie|jwt|[_-]pat|[_-]pw"

NameKind = Literal["password", "secret", "possible"]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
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
# It tells something about a secret, such as where that is kept.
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
MAX_JUDGED_LENGTH = 200  # a value is judged by its start


@functools.lru_cache(4096)
def name_kind(name: str) -> NameKind | None:
    """`password` and `secret` say that the value is one. With `possible`, as for `MY_KEY`, the value decides."""
    words = "_".join(_WORD.findall(name.removeprefix("params."))).lower()
    if _OTHER_MEANING.search(words) or _ABOUT_A_SECRET.search(words):
        return None
    if _PASSWORD.search(words) or (name.isupper() and words.endswith("_pass")):
        return "password"
    return "secret" if _SECRET.search(words) else "possible" if _POSSIBLE.search(words) else None


def is_secret(name: str, value: str) -> bool:
    """Whether `value`, given to a variable, option or parameter called `name`, is a secret."""
    kind, value = name_kind(name), value[:MAX_JUDGED_LENGTH]
    if kind == "secret" and "access" in name.lower() and _AWS_SECRET.fullmatch(value):  # it may start like a path
        return True
    if kind is None or not could_be_secret(value):
        return False
    if kind == "possible":
        return looks_generated(value)
    if kind == "password":
        return len(value) >= _MIN_PASSWORD_LENGTH
    return len(value) >= (_MIN_VARIABLE_LENGTH if name.isupper() else _MIN_LENGTH)


def could_be_secret(value: str) -> bool:
    """False for a variable, a placeholder, a measurement, the next option, and the path of a file that holds it."""
    return not _PLACEHOLDER.match(value) and (not _PATH.match(value) or looks_random(value))


def looks_generated(value: str) -> bool:
    """Whether a program, and not a person, chose it: a UUID, or a long run of hex or of mixed letters and digits."""
    longest = max(re.findall(r"[A-Za-z0-9]+", value), key=len, default="")
    if _UUID.fullmatch(value) or looks_random(value):
        return True
    if len(longest) < _MIN_GENERATED_LENGTH or longest.isdigit() or longest.isalpha() or " " in value:
        return False
    runs = sum(1 for _ in itertools.groupby(map(character_kind, longest.lower())))
    return runs > 3 or bool(re.fullmatch(r"[0-9a-fA-F]+", longest))
