"""Imports the statements around the launch, into `setup`, `env` or comments."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hpckit.scripts.commands import Command
from hpckit.scripts.importer.draft import HPCKIT_VARIABLE, PLAN_VALUE, SITE_VARIABLE, JobDraft
from hpckit.scripts.script import UTILITIES, Script
from hpckit.scripts.statements import Statement, walk
from hpckit.scripts.values import as_shell, symbols

_Around = tuple[list[Statement], Statement, list[Statement]]
_ARGUMENT = re.compile(r"\$\{?([1-9])")
_FUNCTION = re.compile(r"(function )?[\w-]+ *(\(\)|\{)")
_ACTIVATION = re.compile(r"(source|\.) +\S*activate\b|(conda|mamba|micromamba) (de)?activate\b|.*conda(\.sh| shell)")
_READS_NO_VARIABLE = re.compile(rf"(echo|printf|mkdir|cd|date|ulimit|umask|pwd|export)\b|\w+=|{_ACTIVATION.pattern}")
_RARELY_FAILS = re.compile(rf"(source|\.|eval|mkdir -p|set --) |(?!mkdir|ulimit)({_READS_NO_VARIABLE.pattern})")
_UNNECESSARY = re.compile(
    r"""cd +["']?\$\{?SLURM_SUBMIT_DIR\}?["']?( *\|\| *exit( \d+)?)?|set( +[-+][b-z]+| +(?!allexport)\w+)+|clear"""
    r"""|export OMP_NUM_THREADS="?\$\{?SLURM_CPUS_PER_TASK\}?"?"""
)
_MODULE_SYSTEM = re.compile(r"(source|\.) .*(/etc/profile.d/(modules|.*lmod)|/init/(ba)?sh)")
_FOR_THE_LAUNCH = re.compile(r"scontrol|srun|NODELIST|torchrun|torch\.distributed|accelerate launch|--nproc|--rdzv")
_QUERIES_SLURM = re.compile(r"SLURM_\w*(TASK(?!_ID)|PROC|NODELIST|GPU)|scontrol")
_ANOTHER_LAUNCH = "another launch, kept as it is. It runs once, before the ranks, and only where its launcher exists"
_NO_SIDE_EFFECTS = UTILITIES | {"expr", "shuf", "basename", "realpath", "readlink", "comm"}


def add_setup(draft: JobDraft, script: Script, command: Command) -> None:
    """Account for every statement but the launch, and make `setup` behave as the script did."""
    before, top, after = _around_launch(draft, script, command)
    _account_for_launch(draft, command, top)
    if re.match(r"#!.*\s(-[a-z]*[li]|--login)", script.text):
        draft.flag(1, "the script ran in a login shell, and `setup` does not. Source there what it needs of ~/.bashrc")
    for statement in after:
        if re.fullmatch(r"wait( \S+)?|exit( 0| \$\?)?|(conda )?deactivate", statement.text):
            draft.replaced.append((statement.line, statement.text))
        else:
            draft.flag(statement.line, "left out, as a job ends with its command", statement.text)
    if line := script.tree.error_line:
        draft.flag(line, "not understood, and left out", "\n".join(script.lines[line - 1 :]).rstrip())
    draft.setup = [(line, "") for line in draft.writer.exports()]
    draft.keys["command"] = draft.writer.array_declarations() + draft.keys["command"]
    _SetupBuilder(draft, script, command).sort(before)
    _export_what_ranks_read(draft, command)
    _add_arguments(draft)
    stops_at_errors = re.search(r"(?m)\A#!.* -\w*e|^\s*set +(-\w*e|-o errexit)", script.text)
    if not stops_at_errors and not all(_RARELY_FAILS.match(text) for text, _ in draft.setup):
        draft.setup.insert(0, ("set +e", "as in the script, a line that fails does not end the job"))
        draft.setup.append(("set -e", ""))


