"""Finds the command that a script is for, and frees its program from the launchers around it."""

import re

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding
from hpckit.scripts.importing.draft import Draft
from hpckit.scripts.importing.launch_options import add_launch_options
from hpckit.scripts.importing.spelling import Speller
from hpckit.scripts.importing.variables import OF_MACHINE, SUPPLIED, assignment
from hpckit.scripts.launchers import AGENTS, PYTHON, Layer
from hpckit.scripts.script import Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.syntax import Statement, Tree
from hpckit.scripts.shell.values import base_name, hole, holes, is_open, spell

_ENDINGS = ("exit", "wait", "date", "module", "ml", "source", ".", "cd", "set", "conda", "eval", "unset")
_LAUNCHER_LEFT = re.compile(r"(?<![\w.-])(srun|mpirun|mpiexec|torchrun|accelerate launch|torch\.distributed\.\w+)\s")
_ALL_ARGUMENTS = ("${@}", "${*}")


def main_command(script: Script, findings: list[Finding]) -> Command:
    if not script.is_shell or script.too_complex:
        what = f"is for {script.interpreter}" if not script.is_shell else "is nested too deeply to follow"
        raise HpckitError(f"{script.name} {what}, and import reads bash. Write a job file with it as `command`.")
    broken = next((each for each in findings if each.id in ("unterminated-quote", "syntax-error")), None)
    launched = [each for each in script.commands if each.words and any(layer.spreads for layer in each.layers)]
    candidates = [each for each in script.work if each.words] or launched
    candidates = candidates or [each for each in script.commands if each.words and each.name not in _ENDINGS][-1:]
    if broken or (script.tree.error_line and not candidates):
        line = broken.evidence[0].line if broken else script.tree.error_line
        problem = broken.message if broken else "hpckit cannot parse this"
        raise HpckitError(f"{script.name}:{line}: {problem}. Correct that, and import it again.")
    if not candidates:
        raise HpckitError(f"{script.name} starts no program that import can find. Write a job file with its `command`.")
    return max(reversed(candidates), key=lambda command: _weight(script, command))


def _weight(script: Script, command: Command) -> tuple[bool, ...]:
    launched = any(layer.kind in ("srun", "mpirun", "horovodrun", *AGENTS) for layer in command.layers)
    return (
        bool(command.layer(*AGENTS)),
        launched and not command.context.background,
        launched and script.step(command).tasks != 1,
        launched,
        not {"-c", "pip", "--version", "-V"} & set(command.words[1:3]),
        bool(PYTHON.fullmatch(command.name)) or "/" in command.words[0],
        len(command.words) > 1,
    )


def add_program(draft: Draft, script: Script, command: Command, speller: Speller) -> None:
    agent, line = command.layer(*AGENTS), command.origin.line
    kinds = [layer.kind for layer in command.layers]
    draft.keys["launcher"] = "torchrun" if agent else "mpiexec" if {"mpirun", "horovodrun"} & set(kinds) else "srun"
    nodes, per_node = draft.keys.get("nodes"), draft.keys.get("ranks_per_node")
    ranks = draft.keys.get("ranks") or (nodes or 0) * (per_node or 0)
    speller.plan_values = {"nodes": nodes == script.job.nodes, "world_size": ranks == script.job.tasks}
    words = _under_agent(draft, command, agent) if agent else command.words
    if any(each.spelling in _ALL_ARGUMENTS for word in words for each in holes(word)):
        words = [word for word in words if spell(word) not in _ALL_ARGUMENTS]
        draft.check(line, "the program took the script's arguments. Give them after `--`")
    if is_open(command.words[0]):
        draft.check(line, f"the script does not say what {spell(command.words[0])} is. It must hold no launcher")
    # `uv run` and its like choose the program's environment, so each rank needs them too.
    words = [*(word for layer in command.layers if layer.kind == "wrapper" for word in layer.words), *words]
    text = speller.words(words)
    for redirection in command.statement.redirections if not command.context.strings else ():
        if redirection.startswith("<"):
            text += f" {redirection}"
    if command.statement.heredoc:
        body, expands = command.statement.heredoc
        marker = "END" + "_" * len(max(re.findall("END(_*)", body) or [""], key=len)) + "_"
        text += f" <<{marker if expands else repr(marker)}\n{speller.shell(body).removesuffix(chr(10))}\n{marker}"
    inner = command.statement
    for source, outer in reversed(command.context.strings):
        text, inner = _in_string(draft, line, source, inner, text, speller), outer
    draft.keys["command"] = text
    if left := _LAUNCHER_LEFT.search(text):
        draft.check(line, f"`command` still holds {left[1]}, and every rank would start it")
    add_launch_options(draft, script, command, speller)
    for name in (each.name for each in command.origin.assignments):
        if name in command.environment:
            add_variable(draft, line, name, command.environment[name], speller)
    for layer in command.layers:
        for name, value in layer.environment.items():
            add_variable(draft, line, name, value, speller)


