"""Accounts for the statements around the launch, and makes `setup` behave as they did."""

import re
from typing import Any

from hpckit.scripts.importing.draft import Draft
from hpckit.scripts.importing.sorting import ACTIVATION, READS_NO_VARIABLE, Sorter
from hpckit.scripts.importing.spelling import PLAN_VALUE, Speller, for_job_file
from hpckit.scripts.importing.variables import SUPPLIED
from hpckit.scripts.script import Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.syntax import Statement

_SELDOM_FAILS = re.compile(rf"(source|\.|eval|mkdir -p|set --) |(?!mkdir|ulimit)({READS_NO_VARIABLE.pattern})")
_ARGUMENT = re.compile(r"\$\{?([1-9])")


def add_setup(draft: Draft, script: Script, command: Command, speller: Speller) -> None:
    before, top, after = _around_launch(draft, script, command)
    _account_for_launch(draft, command, top)
    if re.match(r"#!.*\s(-[a-z]*[li]|--login)", script.text):
        draft.check(1, "the script ran in a login shell, and `setup` does not. Source there what it needs of ~/.bashrc")
    for statement in after:
        if re.fullmatch(r"wait( \S+)?|exit( 0| \$\?)?|(conda )?deactivate", statement.text):
            draft.replaced.append((statement.line, statement.text))
        else:
            draft.check(statement.line, "left out, as a job ends with its command", statement.text)
    if line := script.tree.error_line:
        draft.check(line, "not understood, and left out", "\n".join(script.lines[line - 1 :]).rstrip())
    draft.setup = [(line, "") for line in speller.exports()]
    draft.keys["command"] = speller.array_declarations() + draft.keys["command"]
    Sorter(draft, script, command, speller).sort(before)
    _export_what_ranks_read(draft, command)
    _add_arguments(draft)
    stops_at_errors = re.search(r"(?m)\A#!.* -\w*e|^\s*set +(-\w*e|-o errexit)", script.text)
    if not stops_at_errors and not all(_SELDOM_FAILS.match(text) for text, _ in draft.setup):
        draft.setup = [
            ("set +e", "as in the script, a line that fails does not end the job"),
            *draft.setup,
            ("set -e", ""),
        ]
    _hide_braces(draft)


def _around_launch(
    draft: Draft, script: Script, command: Command
) -> tuple[list[Statement], Statement, list[Statement]]:
    """The statements before the launch, the one that holds it, and those after."""

    def split(statements: list[Statement], inner: Statement) -> tuple[list[Statement], Statement, list[Statement]]:
        index = next(index for index, each in enumerate(statements) if _holds(each, inner))
        return statements[:index], statements[index], statements[index + 1 :]

    before, top, after = split(script.tree.statements, command.context.top)
    main = next((each for each in before if each.kind == "function" and _holds(each, command.origin)), None)
    # `main "$@"`: its body can stand in its place, unless it needs to be a function.
    if main and top.words in (main.words, [*main.words, '"$@"']) and not re.search(r"\b(local|return)\b", main.text):
        draft.replaced.append((top.line, top.text))
        body = main.blocks[0][0]
        first, top, last = split(body.blocks[0] if body.kind == "group" else [body], command.origin)
        before, after = [*(each for each in before if each is not main), *first], [*last, *after]
    if top.kind == "and" and _holds(top.blocks[0][-1], command.origin):  # cd x && srun ...
        before, top = [*before, top.blocks[0][0]], top.blocks[0][-1]
    return before, top, after


def _holds(outer: Statement, inner: Statement) -> bool:
    return any(each is inner for each in outer.walk())


def _account_for_launch(draft: Draft, command: Command, top: Statement) -> None:
    origin = command.origin
    parts = list(top.walk())
    only_logged = all(
        each.kind in ("group", "pipeline") or each is origin or each.words[:1] == ["tee"] for each in parts
    ) and any(each is origin for each in parts)
    if not only_logged:
        why = "ran in a loop, and now runs once" if command.context.repeated else "is all that was taken from this"
        draft.check(top.line, f"the launch on line {origin.line} {why}", top.text)
        return
    draft.replaced.append((top.line, top.text))
    if files := [each for each in origin.redirections if re.match(r"1?>(?!&)\s*(?!\s|/dev/null)", each)]:
        draft.check(origin.line, "the program's output now goes to the run's logs, and not to", " ".join(files))


def _export_what_ranks_read(draft: Draft, command: Command) -> None:
    """The batch shell expanded the launch line, and now each rank does."""
    kept = "\n".join(text for text, _ in draft.setup)
    names = dict.fromkeys(re.findall(r"\$\{?([A-Za-z_]\w*)", draft.keys["command"]))
    hidden = [name for name in names if name not in command.environment and name not in (draft.keys["env"] or ())]
    sourced = any(re.match(r"(source|\.|eval) ", text) and not ACTIVATION.match(text) for text, _ in draft.setup)
    hidden = [
        name
        for name in hidden
        if not re.match(r"IMPORTED_|SLURM|HOME$|USER$|PWD$", name)
        and not SUPPLIED.fullmatch(name)
        and (sourced or re.search(rf"\b{name}(\+?=| in )|read .*\b{name}\b", kept))
    ]
    if hidden:
        draft.setup.append((f"export {' '.join(hidden)}", ""))


def _add_arguments(draft: Draft) -> None:
    """The script's own $1, $2, ... become parameters."""
    texts = (
        re.sub(r"'[^']*'", "", text)
        for text, remark in draft.setup
        if not re.match(r"(function )?[\w-]+ *(\(\)|\{)", text)
    )
    count = max((int(digit) for text in texts for digit in _ARGUMENT.findall(text)), default=0)
    if count:
        for index in range(1, count + 1):
            draft.put("params", f"arg{index}", "")
        placeholders = " ".join(f"{PLAN_VALUE}{{{{ arg{index} }}}}" for index in range(1, count + 1))
        draft.setup.insert(0, (f"set -- {placeholders}", ""))
        draft.check(None, "the script's arguments are now `params`. Give them with --set params.arg1=VALUE")
    elif any(re.search(r"\$\{?[@*#]", text) for text, _ in draft.setup):
        draft.check(None, "`setup` reads the script's arguments, and a job has none")


def _hide_braces(draft: Draft) -> None:
    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert(each) for key, each in value.items()}
        if isinstance(value, list):
            return [convert(each) for each in value]
        if not isinstance(value, str):
            return value
        text, has_braces = for_job_file(value)
        if has_braces:
            draft.put("params", "braces", "{{")
        return text

    draft.setup = [(convert(text), remark) for text, remark in draft.setup]
    for key in ("command", "env", "container", "mpiexec"):
        draft.keys[key] = convert(draft.keys.get(key))
