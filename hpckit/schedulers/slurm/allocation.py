"""Reads the allocation that this process is in, as after `salloc`. A run in it is a local job that calls srun."""

import os
import re

from hpckit.model.errors import HpckitError
from hpckit.model.site import Node, Queue, Site
from hpckit.schedulers.slurm.commands import call
from hpckit.schedulers.slurm.sinfo import parse_gpus


def describe(site: Site) -> Site:
    """Return `site` reduced to the allocation, which becomes its one queue."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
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
    node = _allocated_node(whole, details, gpus_are_listed=site.gpu_request not in ("none", "srun"))
    queue = Queue(partition=partition, max_nodes=int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
    return site.model_copy(update={"name": f"{site.name} (this allocation)", "node": node, "queues": [queue]})


def _allocated_node(whole: Node, details: str, gpus_are_listed: bool) -> Node:
    """Return the resources that the allocation has on every one of its nodes."""
    counts = re.sub(r"\(x\d+\)", "", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cpus = min(map(int, re.findall(r"\d+", counts)), default=whole.cpus)
    listed = [parse_gpus(gres) for gres in re.findall(r"^\s*Nodes=.* GRES=(\S*)", details, re.MULTILINE)]
    gpus = min((count for count, _ in listed), default=0) or (0 if gpus_are_listed else whole.gpus)
    changes: dict[str, object] = {"cpus": cpus, "gpus": gpus, "cpu_masks": []}
    changes |= dict.fromkeys(("gpu_type", "memory", "default_memory"))
    return whole.model_copy(update=changes | ({} if gpus == whole.gpus else {"gpu_order": []}))
