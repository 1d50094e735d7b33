"""Imports the job's size and its other `#SBATCH` options."""

import contextlib
import math
import re

from hpckit.model.job import KEY_FOR_SBATCH_OPTION
from hpckit.model.launchers import PER_NODE_LAUNCHERS
from hpckit.model.units import format_memory, parse_memory_mb, parse_time_s
from hpckit.scripts.allocation import Allocation, asks_for_gpus, gpu_request, step_of
from hpckit.scripts.commands import Command, Layer
from hpckit.scripts.directives import Directive
from hpckit.scripts.importing.draft import JobDraft
from hpckit.scripts.rules.environment import gpu_evidence
from hpckit.scripts.rules.torchrun import NODE_COUNT, PROCESS_COUNT
from hpckit.scripts.script import Script
from hpckit.scripts.values import assume_defaults, known_int

_PORTABLE = ("exclusive", "requeue", "no-requeue", "signal", "comment", "nice", "mail-type", "mail-user", "time-min")
_HPCKIT_DECIDES = ("output", "error", "open-mode", "parsable", "quiet", "verbose", "wait", "wait-all-nodes")
_NO_EQUIVALENT = {
    "array": "job arrays are not imported. Submit a job for each index, with --set env.SLURM_ARRAY_TASK_ID=N",
    "dependency": "the job that this waits for is not known here",
    "input": "a rank has no standard input; add a redirection to `command`",
    "wrap": "sbatch ignores this in a script",
}


def add_resources(draft: JobDraft, script: Script, command: Command) -> None:
    """Set the job's sizes, and account for every directive."""
    options = script.intended.options
    nodes, per_node, ranks = _ranks(draft, script, command)
    if nodes and per_node:
        draft.keys |= {"nodes": nodes, "ranks_per_node": per_node}
    else:
        draft.keys |= {"ranks": ranks, "ranks_per_node": per_node} if ranks else {"nodes": nodes}
    _add_resources_per_rank(draft, script, command, per_node)
    for error in script.intended.errors:
        draft.flag(error.line, f"not understood, as {error.reason}", script.lines[error.line - 1])
    if script.intended.heterogeneous:
        draft.flag(
            None, "hpckit runs no heterogeneous jobs. Set the sizes yourself; the script has", _header_text(script)
        )
    for directive in script.intended.directives:
        if directive is options[directive.option]:
            _add_directive(draft, directive)
        else:
            draft.replaced.append((directive.line, f"{_written(directive)}, which a later line overrides"))


def _header_text(script: Script) -> str:
    return "\n".join(script.lines[line - 1] for line in dict.fromkeys(line for line, _ in script.intended.words))


def _count(layer: Layer, *names: str) -> int | None:
    """Return an option's count, taking `${GPUS:-8}` as 8: a job file needs a number."""
    return known_int(assume_defaults(layer.get(*names) or "").rpartition(":")[2]) or None


def _step(script: Script, command: Command) -> Allocation:
    """Return the size of the command's step, with defaults assumed for unset variables."""
    srun = command.layer("srun")
    if srun is None:
        return script.job
    return step_of(Layer("srun", [], [(name, assume_defaults(value)) for name, value in srun.options]), script.job)


def _ranks(draft: JobDraft, script: Script, command: Command) -> tuple[int | None, int | None, int | None]:
    """Return the nodes, the ranks on each and the world size, as far as they are known."""
    step, line = _step(script, command), command.origin.line
    nodes, per_node, ranks = step.nodes, None, step.tasks
    if agent := command.layer(*PER_NODE_LAUNCHERS):
        return _ranks_of_agent(draft, script, step, line, agent)
    if mpirun := command.layer("mpirun", "horovodrun"):
        mapped = re.search(r"ppr:(\d+):node", assume_defaults(mpirun.get("map-by") or ""))
        per_node = int(mapped[1]) if mapped else _count(mpirun, "N", "npernode", "ppn", "perhost")
        ranks = _count(mpirun, "n", "np", "c", "num-proc")
        if not ranks and (mpirun.has("n", "np", "c", "num-proc") or mpirun.has_unknown_options):
            draft.flag(line, "the script does not determine the number of ranks; this file takes one for each task")
        ranks = ranks or (nodes * per_node if nodes and per_node else script.job.tasks)
        if ranks and per_node and ranks % per_node == 0:
            nodes = ranks // per_node
        elif ranks and nodes and script.job.tasks_per_node and ranks < (script.job.tasks or 0):
            nodes = math.ceil(ranks / script.job.tasks_per_node)  # mpirun fills one node before the next
    elif not command.layer("srun"):
        if (script.job.tasks or 1) > 1 or script.job.multi_node:
            draft.flag(line, "the job has several tasks, but nothing here starts them; this file has one rank")
        return 1, 1, 1
    elif "ntasks" not in script.options and not step.nodes:
        per_node = step.tasks_per_node
    if not ranks:
        draft.flag(line, "the script does not determine the number of ranks. Give `nodes` and `ranks_per_node`")
        return nodes or (1 if per_node else None), per_node, None
    return _divide(draft, line, nodes, ranks)


