"""Sorts the statements before the launch into `setup`, `env` and comments."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hpckit.scripts.importing.draft import Draft
from hpckit.scripts.importing.spelling import Speller
from hpckit.scripts.importing.variables import OF_MACHINE, SUPPLIED, mentions
from hpckit.scripts.launchers import AGENTS
from hpckit.scripts.script import CHORES, Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.syntax import Statement
from hpckit.scripts.shell.values import holes, spell

ACTIVATION = re.compile(r"(source|\.) +\S*activate\b|(conda|mamba|micromamba) (de)?activate\b|.*conda(\.sh| shell)")
READS_NO_VARIABLE = re.compile(rf"(echo|printf|mkdir|cd|date|ulimit|umask|pwd|export)\b|\w+=|{ACTIVATION.pattern}")
_NEEDLESS = re.compile(
    r"""cd +["']?\$\{?SLURM_SUBMIT_DIR\}?["']?( *\|\| *exit( \d+)?)?|set( +[-+][b-z]+| +(?!allexport)\w+)+|clear"""
    r"""|export OMP_NUM_THREADS="?\$\{?SLURM_CPUS_PER_TASK\}?"?"""
)
_MODULE_SYSTEM = re.compile(r"(source|\.) .*(/etc/profile.d/(modules|.*lmod)|/init/(ba)?sh)")
_FOR_THE_LAUNCH = re.compile(r"scontrol|srun|NODELIST|torchrun|torch\.distributed|accelerate launch|--nproc|--rdzv")
_ONLY_LOOK = CHORES | {"expr", "shuf", "basename", "realpath", "readlink", "comm"}


@dataclass
class Sorter:
    draft: Draft
    script: Script
    command: Command
    speller: Speller
    _env: dict[str, str] = field(default_factory=dict)
    _times_assigned: Counter[str] = field(default_factory=Counter)
    _launch_names: set[str] = field(default_factory=set)

    def sort(self, statements: list[Statement]) -> None:
        statements = [part for statement in statements for part in _one_at_a_time(statement)]
        for statement in (each for top in statements for each in top.walk()):
            self._times_assigned.update(each.name for each in statement.assignments)
            if _FOR_THE_LAUNCH.search(statement.text) or self._names_the_launch(statement):
                self._launch_names.update(_assigned(statement))
        given = self._env = self.draft.keys.pop("env", {})
        for statement in reversed(statements):  # whether a line is needed depends on those after it
            self._place(statement)
        self.draft.keys["env"] = self._env | given or None

    @property
    def _later(self) -> str:
        return "\n".join(text for text, _ in self.draft.setup)

    def _names_the_launch(self, statement: Statement) -> bool:
        return any(mentions(statement.text, name) for name in self._launch_names)

    def _place(self, statement: Statement) -> None:
        draft, names, note = self.draft, _assigned(statement), (statement.line, statement.text)
        keys = [str(draft.keys.get(key, "")) for key in ("container", "mpiexec")]
        before_ranks = "\n".join([self._later, *keys, *self._env.values()])
        needed_early = any(mentions(before_ranks, name) for name in names)
        needed = needed_early or any(mentions(draft.keys["command"], name) for name in names)
        supplied = names and all(map(SUPPLIED.fullmatch, names)) and (not needed_early or "MASTER_" in names[0])
        reports_launch = statement.words[:1] == ["echo"] and self._names_the_launch(statement)
        if _of_machine(statement) and not needed:
            draft.of_old_machine.append(note)
        elif (
            supplied
            or reports_launch
            or _NEEDLESS.fullmatch(statement.text)
            or (
                names
                and not needed
                and not _has_effects(statement)
                and all(self._is_spent(statement, n) for n in names)
            )
        ):
            draft.replaced.append(note)
        elif statement.kind == "function" and not re.search(rf"\b{re.escape(''.join(statement.words))}\b", self._later):
            draft.check(statement.line, "left out, as no set-up line calls it", statement.text)
        elif statement.words[:1] == ["trap"]:
            draft.check(statement.line, "left out, as hpckit's script has traps of its own", statement.text)
        elif len(names) == 1 and (text := self._for_env(statement, names[0])) is not None:
            self._env = {names[0]: text} | self._env
        else:
            draft.setup.insert(0, (statement.text + " &" * statement.background, self._doubt(statement)))

    def _is_spent(self, statement: Statement, name: str) -> bool:
        """Whether no program can read the variable, or it is a part of the launch line that `bash -c` had to see."""
        if not any(name in each.environment for each in self.script.commands):
            return not re.search(r"PATH$", name) or not mentions(statement.text, name)  # PATH is exported already
        words = spell(str(self.script.tracer.values.get((statement.line, name), ""))).split()
        launch = set(map(spell, self.command.all_words))
        return len(words) > 1 and words[0] in launch and mentions(self.script.text, name)

    def _for_env(self, statement: Statement, name: str) -> str | None:
        """`env` is set after `setup`, so a variable goes there only if that makes no difference."""
        value, later = self.script.tracer.values.get((statement.line, name)), self._later
        if not isinstance(value, str) or self._times_assigned[name] != 1 or mentions(later, name):
            return None
        if not statement.assignments or SUPPLIED.fullmatch(name) or OF_MACHINE.fullmatch(name):
            return None
        spellings = " ".join(each.spelling for each in holes(value))
        changed_later = any(
            mentions(spellings, other) and re.search(rf"\b{other}\+?=", later) for other in self._times_assigned
        )
        if changed_later or f"${{{name}}}" in spellings or ("PWD" in spellings and "cd " in later):
            return None
        if re.search("PATH|CONDA|MAMBA|VIRTUAL_ENV", name + spellings) and ACTIVATION.search(later):
            return None
        return (
            self.speller.variable(value) if all(READS_NO_VARIABLE.match(text) for text, _ in self.draft.setup) else None
        )

    def _doubt(self, statement: Statement) -> str:
        """The mark for a line that is kept without being understood."""
        parts = set(map(id, statement.walk()))
        commands = [each for each in self.script.commands if parts & {id(each.origin), id(each.context.top)}]
        if any(each.layer("srun", "mpirun", "horovodrun", "remote", *AGENTS) for each in commands):
            doubt = "another launch, kept as it is. It runs once, before the ranks, and only where its launcher exists"
        elif statement.kind == "function" or any(each in self.script.work for each in commands):
            doubt = "not understood, and kept as it is. It runs once, before the ranks"
        elif any(
            each.words[:1] == ["module"] or any(map(OF_MACHINE.fullmatch, _assigned(each))) for each in statement.walk()
        ):
            doubt = "kept as it is, with settings of the old machine in it"
        elif re.search(r"SLURM_\w*(TASK(?!_ID)|PROC|NODELIST|GPU)|scontrol", statement.text) and statement.words[
            :1
        ] != ["echo"]:
            doubt = "kept as it is. It asks Slurm about the job, whose tasks may now be other ones"
        else:
            return ""
        self.draft.check(statement.line, "see `setup`")
        return f"CHECK line {statement.line}: {doubt}"


