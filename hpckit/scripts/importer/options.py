"""Imports the options of the launchers and containers around the script's program."""

import re

from hpckit.model.launchers import CLEAR_THE_ENVIRONMENT, LAUNCHERS, PER_NODE_LAUNCHERS
from hpckit.scripts.commands import RUNSCRIPT, Command, Layer
from hpckit.scripts.importer.draft import JobDraft
from hpckit.scripts.script import Script
from hpckit.scripts.values import as_shell, assume_defaults, base_name, has_symbol, is_opaque, known

# The options of each kind of layer that the job's keys replace, or that hpckit's own launch makes unnecessary.
_COVERED = {kind: program.layout | program.supplied for kind, program in LAUNCHERS.items() if program.layout}
_COVERED["container"] = frozenset(("nv", "rocm", "B", "bind", "env", "image"))
# Options of srun and mpirun that change what runs, and so are not just settings of the old site.
_CHANGE_THE_PROGRAM = (
    *("chdir", "wdir", "wd", "path", "multi-prog", "app", "configfile", "environment", "container", "input", "stdin"),
    *("prolog", "epilog", "task-prolog", "task-epilog", "time", "timeout", "gtool", "genvnone", "envnone"),
)
_VERBOSITY = re.compile(r"-[dqsv]+|--(debug|quiet|silent|verbose|nocolor)")
# `accelerate launch` hands these to the program as variables.
_ACCELERATE_VARIABLES = {
    "mixed-precision": "ACCELERATE_MIXED_PRECISION",
    "dynamo-backend": "ACCELERATE_DYNAMO_BACKEND",
    "gradient-accumulation-steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    "cpu": "ACCELERATE_USE_CPU",
}


def add_launch_options(draft: JobDraft, script: Script, command: Command) -> None:
    """Account for every option of the command's layers."""
    _flag_changed_nesting(draft, command)
    for layer in command.layers:
        if layer.kind == "remote" or _prefix_matters(layer):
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


def _prefix_matters(layer: Layer) -> bool:
    """Whether the program would behave differently without this `env`, `timeout`, `bash -l` or the like."""
    if layer.kind == "shell":
        return any(re.match(r"-[a-z]*[li]|--login", word) for word in layer.words)
    name = base_name(layer.words[0]) if layer.kind == "prefix" else ""
    return name == "timeout" or (name in ("env", "exec") and bool(layer.options))


def _flag_changed_nesting(draft: JobDraft, command: Command) -> None:
    """Flag what changes sides: in a job, the container is entered after srun or mpiexec and before all else."""
    container = command.layer("container")
    if container is None:
        return
    index = next(index for index, layer in enumerate(command.layers) if layer is container)
    outside, inside = command.layers[:index], command.layers[index + 1 :]
    text = command.context.strings[0][0].strip() if command.context.strings else ""
    moved = [" ".join(layer.words) for layer in outside if layer.kind == "wrapper"]
    if any(layer.kind == "shell" for layer in outside) and text != command.statement.text:
        moved.append(text)
    for each in moved:
        draft.flag_launch("this ran outside the container, and now runs inside", as_shell(each))
    for layer in inside:
        if layer.kind in ("srun", "mpirun", "horovodrun", "container"):
            draft.flag_launch("this ran inside the container, and the job does not", as_shell(" ".join(layer.words)))


def _add_options(draft: JobDraft, layer: Layer) -> None:
    for name, value in layer.options:
        written = f"{'-' if len(name) == 1 else '--'}{name} {as_shell(value)}".rstrip()
        is_plain = known(value) is not None or draft.writer.variable(value) == as_shell(value)
        if name in _COVERED[layer.kind] or (name, value) == ("max-restarts", "0"):
            continue
        if (layer.kind, name) == ("srun", "mpi") and known(value):  # it goes with the program's MPI
            draft.put("srun", "mpi", value)
        elif layer.kind == "accelerate" and name in _ACCELERATE_VARIABLES and known(value) is not None:
            setting = value.upper() if name == "dynamo-backend" else value or "true"
            draft.put("env", _ACCELERATE_VARIABLES[name], setting)
        elif layer.kind == "container" and name in CLEAR_THE_ENVIRONMENT[base_name(layer.words[0])]:
            draft.flag_launch("left out, as the rank variables have to reach the container", written)
        elif layer.kind == "container" and is_plain and base_name(layer.words[0]) != "shifter":
            draft.keys.setdefault("container", {}).setdefault("options", []).extend(written.split(" ", 1))
        elif name.startswith(("container-", "no-container-")) and is_plain:
            draft.keys.setdefault("container", {}).setdefault("options", []).append(written.replace(" ", "=", 1))
        elif layer.kind in (*PER_NODE_LAUNCHERS, "container") or name in _CHANGE_THE_PROGRAM:
            draft.flag_launch(f"this option of {layer.kind} has no equivalent, and is left out", written)
        else:
            draft.site_specific.append((draft.line, f"{base_name(layer.words[0])} {written}"))


def _changes_directory(script: Script) -> bool:
    changes = (each.statement.text for each in script.commands if each.name in ("cd", "pushd") and not each.layers)
    return not all(re.search(r"SLURM_SUBMIT_DIR\W*$", text) for text in changes)


def _flag_what_apptainer_loses(draft: JobDraft, layer: Layer) -> None:
    verb = next(word for word in layer.words if word in ("exec", "run"))
    if before := [word for word in layer.words[1 : layer.words.index(verb)] if not _VERBOSITY.fullmatch(word)]:
        draft.flag_launch(f"the options before `{verb}` are left out", as_shell(" ".join(before)))
    if verb == "run" and (app := layer.get("app")):
        draft.flag_launch(f"write /scif/apps/{as_shell(app)}/scif/runscript, the app's own, in place of {RUNSCRIPT}")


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
    if "run" in map(assume_defaults, layer.words[:8]) and not draft.keys["command"].endswith(RUNSCRIPT):
        container["entry"] = RUNSCRIPT
    if runtime in ("apptainer", "singularity"):
        _flag_what_apptainer_loses(draft, layer)
    if runtime == "pyxis" and not layer.has("container-image"):
        draft.flag_launch(
            "the whole script ran in the container, and `setup` and `teardown` do not. Check its mounts too"
        )
    if runtime == "pyxis" and not layer.has("container-workdir") and not draft.keys["command"].startswith("cd "):
        draft.flag_launch("the program started in the image's own directory, and now starts in `workdir`")
    if runtime in ("apptainer", "singularity") and not layer.has("pwd", "cwd") and _changes_directory(script):
        draft.keys.setdefault("container", {}).setdefault("options", []).append("--pwd=${PWD}")  # in place of `workdir`
    draft.keys["container"] = container | draft.keys.get("container", {})
