"""What the program needs and does not get: conda's hook, and GPUs."""

import re
from collections.abc import Iterator

from hpckit.scripts.allocation import asks_for_gpus
from hpckit.scripts.launchers import AGENTS, PYTHON
from hpckit.scripts.rules.problem import Problem
from hpckit.scripts.script import Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.values import base_name, guess, is_open, known
from hpckit.scripts.sites import Sites, gives_gpus_unasked

_WITHOUT_CONDA = re.compile(r"(?i)(cuda|cudatoolkit|cudnn|nccl|gcc|gnu|openmpi|mpich|mpi|rocm|cmake|git|nvhpc)(/.*)?")
_LOGIN = re.compile(r"\s(-[a-z]*[li][a-z]*|--login)\b")
_GPU_ARGUMENT = re.compile(
    r"(?i)(?<!\S)(--nv|--rocm|--multi.gpu|--(use.)?(cuda|gpu)(?![\w=-])(?! (false|0|-1))|--nproc.per.node[= ]gpu"
    r"|[\w.-]*(device|accelerator|backend)[= ](cuda|gpu|nccl)\S*|-[\w.-]*gpus[= ][1-9]\d*)(?!\S)"
)
_ON_CPU = re.compile(r"(?i)[= ](gloo|cpu)(?!\S)|--(use.)?cpu(?!\S)|--no.cuda")
_GPU_PROGRAM = re.compile(r"(?i)train|fine.?tun|infer|eval|gpu|cuda|torch|ddp")
_GPU_NAME = re.compile(r"(?i)gpu|\b[avh][12]00|volta|ampere|hopper|rtx")


def loaded_modules(commands: list[Command]) -> list[str]:
    lines = (each.words[1:] for each in commands if each.name in ("module", "ml"))
    return [guess(word) for words in lines for word in words if not re.fullmatch(r"-.*|load|add|purge|list", word)]


def conda_hook(script: Script) -> Iterator[Problem]:
    if _LOGIN.search(script.lines[0]) or "get-user-env" in script.options:
        return
    for index, command in enumerate(script.commands):
        if command.words[:2] == ["conda", "activate"]:
            shells = [" " + " ".join(layer.words) for layer in command.layers if layer.kind == "shell"]
            srun = command.layer("srun")
            contained = command.layer("container") or (srun and srun.has("container-image", "environment"))
            modules = loaded_modules(script.commands[:index])
            if contained or any(map(_LOGIN.search, shells)) or not all(map(_WITHOUT_CONDA.fullmatch, modules)):
                return
            message = "a batch shell does not read ~/.bashrc, so `conda activate` fails without conda's hook"
            fix = 'put eval "$(conda shell.bash hook)" before it, or source conda.sh'
            yield Problem("conda-not-initialised", command.origin.line, message, fix, command=command)
            return
        hooks = command.name in ("source", ".", "eval", "spack") or (command.words and is_open(command.words[0]))
        if hooks or re.search(r"conda.|setup|init|load|.env", command.name.removeprefix("print")):  # a site's function
            return


def gpu_sign(script: Script) -> tuple[Command, str] | None:
    """A command that needs a GPU, and what shows that."""
    modules = [
        name for name in loaded_modules(script.commands) if re.match(r"(?i)cuda|cudnn|nccl|rocm|.*[-/]gpu", name)
    ]
    for command in script.work:
        words = guess(" ".join(command.all_words))
        devices = command.environment.get("CUDA_VISIBLE_DEVICES")
        if command.context.conditional or _ON_CPU.search(words) or devices in ("", "-1"):
            continue
        if argument := _GPU_ARGUMENT.search(words):
            return command, f"it is given {argument[0]}"
        agent = command.layer(*AGENTS, "horovodrun")
        if command.name in ("bash", "sh") or {"-c", "pip", "venv"} & set(command.words[1:3]):
            continue
        if per_gpu := {"mem-per-gpu", "cpus-per-gpu", "gpu-bind"} & set(script.options):
            return command, f"the job has --{min(per_gpu)}"
        partition, constraint = script.options.get("partition", ""), script.options.get("constraint", "")
        signs = {
            "CUDA_VISIBLE_DEVICES is set": known(devices),
            f"the partition is {partition}": _GPU_NAME.search(partition),
            f"the constraint is {constraint}": _GPU_NAME.search(constraint),
            "its arguments speak of GPUs": re.search(r"(?i)gpu", " ".join(map(base_name, command.all_words))),
            "its account or QOS is for GPUs": any(
                "gpu" in script.options.get(key, "").lower() for key in ("account", "qos")
            ),
            "DeepSpeed starts it": command.layer("deepspeed"),
            "the script calls nvidia-smi": any(each.name == "nvidia-smi" for each in script.commands),
            "NCCL is set up": any(name.startswith("NCCL_") for name in command.environment),
            f"{''.join(modules[:1])} is loaded": modules,
            "its ranks are counted in GPUs": agent and re.search(r"(?i)(nproc|num.proc)\S*[= ]\S*gpu", script.text),
        }
        # People load CUDA out of habit, and prepare data on GPU partitions: one sign is enough only for training.
        found = [text for text, holds in signs.items() if holds]
        if not agent and found == ["its arguments speak of GPUs"]:
            continue
        trains = agent or _GPU_PROGRAM.search(" ".join(map(base_name, command.words[:3])))
        if len(found) >= (1 if trains else 2) and (
            trains or PYTHON.fullmatch(command.name) or "/" in "".join(command.words[:1])
        ):
            return command, " and ".join(found[:2])
    return None


def no_gpu(script: Script, sites: Sites) -> Iterator[Problem]:
    steps = [layer for command in script.commands if (layer := command.layer("srun"))]
    if not script.complete or asks_for_gpus(script.options) or "exclusive" in script.options:
        return
    if any(layer.open_ended or asks_for_gpus(dict(layer.given)) for layer in steps) or not (found := gpu_sign(script)):
        return
    if gives_gpus_unasked(sites.chosen) if sites.chosen else _may_bring_gpus(script, sites):
        return
    command, sign = found
    message = f"this seems to need a GPU ({sign}), and the job asks for none"
    fix = (
        "add #SBATCH --gres=gpu:N"
        if sites.chosen and sites.chosen.gpu_request == "gres"
        else "add #SBATCH --gpus-per-node=N"
    )
    fix += "" if sites.chosen else "; or name the site with --site, if it gives GPUs unasked"
    yield Problem("no-gpu-requested", command.origin.line, message, fix, "fail" if sites.chosen else "warn", command)


def _may_bring_gpus(script: Script, sites: Sites) -> bool:
    by_feature = script.options.get("constraint") == "gpu"  # at some sites, that is the whole request
    return by_feature or sites.points_to_free_gpus(script.options, loaded_modules(script.commands))
