"""A parsed sbatch script: its directives, what they allocate, and the commands that it would run."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hpckit.model.errors import HpckitError
from hpckit.model.limits import MAX_DIRECTIVE_WORDS, MAX_SCRIPT_BYTES
from hpckit.model.text import decode
from hpckit.scripts.commands import SPAN_NODES, Command, Layer
from hpckit.scripts.slurm_options import Header
from hpckit.scripts.statements import Tree, walk
from hpckit.scripts.tracer import TooLongError, Tracer
from hpckit.scripts.values import RANK_VARIABLES, RESERVED, Scope, Value, known, known_int, symbol

_SHELLS = ("bash", "sh", "dash", "ksh", "zsh")
_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".slrm", ".sl", ".job", ".sub", ".batch")
_DIRECTIVE_LIKE = re.compile(r"(?i)[\s\ufeff]*(?:[#!$]+\s*)?(S[BATCH]{4,6}|BATCH):?\s*[-\u2010-\u2015\u2212]")
# Commands that are never the job's program.
UTILITIES = frozenset(
    """. : [ awk bc cat cd chmod chown clear cp cut date df dirname du echo env eval exit export false find free getent
    git grep gzip head hostname ifconfig ip kill ln ls lscpu mkdir ml module mv nproc nslookup nvidia-smi pip pip3 popd
    printenv printf pushd pwd read return rm rocm-smi rsync sacct scancel scontrol sed seq set shift shopt sleep sort
    source squeue tail tar tee test touch tr trap true ulimit umask uname uniq unset unzip wait wc wget which whoami
    conda mamba micromamba spack curl mapfile readarray let type command alias shuf sync lsb_release id""".split()  # noqa: SIM905
)
_TOO_DEEP = "is nested too deeply to follow"
_TOO_LONG = "has too many calls, branches and variables to follow"
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "ntasks-per-gpu")


@dataclass(frozen=True)
class Allocation:
    """The size of a job or a step. A field is None if the script does not determine it."""

    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None  # on the fullest node
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None

    @property
    def multi_node(self) -> bool:
        return (self.nodes or 0) > 1

    @property
    def cpus_per_node(self) -> int:
        """The CPUs on the fullest node, counting 1 for what is not known."""
        return (self.tasks_per_node or 1) * (self.cpus_per_task or 1)


class Script:
    """A script, from its file name and contents. Raises HpckitError if the file is not a script."""

    def __init__(self, name: str, raw: bytes) -> None:
        self.name, self.raw, self.original = name, raw, decode(raw)
        self.text = RESERVED.sub("\ufffd", re.sub(r"\r+\n" if "\n" in self.original else "\r", "\n", self.original))
        self.lines = self.text.split("\n")
        shebang = re.match(r"\s*#!\s*(?:\S*/env\s+(?:-\S+\s+)*)?(\S+)", self.text)
        self.interpreter = shebang[1].rpartition("/")[2] if shebang else ""
        self.is_shell = self.interpreter in _SHELLS or not self.interpreter
        self._refuse_other_files()
        self.too_complex = ""  # why its commands cannot be followed
        try:
            self.tree = Tree(self.text if self.is_shell else "")
        except RecursionError:
            self.tree, self.too_complex = Tree(""), _TOO_DEEP

        self.header_length = _header_length(self.lines)
        self.late_lines = self._late_lines()
        # The late directives count too, so that rules do not also report what follows from their being late.
        self.header = Header([(n, self.lines[n - 1]) for n in (*self.late_lines, *range(1, self.header_length + 1))])
        self.options = {option: directive.value or "" for option, directive in self.header.options.items()}
        # The lines that look like directives, whether or not sbatch reads them as such.
        head = enumerate(self.lines[: self.header_length + 1], 1)
        self.like_directives = [(number, line) for number, line in head if _DIRECTIVE_LIKE.match(line)]
        misspelt = any(not re.match(r"#SBATCH|\s*##|#\s+SBATCH", line) for _, line in self.like_directives)
        # Only if the directives are all understood does a missing option have Slurm's default.
        self.complete = bool(self.options) and not (self.header.errors or self.header.heterogeneous or misspelt)
        self.job = Allocation() if self.header.heterogeneous else _allocate(self.options, self.complete)

        self.tracer = Tracer()
        try:
            self.tracer.trace(self.tree.statements, _batch_scope(self.options, self.job))
        except (RecursionError, TooLongError) as error:
            self.tree, self.tracer = Tree(""), Tracer()
            self.too_complex = _TOO_DEEP if isinstance(error, RecursionError) else _TOO_LONG
        self.statements = list(walk(*self.tree.statements))
        self.commands = self.tracer.commands
        # The commands that may be the job's program.
        self.programs = [each for each in self.commands if each.agent or (each.name and each.name not in UTILITIES)]
        self.agent_launches = [(each, each.agent) for each in self.commands if each.agent]

    def _refuse_other_files(self) -> None:
        problem = None
        if len(self.raw) > MAX_SCRIPT_BYTES:
            problem = "it is over 4 MB, which is more than sbatch takes"
        elif "\0" in self.text:
            problem = "it holds binary data"
        elif not self.text.strip():
            problem = "it is empty"
        elif not re.search(r"(?im)^\s*#\s*SBATCH", self.text):
            if not self.is_shell:
                problem = f"it is for {self.interpreter}, and has no #SBATCH line"
            elif not self.interpreter and not self.name.endswith(_SUFFIXES):
                problem = "it has neither a #! line nor an #SBATCH line"
        if problem:
            raise HpckitError(f"{self.name} is not a shell script: {problem}. Give the file that you pass to sbatch.")
        directives = (line for line in self.lines if line.startswith(("#SBATCH", "#SLURM")))
        if sum(len(line.split()) for line in directives) > MAX_DIRECTIVE_WORDS:
            problem = f"its #SBATCH lines have more than the limit of {MAX_DIRECTIVE_WORDS:,} words"
            raise HpckitError(f"{self.name}: {problem}. Is it the right file?")

    def _late_lines(self) -> list[int]:
        """Find the `#SBATCH` lines after the first command, but for a child job's in a here-document or a string."""
        late = [n for n, line in enumerate(self.lines, 1) if n > self.header_length and line.startswith("#SBATCH")]
        if self.is_shell:
            return [n for n in late if n <= (self.tree.error_line or n) and self.tree.is_comment(n)]
        return [n for n in late if not re.search("\"\"\"|'''|<<", "\n".join(self.lines[:n]))]

    def step(self, command: Command) -> Allocation:
        """Return the size of the step that runs the command. It is unknown under any launcher but one srun."""
        launchers = [layer for layer in command.layers if layer.kind in SPAN_NODES]
        if not launchers:  # the batch shell runs it
            return replace(self.job, nodes=1, tasks=1, tasks_per_node=1)
        return step_of(command.srun, self.job) if command.srun and len(launchers) == 1 else Allocation()

    def line_of(self, command: Command, pattern: str) -> int:
        """Find the line that matches: in the command, or else the nearest above, where a variable got the text."""
        first, last = command.origin.line, command.origin.end_line
        search = re.compile(pattern).search
        for number in itertools.chain(range(first, last + 1), range(first - 1, 0, -1)):
            line = self.lines[number - 1]
            if search(line) and not line.lstrip().startswith(("#", "echo ")):
                return number
        return first


def _header_length(lines: list[str]) -> int:
    """Count the lines that sbatch reads: it stops at the first that is neither blank nor a comment."""
    for index, line in enumerate(lines):
        if line.lstrip(" \t\r\f\v")[:1] not in ("", "#"):
            return index
    return len(lines)


def asks_for_gpus(options: Mapping[str, str]) -> bool:
    resources = options.get("gres", "") + " " + options.get("tres-per-task", "")
    may_name_gpus = known(resources) is None or "gpu" in resources
    return may_name_gpus or any(options.get(name, "0") != "0" for name in _GPU_OPTIONS)


def counts_tasks(options: Mapping[str, str]) -> bool:
    return "ntasks" in options or "ntasks-per-node" in options


def _allocate(options: Mapping[str, str], complete: bool) -> Allocation:
    """Work out a job's size. With `complete`, an option that is left out has Slurm's default."""
    nodes, tasks, per_node = (_count(options.get(name)) for name in ("nodes", "ntasks", "ntasks-per-node"))
    if "nodes" not in options and complete:
        if tasks and per_node:
            nodes = math.ceil(tasks / per_node)
        elif options.get("ntasks", "1") == "1" and options.get("gpus", "1") == "1" and "nodelist" not in options:
            nodes = 1
    if not counts_tasks(options):
        implied = any(name.startswith("ntasks-per-") for name in options) or {"gpus", "gpus-per-task"} <= set(options)
        per_node = 1 if complete and not implied else None
    if nodes and tasks:
        nodes = min(nodes, tasks)
        per_node = math.ceil(tasks / nodes)
    elif nodes and per_node and "ntasks" not in options:
        tasks = nodes * per_node
    shape = Allocation(nodes, tasks, per_node, _count(options.get("cpus-per-task")))
    return replace(shape, gpus_per_node=_gpus_per_node(options, shape))


def step_of(srun: Layer, job: Allocation) -> Allocation:
    """Work out the size of the step that `srun` starts."""
    if srun.has_unknown_options or srun.has("het-group", "multi-prog", "ntasks-per-gpu"):
        return Allocation()
    options = dict(srun.options)
    nodes = _count(options.get("nodes")) if "nodes" in options or "nodelist" in options else job.nodes
    per_node = _count(options.get("ntasks-per-node"))
    if "ntasks" in options:
        tasks = _count(options["ntasks"])
        if "nodes" not in options and per_node and tasks:
            nodes = math.ceil(tasks / per_node)
        nodes = 1 if tasks == 1 else nodes
        nodes = min(nodes, tasks) if nodes and tasks else None
        per_node = math.ceil(tasks / nodes) if tasks and nodes else per_node
    elif "ntasks-per-node" in options:
        tasks = nodes * per_node if nodes and per_node else None
    elif nodes == job.nodes:
        tasks, per_node = job.tasks, job.tasks_per_node
    else:
        tasks = None
    step = Allocation(nodes, tasks, per_node, _count(options.get("cpus-per-task")) or job.cpus_per_task)
    return replace(step, gpus_per_node=_gpus_per_node(options, step) if asks_for_gpus(options) else job.gpus_per_node)


def _batch_scope(options: Mapping[str, str], job: Allocation) -> Scope:
    """Return the variables that Slurm sets in the batch shell."""
    variables: dict[str, Value] = {name: symbol(f"${{{name}}}", "batch_rank", "0") for name in RANK_VARIABLES}
    variables |= {name: symbol(f"${{{name}}}", "nodelist") for name in ("SLURM_NODELIST", "SLURM_JOB_NODELIST")}
    sizes = {
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), job.nodes),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), job.tasks if counts_tasks(options) else None),
        "SLURM_NTASKS_PER_NODE": _count(options.get("ntasks-per-node")),
        "SLURM_CPUS_PER_TASK": job.cpus_per_task,
        "SLURM_GPUS_ON_NODE": None if "exclusive" in options else job.gpus_per_node,
        "SLURM_GPUS_PER_NODE": _count(options.get("gpus-per-node")),
        "SLURM_GPUS": _count(options.get("gpus")),
    }
    variables |= {name: symbol(f"${{{name}}}", "size", str(size)) for name, size in sizes.items() if size}
    return Scope(variables, set(variables))


