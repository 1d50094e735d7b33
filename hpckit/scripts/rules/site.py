"""The site profiles that lint consults, and the rules that compare a script with one of them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hpckit.model.errors import suggest
from hpckit.model.finding import FindingStatus
from hpckit.model.queue_limits import account_problem, violations
from hpckit.model.text import counted
from hpckit.model.units import format_memory, parse_memory_mb, parse_time_s
from hpckit.scripts.rules import Problem
from hpckit.scripts.script import Script, gpu_request
from hpckit.scripts.slurm_options import SBATCH
from hpckit.scripts.values import known_int

if TYPE_CHECKING:
    from hpckit.model.site import Node, Queue, Site

# Names that are too common to identify a site.
_COMMON_PARTITIONS = {"batch", "debug", "normal", "low", "high", "gpu", "main", "default", "standard", "short", "long"}
_COMMON_MODULES = {"gcc", "cuda", "python", "python3", "pytorch", "openmpi", "miniforge3", "anaconda3", "rocm"}


def _grants_gpus_by_default(site: "Site") -> bool:
    return site.gpu_request in ("none", "srun") or site.one_machine


@dataclass
class Sites:
    """The profile that the user chose, if any, and a function that reads all profiles."""

    chosen: "Site | None"
    read_all: Callable[[], list["Site"]]  # slow, and seldom needed

    @cached_property
    def _with_default_gpus(self) -> list["Site"]:
        return [site for site in self.read_all() if _grants_gpus_by_default(site)]

    def may_grant_gpus(self, options: Mapping[str, str], modules: list[str]) -> bool:
        """Whether the site grants GPUs by default: the chosen one, or one with this partition, module or option."""
        if self.chosen:
            return _grants_gpus_by_default(self.chosen)
        if options.get("constraint") == "gpu":  # at some sites, that is the whole request
            return True
        names = {module.partition("/")[0] for module in modules}
        for site in self._with_default_gpus:
            partitions = set(options.get("partition", "").split(",")) & {queue.partition for queue in site.queues}
            shared = names & {module.partition("/")[0] for module in site.modules}
            same_version = any("/" in module and module in site.modules for module in modules)
            own_option = any(name in options and name not in SBATCH for name in site.sbatch)
            if partitions - _COMMON_PARTITIONS or shared - _COMMON_MODULES or same_version or own_option:
                return True
            if partitions and shared:
                return True
        return False


def against_site(script: Script, site: "Site") -> Iterator[Problem]:
    """Report options that the site rejects, and requests that its nodes or queues cannot meet."""
    if site.one_machine:
        return
    yield from _options(script, site)
    if script.header.heterogeneous:
        return
    queues, status = site.queues, _limit_status(site)
    for key in ("partition", "qos"):
        offered, given = {getattr(queue, key) for queue in site.queues} - {None}, script.options.get(key, "$")
        if offered and "$" not in given:
            if not offered & set(given.split(",")):
                message = f"{site.name} has no {key} '{given}'" + ("" if site.discover else " in its profile")
                yield Problem("site-partition", script.header.line(key), message, suggest(given, offered), status)
                if key == "partition":
                    return  # its nodes may be of any kind
                queues = []
            queues = [queue for queue in queues if getattr(queue, key) in (None, *given.split(","))]
    if site.discover and "partition" not in script.options:
        queues = [queue for queue in queues if queue.automatic] or queues
    if not queues:
        yield from _shape(script, site, site.node)
        return
    # Of several queues, take the one that suits the script best: by its number of nodes, then by fewest problems.
    outcomes = [[*_shape(script, site, each.node or site.node), *_limits(script, site, each)] for each in queues]
    nodes_line = script.header.line("nodes")
    yield from min(outcomes, key=lambda found: (sum(each.where == nodes_line for each in found), len(found)))


def _limit_status(site: "Site") -> FindingStatus:
    """Limits read from the live cluster fail. A profile's go stale, and only warn."""
    return "fail" if site.discover else "warn"