def _around_launch(draft: JobDraft, script: Script, command: Command) -> _Around:
    """Return the statements before the launch, the one that contains it, and those after it."""

    def split(statements: list[Statement], inner: Statement) -> _Around:
        index = next(index for index, each in enumerate(statements) if _contains(each, inner))
        return statements[:index], statements[index], statements[index + 1 :]

    before, top, after = split(script.tree.statements, command.context.top)
    main = next((each for each in before if each.kind == "function" and _contains(each, command.origin)), None)
    # `main "$@"`: its body can take its place, unless it needs to be a function.
    if main and top.words in (main.words, [*main.words, '"$@"']) and not re.search(r"\b(local|return)\b", main.text):
        draft.replaced.append((top.line, top.text))
        body = main.blocks[0][0]
        first, top, last = split(body.blocks[0] if body.kind == "group" else [body], command.origin)
        before, after = [*(each for each in before if each is not main), *first], [*last, *after]
    if top.kind == "and" and _contains(top.blocks[0][-1], command.origin):  # cd x && srun ...
        before, top = [*before, top.blocks[0][0]], top.blocks[0][-1]
    return before, top, after


def _contains(outer: Statement, inner: Statement) -> bool:
    return any(each is inner for each in walk(outer))


def _account_for_launch(draft: JobDraft, command: Command, top: Statement) -> None:
    """Comment on the statement that contains the launch, with CHECK if it did more than launch and log."""
    origin = command.origin
    others = (each for each in walk(top) if each is not origin and each.kind not in ("group", "pipeline"))
    if not _contains(top, origin) or any(each.words[:1] != ["tee"] for each in others):
        why = "ran in a loop, and now runs once" if command.context.repeated else "is all that was taken from this"
        draft.flag(top.line, f"the launch on line {origin.line} {why}", top.text)
        return
    draft.replaced.append((top.line, top.text))
    if files := [each for each in origin.redirections if re.match(r"1?>(?!&)\s*(?!\s|/dev/null)", each)]:
        draft.flag_launch("the program's output now goes to the run's logs, and not to", " ".join(files))


def _export_what_ranks_read(draft: JobDraft, command: Command) -> None:
    """Export the variables of the launch line. The batch shell expanded them, and now each rank does."""
    kept = "\n".join(text for text, _ in draft.setup)
    sourced = any(re.match(r"(source|\.|eval) ", text) and not _ACTIVATION.match(text) for text, _ in draft.setup)
    exported = {*command.environment, *(draft.keys["env"] or ())}
    unexported = []
    for name in dict.fromkeys(re.findall(r"\$\{?([A-Za-z_]\w*)", draft.keys["command"])):
        supplied = re.match(r"IMPORTED_|SLURM|HOME$|USER$|PWD$", name) or HPCKIT_VARIABLE.fullmatch(name)
        set_in_setup = sourced or re.search(rf"\b{name}(\+?=| in )|read .*\b{name}\b", kept)
        if set_in_setup and not supplied and name not in exported:
            unexported.append(name)
    if unexported:
        draft.setup.append((f"export {' '.join(unexported)}", ""))


def _add_arguments(draft: JobDraft) -> None:
    """Turn the script's $1, $2, ... into parameters."""
    texts = (re.sub(r"'[^']*'", "", text) for text, _ in draft.setup if not _FUNCTION.match(text))
    count = max((int(digit) for text in texts for digit in _ARGUMENT.findall(text)), default=0)
    if count:
        draft.keys["params"] = {f"arg{index}": "" for index in range(1, count + 1)}
        placeholders = " ".join(f"{PLAN_VALUE}{{{{ {name} }}}}" for name in draft.keys["params"])
        draft.setup.insert(0, (f"set -- {placeholders}", ""))
        draft.flag(None, "the script's arguments are now `params`. Give them with --set params.arg1=VALUE")
    elif any(re.search(r"\$\{?[@*#]", text) for text, _ in draft.setup):
        draft.flag(None, "`setup` reads the script's arguments, and a job has none")


