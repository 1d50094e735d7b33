"""Finds the secrets that can be known by their own look, with no name beside them."""

import itertools
import re
from collections.abc import Iterator

Span = tuple[int, int]

# The lengths are below the issuers' own, since a line may have been cut inside the token.
_ISSUED = (
    r"(?:hf|api_org|gh[pousr]|gsk|r8|npm)_[A-Za-z0-9]{16,}",  # Hugging Face, GitHub, Groq, Replicate, npm
    r"(?:github_pat|wandb_v1|dckr_pat|lsv2_[ps][tk]|[sr]k_live|KGAT)_[\w-]{16,}",
    r"(?:sk|xai|nvapi|pplx|tvly|glpat|gldt|glrt|xox[abeprs]|xapp|GOCSPX)-[\w-]{16,}",
    r"pypi-Ag[\w-]{16,}|AIza[\w-]{20,}|ya29\.[\w-]{20,}|dapi[0-9a-f]{32}",
    r"A[KS]IA[A-Z0-9]{16}\b",  # AWS
    r"eyJ[\w-]{16,}(?:\.[\w-]+){0,2}",  # JSON in base64, which is a web token if a dot follows
)
# A token starts a word, or follows an escaped line break, a colour code or a URL's escape.
_TOKEN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=%\w\w))(?:" + "|".join(_ISSUED) + ")", re.ASCII
)
_PART_OF_A_NAME = re.compile(r"[A-Z]?[a-z]{0,15}\d{0,8}[A-Za-z]?|(?:[A-Z]?[a-z]{3,15}){2,5}")
_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# With what a diff, a rank's label, YAML or JSON puts between the lines of a key.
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


def shaped_spans(text: str) -> Iterator[Span]:
    """Where `text` holds an issuer's token, a private key, or a long random word that is no checksum or id."""
    for token in _TOKEN.finditer(text):
        is_plain_json = token[0].startswith("eyJ") and "." not in token[0]  # such as DeepSpeed's --world_info
        if not is_plain_json and (token[0][:4].isupper() or not _is_a_name(token[0])):
            yield token.span()
    for beginning in _KEY_BEGINS.finditer(text):
        position = beginning.end()
        while line := _KEY_LINE.match(text, position):
            yield line.span(1)
            position = line.end()
    for word in itertools.chain(_RANDOM_WORD.finditer(text), _RANDOM_BASE64.finditer(text)):
        if looks_random(word[0]) and not _PUBLIC_LABEL.search(text[max(word.start() - 20, 0) : word.start()]):
            yield word.span()


def _is_a_name(word: str) -> bool:
    """Whether it is made of words, as `sk-learn-baseline-run-2` is."""
    return all(map(_PART_OF_A_NAME.fullmatch, re.split(r"[-_.]", word[:200]))) and not re.search("[a-z]{24}", word)


def character_kind(character: str) -> str:
    return "A" if character.isupper() else "a" if character.islower() else "0" if character.isdigit() else "-"


def looks_random(word: str) -> bool:
    """Whether capitals, small letters and digits alternate as by chance. In a hash or in CamelCase they do not."""
    kinds = "".join(map(character_kind, word))
    alphanumeric = kinds.replace("-", "")
    if len(alphanumeric) < max(_MIN_RANDOM_LENGTH, 0.87 * len(word)):
        return False
    if sum(map(len, _CAPITALISED_WORD.findall(word))) >= 0.7 * len(word):  # ResNet50ImageNetBaselineSeed3
        return False
    changes = sum(first != second for first, second in itertools.pairwise(alphanumeric))
    return min(kinds.count("A"), kinds.count("a")) >= 0.18 * len(word) and changes >= 0.4 * len(alphanumeric)
