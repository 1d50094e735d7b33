"""Works out which rank or node a process is, from the variables of a launcher that is not ours."""

import re
from collections.abc import Mapping, Sequence

from hpckit.model.errors import HpckitError
from hpckit.model.launchers import find_launcher
from hpckit.schedulers import EnclosingJob

Variables = Mapping[str, str]
_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK")
# What each launcher calls those, as far as it sets them.
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
_HYDRA = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
_FLUX = ("FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID")
_PALS = ("PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_NODEID")
_PMI = ("PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE")


def identify_rank(
    environment: Variables, job: EnclosingJob | None, command: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the rank wrapper's arguments, and the variables to add. What no launcher has set stays unset."""
    rendezvous = {name: value for name, value in job.rendezvous.items() if name not in environment} if job else {}
    # Kubeflow's variables are for the torchrun in a pod, which sets LOCAL_RANK.
    in_pod = "PET_NNODES" in environment and "LOCAL_RANK" not in environment
    by_scheduler = job.rank_variables if job else None
    if names := _innermost_launcher(environment, in_pod, bool(by_scheduler)):
        return ["env"], rendezvous | _numbers(environment, names)
    if by_scheduler:
        return [by_scheduler], rendezvous
    return _pod(environment, command) if in_pod else (["env", "per-node"], {})


def _innermost_launcher(environment: Variables, in_pod: bool, is_task: bool) -> Sequence[str]:
    """Return the names that the innermost launcher uses. Launchers nest, and an outer one's describe an agent."""
    given = environment.keys()
    if not in_pod and given >= {*_NAMES[:2]}:
        return _NAMES[:4]
    for names in (_OPEN_MPI, _HYDRA, _FLUX):
        if given >= {*names[: 3 if names is _HYDRA else 2]}:  # srun, Flux and PALS set PMI_RANK too
            return names
    # srun --mpi=cray_shasta imitates PALS, with JOB.STEP as the id.
    if _PALS[0] in given and not (is_task and re.fullmatch(r"[0-9.]*", environment.get("PALS_APID", ""))):
        return (_PALS[0], "WORLD_SIZE", *_PALS[2:]) if "WORLD_SIZE" in given else _PALS  # PMI_SIZE is unreliable there
    return _PMI if given >= {*_PMI[:2]} and not is_task else ()


def _pod(environment: Variables, command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Describe a pod of a PyTorchJob, where RANK counts pods and WORLD_SIZE processes, or of a TrainJob."""
    variables = _numbers(environment, ("RANK", "WORLD_SIZE", "", "", "PET_NODE_RANK"))
    pods, per_pod = environment["PET_NNODES"], environment.get("PET_NPROC_PER_NODE", "")
    node = variables.get("NODE_RANK") or variables.get("RANK")
    found = {"NODE_RANK": node} if node else {}
    if "RANK" in variables and variables.get("WORLD_SIZE") == pods and not find_launcher(" ".join(command)):
        return ["env"], variables | found  # the pod is one rank
    if pods.isdecimal():  # and no elastic range. With `auto`, a pod has at least one process.
        found["HPCKIT_WORLD_SIZE"] = str(int(pods) * (int(per_pod) if per_pod.isdecimal() else 1))
    return ["env", "per-node"], found


def _numbers(environment: Variables, names: Sequence[str]) -> dict[str, str]:
    """Return the values of a launcher's variables, under our names."""
    found = {}
    for ours, theirs in zip(_NAMES, names, strict=False):
        if (value := environment.get(theirs)) is None:
            continue
        if not value.isdecimal():
            raise HpckitError(f"{theirs} is '{value}', which is not a whole number. Correct it where it is set.")
        found[ours] = str(int(value))
    return found
