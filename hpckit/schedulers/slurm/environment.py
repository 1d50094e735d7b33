"""Decides which of the submitter's environment variables must not reach a new job."""

import os
import re
from collections.abc import Iterable

# Settings of the site or the user, as opposed to facts about an enclosing job.
_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_MPI_TYPE", "SLURM_JWT", "SLURM_TIME_FORMAT", "HPCKIT_PATH")
_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")
_ALWAYS_UNSET = (*_RANK_VARIABLES, "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SLURM_CLUSTERS", "SBATCH_CLUSTERS")
_MPI_RANK_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL", "PALS_")
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# These describe an allocation. Slurm's others describe its tasks, and srun would take them for options.
_ALLOCATION_VARIABLE = re.compile(r"SLURM_(JOB_?\w+|NODELIST|NNODES|MEM_PER_\w+|CLUSTER_NAME|SUBMIT_\w+|TMPDIR)|TMPDIR")
_SBATCH_VARIABLES = {  # where the variable's name is not the option's
    "time": ("SBATCH_TIMELIMIT",),
    "mem": ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
    "gpus-per-node": ("SBATCH_GPUS_PER_NODE", "SBATCH_GPUS", "SBATCH_GPUS_PER_TASK", "SBATCH_GRES"),
    "output": ("SBATCH_OUTPUT", "SBATCH_ERROR"),
}


def sbatch_variables(option: str) -> tuple[str, ...]:
    """Return the environment variables that override an sbatch option."""
    return _SBATCH_VARIABLES.get(option, ("SBATCH_" + option.upper().replace("-", "_"),))


def variables_to_unset(
    directives: Iterable[str] = (), queued: bool = False, keep_allocation: bool = False
) -> list[str]:
    """List the variables of an enclosing job, and those that would override one of the script's `directives`.

    Args:
        directives: The options on the script's #SBATCH lines.
        queued: The new job gets its own devices from Slurm.
        keep_allocation: The new job runs inside the enclosing allocation.
    """
    names = {*_ALWAYS_UNSET, *(name for option in directives for name in sbatch_variables(option))}
    prefixes: tuple[str, ...] = ()
    if "SLURM_JOB_ID" in os.environ:
        prefixes += ("SLURM_", "SLURMD_", "SRUN_", *_MPI_RANK_PREFIXES)
        names.update(_DEVICE_VARIABLES if queued else ())
        if os.environ["SLURM_JOB_ID"] in os.environ.get("TMPDIR", ""):  # it is removed when that job ends
            names.add("TMPDIR")
    if "OMPI_COMM_WORLD_RANK" in os.environ:  # its launcher's variables would keep a new launcher from starting
        prefixes += ("OMPI_", "PRTE_", "PMIX_")
    if "HPCKIT_RUN_DIR" in os.environ:
        prefixes += ("HPCKIT_", "TORCHELASTIC_", *_MPI_RANK_PREFIXES)
        names.update(("OMP_NUM_THREADS", "NNODES", "NPROC_PER_NODE"))
        if os.environ.get("NCCL_DEBUG_FILE", "").endswith(".nccl.txt"):
            prefixes += ("NCCL_DEBUG",)
    unset = [name for name in os.environ if name in names or (name.startswith(prefixes) and name not in _SETTINGS)]
    return [name for name in unset if not (keep_allocation and _ALLOCATION_VARIABLE.fullmatch(name))]
