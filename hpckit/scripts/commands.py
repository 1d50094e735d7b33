"""The commands that a script would run: each is a program inside layers of launchers, containers and wrappers."""

import csv
import itertools
import re
from dataclasses import dataclass, field

from hpckit.model.launchers import (
    CONTAINER_PROGRAMS,
    LAUNCHER_MODULES,
    LAUNCHERS,
    PER_NODE_LAUNCHERS,
    PYTHON,
    LauncherProgram,
    launcher_named,
    parse_option,
)
from hpckit.scripts.slurm_options import ALIASES, SRUN, SRUN_LETTERS, completions
from hpckit.scripts.statements import Statement
from hpckit.scripts.values import assume_defaults, base_name, has_symbol, is_opaque

_PACKAGE_RUNNERS = ("uv", "poetry", "pixi", "pdm", "conda", "mamba", "micromamba")  # as in `uv run`
# Programs that start another program and are not in the table of launchers. The group's name is the layer's kind.
_OTHER_LAYERS = re.compile(
    "(?P<container>apptainer|singularity|shifter)|(?P<remote>ssh|pdsh|clush)"
    "|(?P<prefix>time|exec|nohup|env|command|stdbuf|timeout)"
    rf"|(?P<wrapper>{'|'.join(_PACKAGE_RUNNERS)}|numactl|nsys|\w+_wrapper)"
)
_PREFIX_OPTIONS = {  # those without a value, and those with one
    "env": ("i ignore-environment v debug", "u unset C chdir S split-string"),
    "time": ("p portability v verbose a append q quiet", "o output f format"),
    "exec": ("c l", "a"),
    "command": ("p v V", ""),
    "stdbuf": ("", "i input o output e error"),
    "timeout": ("foreground preserve-status v verbose", "s signal k kill-after"),
}
_GRAMMARS = CONTAINER_PROGRAMS | {
    name: LauncherProgram(
        "prefix", name, flags=frozenset(flags.split()), valued=frozenset(valued.split()), joins_letters=True
    )
    for name, (flags, valued) in _PREFIX_OPTIONS.items()
}
_IMAGE = re.compile(r".*\.(sif|simg|img|sqsh)|(docker|library|oras|shub|instance)://.*")
_TORCHRUN_START = re.compile(r"^\S*(torchrun|torch\.distributed\.(run|launch)) --(nnodes|nproc|standalone|rdzv)")
SPAN_NODES = ("srun", "mpirun", "horovodrun", "remote")  # the layers that can start processes on other nodes
RUNSCRIPT = "/.singularity.d/runscript"  # what `apptainer run` starts, and `exec` does not
_PRINTERS = ("echo", "printf")


@dataclass
class Layer:
    """A program that starts another, with its options.

    Option names have no leading dashes, and `-` for `_`. A flag's value is empty.
    """

    kind: str
    words: list[str]
    options: list[tuple[str, str]] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    has_unknown_options: bool = False  # some of its options are in a value that is not known
    undecided: int | None = None  # the position in `words` of an option that may take the next word or not
    image: str = ""

    def get(self, *names: str) -> str | None:
        """Return the last value of any of these options."""
        return next((value for name, value in reversed(self.options) if name in names), None)

    def has(self, *names: str) -> bool:
        return self.get(*names) is not None


def unwrap(words: list[str]) -> tuple[list[Layer], list[str]]:
    """Split a command line into its layers, outermost first, and the program that they start."""
    layers: list[Layer] = []
    while words and (found := _outermost(words)):
        layer, words = found
        layers.append(layer)
        if layer.kind in (*PER_NODE_LAUNCHERS, "remote"):  # what follows is a script's name, or is for another machine
            break
    return layers, words


def _kind(name: str) -> str | None:
    if launcher := launcher_named(name):
        return launcher.kind
    match = _OTHER_LAYERS.fullmatch(name)
    return match.lastgroup if match else None


def _looks_like_program(word: str) -> bool:
    name = base_name(word)
    return bool(_kind(name) or PYTHON.fullmatch(name) or re.fullmatch(r"(ba)?sh|.*\.(py|sh)", name))


