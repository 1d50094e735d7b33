"""Imports the statements before the launch, into `setup`, `env` or comments."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hpckit.scripts.commands import Command
from hpckit.scripts.importer.draft import HPCKIT_VARIABLE, PLAN_VALUE, SITE_VARIABLE, JobDraft, Line, variables_read
from hpckit.scripts.importer.error_rules import switch_lines, under_rules_of_script
from hpckit.scripts.importer.lines import (
    ACTIVATION,
    READS_NO_VARIABLE,
    Warnings,
    assigned,
    is_site_specific,
    sources_a_file,
)
from hpckit.scripts.importer.surroundings import Surroundings
from hpckit.scripts.importer.teardown import OPTIONS_VARIABLE, TRAP_VARIABLE
from hpckit.scripts.script import UTILITIES, Script
from hpckit.scripts.statements import Statement, walk
from hpckit.scripts.values import as_shell, symbols

_ARGUMENT = re.compile(r"\$\{?([1-9])")
_FUNCTION = re.compile(r"(function )?[\w-]+ *(\(\)|\{)")
_READ_BY_BASH = ("IFS", "GLOBIGNORE")
_EXPORTED_ALREADY = re.compile(r"HOME|TMPDIR|TZ|LANG|LC_\w+")  # so an assignment reaches the program without `export`
_TO_SUBMIT_DIRECTORY = re.compile(r"""cd +["']?\$\{?SLURM_SUBMIT_DIR\}?["']?( *\|\| *exit( \d+)?)?""")
_UNNECESSARY = re.compile(
    r"""set( +[-+][b-z]+| +(?!allexport)\w+)+|clear"""
    r"""|export OMP_NUM_THREADS="?\$\{?SLURM_CPUS_PER_TASK\}?"?"""
)
_SETS_NOUNSET = re.compile(r"set( .*)? (-[b-z]*u[b-z]*|-[b-z]*o nounset)( .*)?")
_FOR_THE_LAUNCH = re.compile(r"scontrol|srun|NODELIST|torchrun|torch\.distributed|accelerate launch|--nproc|--rdzv")
_NO_SIDE_EFFECTS = UTILITIES | {"expr", "shuf", "basename", "realpath", "readlink", "comm"}


def add_setup(draft: JobDraft, script: Script, command: Command, found: Surroundings) -> None:
    """Account for every statement before the launch, and make `setup` behave as the script did."""
    if re.match(r"#!.*\s(-[a-z]*[li]|--login)", script.text):
        draft.flag(1, "the script ran in a login shell, and `setup` does not. Source there what it needs of ~/.bashrc")
    if line := script.tree.error_line:
        draft.flag(line, "not understood, and left out", "\n".join(script.lines[line - 1 :]).rstrip())
    draft.keys["command"] = draft.writer.array_declarations() + draft.keys["command"]
    lines, required = _SetupBuilder(draft, script, command).sort(found)
    asks_for_options = any(OPTIONS_VARIABLE in text for text, _ in draft.teardown)
    if asks_for_options:
        lines.append((f"{OPTIONS_VARIABLE}=$-", ""))
    draft.setup = under_rules_of_script(script, lines, asks_for_options) + required
    if any(TRAP_VARIABLE in text for text, _ in draft.teardown):
        draft.setup += [(f"{TRAP_VARIABLE}=$(trap -p EXIT)", "`teardown` takes this trap over"), ("trap - EXIT", "")]
    if "workdir" not in draft.keys and "SLURM_SUBMIT_DIR" in str((draft.setup, draft.teardown, draft.keys)):
        draft.setup.insert(0, ("export SLURM_SUBMIT_DIR=$PWD", "the job's `workdir`, on any site and in any attempt"))
    _export_what_ranks_read(draft, script, command)
    _add_arguments(draft)


def _export_what_ranks_read(draft: JobDraft, script: Script, command: Command) -> None:
    """Export the variables of the launch line. The batch shell expanded them, and now each rank does."""
    kept = "\n".join(text for text, _ in draft.setup)
    sourced = any(sources_a_file(text) for text, _ in draft.setup)
    set_in_setup = set(re.findall(r"\b(\w+)(?:\+?=| in )", kept))
    set_in_setup |= _words(" ".join(re.findall(r"(?:read|mapfile|readarray|printf -v) .*", kept)))
    exported = {name for name, line in script.tracer.exports.items() if line < command.context.top.line}
    exported.update(command.environment, draft.keys["env"] or ())
    unexported = []
    for name in dict.fromkeys(re.findall(r"\$\{?([A-Za-z_]\w*)", draft.keys["command"])):
        supplied = re.match(r"IMPORTED_|SLURM|HOME$|USER$|PWD$", name) or HPCKIT_VARIABLE.fullmatch(name)
        if (sourced or name in set_in_setup) and not supplied and name not in exported:
            unexported.append(name)
    if unexported:
        draft.setup.append((f"export {' '.join(unexported)}", ""))


def _add_arguments(draft: JobDraft) -> None:
    """Turn the script's $1, $2, ... into parameters."""
    lines = [text for text, _ in (*draft.setup, *draft.teardown)]
    texts = (re.sub(r"'[^']*'", "", text) for text in lines if not _FUNCTION.match(text))
    count = max((int(digit) for text in texts for digit in _ARGUMENT.findall(text)), default=0)
    if count:
        draft.keys["params"] = {f"arg{index}": "" for index in range(1, count + 1)}
        placeholders = " ".join(f"{PLAN_VALUE}{{{{ {name} }}}}" for name in draft.keys["params"])
        draft.setup.insert(0, (f"set -- {placeholders}", ""))
        draft.flag(None, "the script's arguments are now `params`. Give them with --set params.arg1=VALUE")
    elif any(re.search(r"\$\{?[@*#]", text) for text in lines):
        draft.flag(None, "`setup` or `teardown` reads the script's arguments, and a job has none")


@dataclass
class _Later:
    """What the lines of `setup` after a statement do. It grows as the statements are placed, from the last one."""

    reads: set[str] = field(default_factory=set)
    assigns: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    activates: bool = False
    changes_directory: bool = False
    runs_programs: bool = False  # which may read any exported variable
    sources: bool = False  # a file, which may read any variable

    def add(self, text: str) -> None:
        self.reads |= variables_read(text)
        self.assigns.update(re.findall(r"\b(\w+)\+?=", text))
        self.words |= _words(text)
        self.activates |= any(map(ACTIVATION.match, re.split(r"\s*(?:[\n;]|&&|\|\||\bthen\b)\s*", text)))
        self.changes_directory |= "cd " in text
        self.runs_programs |= not READS_NO_VARIABLE.match(text)
        self.sources |= _may_read_any_variable(text)


class _SetupBuilder:
    """Sorts the statements before the launch into `setup`, `env` and comments."""

    def __init__(self, draft: JobDraft, script: Script, command: Command) -> None:
        self._draft, self._script, self._warnings = draft, script, Warnings(draft, script, "before")
        self._launch_words = set(map(as_shell, command.all_words))
        self._given: dict[str, str] = draft.keys.pop("env", {})
        self._env: dict[str, str] = {}  # in reverse order
        self._later = _Later()
        self._first_move = math.inf  # the first line that leaves the directory of submission
        self._times_assigned: Counter[str] = Counter()
        self._launch_names: set[str] = set()
        self._read_anywhere = variables_read(script.text)
        self._read_by_ranks = variables_read(draft.keys["command"])
        # What is read outside the lines of `setup`, or by them in another order than they are written in.
        texts = [*(str(draft.keys.get(key, "")) for key in ("container", "mpiexec")), *self._given.values()]
        texts += (text for text, _ in draft.teardown)
        self._later.words |= _words("\n".join(texts))
        self._later.sources = any(_may_read_any_variable(text) for text, _ in draft.teardown)
        self._read_elsewhere = variables_read("\n".join(texts))
        self._later.reads.update(_READ_BY_BASH)

    def sort(self, found: Surroundings) -> tuple[list[Line], list[Line]]:
        """Return the lines of `setup`: those that may fail if they could in the script, and those that must not."""
        before, required = (
            [part for each in block for part in _split(each)] for block in (found.before, found.required)
        )
        for statement in walk(*before, *required):
            self._times_assigned.update(each.name for each in statement.assignments)
            if _FOR_THE_LAUNCH.search(statement.text) or self._names_the_launch(statement):
                self._launch_names.update(assigned(statement))
        self._note_deferred_code(before)
        moves = (each for each in walk(*before, *required) if each.words[:1] in (["cd"], ["pushd"]))
        self._first_move = next(
            (each.line for each in moves if not _TO_SUBMIT_DIRECTORY.fullmatch(each.text)), math.inf
        )
        exports = [(line, "") for line in self._draft.writer.exports()]
        for text, _ in exports:
            self._later.add(text)
        last = [
            (f"{text} || exit 1" if text.startswith("!") else text, remark)
            for text, remark in self._place_all(required)
        ]
        lines = self._place_all(before)
        self._draft.keys["env"] = dict(reversed(self._env.items())) | self._given or None
        return (lines, last + exports) if last else (lines + exports, [])

    def _note_deferred_code(self, statements: list[Statement]) -> None:
        """Note what traps and functions need. They can read variables, and call functions, that are defined later."""
        functions = {"".join(each.words): each for each in statements if each.kind == "function"}
        pending = [each.text for each in statements if _is_exit_trap(each)]
        running = (each.text for each in statements if each.kind != "function" and not _is_other_trap(each))
        called = _words("\n".join(running))
        pending += [functions.pop(name).text for name in (called | self._later.words) & functions.keys()]
        while pending:
            text = pending.pop()
            words = _words(text)
            self._later.words |= words
            self._later.reads |= variables_read(text)
            pending += [functions.pop(name).text for name in words & functions.keys()]

    def _names_the_launch(self, statement: Statement) -> bool:
        return not self._launch_names.isdisjoint(variables_read(statement.text))

    def _place_all(self, statements: list[Statement]) -> list[Line]:
        lines = []
        for statement in reversed(statements):  # whether a line is needed depends on those after it
            if line := self._place(statement):
                lines.append(line)
                self._later.add(line[0])
            if statement.words[:1] == ["set"]:
                lines += switch_lines(statement.words[1:])
        return lines[::-1]

    def _place(self, statement: Statement) -> Line | None:
        """Return the statement's line of `setup`, or put it elsewhere."""
        draft, names, note = self._draft, assigned(statement), (statement.line, statement.text)
        needed_early = any(name in self._later.reads or name in self._read_elsewhere for name in names)
        needed = needed_early or not self._read_by_ranks.isdisjoint(names)
        supplied = names and all(map(HPCKIT_VARIABLE.fullmatch, names)) and (not needed_early or "MASTER_" in names[0])
        reports_launch = _only_prints(statement) and self._names_the_launch(statement)
        unused = names and not needed and all(self._is_unused(statement, name) for name in names)
        unnecessary = (unused and not _has_side_effects(statement)) or _UNNECESSARY.fullmatch(statement.text)
        if _SETS_NOUNSET.fullmatch(statement.text) and self._later.words & {"rm", "mv", "rsync"}:
            return "set -u", "as in the script, so that an unset variable names no files to remove"
        if is_site_specific(statement) and not needed:
            draft.site_specific.append(note)
        elif supplied or reports_launch or unnecessary or self._stays_in_place(statement):
            draft.replaced.append(note)
        elif statement.kind == "function" and "".join(statement.words) not in self._later.words:
            draft.flag(statement.line, "left out, as no set-up line calls it", statement.text)
        elif _is_other_trap(statement):
            draft.flag(statement.line, "left out, as hpckit's script has traps of its own", statement.text)
        elif len(names) == 1 and (text := self._for_env(statement, names[0])) is not None:
            self._env[names[0]] = text
            self._read_elsewhere |= variables_read(text)
        else:
            warning = "it runs however the ranks end, also before a requeue" if _is_exit_trap(statement) else ""
            return statement.text + " &" * statement.background, self._warnings.of(statement, warning)
        return None

    def _stays_in_place(self, statement: Statement) -> bool:
        has_left = statement.line >= self._first_move or "workdir" in self._draft.keys
        return not has_left and bool(_TO_SUBMIT_DIRECTORY.fullmatch(statement.text))

    def _is_unused(self, statement: Statement, name: str) -> bool:
        """Whether nothing can read the variable, or it only carried the launch line into a `bash -c`."""
        if name not in self._script.tracer.maybe_exported and not _EXPORTED_ALREADY.fullmatch(name):
            if self._later.sources and name not in self._launch_names:
                return False
            return not name.endswith("PATH") or name not in variables_read(statement.text)  # PATH is exported already
        words = as_shell(str(self._script.tracer.values.get((statement.line, name), ""))).split()
        return len(words) > 1 and words[0] in self._launch_words and name in self._read_anywhere

    def _for_env(self, statement: Statement, name: str) -> str | None:
        """Return the variable's value for `env`, or None if it matters that `env` is set after `setup`."""
        value, later = self._script.tracer.values.get((statement.line, name)), self._later
        if not isinstance(value, str) or self._times_assigned[name] != 1 or name in later.reads or later.runs_programs:
            return None
        if not statement.assignments or HPCKIT_VARIABLE.fullmatch(name) or SITE_VARIABLE.fullmatch(name):
            return None
        expressions = " ".join(each.shell for each in symbols(value))
        changed_later = not later.assigns.isdisjoint(variables_read(expressions))
        if changed_later or f"${{{name}}}" in expressions or ("PWD" in expressions and later.changes_directory):
            return None
        if re.search("PATH|CONDA|MAMBA|VIRTUAL_ENV", name + expressions) and later.activates:
            return None
        return self._draft.writer.variable(value)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w-]+", text))


