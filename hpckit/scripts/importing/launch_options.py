"""What becomes of the options of srun, mpirun, the agents and the containers."""

import re

from hpckit.model.container import CLEAR_THE_ENVIRONMENT
from hpckit.scripts.importing.draft import Draft
from hpckit.scripts.importing.spelling import Speller
from hpckit.scripts.launchers import AGENTS, Layer
from hpckit.scripts.script import Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.values import base_name, guess, has_hole, is_open, known, spell

# Options that the job's keys stand for, or that hpckit's own launch makes needless.
_COVERED = {
    "srun": """nodes ntasks ntasks-per-node cpus-per-task gres gpus gpus-per-node gpus-per-task gpu-bind jobid label
        unbuffered kill-on-bad-exit wait export output error open-mode verbose quiet job-name exact overlap
        container-image container-mounts""",
    "mpirun": """n np c N npernode ppn perhost H host hosts hostfile machinefile f x genv env genvall envall tag-output
        l prepend-rank allow-run-as-root oversubscribe""",
    "horovodrun": "np num-proc H hosts hostfile mpi verbose",
    "torchrun": """nnodes nproc-per-node node-rank master-addr master-port rdzv-backend rdzv-endpoint rdzv-id rdzv-conf
        standalone m module no-python use-env tee t redirects r log-dir role local-addr""",
    "accelerate": """num-processes num-machines machine-rank main-process-ip main-process-port rdzv-backend rdzv-conf
        multi-gpu m module no-python same-network tee t role""",
    "deepspeed": """num-gpus num-accelerators num-nodes hostfile H master-addr master-port node-rank module no-python
        no-local-rank no-ssh no-ssh-check launcher force-multi""",
    "container": "nv rocm B bind env image",
}
# `accelerate launch` hands these to the program as variables.
_ACCELERATE_VARIABLES = {
    "mixed-precision": "ACCELERATE_MIXED_PRECISION",
    "dynamo-backend": "ACCELERATE_DYNAMO_BACKEND",
    "gradient-accumulation-steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    "cpu": "ACCELERATE_USE_CPU",
}


def add_launch_options(draft: Draft, script: Script, command: Command, speller: Speller) -> None:
    line = command.origin.line
    for layer in command.layers:
        if layer.kind == "remote" or (layer.kind == "prefix" and base_name(layer.words[0]) == "timeout"):
            draft.check(line, "left out", spell(" ".join(layer.words)))
        elif layer.kind in _COVERED:
            _add_options(draft, line, layer)
            _add_container(draft, script, line, layer, speller)
        if layer.open_ended or any(has_hole(word, "switches") for word in layer.words):
            unknown = " ".join(spell(word) for word in layer.words[1:] if is_open(word))
            draft.check(line, f"the script does not say which options {layer.kind} gets from some of", unknown)
        if layer.kind == "mpirun" and layer.words[0] not in ("mpirun", "mpiexec"):
            draft.keys["mpiexec"] = [speller.variable(layer.words[0]) or base_name(layer.words[0])]
    if command.layer("mpirun") and ":" in command.words:
        draft.check(line, "mpirun started several programs, parted by `:`. A job has one")


def _add_options(draft: Draft, line: int, layer: Layer) -> None:
    for name, value in layer.given:
        written = f"{'-' if len(name) == 1 else '--'}{name} {spell(value)}".rstrip()
        if name in _COVERED[layer.kind].split() or (name, value) == ("max-restarts", "0"):
            continue
        if (layer.kind, name) == ("srun", "mpi") and known(value):  # it goes with the program's MPI
            draft.put("srun", "mpi", value)
        elif layer.kind == "accelerate" and name in _ACCELERATE_VARIABLES and known(value) is not None:
            draft.put(
                "env", _ACCELERATE_VARIABLES[name], value.upper() if name == "dynamo-backend" else value or "true"
            )
        elif layer.kind == "container" and written in CLEAR_THE_ENVIRONMENT:
            draft.check(line, "left out, as the rank variables have to reach the container", written)
        elif layer.kind == "container" and known(value) is not None and base_name(layer.words[0]) != "shifter":
            draft.keys.setdefault("container", {}).setdefault("options", []).extend(written.split(" ", 1))
        elif name.startswith(("container-", "no-container-")) and known(value) is not None:
            draft.keys.setdefault("container", {}).setdefault("options", []).append(written.replace(" ", "=", 1))
        elif layer.kind in (*AGENTS, "container") or name in (
            "chdir",
            "wdir",
            "wd",
            "multi-prog",
            "environment",
            "input",
        ):
            draft.check(line, f"this option of {layer.kind} has no counterpart, and is left out", written)
        else:
            draft.of_old_machine.append((line, f"{base_name(layer.words[0])} {written}"))


def _add_container(draft: Draft, script: Script, line: int, layer: Layer, speller: Speller) -> None:
    if layer.kind == "srun":
        runtime, image = "pyxis", layer.get("container-image") or script.options.get("container-image")
    elif layer.kind == "container":
        runtime = base_name(layer.words[0])
        image = layer.image or layer.get("image") or script.options.get("image")
    else:
        return
    if not image:
        if layer.kind == "container" or draft.keys.get("container"):
            draft.check(line, "the container's image is not named. Give `container`", spell(" ".join(layer.words)))
            draft.keys.pop("container", None)
        return
    lists = [value for name, value in layer.given if name in ("B", "bind", "container-mounts")]
    texts = [
        speller.variable(value) or spell(value)
        for value in (image, *(each for text in lists for each in text.split(",") if each))
    ]
    if any(re.search(r"\$\(|`|\$\{\d", text) for text in texts):
        draft.check(line, "only plain variables expand in `container`. Write out its image and mounts")
    container = {"image": texts[0], "runtime": runtime, **({"mounts": texts[1:]} if texts[1:] else {})}
    if "run" in map(guess, layer.words[:4]):
        container["entry"] = "/.singularity.d/runscript"  # what `run` starts, and `exec` does not
    draft.keys["container"] = container | draft.keys.get("container", {})
