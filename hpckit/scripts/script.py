"""A parsed sbatch script: its directives, what they allocate, and the commands that it would run."""

import itertools
import re
from dataclasses import dataclass
from functools import cached_property

from hpckit.model.errors import HpckitError
from hpckit.model.launchers import PER_NODE_LAUNCHERS
from hpckit.model.limits import MAX_DIRECTIVE_WORDS, SCRIPT_BYTES
from hpckit.model.text import decode
from hpckit.scripts.allocation import Allocation, allocate, batch_scope, step_of
from hpckit.scripts.commands import Command
from hpckit.scripts.directives import Header, header_length, read_header
from hpckit.scripts.statements import Statement, Tree
from hpckit.scripts.tracer import TooLongError, Tracer
from hpckit.scripts.values import RESERVED

_SHELLS = ("bash", "sh", "dash", "ksh", "zsh")
_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".slrm", ".sl", ".job", ".sub", ".batch")
DIRECTIVE_LIKE = re.compile(r"(?i)[\s\ufeff]*(?:[#!$]+\s*)?(S[BATCH]{4,6}|BATCH):?\s*[-\u2010-\u2015\u2212]")
# Commands that are never the job's program.
UTILITIES = frozenset(
    """. : [ awk bc cat cd chmod chown clear cp cut date df dirname du echo env eval exit export false find free getent
    git grep gzip head hostname ifconfig ip kill ln ls lscpu mkdir ml module mv nproc nslookup nvidia-smi pip pip3 popd
    printenv printf pushd pwd read return rm rocm-smi rsync sacct scancel scontrol sed seq set shift shopt sleep sort
    source squeue tail tar tee test touch tr trap true ulimit umask uname uniq unset unzip wait wc wget which whoami
    conda mamba micromamba spack curl mapfile readarray let type command alias shuf sync lsb_release id""".split()  # noqa: SIM905
)


@dataclass
class Script:
    """A script, from its file name and contents. Raises HpckitError if the file is not a script."""

    name: str
    raw: bytes

    def __post_init__(self) -> None:
        self.original = decode(self.raw)
        self.text = RESERVED.sub("\ufffd", re.sub(r"\r+\n" if "\n" in self.original else "\r", "\n", self.original))
        self.lines = self.text.split("\n")
        self._refuse_other_files()
        directives = (line for line in self.lines if line.startswith(("#SBATCH", "#SLURM")))
        if sum(len(line.split()) for line in directives) > MAX_DIRECTIVE_WORDS:
            problem = f"its #SBATCH lines have more than the limit of {MAX_DIRECTIVE_WORDS:,} words"
            raise HpckitError(f"{self.name}: {problem}. Is it the right file?")
        self.header_length = header_length(self.lines)
        self.too_complex = False
        self.tracer = Tracer()
        try:
            self.tree = Tree(self.text if self.is_shell else "")
            self.tracer.trace(self.tree.statements, batch_scope(self.options, self.job))
        except (RecursionError, TooLongError):
            self.tree, self.tracer, self.too_complex = Tree(""), Tracer(), True
        self.commands = self.tracer.commands

    def _refuse_other_files(self) -> None:
        problem = None
        if len(self.raw) > SCRIPT_BYTES:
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

    @cached_property
    def interpreter(self) -> str:
        match = re.match(r"\s*#!\s*(?:\S*/env\s+(?:-\S+\s+)*)?(\S+)", self.text)
        return match[1].rpartition("/")[2] if match else ""

    @property
    def is_shell(self) -> bool:
        return self.interpreter in _SHELLS or not self.interpreter

    @cached_property
    def late_lines(self) -> list[int]:
        """The `#SBATCH` lines after the first command, but for a child job's in a here-document or a string."""
        late = [n for n, line in enumerate(self.lines, 1) if n > self.header_length and line.startswith("#SBATCH")]
        if self.is_shell:
            return [n for n in late if n <= (self.tree.error_line or n) and self.tree.is_comment(n)]
        return [n for n in late if not re.search("\"\"\"|'''|<<", "\n".join(self.lines[:n]))]

    @cached_property
    def header(self) -> Header:
        """The directives that sbatch reads."""
        return read_header(list(enumerate(self.lines[: self.header_length], 1)))

    @cached_property
    def intended(self) -> Header:
        """The directives with the late ones, so that rules do not also report what follows from their being late."""
        if not self.late_lines:
            return self.header
        numbers = [*self.late_lines, *range(1, self.header_length + 1)]
        return read_header([(number, self.lines[number - 1]) for number in numbers])

    @cached_property
    def options(self) -> dict[str, str]:
        return {name: directive.value or "" for name, directive in self.intended.options.items()}

    @cached_property
    def complete(self) -> bool:
        """Whether the directives are all understood, so that a missing option has Slurm's default."""
        misspelt = any(
            DIRECTIVE_LIKE.match(line) and not re.match(r"#SBATCH|\s*##|#\s+SBATCH", line)
            for line in self.lines[: self.header_length + 1]
        )
        return bool(self.options) and not (self.intended.errors or self.intended.heterogeneous or misspelt)

    @cached_property
    def job(self) -> Allocation:
        return Allocation() if self.intended.heterogeneous else allocate(self.options, self.complete)

    @cached_property
    def statements(self) -> list[Statement]:
        return [each for statement in self.tree.statements for each in statement.walk()]

    @cached_property
    def programs(self) -> list[Command]:
        """The commands that may be the job's program."""
        return [
            each
            for each in self.commands
            if each.layer(*PER_NODE_LAUNCHERS) or (each.name and each.name not in UTILITIES)
        ]

    def step(self, command: Command) -> Allocation:
        """Return the size of the step that runs the command. It is unknown under any launcher but one srun."""
        launchers = [layer for layer in command.layers if layer.spans_nodes]
        if [layer.kind for layer in launchers] not in ([], ["srun"]):
            return Allocation()
        return step_of(command.layer("srun"), self.job)

    def line_of(self, command: Command, pattern: str) -> int:
        """Find the line that matches: in the command, or else the nearest above, where a variable got the text."""
        first, last = command.origin.line, command.origin.end_line
        search = re.compile(pattern).search
        for number in itertools.chain(range(first, last + 1), range(first - 1, 0, -1)):
            line = self.lines[number - 1]
            if search(line) and not line.lstrip().startswith(("#", "echo ")):
                return number
        return first