@dataclass
class _SetupBuilder:
    """Sorts the statements before the launch into `setup`, `env` and comments."""

    draft: JobDraft
    script: Script
    command: Command
    _env: dict[str, str] = field(default_factory=dict)
    _times_assigned: Counter[str] = field(default_factory=Counter)
    _launch_names: set[str] = field(default_factory=set)

    def sort(self, statements: list[Statement]) -> None:
        statements = [part for statement in statements for part in _split(statement)]
        for statement in walk(*statements):
            self._times_assigned.update(each.name for each in statement.assignments)
            if _FOR_THE_LAUNCH.search(statement.text) or self._names_the_launch(statement):
                self._launch_names.update(_assigned(statement))
        given = self._env = self.draft.keys.pop("env", {})
        for statement in reversed(statements):  # whether a line is needed depends on those after it
            self._place(statement)
        self.draft.keys["env"] = self._env | given or None

    @property
    def _later(self) -> str:
        """The lines of `setup` after the statement being placed."""
        return "\n".join(text for text, _ in self.draft.setup)

    def _names_the_launch(self, statement: Statement) -> bool:
        return any(_mentions(statement.text, name) for name in self._launch_names)

    def _place(self, statement: Statement) -> None:
        draft, names, note = self.draft, _assigned(statement), (statement.line, statement.text)
        keys = [str(draft.keys.get(key, "")) for key in ("container", "mpiexec")]
        before_ranks = "\n".join([self._later, *keys, *self._env.values()])
        needed_early = any(_mentions(before_ranks, name) for name in names)
        needed = needed_early or any(_mentions(draft.keys["command"], name) for name in names)
        supplied = names and all(map(HPCKIT_VARIABLE.fullmatch, names)) and (not needed_early or "MASTER_" in names[0])
        reports_launch = statement.words[:1] == ["echo"] and self._names_the_launch(statement)
        unused = names and not needed and all(self._is_unused(statement, name) for name in names)
        unnecessary = (unused and not _has_side_effects(statement)) or _UNNECESSARY.fullmatch(statement.text)
        if _is_site_specific(statement) and not needed:
            draft.site_specific.append(note)
        elif supplied or reports_launch or unnecessary:
            draft.replaced.append(note)
        elif statement.kind == "function" and not re.search(rf"\b{re.escape(''.join(statement.words))}\b", self._later):
            draft.flag(statement.line, "left out, as no set-up line calls it", statement.text)
        elif statement.words[:1] == ["trap"]:
            draft.flag(statement.line, "left out, as hpckit's script has traps of its own", statement.text)
        elif len(names) == 1 and (text := self._for_env(statement, names[0])) is not None:
            self._env = {names[0]: text} | self._env
        else:
            text = f"{statement.text} &" if statement.background else statement.text
            draft.setup.insert(0, (text, self._warning(statement)))

    def _is_unused(self, statement: Statement, name: str) -> bool:
        """Whether no program can read the variable, or it only carried the launch line into a `bash -c`."""
        if not any(name in each.environment for each in self.script.commands):
            return not re.search(r"PATH$", name) or not _mentions(statement.text, name)  # PATH is exported already
        words = as_shell(str(self.script.tracer.values.get((statement.line, name), ""))).split()
        launch = set(map(as_shell, self.command.all_words))
        return len(words) > 1 and words[0] in launch and _mentions(self.script.text, name)

    def _for_env(self, statement: Statement, name: str) -> str | None:
        """Return the variable's value for `env`, or None if it matters that `env` is set after `setup`."""
        value, later = self.script.tracer.values.get((statement.line, name)), self._later
        if not isinstance(value, str) or self._times_assigned[name] != 1 or _mentions(later, name):
            return None
        if not statement.assignments or HPCKIT_VARIABLE.fullmatch(name) or SITE_VARIABLE.fullmatch(name):
            return None
        expressions = " ".join(each.shell for each in symbols(value))
        changed_later = any(
            _mentions(expressions, other) and re.search(rf"\b{other}\+?=", later) for other in self._times_assigned
        )
        if changed_later or f"${{{name}}}" in expressions or ("PWD" in expressions and "cd " in later):
            return None
        if re.search("PATH|CONDA|MAMBA|VIRTUAL_ENV", name + expressions) and _ACTIVATION.search(later):
            return None
        if not all(_READS_NO_VARIABLE.match(text) for text, _ in self.draft.setup):
            return None
        return self.draft.writer.variable(value)

    def _warning(self, statement: Statement) -> str:
        """Return the CHECK comment for a statement that stays in `setup`. A routine one gets none."""
        parts = set(map(id, walk(statement)))
        commands = [each for each in self.script.commands if parts & {id(each.origin), id(each.context.top)}]
        names = [name for each in walk(statement) for name in _assigned(each)]
        if any(each.agent or each.spans_nodes for each in commands):
            warning = _ANOTHER_LAUNCH
        elif statement.kind == "function" or any(each in self.script.programs for each in commands):
            warning = "not understood, and kept as it is. It runs once, before the ranks"
        elif any(each.words[:1] == ["module"] for each in walk(statement)) or any(map(SITE_VARIABLE.fullmatch, names)):
            warning = "kept as it is, with settings of the old site in it"
        elif _QUERIES_SLURM.search(statement.text) and statement.words[:1] != ["echo"]:
            warning = "kept as it is. It asks Slurm about the job, whose tasks may now be different"
        else:
            return ""
        self.draft.flag(statement.line, "see `setup`")
        return f"CHECK line {statement.line}: {warning}"