def gpu_request(options: Mapping[str, str]) -> tuple[str, str | None, int | None]:
    """Return the option that asks for GPUs, or an empty name, and their type and count."""
    for name in ("gpus-per-node", "gres", "gpus-per-task", "gpus"):
        entries = (known(options.get(name)) or "").split(",")
        if name == "gres":
            matches = (re.fullmatch(r"(?:gres[:/])?gpu(?::(.*))?", entry) for entry in entries)
            entries = [match[1] or "1" for match in matches if match]
        if entries and entries[0]:
            *types, count = entries[0].split(":") if entries[0].rpartition(":")[2].isdigit() else (entries[0], "1")
            return name, types[0] if types else None, _count(count) if len(entries) == 1 else None
    return "", None, None


def _gpus_per_node(options: Mapping[str, str], shape: Allocation) -> int | None:
    name, _, count = gpu_request(options)
    if count and name == "gpus-per-task":
        return count * shape.tasks_per_node if shape.tasks_per_node else None
    if count and name == "gpus":
        return count // shape.nodes if shape.nodes and count % shape.nodes == 0 else None
    return count


def _count(text: str | None) -> int | None:
    """Parse a count. A range, such as `2-4`, is not known."""
    least, _, most = (text or "").partition("-")
    return (known_int(least) or None) if most in ("", least) else None
