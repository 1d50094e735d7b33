"""Writes the shell text that enters a job's container, and that carries the job's variables into it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from hpckit.launch.script.quoting import quote
from hpckit.model.plan import ContainerPlan, Plan

_GPU_FLAGS = {"nvidia": "--nv", "amd": "--rocm"}
_VALUE_INSIDE = "@INSIDE@"  # the rank wrapper puts the container's own value here
_ONLY_A_VALUE = re.compile(r"\$[^/]*|\{\{[^/]*")  # whether that names a file is known only in the job


@dataclass(frozen=True)
class ContainerText:
    words: list[str]  # they go between the launcher and the rank wrapper
    edf: list[str]  # the arguments of hpckit_write_edf, for CSCS's container engine
    carried: list[str]  # the profile's variables, which get inside the values that they have after `setup`
    env: dict[str, str]  # the job's variables, and those of the profile that add to the image's own value


def container_text(plan: Plan, to_word: Callable[[str], str]) -> ContainerText | None:
    """Write the plan's container, if it has one. `to_word` fills in and quotes one of the user's values."""
    container = plan.container
    if container is None:
        return None
    image = to_word(container.image)
    mounts = [*(quote(f"{path}:{path}") for path in container.own_directories), *map(to_word, container.mounts)]
    if container.runtime == "pyxis" and _ONLY_A_VALUE.fullmatch(container.image):
        image = f'"$(hpckit_image {image})"'
    edf = []
    if container.annotations:
        annotations = (to_word(f"{name}={value}") for name, value in container.annotations.items())
        edf = [image, quote(plan.workdir), *mounts, "--", *annotations]
    words = [
        *_enter(plan, container, image, mounts, list(map(to_word, container.options))),
        *map(to_word, container.entry),
    ]
    inside = _values_inside(plan)
    carried = [name for name in plan.fabric_env | plan.site_env if name not in inside]
    return ContainerText(words, edf, carried, {name: to_word(value) for name, value in inside.items()})


def _enter(plan: Plan, container: ContainerPlan, image: str, mounts: list[str], options: list[str]) -> list[str]:
    workdir = quote(plan.workdir)
    if container.runtime == "shifter":
        return ["shifter", f"--image={image}", *(f"--volume={mount}" for mount in mounts), *options]
    if container.annotations:
        return ['--environment="$hpckit_dir/container.toml"', *options]
    if container.runtime == "pyxis":  # these are options of srun, and Pyxis refuses a second workdir
        given = {option.partition("=")[0].lstrip("-") for option in (*container.options, *plan.srun)}
        start_in = [] if "container-workdir" in given else [f"--container-workdir={workdir}"]
        return [f"--container-image={image}", f"--container-mounts={','.join(mounts)}", *start_in, *options]
    program = '"$hpckit_apptainer"' if container.runtime == "apptainer" else container.runtime
    gpus = [_GPU_FLAGS[container.gpu_vendor]] if container.gpu_vendor else []
    return [program, "exec", *gpus, *(f"--bind={mount}" for mount in mounts), f"--pwd={workdir}", *options, image]


def _values_inside(plan: Plan) -> dict[str, str]:
    """Return the values to set inside, in which a variable's own name stands for its value there."""
    inside: dict[str, str] = {}
    for variables in (plan.fabric_env, plan.site_env, plan.env):
        for name, value in variables.items():
            parts = re.split(rf"\${name}\b|\$\{{{name}\}}", value)
            if len(parts) > 1 or variables is plan.env:
                inside[name] = inside.get(name, _VALUE_INSIDE).join(parts)
    return inside