def _may_read_any_variable(text: str) -> bool:
    return sources_a_file(text) or "${!" in text


def _only_prints(statement: Statement) -> bool:
    return statement.words[:1] == ["echo"] and not statement.redirections


def _is_exit_trap(statement: Statement) -> bool:
    return statement.words[:1] == ["trap"] and statement.words[2:] in (["EXIT"], ["0"])


def _is_other_trap(statement: Statement) -> bool:
    return statement.words[:1] == ["trap"] and not _is_exit_trap(statement)


def _split(statement: Statement) -> Iterator[Statement]:
    """Split `export A=1 B=2`, `module load x && source y` and `trap f EXIT TERM`, whose parts may go different ways."""
    simple = all(isinstance(each.value, str) and not each.appends for each in statement.assignments)
    plain_export = statement.words[:1] in ([], ["export"]) and "-" not in "".join(statement.words)
    if len(assigned(statement)) > 1 and simple and plain_export:
        prefix = statement.words[:1]
        for each in statement.assignments:
            text = " ".join([*prefix, f"{each.name}={each.value}"])
            yield replace(statement, text=text, words=prefix, assignments=[each])
        for name in statement.words[1:]:
            yield replace(statement, text=f"export {name}", words=["export", name], assignments=[])
    elif statement.kind == "and" and not statement.background and is_site_specific(statement.blocks[0][0]):
        for part in statement.blocks[0]:
            yield from _split(part)
    elif _is_other_trap(statement) and {"EXIT", "0"} & {*statement.words[2:]}:
        others = [word for word in statement.words[2:] if word not in ("EXIT", "0")]
        for words in ([*statement.words[:2], "EXIT"], [*statement.words[:2], *others]):
            yield replace(statement, text=" ".join(words), words=words)
    else:
        yield statement


def _has_side_effects(statement: Statement) -> bool:
    """Whether an assignment matters even if nobody reads it, as with `DIR=$(mktemp -d)`."""
    programs = re.findall(r"(?:\$\((?!\()|`)\s*([\w./-]+)", statement.text)
    return not _NO_SIDE_EFFECTS.issuperset(programs) and not re.search(r"hostname|socket", statement.text)
