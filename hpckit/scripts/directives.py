"""Reads `#SBATCH` lines as sbatch does: src/sbatch/opt.c, and then getopt over the words of all the lines."""

import difflib
import re
from dataclasses import dataclass, field

from hpckit.scripts.slurm_options import ALIASES, SBATCH, SBATCH_LETTERS, completions

_COUNT = r"\+?[0-9]+[kKmM]?", "a whole number"
_MEMORY = r"[0-9]+(?:[kKmMgGtT][bB]?)?", "a whole number and a unit, such as 1500M or 64G"
_GPUS = r"(?:[^:,\s=]+:)*[0-9]+(?:,.*)?", "a count, or TYPE:COUNT"
_FORMATS = {
    **dict.fromkeys(("ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "ntasks-per-core"), _COUNT),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _MEMORY),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), _GPUS),
    "nodes": (r"[0-9][0-9kKmM,:-]*", "a count or a range"),
    "time": (r"(?i:(?:[0-9]+-)?[0-9]+(?::[0-9]+){0,2}|-1|infinite|unlimited)", "minutes, or [DAYS-]HH:MM:SS"),
}
_RETIRED = {"workdir": "chdir", "share": "oversubscribe"}
# Unlike the shell, a backslash acts inside single quotes too, and does not protect a space.
_TOKEN = re.compile(r"""(?:\\[^ \t]?|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^ \t\r\f\v#"'\\])+|["'#]""")
_QUOTING = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")


@dataclass(frozen=True)
class Directive:
    option: str
    value: str | None
    line: int


@dataclass(frozen=True)
class DirectiveError:
    """A line that sbatch rejects, or reads differently from how it was meant."""

    line: int
    reason: str
    fix: str = "write it as #SBATCH --option=value from the first column, with any remark after a #"


@dataclass
class Header:
    """The `#SBATCH` lines of a script. `words` are their words, each with its line."""

    directives: list[Directive] = field(default_factory=list)
    errors: list[DirectiveError] = field(default_factory=list)
    words: list[tuple[int, str]] = field(default_factory=list)
    heterogeneous: bool = False

    @property
    def options(self) -> dict[str, Directive]:
        """The directives by option. The last of each wins."""
        return {directive.option: directive for directive in self.directives}


def header_length(lines: list[str]) -> int:
    """Count the lines that sbatch reads: it stops at the first that is neither blank nor a comment."""
    for index, line in enumerate(lines):
        if line.lstrip(" \t\r\f\v")[:1] not in ("", "#"):
            return index
    return len(lines)


def read_header(lines: list[tuple[int, str]]) -> Header:
    """Read the directives in these numbered lines."""
    header = Header()
    for number, line in lines:
        if magic := re.match("#SBATCH|#SLURM(?=[ \t]+-)", line):
            _add_words(header, number, line[magic.end() :])
    words = header.words[::-1]
    while words:
        number, word = words.pop()
        if word.lower() in ("hetjob", "packjob"):
            header.heterogeneous = True
        elif word.startswith("--") and word != "--":
            _long_option(header, number, word[2:], words)
        elif word.startswith("-") and word.strip("-"):
            _short_options(header, number, word, words)
        else:
            header.errors.append(DirectiveError(number, f"'{word}' is neither an option nor an option's value"))
    memory = [each for name, each in header.options.items() if name in ("mem", "mem-per-cpu", "mem-per-gpu")]
    if len(memory) > 1 and not header.heterogeneous:
        reason = f"--{memory[0].option} and --{memory[1].option} exclude each other"
        header.errors.append(DirectiveError(memory[1].line, reason, "keep one of them"))
    return header


def _add_words(header: Header, number: int, text: str) -> None:
    for token in _TOKEN.findall(text):
        if token in ("'", '"'):
            header.errors.append(DirectiveError(number, f"a {token} is never closed"))
        word = _QUOTING.sub(lambda match: match[1] or re.sub(r"\\(.)", r"\1", match[2] or match[3] or ""), token)
        if token in ("'", '"', "#") or not word:  # an empty word ends the line too
            return
        if word.startswith(":"):
            header.errors.append(DirectiveError(number, "a word starts with a colon"))
            return
        header.words.append((number, word))


def _long_option(header: Header, number: int, text: str, words: list[tuple[int, str]]) -> None:
    name, equals, value = text.partition("=")
    matches = completions(name, SBATCH)
    if len(matches) > 1:
        header.errors.append(DirectiveError(number, f"--{name} could be --{' or --'.join(matches[:6])}"))
    elif matches and equals and SBATCH[matches[0]] == "flag":
        header.errors.append(DirectiveError(number, f"--{matches[0]} takes no value"))
    elif matches:
        _add(header, number, matches[0], value if equals else None, words)
    elif meant := _RETIRED.get(name) or _misspelt(name):
        header.errors.append(DirectiveError(number, f"sbatch has no option --{name}; it has --{meant}"))
    else:  # a site's plug-in may add it, and only that knows whether it takes a value
        takes_next = not equals and words and words[-1][0] == number and not words[-1][1].startswith("-")
        value = words.pop()[1] if takes_next else value
        header.directives.append(Directive(name, value if takes_next or equals else None, number))


def _misspelt(name: str) -> str | None:
    """Return the option that an unknown name is probably meant to be."""
    if name.startswith(("container-", "no-container-")):
        return None
    nearest = difflib.get_close_matches(name.lower().replace("_", "-"), SBATCH, n=1, cutoff=0.8)
    return nearest[0] if nearest else None


def _short_options(header: Header, number: int, word: str, words: list[tuple[int, str]]) -> None:
    name = word[1:].partition("=")[0]
    if name in SBATCH:
        header.errors.append(DirectiveError(number, f"-{name} has one dash, so it is read as -{name[0]} and more"))
        return
    for index, letter in enumerate(word[1:], 2):
        if letter not in SBATCH_LETTERS:
            header.errors.append(DirectiveError(number, f"sbatch has no option -{letter}"))
            return
        option = SBATCH_LETTERS[letter]
        if SBATCH[option] != "flag":
            _add(header, number, option, word[index:] or None, words)
            return
        _add(header, number, option, None, words)


def _add(header: Header, number: int, option: str, value: str | None, words: list[tuple[int, str]]) -> None:
    """Record an option. If it needs a value and has none, take the next of `words`, which are in reverse order."""
    if value is None and SBATCH[option] == "value":
        if not words or (words[-1][0] != number and words[-1][1].startswith("-")):
            header.errors.append(DirectiveError(number, f"--{option} has no value"))
            return
        value = words.pop()[1]
    option = ALIASES.get(option, option)
    pattern, expected = _FORMATS.get(option, (".*", ""))
    if not re.fullmatch(pattern, value or ""):
        header.errors.append(DirectiveError(number, f"--{option} takes {expected}, not '{value}'"))
    header.directives.append(Directive(option, value, number))
