"""Chooses the script's main command, and imports its program."""

import re
from dataclasses import replace

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding
from hpckit.model.launchers import LAUNCHER_MODULES, PYTHON, launcher_named
from hpckit.scripts.commands import Command, Layer, unwrap
from hpckit.scripts.importer.draft import HPCKIT_VARIABLE, SITE_VARIABLE, JobDraft, variables_read
from hpckit.scripts.importer.options import add_launch_options
from hpckit.scripts.script import Script
from hpckit.scripts.statements import Statement, Tree, walk
from hpckit.scripts.values import as_shell, base_name, is_opaque, symbol, symbols

_NEVER_THE_PROGRAM = ("exit", "wait", "date", "module", "ml", "source", ".", "cd", "set", "conda", "eval", "unset")
_ALL_ARGUMENTS = ("${@}", "${*}")


def main_command(script: Script, findings: list[Finding]) -> Command:
    """Choose the command that becomes the job's `command`. Raise HpckitError if there is none."""
    if not script.is_shell or script.too_complex:
        what = f"is for {script.interpreter}, and import reads bash" if not script.is_shell else script.too_complex
        raise HpckitError(f"{script.name} {what}. Write a job file with it as `command`.")
    broken = next((each for each in findings if each.id in ("unterminated-quote", "syntax-error")), None)
    launched = [each for each in script.commands if each.words and each.spans_nodes]
    others = [each for each in script.commands if each.words and each.name not in _NEVER_THE_PROGRAM]
    candidates = [each for each in script.programs if each.words] or launched or others[-1:]
    if broken or (script.tree.error_line and not candidates):
        line = broken.evidence[0].line if broken else script.tree.error_line
        problem = broken.message if broken else "hpckit cannot parse this"
        raise HpckitError(f"{script.name}:{line}: {problem}. Correct that, and import it again.")
    if not candidates:
        raise HpckitError(f"{script.name} starts no program that import can find. Write a job file with its `command`.")
    return max(reversed(candidates), key=lambda command: _main_command_rank(script, command))


def _main_command_rank(script: Script, command: Command) -> tuple[bool, ...]:
    """Sort key: the more distributed and the more like a real program, the higher."""
    launched = bool(command.launcher)
    return (
        bool(command.agent),
        launched and not command.context.background,
        launched and script.step(command).tasks != 1,
        launched,
        not {"-c", "pip", "--version", "-V"} & set(command.words[1:3]),
        bool(PYTHON.fullmatch(command.name)) or "/" in command.words[0],
        len(command.words) > 1,
    )


def add_program(draft: JobDraft, script: Script, command: Command) -> None:
    """Set `command`, `launcher` and what follows from the command's layers."""
    draft.keys["launcher"] = "torchrun" if command.agent else "mpiexec" if command.mpi else "srun"
    nodes, per_node = draft.keys.get("nodes"), draft.keys.get("ranks_per_node")
    ranks = draft.keys.get("ranks") or (nodes or 0) * (per_node or 0)
    draft.writer.plan_values = {"nodes": nodes == script.job.nodes, "world_size": ranks == script.job.tasks}
    command = _up_to_unknown_option(draft, command)
    words = _under_agent(draft, command, command.agent) if command.agent else command.words
    if any(each.shell in _ALL_ARGUMENTS for word in words for each in symbols(word)):
        words = [word for word in words if as_shell(word) not in _ALL_ARGUMENTS]
        draft.flag_launch("the program took the script's arguments. Give them after `--`")
    if is_opaque(command.words[0]):
        draft.flag_launch(f"the script does not say what {as_shell(command.words[0])} is. It must not be a launcher")
    # Wrappers such as `uv run` choose the program's environment, so each rank needs them too.
    words = [*(word for layer in command.layers if layer.kind == "wrapper" for word in layer.words), *words]
    text = " ".join(map(draft.writer.word, words))
    for redirection in command.statement.redirections if not command.context.strings else ():
        if redirection.startswith("<"):
            text += f" {redirection}"
    if command.statement.heredoc:
        body, expands = command.statement.heredoc
        marker = "END_"
        while marker in body:
            marker += "_"
        text += f" <<{marker if expands else repr(marker)}\n{draft.writer.shell(body).removesuffix(chr(10))}\n{marker}"
    inner = command.statement
    for source, outer in reversed(command.context.strings):
        text, inner = _in_string(draft, source, inner, text), outer
    draft.keys["command"] = text
    if left := _launcher_named_in(text):
        draft.flag_launch(f"`command` still contains {left}, and every rank would start it")
    add_launch_options(draft, script, command)
    own = [each.name for each in command.origin.assignments]
    variables = {name: command.environment[name] for name in own if name in command.environment}
    read_later = variables_read("\n".join(script.lines[command.origin.end_line - 1 :]))
    for layer in command.layers:
        variables |= layer.environment
    for name, value in variables.items():
        _add_variable(draft, name, value, name in read_later)


