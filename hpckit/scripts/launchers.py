"""Takes a command line apart into the launchers, containers and wrappers around it, and the program within."""

import itertools
import re
from dataclasses import dataclass, field

from hpckit.scripts.shell.values import base_name, guess, has_hole, is_open
from hpckit.scripts.slurm_options import ALIASES, SRUN, SRUN_LETTERS, completions

AGENTS = ("torchrun", "accelerate", "deepspeed")  # each starts the ranks of one node
PYTHON = re.compile(r"python[\d.]*")
_NAMES = {
    "srun": "srun",
    r"mpi(run|exec)([._-]\w+)?|orterun|prterun": "mpirun",
    r"torchrun(_\w+)?": "torchrun",
    "accelerate(-launch)?": "accelerate",
    "deepspeed|ds": "deepspeed",
    "horovodrun": "horovodrun",
    "apptainer|singularity|shifter": "container",
    "ssh|pdsh|clush|ibrun|aprun|jsrun|blaunch|charmrun|mpprun|ccc_mprun": "remote",
    "time|exec|nohup|env|command|stdbuf|timeout": "prefix",
    r"uv|poetry|pixi|pdm|conda|mamba|micromamba|numactl|nsys|\w+_wrapper": "wrapper",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{pattern})" for pattern, kind in _NAMES.items()))
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
# Options without a value. These launchers' other options take one.
_FLAGS = {
    "torchrun": "standalone m module no-python run-path use-env virtual-local-rank",
    "accelerate": """cpu multi-gpu tpu ipex use-cpu use-deepspeed use-fsdp use-megatron-lm use-xpu use-mps-device debug
        m module no-python same-network q quiet enable-cpu-affinity dynamo-use-fullgraph dynamo-use-dynamic
        dynamo-use-regional-compilation use-parallelism-config downcast-bf16""",
    "deepspeed": """module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid elastic-training
        bind-cores-to-rank""",
    "horovodrun": "gloo mpi jsrun verbose disable-cache autotune fp16-allreduce hierarchical-allreduce",
}
# Options with a value, for those whose other options take none.
_VALUES = {
    "mpirun": """n np c N npernode npersocket ppn perhost H host hosts hostfile machinefile f x map-by bind-to rank-by
        wdir wd prefix path output output-filename rankfile rf genvlist envlist bootstrap launcher iface d depth
        cpu-bind cpus-per-proc cpus-per-rank timeout tune am display outfile-pattern errfile-pattern configfile app""",
    "container": """B bind H home W workdir pwd cwd env env-file o overlay S scratch mount image module volume V e
        network security""",
    "prefix": "u o f s k i e signal kill-after unset output format",
}
_AGENT_START = re.compile(r"^\S*(torchrun|torch\.distributed\.(run|launch)) --(nnodes|nproc|standalone|rdzv)")
_PRINTERS = ("echo", "printf")
_PAIRS = ("mca", "gmca", "prtemca", "pmixmca", "genv", "env")  # mpirun's options with a name and a value


@dataclass
class Layer:
    """Option names have no leading dashes, and `-` for `_`. A flag's value is empty."""

    kind: str
    words: list[str]
    given: list[tuple[str, str]] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    open_ended: bool = False  # some of its options are in a value that is not known
    image: str = ""

    @property
    def spreads(self) -> bool:
        """Whether it can start processes on other nodes."""
        return self.kind in ("srun", "mpirun", "horovodrun", "remote")

    def get(self, *names: str) -> str | None:
        return next((value for name, value in reversed(self.given) if name in names), None)

    def has(self, *names: str) -> bool:
        return self.get(*names) is not None


def unwrap(words: list[str]) -> tuple[list[Layer], list[str]]:
    layers: list[Layer] = []
    while words and (found := _outermost(words)):
        layers.append(found[0])
        words = found[1]
        if layers[-1].kind in (*AGENTS, "remote"):  # what follows is a script's name, or for another machine
            break
    return layers, words


def looks_like_program(word: str) -> bool:
    name = base_name(word)
    return bool(_KIND.fullmatch(name) or PYTHON.fullmatch(name) or re.fullmatch(r"(ba)?sh|.*\.(py|sh)", name))


