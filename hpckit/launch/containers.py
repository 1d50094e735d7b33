"""Plans a job's container, and writes the command that runs a rank inside it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from hpckit.launch.quoting import quote
from hpckit.model.container import CLEAR_THE_ENVIRONMENT, NO_IMAGE, Container
from hpckit.model.documents import Document
from hpckit.model.job import Job
from hpckit.model.placement import Placement
from hpckit.model.plan import ContainerPlan, Plan
from hpckit.model.site import Site

_GPU_FLAGS = {"nvidia": "--nv", "amd": "--rocm"}
_VALUE_INSIDE = "@INSIDE@"  # the rank wrapper puts the container's own value here


def plan_container(
    job: Job, source: Document, site: Site, placement: Placement, directories: Sequence[Path]
) -> ContainerPlan | None:
    """Plan the job's container, if it has one. The job needs `directories` inside it, besides its workdir."""
    container = _merge_with_site(job, source, site)
    if container is None or container.image is None:
        return None
    workdir, runtime = job.workdir or "", container.runtime
    if runtime == "pyxis" and (site.one_machine or (job.launcher or site.launcher) == "mpiexec"):
        problem = "Pyxis is part of srun, so it works neither on site local nor under launcher mpiexec."
        raise source.error(("container",), f"{problem} Use launcher srun on a cluster, or `container: none`.")
    for option in container.options:
        if option in CLEAR_THE_ENVIRONMENT:
            problem = f"{option} would keep the rank variables, the probe and NCCL's settings out of the container."
            raise source.error(("container", "options"), f"{problem} Remove it; `env` overrides single variables.")
    return ContainerPlan(
        runtime=runtime,
        image=container.image,
        # Shifter shows the site's file systems by itself, and refuses to mount many of them.
        own_directories=[] if runtime == "shifter" else _outermost([workdir, *map(str, directories)], source),
        mounts=[_complete_mount(mount, workdir) for mount in container.mounts],
        gpu_vendor=placement.node.gpu_vendor if container.gpus and placement.layout.gpus_per_rank else None,
        options=container.options,
        entry=container.entry,
    )


def container_words(plan: Plan, to_word: Callable[[str], str]) -> list[str]:
    """Return the shell words that enter the container. `to_word` fills in and quotes one of the user's values."""
    container = plan.container
    if container is None:
        return []
    image, workdir, options = to_word(container.image), quote(plan.workdir), list(map(to_word, container.options))
    mounts = [*(quote(f"{path}:{path}") for path in container.own_directories), *map(to_word, container.mounts)]
    if container.runtime == "shifter":
        words = ["shifter", f"--image={image}", *(f"--volume={mount}" for mount in mounts), *options]
    elif container.runtime == "pyxis":  # these are options of srun
        words = [f"--container-image={image}", f"--container-mounts={','.join(mounts)}"]
        words += [f"--container-workdir={workdir}", *options]
    else:
        program = '"$hpckit_apptainer"' if container.runtime == "apptainer" else container.runtime
        gpus = [_GPU_FLAGS[container.gpu_vendor]] if container.gpu_vendor else []
        words = [program, "exec", *gpus, *(f"--bind={mount}" for mount in mounts), f"--pwd={workdir}", *options, image]
    return [*words, *map(to_word, container.entry)]


def container_environment(plan: Plan) -> dict[str, str]:
    """Return the job's variables for the rank wrapper to set again inside, as the image may overwrite them."""
    env = plan.env if plan.container else {}
    return {name: re.sub(rf"\${name}\b|\$\{{{name}\}}", _VALUE_INSIDE, value) for name, value in env.items()}


def _complete_mount(mount: str, workdir: str) -> str:
    """Give a mount an absolute source and a target."""
    path, *rest = re.split(r":(?![-+])", mount)  # not at the colon of ${NAME:-default}
    path = re.sub(r"^~(?=/|$)", "${HOME}", path)
    path = path if path.startswith(("/", "$", "{{")) else str(PurePosixPath(workdir, path))
    return ":".join([path, *(rest or [path])])


def _merge_with_site(job: Job, source: Document, site: Site) -> Container | None:
    """Lay the job's container keys over the site's. The site's options are dropped for another runtime."""
    of_site = site.container.model_dump(exclude_unset=True) if site.container else {}
    of_job = job.container.model_dump(exclude_unset=True) if job.container else {}
    if site.container and of_job.get("runtime", site.container.runtime) != site.container.runtime:
        of_site = {key: value for key, value in of_site.items() if key in ("image", "mounts")}
    container = Container(**of_site | of_job | {"mounts": of_site.get("mounts", []) + of_job.get("mounts", [])})
    if of_job and not container.image:
        raise source.error(("container",), f"has no image, and the profile of {site.name} names none. Add `image`.")
    return None if container.image in (None, NO_IMAGE) else container


def _outermost(directories: list[str], source: Document) -> list[str]:
    """Return the directories that are inside no other. The root is never mounted: it would hide the image."""
    paths = [path for path in dict.fromkeys(map(PurePosixPath, directories)) if path.name]
    kept = [str(path) for path in paths if not any(other in path.parents for other in paths)]
    for directory in kept:
        if re.search(r'[:,"\n]', directory):
            problem = (
                f"{directory} has to be mounted, and no runtime can mount a path with a colon, comma or quote in it."
            )
            raise source.error(("container",), f"{problem} Rename the directory, or use another.")
    return kept