def _split(statement: Statement) -> Iterator[Statement]:
    """Split `export A=1 B=2` and `module load x && source y`, of which only a part may be site-specific."""
    simple = all(isinstance(each.value, str) and not each.appends for each in statement.assignments)
    plain_export = statement.words[:1] in ([], ["export"]) and "-" not in "".join(statement.words)
    if len(_assigned(statement)) > 1 and simple and plain_export:
        prefix = statement.words[:1]
        for each in statement.assignments:
            text = " ".join([*prefix, f"{each.name}={each.value}"])
            yield replace(statement, text=text, words=prefix, assignments=[each])
        for name in statement.words[1:]:
            yield replace(statement, text=f"export {name}", words=["export", name], assignments=[])
    elif statement.kind == "and" and not statement.background and _is_site_specific(statement.blocks[0][0]):
        for part in statement.blocks[0]:
            yield from _split(part)
    else:
        yield statement


def _assigned(statement: Statement) -> list[str]:
    """Return the variables that the statement sets, if that is all it does."""
    if statement.kind != "command" or statement.words[:1] not in ([], ["export"], ["declare"], ["readonly"]):
        return []
    if "-f" in statement.words:  # functions
        return []
    return [each.name for each in statement.assignments] + [word for word in statement.words[1:] if word.isidentifier()]


def _is_site_specific(statement: Statement) -> bool:
    """Whether all commands in the statement load modules or set a site's variables."""
    commands = [each for each in walk(statement) if each.kind == "command" and each.text not in ("true", ":")]
    return bool(commands) and all(
        each.words[:1] in (["module"], ["ml"])
        or _MODULE_SYSTEM.match(each.text)
        or (_assigned(each) and all(map(SITE_VARIABLE.fullmatch, _assigned(each))))
        for each in commands
    )


def _has_side_effects(statement: Statement) -> bool:
    """Whether an assignment matters even if nobody reads it, as with `DIR=$(mktemp -d)`."""
    programs = re.findall(r"(?:\$\((?!\()|`)\s*([\w./-]+)", statement.text)
    return not _NO_SIDE_EFFECTS.issuperset(programs) and not re.search(r"hostname|socket", statement.text)


def _mentions(text: str, name: str) -> bool:
    """Whether shell text reads or exports the variable."""
    uses = rf"\$\{{?[#!]?{name}\b|\(\([^\n]*\b{name}\b|\bexport .*\b{name}\b(?!=)"
    return name in text and bool(re.search(uses, text))