def _outermost(words: list[str]) -> tuple[Layer, list[str]] | None:
    name, start = base_name(words[0]), 1
    kind = match.lastgroup if (match := _KIND.fullmatch(name)) else None
    if "-m" in words[1:4] and (PYTHON.fullmatch(name) or is_open(words[0])):
        start = words.index("-m") + 2
        kind = _MODULES.get("".join(words[start - 1 : start]))
    elif PYTHON.fullmatch(name) and base_name("".join(words[1:2])) == "torchrun":
        kind, start = "torchrun", 2
    elif not kind and words[1:2] == ["srun"] and words[2:] and words[2].startswith("-") and name not in _PRINTERS:
        return Layer("prefix", words[:1]), words[1:]  # a function that logs a command, and then runs it
    elif name in ("accelerate", "apptainer", "singularity"):
        verbs = ("launch",) if name == "accelerate" else ("exec", "run")
        start = next((index + 1 for index, word in enumerate(words[:4]) if word in verbs), 0)
    if kind == "wrapper":
        if name in ("uv", "poetry", "pixi", "pdm", "conda", "mamba", "micromamba") and words[1:2] != ["run"]:
            return None
        return _wrapper(words)
    if not kind and name not in _PRINTERS and not looks_like_program(words[0]):
        # A profiler or a site's own wrapper. The agent's options show that it is started, and not just named.
        starts_agent = any(_AGENT_START.search(" ".join(pair)) for pair in itertools.pairwise(words[1:]))
        return _wrapper(words) if starts_agent else None
    if not kind or not start or words[:2] == ["command", "-v"]:
        return None
    layer = Layer(kind, [])
    position = _read_options(layer, words, start)
    if name == "timeout" or (kind == "container" and name != "shifter"):
        layer.image, position = "".join(words[position : position + 1]), position + 1
    layer.words = words[:position]
    return layer, words[position:]


def _wrapper(words: list[str]) -> tuple[Layer, list[str]] | None:
    start = next((index for index, word in enumerate(words) if index and looks_like_program(word)), 0)
    return (Layer("wrapper", words[:start]), words[start:]) if start else None


def _read_options(layer: Layer, words: list[str], position: int) -> int:
    while position < len(words):
        word, rest = words[position], words[position + 1 :]
        position += 1
        if word == "--":
            break
        if word.startswith("-"):
            position += _srun_option(layer, word, rest) if layer.kind == "srun" else _option(layer, word, rest)
        elif layer.kind == "prefix" and re.match(r"\w+=", word):
            _export(layer, word)
        elif is_open(word) and has_hole(word, "switches"):
            continue
        elif is_open(word) and not looks_like_program(word) and _stands_for_options(layer, rest):
            layer.open_ended = True
        else:
            return position - 1
    return position


def _stands_for_options(layer: Layer, rest: list[str]) -> bool:
    """Whether the program is still to come after a word that is not known."""
    if layer.kind == "prefix" or rest[:1] == ["exec"]:  # the latter is `$SINGULARITY exec`
        return False
    if layer.kind == "container":
        return len(rest) > 1 and not looks_like_program(rest[0]) and any(map(looks_like_program, rest))
    if layer.kind in AGENTS:
        return any(
            base_name(word).endswith(".py") and (not before.startswith("-") or "=" in before)
            for before, word in zip(["", *rest], rest, strict=False)
        )
    names = [base_name(word) for word in rest if looks_like_program(word)]
    return bool(names) and not names[0].endswith(".py")


def _option(layer: Layer, word: str, rest: list[str]) -> int:
    """Notes one option, and returns how many of the following words it takes."""
    name, equals, value = word.lstrip("-").partition("=")
    name, taken = name.replace("_", "-"), 0
    if layer.kind == "mpirun" and (glued := re.fullmatch(r"(np|n|N)([0-9]+)", name)):
        name, value = glued[1], glued[2]
    elif layer.kind == "torchrun" and name.startswith("nproc"):  # argparse takes abbreviations
        name, taken = "nproc-per-node", int(not equals)
    elif layer.kind == "torchrun" and name == "nnode":
        name, taken = "nnodes", int(not equals)
    elif equals or not rest:
        pass
    elif layer.kind == "mpirun" and name in _PAIRS:
        taken = 1 if "=" in rest[0] else 2
    elif layer.kind in _FLAGS:
        taken = int(name not in _FLAGS[layer.kind].split() and not rest[0].startswith("--"))
    elif name in _VALUES.get(layer.kind, "").split() and not looks_like_program(rest[0]):
        taken = int(not (name in ("e", "i") and "=" not in rest[0]))
    value = "=".join(rest[:taken]) if taken else value
    layer.given.append((name, value))
    if name in ("x", "genv", "env") and layer.kind in ("mpirun", "container"):
        _export(layer, value)
    return taken


def _srun_option(layer: Layer, word: str, rest: list[str]) -> int:
    if word.startswith("--"):
        name, equals, value = word[2:].partition("=")
        name = matches[0] if len(matches := completions(name, SRUN)) == 1 else name
    else:
        letters = word[1:]
        while len(letters) > 1 and SRUN.get(SRUN_LETTERS.get(letters[0], "")) == "flag":
            layer.given.append((SRUN_LETTERS[letters[0]], ""))
            letters = letters[1:]
        name, equals, value = SRUN_LETTERS.get(letters[:1], letters), letters[1:], letters[1:]
    taken = int(not equals and SRUN.get(name) == "value" and bool(rest))
    value = rest[0] if taken else value
    layer.given.append((ALIASES.get(name, name), value))
    if name == "export":
        for entry in value.split(","):
            _export(layer, entry)
    return taken


def _export(layer: Layer, assignment: str) -> None:
    name, equals, value = assignment.partition("=")
    if equals and guess(name).isidentifier():
        layer.environment[name] = value
