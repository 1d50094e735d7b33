"""Which of the submitter's variables must not reach a new job."""

import os
from collections.abc import Iterable

# Settings of the site or the user, as opposed to facts about an enclosing job.
_SLURM_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_MPI_TYPE", "SLURM_JWT", "SLURM_TIME_FORMAT")
_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")
_OF_AN_MPI_RANK = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL", "PALS_")
_DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_SBATCH_VARIABLES = {  # where the variable's name is not the option's
    "time": ("SBATCH_TIMELIMIT",),
    "mem": ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
    "gpus-per-node": ("SBATCH_GPUS_PER_NODE", "SBATCH_GPUS", "SBATCH_GPUS_PER_TASK", "SBATCH_GRES"),
    "output": ("SBATCH_OUTPUT", "SBATCH_ERROR"),
}
_ALWAYS_IN_THE_WAY = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SLURM_CLUSTERS", "SBATCH_CLUSTERS")


def sbatch_variables(option: str) -> tuple[str, ...]:
    return _SBATCH_VARIABLES.get(option, ("SBATCH_" + option.upper().replace("-", "_"),))


def unwanted_variables(directives: Iterable[str] = (), queued: bool = False) -> list[str]:
    """Those of an enclosing job, and those that sbatch would let override one of the script's `directives`."""
    unwanted = {*_RANK_VARIABLES, *_ALWAYS_IN_THE_WAY}
    for option in directives:
        unwanted.update(sbatch_variables(option))
    enclosing: tuple[str, ...] = ()
    if "SLURM_JOB_ID" in os.environ:
        enclosing += ("SLURM_", "SLURMD_", "SRUN_", *_OF_AN_MPI_RANK)
        unwanted.update(_DEVICES if queued else ())
        if os.environ["SLURM_JOB_ID"] in os.environ.get("TMPDIR", ""):  # it goes when that job ends
            unwanted.add("TMPDIR")
    if "OMPI_COMM_WORLD_RANK" in os.environ:  # its launcher's own variables would keep a new one from starting
        enclosing += ("OMPI_", "PRTE_", "PMIX_")
    if "HPCKIT_RUN_DIR" in os.environ:
        enclosing += ("HPCKIT_", "TORCHELASTIC_", *_OF_AN_MPI_RANK)
        unwanted.update(("OMP_NUM_THREADS", "NNODES", "NPROC_PER_NODE"))
        if os.environ.get("NCCL_DEBUG_FILE", "").endswith(".nccl.txt"):
            enclosing += ("NCCL_DEBUG",)
    kept = (*_SLURM_SETTINGS, "HPCKIT_PATH")
    return [name for name in os.environ if name in unwanted or (name.startswith(enclosing) and name not in kept)]
