"""Chooses the options of sbatch and srun for a job."""

import re
from typing import Any

from hpckit.model.documents import Document
from hpckit.model.errors import warn
from hpckit.model.job import KEY_FOR_SBATCH_OPTION, Job
from hpckit.model.plan import TASK_FOR_EACH_RANK, Placement, Plan, warning_s
from hpckit.model.queue_limits import account_problem
from hpckit.model.site import Queue, Site
from hpckit.model.units import format_memory, format_time
from hpckit.schedulers import ScriptParts
from hpckit.schedulers.slurm.sinfo import parse_gpus

_FLAGS = ("exclusive", "requeue", "no-requeue", "hold", "contiguous", "overcommit", "oversubscribe", "spread-job")
_YES_OR_NO = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_LOGS = "the logs go into the run directory. Choose that with --run-dir."
_UNSUPPORTED = {
    **dict.fromkeys(("output", "error", "open-mode"), _LOGS),
    **dict.fromkeys(
        ("wait", "parsable", "quiet", "test-only", "wrap"), "it would change what submitting does. Remove it."
    ),
    "array": "the tasks of an array would share one run directory. Submit one job for each.",
    "clusters": "hpckit could not follow the job there. Submit from that cluster.",
}


def plan_options(
    job: Job, source: Document, site: Site, placement: Placement, gpu_bind: str, here: bool
) -> dict[str, Any]:
    tasks_per_node = placement.layout.ranks_per_node if (job.launcher or site.launcher) in TASK_FOR_EACH_RANK else 1
    sbatch = {} if here else _sbatch_options(job, source, site, placement, tasks_per_node)
    srun = _srun_options(job, site, placement, tasks_per_node, gpu_bind, here)
    return {"sbatch": sbatch, "srun": _with_gpu_type(srun, sbatch), "may_requeue": here or "requeue" in sbatch}


def resume_options(job: Job, site: Site, queue: Queue, time_s: int) -> dict[str, str]:
    options = {"partition": queue.partition, "qos": queue.qos, "signal": _warning_signal(time_s)}
    chosen = {name: value for name, value in options.items() if value and name not in job.sbatch | site.sbatch}
    return {"time": _time_limit(time_s), **chosen}


def script_parts(plan: Plan) -> ScriptParts:
    srun = [f"--{option}" if value == "true" else f"--{option}={value}" for option, value in plan.srun.items()]
    directives = [f"#SBATCH {_directive(option, value)}" for option, value in plan.sbatch.items()]
    return ScriptParts(["srun", *srun], "srun", "SLURM_NODEID", directives, "--nodelist" if plan.here else None)


def _directive(option: str, value: str) -> str:
    """Write an option for an #SBATCH line, where sbatch has its own quoting rules: `#` ends even a word."""
    if value == "true" and option != "job-name":
        return f"--{option}"
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return f"--{option}={value}"
    return f'--{option}="' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _time_limit(time_s: int) -> str:
    return format_time(time_s) if time_s else "0"


def _sbatch_options(
    job: Job, source: Document, site: Site, placement: Placement, tasks_per_node: int
) -> dict[str, str]:
    _refuse_options(job, source, site)
    layout, given = placement.layout, _normalise_flags({**site.sbatch, **job.sbatch})
    options = {
        "job-name": job.name,
        "partition": placement.queue.partition,
        "qos": placement.queue.qos,
        **_task_options(placement, tasks_per_node),
    }
    gpus = ":".join(filter(None, (_gpu_type(job, site, placement), str(layout.gpus_per_node))))
    if layout.gpus_per_node and site.gpu_request == "gpus-per-node":
        options["gpus-per-node"] = gpus
    elif layout.gpus_per_node and site.gpu_request == "gres":
        given["gres"] = ",".join(filter(None, (f"gpu:{gpus}", given.get("gres"))))
    if job.memory is not None:  # Slurm takes only one way of asking for memory
        given = {
            option: value for option, value in given.items() if not option.startswith("mem-per-") and option != "mem"
        }
    if layout.memory_mb is not None and not any(option.startswith("mem-per-") for option in given):
        options["mem"] = format_memory(layout.memory_mb)
    if "mem" in site.forbids and options.pop("mem", None) and job.memory is not None:
        warn(f"{source.where('memory')}: left out, as {site.name} refuses --mem and gives memory by its own rule.")
    if given.get("account", "false") != "false":
        given["account"] = _account(given["account"], site)
    options |= {"time": _time_limit(placement.time_s), "signal": _warning_signal(placement.time_s)}
    if given.pop("requeue", None) == "true" and job.max_requeues is None and "requeue" in job.sbatch:
        warn(f"{source.where('sbatch', 'requeue')}: has no effect. To have the job requeued, set max_requeues.")
    # By default Slurm would restart any program, which could overwrite its earlier results.
    requeue = "requeue" if given.pop("no-requeue", None) != "true" and job.max_requeues else "no-requeue"
    if not {"requeue", requeue} & {*site.forbids}:
        given[requeue] = "true"
    options |= {"output": "slurm-%j.out", "open-mode": "append", **given}
    for option in site.requires:
        if options.get(option, "false") == "false":
            flag = f"--{option}" if option in ("account", "partition") else f"--set sbatch.{option}=..."
            warn(f"{site.name} refuses jobs without the sbatch option '{option}'. Give it with {flag}.")
    return {option: value for option, value in options.items() if value and (value != "false" or option == "job-name")}