def _up_to_unknown_option(draft: JobDraft, command: Command) -> Command:
    """Leave an unknown option that may take a value, and all after it, in the command. Then no guess can run."""
    for index, layer in enumerate(command.layers):
        if layer.undecided is not None:
            start = sum(len(each.words) for each in command.layers[:index]) + layer.undecided
            option, *rest = command.all_words[start:]
            question = f"it is not known whether {base_name(layer.words[0])}'s option {as_shell(option)} takes a value"
            fix = "Remove it from the script, or join it to its value with `=`, and import that again"
            draft.flag_launch(f"{question}, so `command` starts with it, and cannot run. {fix}")
            return replace(command, words=[option, *rest], layers=command.layers[:index])
    return command


def _launcher_named_in(text: str) -> str | None:
    """Find a launcher anywhere in shell text, also inside strings."""
    for name, following in re.findall(r"(?<![\w.-])([\w.-]+)(?=\s+(\S*))", text):
        launcher = launcher_named(name) or LAUNCHER_MODULES.get(name)
        if launcher and (not launcher.verb or following == launcher.verb or name in launcher.modules):
            return str(name)
    return None


def _add_variable(draft: JobDraft, name: str, value: str, is_read_later: bool) -> None:
    """Import a variable that is set for the launch only. `teardown` sees `env`, and so must not find it there."""
    if HPCKIT_VARIABLE.fullmatch(name):
        draft.replaced.append((draft.line, f"{name}={as_shell(value)}"))
    elif SITE_VARIABLE.fullmatch(name):
        draft.site_specific.append((draft.line, f"{name}={as_shell(value)}"))
    elif not is_read_later and (text := draft.writer.variable(value)) is not None:
        draft.put("env", name, text)
    else:
        draft.keys["command"] = f"export {name}={draft.writer.word(value)}\n{draft.keys['command']}"


def _under_agent(draft: JobDraft, command: Command, agent: Layer) -> list[str]:
    """Return the command line that torchrun, accelerate or deepspeed gives each rank."""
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
    rank, given = symbol("${LOCAL_RANK}", "per_task"), []
    if "torch.distributed.launch" in agent.words and not agent.has("use-env"):
        given = [f"--local-rank={rank}"]
        draft.flag_launch("before torch 2.0, torch.distributed.launch spelt its argument --local_rank")
    if agent.kind == "deepspeed" and not agent.has("no-local-rank"):
        given = [f"--local_rank={rank}"]
    as_module = ["-m"] if agent.has("m", "module") else []
    return [*python, *as_module, *words[:1], *given, *words[1:]]


def _in_string(draft: JobDraft, source: str, launch: Statement, program: str) -> str:
    """Return the script of a `bash -c` with `program` in place of its launch, and without the old site's set-up."""
    before, _, after = source.rpartition(launch.text)
    if after.strip(" \t\n;\\") and unwrap(launch.words)[0]:
        draft.flag_launch("each rank now runs what followed the launcher in this string", as_shell(after.strip()))
    elif re.match(r"[^|&]*[;\n]\s*\w", after) and not re.search(r"\bset -\w*e", before):
        draft.flag_launch("this ran even if the program failed, and now does not", as_shell(after.strip()))
    for statement in walk(*Tree(source).statements):
        names = [each.name for each in statement.assignments] if statement.words in ([], ["export"]) else []
        loads_modules = statement.words[:1] in (["module"], ["ml"])
        site_specific = loads_modules or (names and all(map(SITE_VARIABLE.fullmatch, names)))
        if statement.kind == "command" and (site_specific or (names and all(map(HPCKIT_VARIABLE.fullmatch, names)))):
            # Only from the start of a line that is not indented under an `if`, or from a chain of commands.
            pattern = rf"(?:\A|(?<=[\n;&]))[ \t]*{re.escape(statement.text)}[ \t]*(?:;|&&|\n)\s*"
            shorter = re.sub(pattern, "", before, count=1)
            unconditional = not re.search(r"\b(then|do)\b", before)
            if shorter != before and unconditional and not Tree(f"{shorter}:{after}").error_line:
                before = shorter
                notes = draft.site_specific if site_specific else draft.replaced
                notes.append((draft.line, as_shell(statement.text)))
    for each in launch.assignments:
        supplied = HPCKIT_VARIABLE.fullmatch(each.name) or SITE_VARIABLE.fullmatch(each.name)
        if isinstance(each.value, str) and not supplied:
            before += f"{each.name}={each.value} "
    return re.sub(r"\s*\\?\s*\Z", "", (draft.writer.shell(before) + program + draft.writer.shell(after)).strip())
