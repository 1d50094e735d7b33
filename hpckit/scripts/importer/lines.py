"""Judges the statements that stay bash, in `setup` or in `teardown`."""

import re
from collections import defaultdict
from collections.abc import Sequence

from hpckit.model.launchers import find_launcher
from hpckit.scripts.commands import Command
from hpckit.scripts.importer.draft import SITE_VARIABLE, JobDraft
from hpckit.scripts.script import Script
from hpckit.scripts.statements import Statement, walk

ACTIVATION = re.compile(r"(source|\.) +\S*activate\b|(conda|mamba|micromamba) (de)?activate\b|.*conda(\.sh| shell)")
READS_NO_VARIABLE = re.compile(rf"(echo|printf|mkdir|cd|date|ulimit|umask|pwd|export)\b|\w+=|{ACTIVATION.pattern}")
_MODULE_SYSTEM = re.compile(r"(source|\.) .*(/etc/profile.d/(modules|.*lmod)|/init/(ba)?sh)")
_QUERIES_SLURM = re.compile(r"SLURM_\w*(TASK(?!_ID)|PROC|NODELIST|GPU)|scontrol")


def sources_a_file(text: str) -> bool:
    """Whether the command runs text that import cannot see, in the script's own shell."""
    return bool(re.match(r"(source|\.|eval) ", text)) and not (ACTIVATION.match(text) or _MODULE_SYSTEM.match(text))


def assigned(statement: Statement) -> list[str]:
    """Return the variables that the statement sets, if that is all it does."""
    if statement.kind != "command" or statement.words[:1] not in ([], ["export"], ["declare"], ["readonly"]):
        return []
    if "-f" in statement.words:  # functions
        return []
    return [each.name for each in statement.assignments] + [word for word in statement.words[1:] if word.isidentifier()]


def is_site_specific(statement: Statement) -> bool:
    """Whether all commands in the statement load modules or set a site's variables."""
    commands = [each for each in walk(statement) if each.kind == "command" and each.text not in ("true", ":")]
    return bool(commands) and all(
        each.words[:1] in (["module"], ["ml"])
        or _MODULE_SYSTEM.match(each.text)
        or (assigned(each) and all(map(SITE_VARIABLE.fullmatch, assigned(each))))
        for each in commands
    )


class Warnings:
    """Words the CHECK comments of the statements that run `when` the ranks: "before" or "after"."""

    def __init__(self, draft: JobDraft, script: Script, when: str) -> None:
        self._draft, self._when, self._programs = draft, when, set(script.programs)
        self._commands: defaultdict[int, list[Command]] = defaultdict(list)
        for command in script.commands:
            for statement in (command.origin, command.context.top):
                self._commands[id(statement)].append(command)

    def of(self, statement: Statement, warning: str = "", without: Sequence[Statement] = ()) -> str:
        """Return the statement's comment: `warning`, or what else needs saying. A routine one gets none."""
        taken_out = set(map(id, walk(*without)))
        parts = [each for each in walk(statement) if id(each) not in taken_out]
        commands = [each for part in parts for each in self._commands[id(part)] if id(each.origin) not in taken_out]
        warning = warning or self._warning(parts, commands)
        if warning:
            self._draft.flag(statement.line, "see `setup`" if self._when == "before" else "see `teardown`")
        return warning and f"CHECK line {statement.line}: {warning}"

    def _warning(self, parts: list[Statement], commands: list[Command]) -> str:
        runs = f"It runs once, {self._when} the ranks"
        simple = [each for each in parts if each.kind == "command"]
        substituted = (text for each in simple for text in re.split(r"\$\(|`", each.text)[1:])
        launches = any(each.agent or each.spans_nodes or each.layer("container") for each in commands)
        if launches or any(map(find_launcher, substituted)):
            return f"another launch, kept as it is. {runs}, and only where its launcher exists"
        if parts[0].kind == "function" or not self._programs.isdisjoint(commands):
            return f"not understood, and kept as it is. {runs}"
        if self._when == "before" and any(each.words == ["exit", "0"] for each in simple):
            return "a job that exits here has failed, as no rank ran"
        if self._when == "before" and any(each.words == ["exec"] and each.redirections for each in simple):
            return "the output of the ranks and of `teardown` goes to the run's logs all the same"
        names = (name for each in parts for name in assigned(each))
        if any(each.words[:1] == ["module"] for each in parts) or any(map(SITE_VARIABLE.fullmatch, names)):
            return "kept as it is, with settings of the old site in it"
        texts = (each.text for each in parts if not each.blocks or each.kind == "loop" if each.words[:1] != ["echo"])
        if any(map(_QUERIES_SLURM.search, texts)):
            return "kept as it is. It asks Slurm about the job, whose tasks may now be different"
        return ""
