"""Imports the script's main command: its program, and the options of the launchers and containers around it."""

import re

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding
from hpckit.model.launchers import LAUNCHER_MODULES, LAUNCHERS, PER_NODE_LAUNCHERS, PYTHON, launcher_named
from hpckit.model.schema import CLEAR_THE_ENVIRONMENT
from hpckit.scripts.commands import Command, Layer
from hpckit.scripts.importer.draft import HPCKIT_VARIABLE, SITE_VARIABLE, JobDraft
from hpckit.scripts.script import Script
from hpckit.scripts.statements import Statement, Tree, walk
from hpckit.scripts.values import as_shell, assume_defaults, base_name, has_symbol, is_opaque, known, symbol, symbols

_NEVER_THE_PROGRAM = ("exit", "wait", "date", "module", "ml", "source", ".", "cd", "set", "conda", "eval", "unset")
_ALL_ARGUMENTS = ("${@}", "${*}")
# The options of each kind of layer that the job's keys replace, or that hpckit's own launch makes unnecessary.
_COVERED = {kind: program.layout | program.supplied for kind, program in LAUNCHERS.items() if program.layout}
_COVERED["container"] = frozenset(("nv", "rocm", "B", "bind", "env", "image"))
# Options of srun and mpirun that change what runs, and so are not just settings of the old site.
_CHANGE_THE_PROGRAM = ("chdir", "wdir", "wd", "multi-prog", "environment", "input")
# `accelerate launch` hands these to the program as variables.
_ACCELERATE_VARIABLES = {
    "mixed-precision": "ACCELERATE_MIXED_PRECISION",
    "dynamo-backend": "ACCELERATE_DYNAMO_BACKEND",
    "gradient-accumulation-steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    "cpu": "ACCELERATE_USE_CPU",
}


def main_command(script: Script, findings: list[Finding]) -> Command:
    """Choose the command that becomes the job's `command`. Raise HpckitError if there is none."""
    if not script.is_shell or script.too_complex:
        what = f"is for {script.interpreter}" if not script.is_shell else "is nested too deeply to follow"
        raise HpckitError(f"{script.name} {what}, and import reads bash. Write a job file with it as `command`.")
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
    _add_launch_options(draft, script, command)
    for each in command.origin.assignments:
        if each.name in command.environment:
            _add_variable(draft, each.name, command.environment[each.name])
    for layer in command.layers:
        for name, value in layer.environment.items():
            _add_variable(draft, name, value)


def _launcher_named_in(text: str) -> str | None:
    """Find a launcher anywhere in shell text, also inside strings."""
    for name, following in re.findall(r"(?<![\w.-])([\w.-]+)(?=\s+(\S*))", text):
        launcher = launcher_named(name) or LAUNCHER_MODULES.get(name)
        if launcher and (not launcher.verb or following == launcher.verb or name in launcher.modules):
            return str(name)
    return None


def _add_variable(draft: JobDraft, name: str, value: str) -> None:
    """Import a variable that is set for the launch only."""
    if HPCKIT_VARIABLE.fullmatch(name):
        draft.replaced.append((draft.line, f"{name}={as_shell(value)}"))
    elif SITE_VARIABLE.fullmatch(name):
        draft.site_specific.append((draft.line, f"{name}={as_shell(value)}"))
    elif (text := draft.writer.variable(value)) is not None:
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


def _add_launch_options(draft: JobDraft, script: Script, command: Command) -> None:
    for layer in command.layers:
        if layer.kind == "remote" or (layer.kind == "prefix" and base_name(layer.words[0]) == "timeout"):
            draft.flag_launch("left out", as_shell(" ".join(layer.words)))
        elif layer.kind in _COVERED:
            _add_options(draft, layer)
            _add_container(draft, script, layer)
        if layer.has_unknown_options or any(has_symbol(word, "extra_options") for word in layer.words):
            unknown = " ".join(as_shell(word) for word in layer.words[1:] if is_opaque(word))
            draft.flag_launch(f"the options that {layer.kind} gets from these words are not known", unknown)
        if layer.kind == "mpirun" and layer.words[0] not in ("mpirun", "mpiexec"):
            draft.keys["mpiexec"] = [draft.writer.variable(layer.words[0]) or base_name(layer.words[0])]
    if command.layer("mpirun") and ":" in command.words:
        draft.flag_launch("mpirun started several programs, separated by `:`. A job has one")


def _add_options(draft: JobDraft, layer: Layer) -> None:
    for name, value in layer.options:
        written = f"{'-' if len(name) == 1 else '--'}{name} {as_shell(value)}".rstrip()
        if name in _COVERED[layer.kind] or (name, value) == ("max-restarts", "0"):
            continue
        if (layer.kind, name) == ("srun", "mpi") and known(value):  # it goes with the program's MPI
            draft.put("srun", "mpi", value)
        elif layer.kind == "accelerate" and name in _ACCELERATE_VARIABLES and known(value) is not None:
            setting = value.upper() if name == "dynamo-backend" else value or "true"
            draft.put("env", _ACCELERATE_VARIABLES[name], setting)
        elif layer.kind == "container" and written in CLEAR_THE_ENVIRONMENT:
            draft.flag_launch("left out, as the rank variables have to reach the container", written)
        elif layer.kind == "container" and known(value) is not None and base_name(layer.words[0]) != "shifter":
            draft.keys.setdefault("container", {}).setdefault("options", []).extend(written.split(" ", 1))
        elif name.startswith(("container-", "no-container-")) and known(value) is not None:
            draft.keys.setdefault("container", {}).setdefault("options", []).append(written.replace(" ", "=", 1))
        elif layer.kind in (*PER_NODE_LAUNCHERS, "container") or name in _CHANGE_THE_PROGRAM:
            draft.flag_launch(f"this option of {layer.kind} has no equivalent, and is left out", written)
        else:
            draft.site_specific.append((draft.line, f"{base_name(layer.words[0])} {written}"))


def _add_container(draft: JobDraft, script: Script, layer: Layer) -> None:
    if layer.kind == "srun":
        runtime, image = "pyxis", layer.get("container-image") or script.options.get("container-image")
    elif layer.kind == "container":
        runtime = base_name(layer.words[0])
        image = layer.image or layer.get("image") or script.options.get("image")
    else:
        return
    if not image:
        if layer.kind == "container" or draft.keys.get("container"):
            draft.flag_launch("the container's image is not named. Give `container`", as_shell(" ".join(layer.words)))
            draft.keys.pop("container", None)
        return
    mounts = ",".join(value for name, value in layer.options if name in ("B", "bind", "container-mounts"))
    texts = [draft.writer.variable(value) or as_shell(value) for value in (image, *mounts.split(",")) if value]
    if any(re.search(r"\$\(|`|\$\{\d", text) for text in texts):
        draft.flag_launch("only plain variables expand in `container`. Write out its image and mounts")
    container = {"image": texts[0], "runtime": runtime, **({"mounts": texts[1:]} if texts[1:] else {})}
    if "run" in map(assume_defaults, layer.words[:4]):
        container["entry"] = "/.singularity.d/runscript"  # what `run` starts, and `exec` does not
    draft.keys["container"] = container | draft.keys.get("container", {})