def _one_at_a_time(statement: Statement) -> Iterator[Statement]:
    """`export A=1 B=2` may be half the job's and half the machine's, and so may `module load x && source y`."""
    simple = all(isinstance(each.value, str) and not each.appends for each in statement.assignments)
    if (
        len(_assigned(statement)) > 1
        and simple
        and statement.words[:1] in ([], ["export"])
        and "-" not in "".join(statement.words)
    ):
        prefix = statement.words[:1]
        for each in statement.assignments:
            text = " ".join([*prefix, f"{each.name}={each.value}"])
            yield replace(statement, text=text, words=prefix, assignments=[each])
        for name in statement.words[1:]:
            yield replace(statement, text=f"export {name}", words=["export", name], assignments=[])
    elif statement.kind == "and" and not statement.background and _of_machine(statement.blocks[0][0]):
        for part in statement.blocks[0]:
            yield from _one_at_a_time(part)
    else:
        yield statement


def _assigned(statement: Statement) -> list[str]:
    """The variables that the statement sets, if that is all it does."""
    if statement.kind != "command" or statement.words[:1] not in ([], ["export"], ["declare"], ["readonly"]):
        return []
    if "-f" in statement.words:  # functions
        return []
    return [each.name for each in statement.assignments] + [word for word in statement.words[1:] if word.isidentifier()]


def _of_machine(statement: Statement) -> bool:
    """Also an `if` or a chain with nothing but such commands in it."""
    commands = [each for each in statement.walk() if each.kind == "command" and each.text not in ("true", ":")]
    return bool(commands) and all(
        each.words[:1] in (["module"], ["ml"])
        or _MODULE_SYSTEM.match(each.text)
        or (_assigned(each) and all(map(OF_MACHINE.fullmatch, _assigned(each))))
        for each in commands
    )


def _has_effects(statement: Statement) -> bool:
    """`DIR=$(mktemp -d)` does something even if nobody reads DIR. Looking up hosts and ports does not."""
    programs = re.findall(r"(?:\$\((?!\()|`)\s*([\w./-]+)", statement.text)
    return not _ONLY_LOOK.issuperset(programs) and not re.search(r"hostname|socket", statement.text)