def _warning_signal(time_s: int) -> str | None:
    """Return sbatch's --signal. Only the batch shell gets it: it would kill a launcher or DataLoader workers."""
    return f"B:USR1@{max(warning_s(time_s), 1)}" if time_s else None


def _srun_options(
    job: Job, site: Site, placement: Placement, tasks_per_node: int, gpu_bind: str, here: bool
) -> dict[str, str]:
    """Choose srun's options. They repeat the sizes, as Slurm 22.05 and 23.02 do not pass --cpus-per-task on."""
    layout = placement.layout
    options = {"ntasks": str(layout.nodes * tasks_per_node), **_task_options(placement, tasks_per_node)}
    if gpu_bind != "none":
        options["gpus-per-task"] = str(layout.gpus_per_rank)
        options |= {} if gpu_bind == "true" else {"gpu-bind": gpu_bind}
    elif layout.gpus_per_node and site.gpu_request == "srun":
        options["gpus-per-node"] = str(layout.gpus_per_node)
    if _can_use_cpu_masks(job, site, placement, tasks_per_node):
        options["cpu-bind"] = "mask_cpu:" + ",".join(placement.node.cpu_masks)
    if here:  # the shell that we were started from may be a step too
        options["overlap"] = "true"
    # Without ALL, a job submitted with --export=NONE would hide this script's variables from its ranks.
    options |= {"kill-on-bad-exit": "1", "export": "ALL", **site.srun, **job.srun}
    return {option: value for option, value in options.items() if value != "false"}


def _with_gpu_type(srun: dict[str, str], sbatch: dict[str, str]) -> dict[str, str]:
    """Name the job's GPU type in --gpus-per-task too, or else Slurm starts no task."""
    _, gpu_type = parse_gpus(f"gpu:{sbatch['gpus-per-node']}" if "gpus-per-node" in sbatch else sbatch.get("gres", ""))
    count = srun.get("gpus-per-task", "")
    if not (gpu_type and count.isdecimal()):
        return srun
    # The binding that the option implies is spelt out: with a type, 22.05 would give the tasks no GPU at all.
    return srun | {"gpus-per-task": f"{gpu_type}:{count}", "gpu-bind": srun.get("gpu-bind", f"per_task:{count}")}


def _can_use_cpu_masks(job: Job, site: Site, placement: Placement, tasks_per_node: int) -> bool:
    """Tell whether the job has whole nodes. A mask that names another job's core makes the step fail."""
    node, layout = placement.node, placement.layout
    exclusive = _normalise_flags({**site.sbatch, **job.sbatch}).get("exclusive") == "true"
    every_core = tasks_per_node * layout.cpus_per_rank == node.cpus
    return len(node.cpu_masks) == tasks_per_node and every_core and (placement.queue.whole_nodes or exclusive)


def _gpu_type(job: Job, site: Site, placement: Placement) -> str | None:
    """Return the GPU type to ask for. One that the partition implies is left out, as Slurm's name may differ."""
    siblings = (queue for queue in site.queues if queue.partition == placement.queue.partition)
    implied = placement.node.gpu_type and len({(queue.node or site.node).gpu_type for queue in siblings}) <= 1
    if site.typed_gpus or (job.gpu_type and (site.discover or not implied)):
        return placement.node.gpu_type or job.gpu_type
    return None


def _account(name: str, site: Site) -> str:
    """Add the site's suffix to an account, unless it has one."""
    suffix = site.account_suffix
    if suffix and not name.endswith(suffix) and suffix[0] not in name:
        name += suffix
    if problem := account_problem(site, name):
        warn(f"{problem}. Slurm may refuse the job.")
    return name


def _normalise_flags(options: dict[str, str]) -> dict[str, str]:
    """Turn `yes` and `no` into `true` and `false` for flags, and `requeue: false` into --no-requeue."""
    flags = {option: _YES_OR_NO.get(value.lower(), value) for option, value in options.items() if option in _FLAGS}
    return options | flags | ({"no-requeue": "true"} if flags.get("requeue") == "false" else {})


def _task_options(placement: Placement, tasks_per_node: int) -> dict[str, str]:
    layout = placement.layout
    return {
        "nodes": str(layout.nodes),
        "ntasks-per-node": str(tasks_per_node),
        "cpus-per-task": str(layout.cpus_per_rank * layout.ranks_per_node // tasks_per_node),
    }


def _refuse_options(job: Job, source: Document, site: Site) -> None:
    for option in job.srun:
        if key := KEY_FOR_SBATCH_OPTION.get(option):
            raise source.error(("srun", option), f"hpckit sets this option itself. Use the key '{key}' instead.")
    for option, value in job.sbatch.items():
        if option in site.forbids and value != "false":
            raise source.error(("sbatch", option), f"{site.name} refuses this option. Remove it.")
        key = "gpus_per_rank" if option == "gres" and "gpu" in value else KEY_FOR_SBATCH_OPTION.get(option)
        if option.startswith("mem-per-") and job.memory is not None:
            raise source.error(("sbatch", option), "Slurm takes this or `memory`, not both. Remove one.")
        if key:
            raise source.error(("sbatch", option), f"hpckit sets this option itself. Use the key '{key}' instead.")
        if option in _UNSUPPORTED:
            raise source.error(("sbatch", option), f"not supported: {_UNSUPPORTED[option]}")
