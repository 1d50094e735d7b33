"""Imports the job's size and its other `#SBATCH` options."""

import contextlib
import math
import re

from hpckit.model.job import KEY_FOR_SBATCH_OPTION
from hpckit.model.units import format_memory, parse_memory_mb, parse_time_s
from hpckit.scripts.commands import Command, Layer
from hpckit.scripts.importer.draft import JobDraft
from hpckit.scripts.rules.environment import gpu_evidence
from hpckit.scripts.rules.torchrun import NODE_COUNT, PROCESS_COUNT
from hpckit.scripts.script import Allocation, Script, asks_for_gpus, gpu_request, step_of
from hpckit.scripts.slurm_options import Directive
from hpckit.scripts.values import assume_defaults, known_int

_Sizes = tuple[int | None, int | None, int | None]  # the nodes, the ranks on each and the world size, where known
_PORTABLE = ("exclusive", "requeue", "no-requeue", "signal", "comment", "nice", "mail-type", "mail-user", "time-min")
_HPCKIT_DECIDES = ("output", "error", "open-mode", "parsable", "quiet", "verbose", "wait", "wait-all-nodes")
_IMPLY_A_COUNT = ("N", "npernode", "ppn", "perhost", "npersocket", "ppr", "rankfile", "rf", "H", "host", "hostfile")
_NO_EQUIVALENT = {
    "array": "job arrays are not imported. Submit a job for each index, with --set env.SLURM_ARRAY_TASK_ID=N",
    "dependency": "the job that this waits for is not known here",
    "input": "a rank has no standard input; add a redirection to `command`",
    "wrap": "sbatch ignores this in a script",
}


def add_resources(draft: JobDraft, script: Script, command: Command) -> None:
    """Set the job's sizes, and account for every directive."""
    step = script.job
    if command.srun:  # a job file needs numbers, so take `${TASKS:-8}` as 8
        options = [(name, assume_defaults(value)) for name, value in command.srun.options]
        step = step_of(Layer("srun", [], options), script.job)
    nodes, per_node, ranks = _ranks(draft, script, command, step)
    if nodes and per_node:
        draft.keys |= {"nodes": nodes, "ranks_per_node": per_node}
    else:
        draft.keys |= {"ranks": ranks, "ranks_per_node": per_node} if ranks else {"nodes": nodes}
    _add_per_rank(draft, script, command, step, per_node)
    for error in script.header.errors:
        draft.flag(error.line, f"not understood, as {error.reason}", script.lines[error.line - 1])
    if script.header.heterogeneous:
        header = "\n".join(script.lines[line - 1] for line in dict(script.header.words))
        draft.flag(None, "hpckit runs no heterogeneous jobs. Set the sizes yourself; the script has", header)
    for directive in script.header.directives:
        if directive is script.header.options[directive.option]:
            _add_directive(draft, directive)
        else:
            draft.replaced.append((directive.line, f"{_written(directive)}, which a later line overrides"))


def _count(layer: Layer, *names: str) -> int | None:
    """Return an option's count, taking `${GPUS:-8}` as 8: a job file needs a number."""
    return known_int(assume_defaults(layer.get(*names) or "").rpartition(":")[2]) or None


def _ranks(draft: JobDraft, script: Script, command: Command, step: Allocation) -> _Sizes:
    nodes, per_node, ranks = step.nodes, None, step.tasks
    if agent := command.agent:
        return _ranks_of_agent(draft, script, step, agent)
    if mpirun := command.mpi:
        mapped = re.search(r"ppr:(\d+):node", assume_defaults(mpirun.get("map-by") or ""))
        per_node = int(mapped[1]) if mapped else _count(mpirun, "N", "npernode", "ppn", "perhost")
        ranks = _count(mpirun, "n", "np", "c", "num-proc")
        if not ranks and (mpirun.has("n", "np", "c", "num-proc") or mpirun.has_unknown_options):
            draft.flag_launch("the script does not determine the number of ranks; this file takes one for each task")
        per_node = 1 if mpirun.has("pernode") else per_node
        if not (ranks or per_node) and (mpirun.has(*_IMPLY_A_COUNT) or "ppr:" in (mpirun.get("map-by") or "")):
            draft.flag_launch("mpirun's options decide the number of ranks; this file takes one for each task")
        ranks = ranks or (nodes * per_node if nodes and per_node else script.job.tasks)
        if ranks and per_node and ranks % per_node == 0:
            nodes = ranks // per_node
        elif ranks and nodes and script.job.tasks_per_node and ranks < (script.job.tasks or 0):
            nodes = math.ceil(ranks / script.job.tasks_per_node)  # mpirun fills one node before the next
    elif not command.srun:
        if (script.job.tasks or 1) > 1 or script.job.multi_node:
            draft.flag_launch("the job has several tasks, but nothing here starts them; this file has one rank")
        return 1, 1, 1
    elif "ntasks" not in script.options and not step.nodes:
        per_node = step.tasks_per_node
    if not ranks:
        draft.flag_launch("the script does not determine the number of ranks. Give `nodes` and `ranks_per_node`")
        return nodes or (1 if per_node else None), per_node, None
    return _divide(draft, nodes, ranks)