def _outermost(words: list[str]) -> tuple[Layer, list[str]] | None:
    """Split off the first layer, or return None if the words start with the program."""
    name, second = base_name(words[0]), "".join(words[1:2])
    kind, start = _kind(name), 1  # `start` is where the options begin
    if "-m" in words[1:4] and (PYTHON.fullmatch(name) or is_opaque(words[0])):
        start = words.index("-m") + 2
        launcher = LAUNCHER_MODULES.get("".join(words[start - 1 : start]))
        kind = launcher.kind if launcher else None
    elif PYTHON.fullmatch(name) and base_name(second) == "torchrun":
        kind, start = "torchrun", 2
    elif not kind and second == "srun" and "".join(words[2:3]).startswith("-") and name not in _PRINTERS:
        return Layer("prefix", words[:1]), words[1:]  # a function that logs a command, and then runs it
    elif name in ("accelerate", "apptainer", "singularity"):
        verbs = (LAUNCHERS[name].verb,) if name in LAUNCHERS else ("exec", "run")
        start = next((index + 1 for index, word in enumerate(words[:8]) if word in verbs), 0)
    if kind == "wrapper":
        return None if name in _PACKAGE_RUNNERS and second != "run" else _wrapper(words)
    if not kind and name not in _PRINTERS and not _looks_like_program(words[0]):
        # A profiler or a site's own wrapper. torchrun's options show that it is started, and not just named.
        starts_torchrun = any(_TORCHRUN_START.search(" ".join(pair)) for pair in itertools.pairwise(words[1:]))
        return _wrapper(words) if starts_torchrun else None
    if not kind or not start or words[:2] == ["command", "-v"]:
        return None
    layer = Layer(kind, words[:1])
    position = _read_options(layer, words, start)
    if name in ("timeout", "apptainer", "singularity"):
        layer.image, position = "".join(words[position : position + 1]), position + 1
    layer.words = words[:position]
    runs_image = kind == "container" and words[start - 1] == "run"
    return layer, words[position:] or [RUNSCRIPT] * runs_image


def _wrapper(words: list[str]) -> tuple[Layer, list[str]] | None:
    """Split off a wrapper whose options are not known. It ends at the first word that looks like a program."""
    start = next((index for index, word in enumerate(words) if index and _looks_like_program(word)), 0)
    return (Layer("wrapper", words[:start]), words[start:]) if start else None


def _read_options(layer: Layer, words: list[str], position: int) -> int:
    """Record a layer's options from `position` on, and return the position after them."""
    while position < len(words):
        word, rest = words[position], words[position + 1 :]
        position += 1
        if word == "--":
            break
        if word.startswith("-"):
            taken, is_certain = (_srun_option if layer.kind == "srun" else _option)(layer, word, rest)
            layer.undecided = layer.undecided or (None if is_certain else position - 1)
            position += taken
        elif layer.kind == "prefix" and re.match(r"\w+=", word):
            _export(layer, word)
        elif is_opaque(word) and has_symbol(word, "extra_options"):
            continue
        elif is_opaque(word) and not _looks_like_program(word) and _stands_for_options(layer, rest):
            layer.has_unknown_options = True
        else:
            return position - 1
    return position


def _stands_for_options(layer: Layer, rest: list[str]) -> bool:
    """Whether an unknown word is options, because the program is still to come in `rest`."""
    if layer.kind == "prefix" or rest[:1] == ["exec"]:  # the latter is `$SINGULARITY exec`
        return False
    if layer.kind == "container":
        before_program = itertools.takewhile(lambda word: not _looks_like_program(word), rest)
        if any(_IMAGE.fullmatch(assume_defaults(word)) for word in before_program):
            return True
        return len(rest) > 1 and not _looks_like_program(rest[0]) and any(map(_looks_like_program, rest))
    if layer.kind in PER_NODE_LAUNCHERS:
        return any(
            base_name(word).endswith(".py") and (not before.startswith("-") or "=" in before)
            for before, word in zip(["", *rest], rest, strict=False)
        )
    names = [base_name(word) for word in rest if _looks_like_program(word)]
    return bool(names) and not names[0].endswith(".py")


