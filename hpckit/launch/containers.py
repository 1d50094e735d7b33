"""Plans a job's container: its image, and what has to be mounted for the job's paths to work inside."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from hpckit.launch.code.snapshot import Snapshot
from hpckit.model.documents import Document
from hpckit.model.errors import warn
from hpckit.model.job import Job
from hpckit.model.launchers import clears_environment
from hpckit.model.plan import ContainerPlan, Placement
from hpckit.model.schema import NO_IMAGE, Container
from hpckit.model.site import Site

_IMAGE_SUFFIXES = (".sqsh", ".squashfs", ".sqfs", ".sif", ".toml")
_EXPANDS_AT_START = ("/", "~", "$", "{{")
_MAX_OWN_MOUNTS = 64
# A link into these is meant for the image's own.
_SYSTEM_DIRECTORIES = ("bin", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys", "usr")
# Each runtime splits its list of mounts at colons and commas. Pyxis writes the list between double quotes, for a shell.
_UNMOUNTABLE = {"pyxis": re.compile(r'[:,"\n$`]')}
_NEVER_MOUNTABLE = re.compile(r'[:,"\n]')


def plan_container(
    job: Job, source: Document, site: Site, placement: Placement, directories: Sequence[Path], snapshot: Snapshot | None
) -> ContainerPlan | None:
    """Plan the job's container, if it has one. The job needs `directories` inside it, besides its workdir."""
    container = _merge_with_site(job, source, site)
    if container is None or container.image is None:
        return None
    _refuse_what_cannot_start(container, source, site.one_machine or (job.launcher or site.launcher) == "mpiexec")
    workdir, runtime, image = Path(job.workdir or ""), container.runtime, container.image
    if runtime == "pyxis":
        image = _pyxis_image(image, snapshot.original_of(workdir) if snapshot else workdir)
    own_directories = []
    if runtime != "shifter":  # which shows the site's file systems by itself, and refuses to mount many of them
        own_directories = _own_mounts([workdir, *directories], snapshot, runtime, source)
    return ContainerPlan(
        runtime=runtime,
        image=image,
        own_directories=own_directories,
        mounts=[_complete_mount(mount, workdir, runtime) for mount in container.mounts],
        gpu_vendor=placement.node.gpu_vendor if container.gpus and placement.layout.gpus_per_rank else None,
        options=container.options,
        entry=container.entry,
        annotations=container.annotations,
    )


def _merge_with_site(job: Job, source: Document, site: Site) -> Container | None:
    """Lay the job's container keys over the site's. The site's options are dropped for another runtime."""
    of_site = site.container.model_dump(exclude_unset=True) if site.container else {}
    of_job = job.container.model_dump(exclude_unset=True) if job.container else {}
    if site.container and of_job.get("runtime", site.container.runtime) != site.container.runtime:
        of_site = {key: value for key, value in of_site.items() if key in ("image", "mounts")}
    joined = {
        "mounts": of_site.get("mounts", []) + of_job.get("mounts", []),
        "annotations": of_site.get("annotations", {}) | of_job.get("annotations", {}),
    }
    container = Container(**of_site | of_job | joined)
    if of_job and not container.image:
        raise source.error(("container",), f"has no image, and the profile of {site.name} names none. Add `image`.")
    return None if container.image in (None, NO_IMAGE) else container


def _refuse_what_cannot_start(container: Container, source: Document, without_srun: bool) -> None:
    if container.runtime == "pyxis" and without_srun:
        problem = "Pyxis is part of srun, so it works neither on site local nor under launcher mpiexec."
        raise source.error(("container",), f"{problem} Use launcher srun on a cluster, or `container: none`.")
    if container.annotations and container.runtime != "pyxis":
        raise source.error(("container", "annotations"), f"{container.runtime} takes none. Remove the key.")
    if option := clears_environment(container.runtime, container.options):
        problem = f"{option} would keep the rank variables, the probe and NCCL's settings out of the container."
        raise source.error(("container", "options"), f"{problem} Remove it; `env` overrides single variables.")


def _pyxis_image(image: str, workdir: Path) -> str:
    """Give an image file an absolute path. Pyxis asks a registry for whatever does not start with `.` or `/`."""
    if image.startswith((*_EXPANDS_AT_START, ".")) or "://" in image:
        return image
    is_file = os.path.isfile(workdir / image) or (image.lower().endswith(_IMAGE_SUFFIXES) and "#" not in image)
    return str(workdir / image) if is_file else image


def _complete_mount(mount: str, workdir: Path, runtime: str) -> str:
    """Give a mount an absolute source and a target."""
    path, *rest = re.split(r":(?![-+])", mount)  # not at the colon of ${NAME:-default}
    if runtime == "pyxis" and path in ("tmpfs", "umount") and rest:  # these are no paths to it
        return mount
    path = re.sub(r"^~(?=/|$)", "${HOME}", path)
    path = path if path.startswith(("/", "$", "{{")) else str(PurePosixPath(workdir, path))
    return ":".join([path, *(rest or [path])])


def _own_mounts(directories: list[Path], snapshot: Snapshot | None, runtime: str, source: Document) -> list[str]:
    """Choose what to mount under its own path: the directories, and what their links and a snapshot's lead to."""
    unmountable = _UNMOUNTABLE.get(runtime, _NEVER_MOUNTABLE)
    needed = _outermost([*directories, *(snapshot.linked_trees if snapshot else ())])
    targets = [
        target
        for target in _link_targets([*directories, *(snapshot.links if snapshot else ())], needed)
        if not unmountable.search(str(target))
    ]
    if len(targets) > _MAX_OWN_MOUNTS:
        warn(f"links lead to {len(targets):,} places outside the container, such as {targets[-1]}. Add a mount.")
    mounts = list(map(str, _outermost([*needed, *targets[:_MAX_OWN_MOUNTS]])))
    for mount in mounts:
        if found := unmountable.search(mount):
            problem = f"{mount} has to be mounted, and {runtime} cannot mount a path with {found[0]!r} in it."
            raise source.error(("container",), f"{problem} Rename the directory, or use another.")
    return mounts


def _outermost(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that are inside no other. The root is never mounted: it would hide the image."""
    unique = dict.fromkeys(path for path in paths if path.name)
    return [path for path in unique if unique.keys().isdisjoint(path.parents)]


def _link_targets(paths: list[Path], mounted: list[Path]) -> list[Path]:
    """Follow the symbolic links on the way to each path, and return where they leave the mounted directories."""
    targets, seen = [], set()
    while paths:
        path = paths.pop()
        if path in seen:
            continue
        seen.add(path)
        mount = next((each for each in mounted if path.is_relative_to(each)), None)
        if mount is None:  # a mount follows any further links by itself
            targets += [] if "".join(path.parts[1:2]) in _SYSTEM_DIRECTORIES else [path]
            continue
        below = [each for each in (*reversed(path.parents), path) if mount in each.parents]
        link = next(filter(os.path.islink, below), None)
        target = os.path.normpath(link.parent / os.readlink(link)) if link else ""
        if link and os.path.exists(target):  # which a loop does not
            paths.append(target / path.relative_to(link))
    return _outermost(sorted(targets))
