"""Which of a script's variables are the job's own."""

import re

from hpckit.scripts.shell.values import spell

# hpckit's script and rank wrapper set these.
SUPPLIED = re.compile(
    r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|SRUN_CPUS_PER_TASK|SLURM_EXPORT_ENV"
)
OF_MACHINE = re.compile(
    r"""(NCCL|RCCL)_(?!DEBUG|ASYNC_ERROR|BLOCKING_WAIT)\w+ | (FI|UCX|OFI|CXI|PMIX|OMPI_MCA|I_MPI|MPICH|MV2|PSM2|PSP)_\w+
    | \w+_SOCKET_IFNAME | (CUDA|ROCR|HIP)_VISIBLE_DEVICES | (?i:(https?|ftp|all|no)_proxy) | (SBATCH|SALLOC)_\w+
    | SLURM_(ACCOUNT|CPU_BIND|MPI_TYPE) | MODULEPATH""",
    re.VERBOSE,
)


def mentions(text: str, name: str) -> bool:
    return bool(
        name in text and re.search(rf"\$\{{?[#!]?{name}\b|\(\([^\n]*\b{name}\b|\bexport .*\b{name}\b(?!=)", text)
    )


def assignment(name: str, value: str) -> str:
    return f"{name}={spell(value)}"