def _option(layer: Layer, word: str, rest: list[str]) -> tuple[int, bool]:
    """Record one word of options. Return how many of the following words it takes, and whether that is certain."""
    grammar = _GRAMMARS.get(base_name(layer.words[0])) or LAUNCHERS.get(layer.kind) or LauncherProgram(layer.kind, "")
    *flags, last = parse_option(grammar, word, rest)
    if not last.is_certain and not last.value and _is_probably_a_value(layer, rest[0]):
        last = last._replace(value=rest[0], taken=1)
    layer.options += [(option.name, option.value) for option in (*flags, last)]
    if last.name in ("x", "genv", "env") and layer.kind == "mpirun":
        _export(layer, last.value)
    elif last.name == "env" and layer.kind == "container":
        # Apptainer reads several assignments as a row of CSV.
        is_list = grammar is CONTAINER_PROGRAMS["apptainer"] and last.value.count("=") > 1
        for entry in next(csv.reader([last.value])) if is_list and "\n" not in last.value else [last.value]:
            _export(layer, entry)
    return last.taken, last.is_certain


def _is_probably_a_value(layer: Layer, word: str) -> bool:
    """Guess at the word after an unknown option, so that lint can go on. Import never relies on this."""
    return not _looks_like_program(word) and (layer.kind in PER_NODE_LAUNCHERS or word[:1].isdigit())


def _srun_option(layer: Layer, word: str, rest: list[str]) -> tuple[int, bool]:
    """Do the same for srun."""
    if word.startswith("--"):
        name, equals, value = word[2:].partition("=")
        name = matches[0] if len(matches := completions(name, SRUN)) == 1 else name
    else:
        letters = word[1:]
        while len(letters) > 1 and SRUN.get(SRUN_LETTERS.get(letters[0], "")) == "flag":
            layer.options.append((SRUN_LETTERS[letters[0]], ""))
            letters = letters[1:]
        name, equals, value = SRUN_LETTERS.get(letters[:1], letters), letters[1:], letters[1:]
    taken = 1 if rest and not equals and SRUN.get(name) == "value" else 0
    value = rest[0] if taken else value
    layer.options.append((ALIASES.get(name, name), value))
    if name == "export":
        for entry in value.split(","):
            _export(layer, entry)
    return taken, name in SRUN or (word.startswith("--") and bool(equals)) or not rest or rest[0].startswith("-")


def _export(layer: Layer, assignment: str) -> None:
    name, equals, value = assignment.partition("=")
    if equals and assume_defaults(name).isidentifier():
        layer.environment[name] = value


@dataclass(frozen=True)
class Context:
    """Where and how a command is reached."""

    top: Statement  # the statement of the script itself that led to it
    origin: Statement  # the innermost one that is in the script file, and not in a string
    layers: tuple[Layer, ...] = ()
    strings: tuple[tuple[str, Statement], ...] = ()  # each string that was run as shell, and the command in it
    conditional: bool = False  # behind a test that may be about the job's size
    repeated: bool = False
    background: bool = False


@dataclass(eq=False)
class Command:
    """A command that the script would run, with its words expanded."""

    words: list[str]  # the program and its arguments, without the launchers around them
    layers: tuple[Layer, ...]  # those launchers, outermost first
    environment: dict[str, str]  # those that `Scope.environment` watches, and the command's own
    statement: Statement
    context: Context

    def __post_init__(self) -> None:
        self.name = base_name(self.words[0]) if self.words else ""
        self.origin = self.context.origin
        self.all_words = [*(word for layer in self.layers for word in layer.words), *self.words]
        self.srun = self.layer("srun")
        self.mpi = self.layer("mpirun", "horovodrun")
        self.agent = self.layer(*PER_NODE_LAUNCHERS)  # torchrun, accelerate or deepspeed
        self.launcher = self.agent or self.mpi or self.srun  # the one that decides the number of ranks
        self.spans_nodes = self.layer(*SPAN_NODES) is not None
        self.has_siblings = self.context.background or self.context.repeated  # it may be one of several launches

    def layer(self, *kinds: str) -> Layer | None:
        """Return the outermost layer of any of these kinds."""
        return next((layer for layer in self.layers if layer.kind in kinds), None)