def _options(script: Script, site: "Site") -> Iterator[Problem]:
    for name in site.forbids:
        if name in script.options:
            yield Problem("site-option", script.header.line(name), f"{site.name} refuses --{name}", "remove it")
    for name in site.requires:
        if name not in script.options and script.complete:
            fix = f"add #SBATCH --{name}=..., unless you give it to sbatch yourself"
            yield Problem("site-option", 1, f"{site.name} refuses jobs without --{name}", fix, "warn")
    account = script.options.get("account", "$")
    if "$" not in account and (message := account_problem(site, account)):
        yield Problem("site-option", script.header.line("account"), message, "use your account there", "warn")


def _memory_mb(script: Script) -> tuple[str, int]:
    """Return the option that asks for memory, and the megabytes that it comes to on a node."""
    shares = {"mem": 1, "mem-per-cpu": script.job.cpus_per_node, "mem-per-gpu": script.job.gpus_per_node or 1}
    for name, times in shares.items():
        with contextlib.suppress(ValueError):
            return name, parse_memory_mb(script.options.get(name, "")) * times
    return "mem", 0


def _shape(script: Script, site: "Site", node: "Node") -> Iterator[Problem]:
    """Report what does not fit on a node."""
    job, (memory_option, memory_mb) = script.job, _memory_mb(script)
    gpu_option, gpu_type, _ = gpu_request(script.options)
    gpu_line, cpus = script.header.line(gpu_option), job.cpus_per_node
    if not job.cpus_per_task:
        cpus = max(cpus, (job.gpus_per_node or 0) * (known_int(script.options.get("cpus-per-gpu")) or 0))

    def too_much(line: int, asked: str, has: object) -> Problem:
        message = f"the job needs {asked} on a node, and these nodes of {site.name} have {has}"
        return Problem("site-node-shape", line, message, f"ask for {has} at most, or choose another partition")

    if (job.gpus_per_node or 0) > node.gpus and (node.gpus or node.cpus):
        yield too_much(gpu_line, counted(job.gpus_per_node or 0, "GPU"), node.gpus)
    if node.cpus and cpus > node.cpus and "overcommit" not in script.options:
        line = script.header.line("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks")
        yield too_much(line, counted(cpus, "CPU"), node.cpus)
    if node.memory and memory_mb > node.memory and memory_option not in site.forbids:
        yield too_much(script.header.line(memory_option), format_memory(memory_mb), format_memory(node.memory))
    if gpu_type and node.gpu_type and node.gpu_type.lower() not in gpu_type.lower():
        message = f"the job asks for {gpu_type}, and these nodes of {site.name} have {node.gpu_type}"
        yield Problem("site-node-shape", gpu_line, message, "leave out the type", _limit_status(site))
    if node.gpus and not job.gpus_per_node and (_grants_gpus_by_default(site) or "exclusive" in script.options):
        for command, agent in script.agent_launches:
            ranks = known_int(agent.get("nproc-per-node", "num-gpus")) or 0
            if ranks > node.gpus and not command.context.conditional:
                has = counted(node.gpus, "GPU")
                message = f"{agent.kind} starts {ranks} ranks on a node, and {site.name} has {has} there"
                yield Problem("nproc-gpu-mismatch", command, message, f"start {node.gpus}", near="--(nproc|num.gpus)")


def _limits(script: Script, site: "Site", queue: "Queue") -> Iterator[Problem]:
    job, nodes = script.job, script.job.nodes or 0
    memory_option, memory_mb = _memory_mb(script)
    gpu_option = gpu_request(script.options)[0]
    options = {"nodes": "nodes", "gpus": gpu_option, "cpus": "cpus-per-task", "memory": memory_option, "time": "time"}
    time_s = None
    with contextlib.suppress(ValueError):
        time_s = parse_time_s(script.options.get("time", ""))
    gpus, cpus = nodes * (job.gpus_per_node or 0), (job.tasks or 0) * (job.cpus_per_task or 1)
    for violation in violations(queue, job.nodes, gpus or None, cpus, nodes * memory_mb, time_s):
        line = script.header.line(options[violation.resource])
        message = violation.describe(f"{queue.label} of {site.name}")
        yield Problem("site-limit", line, message, "change it, or choose another queue", _limit_status(site))