def add_variable(draft: Draft, line: int, name: str, value: str, speller: Speller) -> None:
    """One that is given to the launch alone."""
    if SUPPLIED.fullmatch(name):
        draft.replaced.append((line, assignment(name, value)))
    elif OF_MACHINE.fullmatch(name):
        draft.of_old_machine.append((line, assignment(name, value)))
    elif (text := speller.variable(value)) is not None:
        draft.put("env", name, text)
    else:
        draft.keys["command"] = f"export {name}={speller.words([value])}\n{draft.keys['command']}"


def _under_agent(draft: Draft, command: Command, agent: Layer) -> list[str]:
    """The command line that the agent gives each rank."""
    words, first = command.words, agent.words[0]
    if agent.has("no-python"):
        python = []
    elif "-m" in agent.words[1:4] and PYTHON.fullmatch(base_name(first)):
        python = agent.words[: agent.words.index("-m")]
    elif PYTHON.fullmatch(base_name(first)):
        python = [first]
    else:
        python = [first.rpartition("/")[0] + "/python" if "/" in first else "python"]
    if python and PYTHON.fullmatch(command.name):  # a mistake, which lint has reported
        python, words = words[:1], words[1:]
    passes_rank = "torch.distributed.launch" in agent.words and not agent.has("use-env")
    rank = hole("${LOCAL_RANK}", "late")
    given = [f"--local-rank={rank}"] if passes_rank else []
    if passes_rank:
        draft.check(command.origin.line, "before torch 2.0, torch.distributed.launch spelt its argument --local_rank")
    if agent.kind == "deepspeed" and not agent.has("no-local-rank"):
        given = [f"--local_rank={rank}"]
    return [*python, *["-m"] * agent.has("m", "module"), *words[:1], *given, *words[1:]]


def _in_string(draft: Draft, line: int, source: str, launch: Statement, program: str, speller: Speller) -> str:
    """The script of a `bash -c`, with the freed program in the place of its launch, and without boilerplate."""
    before, _, after = source.rpartition(launch.text)
    for statement in (each for top in Tree(source).statements for each in top.walk()):
        names = [each.name for each in statement.assignments] if statement.words in ([], ["export"]) else []
        of_machine = statement.words[:1] in (["module"], ["ml"]) or (names and all(map(OF_MACHINE.fullmatch, names)))
        if statement.kind == "command" and (of_machine or (names and all(map(SUPPLIED.fullmatch, names)))):
            # Only from the start of a line that is not indented under an `if`, or from a chain of commands.
            pattern = rf"(?:\A|(?<=[\n;&]))[ \t]*{re.escape(statement.text)}[ \t]*(?:;|&&|\n)\s*"
            shorter = re.sub(pattern, "", before, count=1)
            if (
                shorter != before
                and not Tree(f"{shorter}:{after}").error_line
                and not re.search(r"\b(then|do)\b", before)
            ):
                before = shorter
                (draft.of_old_machine if of_machine else draft.replaced).append((line, spell(statement.text)))
    prefixes = [
        each for each in launch.assignments if not SUPPLIED.fullmatch(each.name) and isinstance(each.value, str)
    ]
    before += "".join(f"{each.name}={each.value} " for each in prefixes if not OF_MACHINE.fullmatch(each.name))
    return re.sub(r"\s*\\?\s*\Z", "", (speller.shell(before) + program + speller.shell(after)).strip())
