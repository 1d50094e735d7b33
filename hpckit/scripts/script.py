"""A parsed sbatch script: its directives, what they allocate, and the commands that it would run."""

import itertools
import re

from hpckit.model.errors import HpckitError
from hpckit.model.limits import MAX_DIRECTIVE_WORDS, SCRIPT_BYTES
from hpckit.model.text import decode
from hpckit.scripts.allocation import Allocation, allocate, batch_scope, step_of
from hpckit.scripts.commands import SPAN_NODES, Command
from hpckit.scripts.slurm_options import Header
from hpckit.scripts.statements import Tree, walk
from hpckit.scripts.tracer import TooLongError, Tracer
from hpckit.scripts.values import RESERVED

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
        self.too_complex = False
        try:
            self.tree = Tree(self.text if self.is_shell else "")
        except RecursionError:
            self.tree, self.too_complex = Tree(""), True

        self.header_length = _header_length(self.lines)
        self.late_lines = self._late_lines()
        # The late directives count too, so that rules do not also report what follows from their being late.
        self.header = Header([(n, self.lines[n - 1]) for n in (*self.late_lines, *range(1, self.header_length + 1))])
        self.options = {option: directive.value or "" for option, directive in self.header.options.items()}
        head = enumerate(self.lines[: self.header_length + 1], 1)
        self.like_directives = [(number, line) for number, line in head if _DIRECTIVE_LIKE.match(line)]
        misspelt = any(not re.match(r"#SBATCH|\s*##|#\s+SBATCH", line) for _, line in self.like_directives)
        # Only if the directives are all understood does a missing option have Slurm's default.
        self.complete = bool(self.options) and not (self.header.errors or self.header.heterogeneous or misspelt)
        self.job = Allocation() if self.header.heterogeneous else allocate(self.options, self.complete)

        self.tracer = Tracer()
        try:
            self.tracer.trace(self.tree.statements, batch_scope(self.options, self.job))
        except (RecursionError, TooLongError):
            self.tree, self.tracer, self.too_complex = Tree(""), Tracer(), True
        self.statements = list(walk(*self.tree.statements))
        self.commands = self.tracer.commands
        # The commands that may be the job's program.
        self.programs = [each for each in self.commands if each.agent or (each.name and each.name not in UTILITIES)]
        self.agent_launches = [(each, each.agent) for each in self.commands if each.agent]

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
        if [layer.kind for layer in command.layers if layer.kind in SPAN_NODES] not in ([], ["srun"]):
            return Allocation()
        return step_of(command.srun, self.job)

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