def _ranks_of_agent(draft: JobDraft, script: Script, step: Allocation, agent: Layer) -> _Sizes:
    nodes, count = step.nodes or _count(agent, *NODE_COUNT), _count(agent, *PROCESS_COUNT)
    if count and agent.kind == "accelerate":  # its count is the total over all nodes
        return _divide(draft, nodes or (None if script.options else 1), count)
    if agent.kind == "torchrun" and not agent.has(*PROCESS_COUNT) and not agent.has_unknown_options:
        count = 1
    elif not count:
        count = step.gpus_per_node
        one_for_each_gpu = assume_defaults(agent.get(*PROCESS_COUNT) or "gpu") in ("gpu", "auto")
        if not one_for_each_gpu or agent.has("include", "i", "config-file"):
            draft.flag_launch("the script does not determine the number of ranks; this file takes one for each GPU")
    if not nodes:
        draft.flag_launch("the script does not determine the number of nodes; this file takes 1")
    return nodes or 1, count, None


def _divide(draft: JobDraft, nodes: int | None, ranks: int) -> _Sizes:
    if nodes and ranks % nodes == 0:
        return nodes, ranks // nodes, ranks
    if nodes:
        draft.flag_launch(f"{ranks} ranks do not fill {nodes} nodes equally, so the site decides their layout")
    return None, None, ranks


def _add_per_rank(draft: JobDraft, script: Script, command: Command, step: Allocation, per_node: int | None) -> None:
    """Set each rank's GPUs and CPUs, and the memory."""
    options, srun, agent = script.options, command.srun, command.agent
    asked = {**options, **dict(srun.options if srun else ())}
    option, gpu_type, count = gpu_request(asked)
    gpus = None
    if step.gpus_per_node and per_node:
        gpus = max(step.gpus_per_node // per_node, 1)
        if step.gpus_per_node % per_node:
            draft.flag_launch(f"{per_node} ranks shared {step.gpus_per_node} GPUs on a node; here each has {gpus}")
        elif gpus > 1 and per_node == 1 and not agent:
            advice = f"if it starts its own ranks, write launcher: per-node, ranks_per_node: {gpus}, gpus_per_rank: 1"
            draft.flag_launch(f"one process has {gpus} GPUs; {advice}")
    elif option == "gpus-per-task" and not agent:
        gpus = count
    elif not asks_for_gpus(asked) and script.complete and "exclusive" not in options and not gpu_evidence(script):
        gpus = 0
    elif option:
        request = f"--{option}={assume_defaults(asked[option])}"
        draft.flag_launch(f"{request} does not say how many GPUs a rank has; this file takes 1")
    if gpu_type:
        draft.site_specific.append((script.header.line(option, default=draft.line), f"gpu_type: {gpu_type}"))
    binding = assume_defaults(asked.get("gpu-bind", "true" if option == "gpus-per-task" else "none"))
    if binding != "none" and srun and not agent and per_node != 1:
        draft.keys["gpu_bind"] = True if binding == "true" else binding

    cpus, per_gpu = step.cpus_per_task, known_int(options.get("cpus-per-gpu"))
    cpus_on_node = per_gpu * (step.gpus_per_node or 1) if per_gpu else step.cpus_per_node
    if per_node and (cpus or per_gpu or (not srun and (step.tasks_per_node or 1) > per_node)):
        cpus = max(cpus_on_node // per_node, 1)
    draft.keys |= {"gpus_per_rank": gpus, "cpus_per_rank": cpus}
    for name, times in (("mem", 1), ("mem-per-cpu", cpus_on_node), ("mem-per-gpu", step.gpus_per_node)):
        with contextlib.suppress(ValueError):
            megabytes = parse_memory_mb(options.get(name, ""))
            if times and (per_node or name == "mem"):
                draft.keys["memory"] = format_memory(megabytes * times)
            else:  # the layout is the site's, so a node's share is not known
                draft.put("sbatch", name, options[name])


def _written(directive: Directive) -> str:
    return f"#SBATCH --{directive.option}" + ("" if directive.value is None else f"={directive.value}")


def _add_directive(draft: JobDraft, directive: Directive) -> None:
    option, value, note = directive.option, directive.value, (directive.line, _written(directive))
    if option == "job-name" and value and value.isprintable():
        draft.keys["name"] = value
    elif option == "time":
        with contextlib.suppress(ValueError):  # an invalid time is among the errors
            draft.keys["time"] = "0" if value == "-1" or not parse_time_s(value or "") else value
    elif option == "chdir":
        draft.keys["workdir"] = value
    elif option in _NO_EQUIVALENT:
        draft.flag(directive.line, _NO_EQUIVALENT[option], note[1])
    elif option == "export":
        for name, text in re.findall(r"(?:^|,)([A-Za-z_]\w*)=([^,]*)", value or ""):
            draft.put("env", name, text)
        draft.replaced.append(note)
    elif option in _PORTABLE:
        draft.put("sbatch", option, True if value is None else value)
    elif option in _HPCKIT_DECIDES:
        draft.replaced.append(note)
    elif option == "gres":
        if any(not entry.startswith("gpu") for entry in (value or "").split(",")):
            draft.site_specific.append(note)
    elif (option in ("ntasks-per-gpu", "gpus-per-socket", "gpu-bind") and not draft.keys.get("gpu_bind")) or (
        option not in KEY_FOR_SBATCH_OPTION and not option.startswith("mem-per-") and option != "image"
    ):
        draft.site_specific.append(note)
