"""The Slurm allocation that we are in, as after `salloc`. A run in it is a local job whose srun starts a step."""

import os
import re

from hpckit.model.errors import HpckitError
from hpckit.model.site import Node, Queue, Site
from hpckit.schedulers import Extras
from hpckit.schedulers.local import start_supervisor
from hpckit.schedulers.slurm.commands import call
from hpckit.schedulers.slurm.environment import unwanted_variables
from hpckit.schedulers.slurm.sinfo import parse_gpus
from hpckit.store.files import Record
from hpckit.store.run_directory import RunDirectory

# These describe the allocation. Slurm's others describe its tasks, and srun would take them for options.
_OF_THE_ALLOCATION = re.compile(r"SLURM_(JOB_?\w+|NODELIST|NNODES|MEM_PER_\w+|CLUSTER_NAME|SUBMIT_\w+|TMPDIR)|TMPDIR")


def describe(site: Site) -> Site:
    """`site` cut down to the allocation, which is its one queue."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if site.scheduler != "slurm":
        raise HpckitError(
            f"--here is for a Slurm allocation, and site {site.name} has no Slurm. Leave out one of them."
        )
    if not job_id.isdecimal():
        raise HpckitError("--here needs a Slurm allocation, and this shell is in none. Start one with `salloc`.")
    try:
        details = call("scontrol", "--details", "show", "job", job_id)
    except HpckitError as error:
        raise HpckitError(f"cannot read allocation {job_id}: {error}. Start a new one with `salloc`.") from error
    if "JobState=RUNNING" not in details:
        raise HpckitError(f"allocation {job_id} is not running. Start a new one with `salloc`.")
    partition = os.environ.get("SLURM_JOB_PARTITION")
    whole = next((queue.node for queue in site.queues if queue.partition == partition), None) or site.node
    node = _share_of(whole, details, gpus_are_listed=site.gpu_request not in ("none", "srun"))
    queue = Queue(partition=partition, max_nodes=int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
    return site.model_copy(update={"name": f"{site.name} (this allocation)", "node": node, "queues": [queue]})


def submit(directory: RunDirectory, extras: Extras) -> Record:
    return start_supervisor(directory, not_of_the_allocation(), extras)


def not_of_the_allocation() -> list[str]:
    return [name for name in unwanted_variables() if not _OF_THE_ALLOCATION.fullmatch(name)]


def _share_of(whole: Node, details: str, gpus_are_listed: bool) -> Node:
    """What the allocation has on each of its nodes, at the least."""
    counts = re.sub(r"\(x\d+\)", "", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cpus = min(map(int, re.findall(r"\d+", counts)), default=whole.cpus)
    listed = [parse_gpus(gres) for gres in re.findall(r"^\s*Nodes=.* GRES=(\S*)", details, re.MULTILINE)]
    gpus = min((count for count, _ in listed), default=0) or (0 if gpus_are_listed else whole.gpus)
    changes: dict[str, object] = {"cpus": cpus, "gpus": gpus, "cpu_masks": []}
    changes |= dict.fromkeys(("gpu_type", "memory", "default_memory"))
    return whole.model_copy(update=changes | ({} if gpus == whole.gpus else {"gpu_order": []}))
