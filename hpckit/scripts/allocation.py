"""Works out the nodes, tasks, CPUs and GPUs of a job and of its steps from their options."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hpckit.scripts.commands import Layer
from hpckit.scripts.values import RANK_VARIABLES, Scope, Value, known, known_int, symbol

_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "ntasks-per-gpu")


@dataclass(frozen=True)
class Allocation:
    """The size of a job or a step. A field is None if the script does not determine it."""

    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None  # on the fullest node
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None

    @property
    def multi_node(self) -> bool:
        return (self.nodes or 0) > 1

    @property
    def cpus_per_node(self) -> int:
        """The CPUs on the fullest node, counting 1 for what is not known."""
        return (self.tasks_per_node or 1) * (self.cpus_per_task or 1)


def asks_for_gpus(options: Mapping[str, str]) -> bool:
    resources = options.get("gres", "") + " " + options.get("tres-per-task", "")
    may_name_gpus = known(resources) is None or "gpu" in resources
    return may_name_gpus or any(options.get(name, "0") != "0" for name in _GPU_OPTIONS)


def counts_tasks(options: Mapping[str, str]) -> bool:
    return "ntasks" in options or "ntasks-per-node" in options


def allocate(options: Mapping[str, str], complete: bool) -> Allocation:
    """Work out a job's size. With `complete`, an option that is left out has Slurm's default."""
    nodes, tasks, per_node = (_count(options.get(name)) for name in ("nodes", "ntasks", "ntasks-per-node"))
    if "nodes" not in options and complete:
        if tasks and per_node:
            nodes = math.ceil(tasks / per_node)
        elif options.get("ntasks", "1") == "1" and options.get("gpus", "1") == "1" and "nodelist" not in options:
            nodes = 1
    if not counts_tasks(options):
        implied = any(name.startswith("ntasks-per-") for name in options) or {"gpus", "gpus-per-task"} <= set(options)
        per_node = 1 if complete and not implied else None
    if nodes and tasks:
        nodes = min(nodes, tasks)
        per_node = math.ceil(tasks / nodes)
    elif nodes and per_node and "ntasks" not in options:
        tasks = nodes * per_node
    shape = Allocation(nodes, tasks, per_node, _count(options.get("cpus-per-task")))
    return replace(shape, gpus_per_node=_gpus_per_node(options, shape))


def step_of(srun: Layer | None, job: Allocation) -> Allocation:
    """Work out the size of the step that `srun` starts, or without srun, of the batch shell."""
    if srun is None:
        return replace(job, nodes=1, tasks=1, tasks_per_node=1)
    if srun.has_unknown_options or srun.has("het-group", "multi-prog", "ntasks-per-gpu"):
        return Allocation()
    options = dict(srun.options)
    nodes = _count(options.get("nodes")) if "nodes" in options or "nodelist" in options else job.nodes
    per_node = _count(options.get("ntasks-per-node"))
    if "ntasks" in options:
        tasks = _count(options["ntasks"])
        if "nodes" not in options and per_node and tasks:
            nodes = math.ceil(tasks / per_node)
        nodes = 1 if tasks == 1 else nodes
        nodes = min(nodes, tasks) if nodes and tasks else None
        per_node = math.ceil(tasks / nodes) if tasks and nodes else per_node
    elif "ntasks-per-node" in options:
        tasks = nodes * per_node if nodes and per_node else None
    elif nodes == job.nodes:
        tasks, per_node = job.tasks, job.tasks_per_node
    else:
        tasks = None
    step = Allocation(nodes, tasks, per_node, _count(options.get("cpus-per-task")) or job.cpus_per_task)
    return replace(step, gpus_per_node=_gpus_per_node(options, step) if asks_for_gpus(options) else job.gpus_per_node)


def batch_scope(options: Mapping[str, str], job: Allocation) -> Scope:
    """Return the variables that Slurm sets in the batch shell."""
    variables: dict[str, Value] = {name: symbol(f"${{{name}}}", "batch_rank", "0") for name in RANK_VARIABLES}
    variables |= {name: symbol(f"${{{name}}}", "nodelist") for name in ("SLURM_NODELIST", "SLURM_JOB_NODELIST")}
    sizes = {
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), job.nodes),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), job.tasks if counts_tasks(options) else None),
        "SLURM_NTASKS_PER_NODE": _count(options.get("ntasks-per-node")),
        "SLURM_CPUS_PER_TASK": job.cpus_per_task,
        "SLURM_GPUS_ON_NODE": None if "exclusive" in options else job.gpus_per_node,
        "SLURM_GPUS_PER_NODE": _count(options.get("gpus-per-node")),
        "SLURM_GPUS": _count(options.get("gpus")),
    }
    variables |= {name: symbol(f"${{{name}}}", "size", str(size)) for name, size in sizes.items() if size}
    return Scope(variables, set(variables))


def gpu_request(options: Mapping[str, str]) -> tuple[str, str | None, int | None]:
    """Return the option that asks for GPUs, or an empty name, and their type and count."""
    for name in ("gpus-per-node", "gres", "gpus-per-task", "gpus"):
        entries = (known(options.get(name)) or "").split(",")
        if name == "gres":
            matches = (re.fullmatch(r"(?:gres[:/])?gpu(?::(.*))?", entry) for entry in entries)
            entries = [match[1] or "1" for match in matches if match]
        if entries and entries[0]:
            *types, count = entries[0].split(":") if entries[0].rpartition(":")[2].isdigit() else (entries[0], "1")
            return name, types[0] if types else None, _count(count) if len(entries) == 1 else None
    return "", None, None


def _gpus_per_node(options: Mapping[str, str], shape: Allocation) -> int | None:
    name, _, count = gpu_request(options)
    if count and name == "gpus-per-task":
        return count * shape.tasks_per_node if shape.tasks_per_node else None
    if count and name == "gpus":
        return count // shape.nodes if shape.nodes and count % shape.nodes == 0 else None
    return count


def _count(text: str | None) -> int | None:
    """Parse a count. A range, such as `2-4`, is not known."""
    least, _, most = (text or "").partition("-")
    return (known_int(least) or None) if most in ("", least) else None
