"""Splits a script at its launch, into what runs before it and what runs after."""

import re
from dataclasses import dataclass, field

from hpckit.scripts.commands import Command
from hpckit.scripts.importer.draft import JobDraft
from hpckit.scripts.script import Script
from hpckit.scripts.statements import Statement, walk

_NOTES_THE_JOB = re.compile(r"""\w+="?\$\{?!\}?"?|(echo|trap) .*""")  # between `launch &` and `wait`


@dataclass
class Surroundings:
    before: list[Statement]
    top: Statement  # the statement that contains the launch
    after: list[Statement]
    required: list[Statement] = field(default_factory=list)  # before `&&`: the launch needs them to succeed
    launch: Statement | None = None  # with its `!` and `| tee`; None if it is too deep in `top` to take out
    around: tuple[str, str] = ("", "")  # the text of `top` that acts on its exit code: `if `, or ` && cp a b`


def split_at_launch(draft: JobDraft, script: Script, command: Command) -> Surroundings:
    """Split the script, and comment on the statement that contains the launch."""
    before, top, after = _split(script.tree.statements, command.context.top)
    main = next((each for each in before if each.kind == "function" and _contains(each, command.origin)), None)
    # `main "$@"`: its body can take its place, unless it needs to be a function.
    if main and top.words in (main.words, [*main.words, '"$@"']) and not re.search(r"\b(local|return)\b", main.text):
        draft.replaced.append((top.line, top.text))
        body = main.blocks[0][0]
        first, top, last = _split(body.blocks[0] if body.kind == "group" else [body], command.origin)
        before, after = [*(each for each in before if each is not main), *first], [*last, *after]
    found = Surroundings(before, top, after)
    evaluated = [text for text, _ in command.context.strings[:1] if command.origin.words[:1] == ["eval"]]
    if not any(re.search(r"\b(exit|return|set)\b", text) for text in evaluated):  # which act on the script itself
        _take_out_launch(found, command.origin)
    if found.launch is None:
        why = "ran in a loop, and now runs once" if command.context.repeated else "is all that was taken from this"
        draft.flag(top.line, f"the launch on line {command.origin.line} {why}", top.text)
        return found
    draft.replaced.append((found.launch.line, found.launch.text))
    if files := [each for each in command.origin.redirections if re.match(r"1?>(?!&)\s*(?!\s|/dev/null)", each)]:
        draft.flag_launch("the program's output now goes to the run's logs, and not to", " ".join(files))
    return found


def _split(statements: list[Statement], inner: Statement) -> tuple[list[Statement], Statement, list[Statement]]:
    index = next(index for index, each in enumerate(statements) if _contains(each, inner))
    return statements[:index], statements[index], statements[index + 1 :]


def _contains(outer: Statement, inner: Statement) -> bool:
    return any(each is inner for each in walk(outer))


def _take_out_launch(found: Surroundings, origin: Statement) -> None:
    """Find the launch in `a && LAUNCH || b` or `if LAUNCH; then`, and note what is before and after it."""
    top = chain = found.top
    if top.kind == "if" and len(top.blocks[0]) == 1:
        chain = top.blocks[0][0]
    while chain.kind in ("and", "or") and _contains(chain.blocks[0][0], origin):
        chain = chain.blocks[0][0]
    launch = chain
    if chain.kind == "and" and top.kind != "if" and _contains(chain.blocks[0][-1], origin):
        found.required, launch = _operands(chain.blocks[0][0]), chain.blocks[0][-1]
    others = (each for each in walk(launch) if each is not origin and each.kind not in ("group", "pipeline"))
    if not _contains(launch, origin) or any(each.words[:1] != ["tee"] for each in others):
        return
    start, _, end = top.text.partition(chain.text)
    if not (start or end) or not (origin.heredoc or top.background):
        found.launch, found.around = launch, (start, end)


def _operands(statement: Statement) -> list[Statement]:
    if statement.kind != "and":
        return [statement]
    return [operand for part in statement.blocks[0] for operand in _operands(part)]


def wait_for_launch(found: Surroundings) -> int | None:
    """Return the position in `after` of the `wait` that ends a launch in the background, if nothing ran meanwhile."""
    for index, statement in enumerate(found.after):
        if re.match(r"(if +(! +)?)?wait\b", statement.text):
            return index
        if not _NOTES_THE_JOB.fullmatch(statement.text):
            break
    return None