def _ranks_of_agent(
    draft: JobDraft, script: Script, step: Allocation, line: int, agent: Layer
) -> tuple[int | None, int | None, int | None]:
    nodes, count = step.nodes or _count(agent, *NODE_COUNT), _count(agent, *PROCESS_COUNT)
    if count and agent.kind == "accelerate":  # its count is the total over all nodes
        return _divide(draft, line, nodes or (None if script.options else 1), count)
    if agent.kind == "torchrun" and not agent.has(*PROCESS_COUNT) and not agent.has_unknown_options:
        count = 1
    elif not count:
        count = step.gpus_per_node
        one_for_each_gpu = assume_defaults(agent.get(*PROCESS_COUNT) or "gpu") in ("gpu", "auto")
        if not one_for_each_gpu or agent.has("include", "i", "config-file"):
            draft.flag(line, "the script does not determine the number of ranks; this file takes one for each GPU")
    if not nodes:
        draft.flag(line, "the script does not determine the number of nodes; this file takes 1")
    return nodes or 1, count, None


def _divide(draft: JobDraft, line: int, nodes: int | None, ranks: int) -> tuple[int | None, int | None, int]:
    if nodes and ranks % nodes == 0:
        return nodes, ranks // nodes, ranks
    if nodes:
        draft.flag(line, f"{ranks} ranks do not fill {nodes} nodes equally, so the site decides their layout")
    return None, None, ranks


def _add_resources_per_rank(draft: JobDraft, script: Script, command: Command, per_node: int | None) -> None:
    """Set each rank's GPUs and CPUs, and the memory."""
    step, options, line = _step(script, command), script.options, command.origin.line
    srun, agent = command.layer("srun"), command.layer(*PER_NODE_LAUNCHERS)
    asked = {**options, **dict(srun.options if srun else ())}
    option, gpu_type, count = gpu_request(asked) or ("", None, None)
    gpus = None
    if step.gpus_per_node and per_node:
        gpus = max(step.gpus_per_node // per_node, 1)
        if step.gpus_per_node % per_node:
            draft.flag(line, f"{per_node} ranks shared {step.gpus_per_node} GPUs on a node; here each has {gpus}")
        elif gpus > 1 and per_node == 1 and not agent:
            advice = f"if it starts its own ranks, write launcher: per-node, ranks_per_node: {gpus}, gpus_per_rank: 1"
            draft.flag(line, f"one process has {gpus} GPUs; {advice}")
    elif option == "gpus-per-task" and not agent:
        gpus = count
    elif not asks_for_gpus(asked) and script.complete and "exclusive" not in options and not gpu_evidence(script):
        gpus = 0
    elif option:
        request = f"--{option}={assume_defaults(asked[option])}"
        draft.flag(line, f"{request} does not say how many GPUs a rank has; this file takes 1")
    if gpu_type:
        type_line = script.intended.options[option].line if option in options else line
        draft.site_specific.append((type_line, f"gpu_type: {gpu_type}"))
    binding = assume_defaults(asked.get("gpu-bind", "true" if option == "gpus-per-task" else "none"))
    if binding != "none" and srun and not agent and per_node != 1:
        draft.keys["gpu_bind"] = True if binding == "true" else binding

    cpus, per_gpu = step.cpus_per_task, known_int(options.get("cpus-per-gpu"))
    cpus_on_node = (cpus or 1) * (step.tasks_per_node or 1) if not per_gpu else per_gpu * (step.gpus_per_node or 1)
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
