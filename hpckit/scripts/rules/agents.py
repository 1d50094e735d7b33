"""Mistakes in how torchrun, accelerate and deepspeed are started: how often, and with which counts."""

from collections.abc import Iterator

from hpckit.model.text import counted
from hpckit.scripts.launchers import AGENTS, PYTHON, Layer
from hpckit.scripts.rules.problem import Problem
from hpckit.scripts.script import Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.values import base_name, known, number

NODE_COUNT = ("nnodes", "num-machines", "num-nodes")
PROCESS_COUNT = ("nproc-per-node", "num-processes", "num-gpus", "num-accelerators")


def agent_launches(script: Script) -> Iterator[tuple[Command, Layer]]:
    return ((command, agent) for command in script.work if (agent := command.layer(*AGENTS)))


def may_have_more_options(command: Command, agent: Layer) -> bool:
    """accelerate has a configuration file, torchrun reads PET_ variables, and a hole may be any words."""
    hidden = agent.open_ended or (command.words and known(command.words[0]) is None and "." not in command.words[0])
    return bool(hidden) or agent.kind != "torchrun" or any(name.startswith("PET_") for name in command.environment)


def node_range(command: Command, agent: Layer) -> tuple[int, int] | None:
    """The fewest and the most nodes that the agent waits for."""
    text = agent.get(*NODE_COUNT)
    if text is None:
        return None if may_have_more_options(command, agent) else (1, 1)
    least, most = number(text.partition(":")[0]), number(text.rpartition(":")[2])
    return (least, most) if least and most else None


def python_as_script(script: Script) -> Iterator[Problem]:
    for command, agent in agent_launches(script):
        if PYTHON.fullmatch(command.name) and not agent.has("no-python", "m", "module") and not agent.open_ended:
            message = f"{agent.kind} starts Python itself, and would look for a script named {command.name}"
            line = script.line_of(command, r"\bpython[\d.]*\b(?! +(-u +)?-m +torch)")
            yield Problem("python-after-torchrun", line, message, f"remove `{command.name}`", command=command)


def agent_counts(script: Script) -> Iterator[Problem]:
    for command, agent in agent_launches(script):
        if not command.context.conditional:
            # Each of these mistakes also upsets the counts that the later ones compare.
            found = (rule(script, command, agent) for rule in (_per_task, _standalone, _nodes, _processes))
            if problem := next(filter(None, found), None):
                yield problem


def _per_task(script: Script, command: Command, agent: Layer) -> Problem | None:
    step, expected = script.step(command), node_range(command, agent)
    if not command.layer("srun") or (expected and step.tasks and expected[0] <= step.tasks <= expected[1]):
        return None  # several agents on a node are sound if each counts as a node
    count = agent.get(*NODE_COUNT)
    if count and not expected and "NTASKS" in base_name(count):
        return None
    if (step.tasks_per_node or 0) > 1:
        how_often = f"{step.tasks_per_node} times on a node"
    elif step.tasks and not step.nodes and not step.tasks_per_node and expected and step.tasks > expected[1]:
        how_often = f"{step.tasks} times for {counted(expected[1], 'node')}"
    else:
        return None
    message = f"srun starts {agent.kind} {how_often}, and each starts a full set of ranks"
    fix = "ask for --ntasks-per-node=1, and give that task all the node's CPUs and GPUs"
    return Problem("launcher-per-task", script.line_of(command, r"\bsrun\b"), message, fix, command=command)


def _standalone(script: Script, command: Command, agent: Layer) -> Problem | None:
    step = script.step(command)
    if not (agent.has("standalone") and step.multi_node):
        return None
    message = f"with --standalone, each of the {step.nodes} nodes meets only itself"
    fix = 'use --nnodes="$SLURM_NNODES" --rdzv-backend=c10d --rdzv-endpoint=HOST:PORT, with the first node as HOST'
    return Problem("standalone-multinode", script.line_of(command, "--standalone"), message, fix, command=command)


def _nodes(script: Script, command: Command, agent: Layer) -> Problem | None:
    step, expected = script.step(command), node_range(command, agent)
    # An agent on one node may be one of several, each with an srun or an ssh of its own.
    nodes = step.nodes if step.multi_node else script.job.nodes
    if not expected or not nodes or not step.nodes or (step.tasks_per_node or 1) > 1:
        return None
    alone = expected[0] == 1 and (agent.kind == "deepspeed" or not step.multi_node)
    part = not step.multi_node and expected[1] < nodes and (command.context.background or command.context.repeated)
    if expected[0] <= nodes <= expected[1] or alone or part or (agent.has("standalone") and nodes == 1):
        return None
    option = {"torchrun": "--nnodes", "accelerate": "--num_machines", "deepspeed": "--num_nodes"}[agent.kind]
    said = f"waits for {counted(expected[0], 'node')}" if agent.has(*NODE_COUNT) else f"has no {option}, which means 1"
    line = (
        script.line_of(command, "--(nnode|num.machines|num.nodes)") if agent.has(*NODE_COUNT) else command.origin.line
    )
    message = f"{agent.kind} {said}, and it runs on {nodes}"
    return Problem("nnodes-mismatch", line, message, f'write {option}="$SLURM_NNODES"', command=command)


def _processes(script: Script, command: Command, agent: Layer) -> Problem | None:
    step, count = script.step(command), number(agent.get(*PROCESS_COUNT))
    gpus, where = step.gpus_per_node, "on a node"
    if not agent.has(*PROCESS_COUNT) and not may_have_more_options(command, agent):
        count = 1
    if not count or not gpus or step.tasks_per_node != 1 or agent.has("cpu", "use-cpu"):
        return None
    if agent.kind == "accelerate":
        machines = number(agent.get("num-machines")) or (step.nodes if step.nodes == script.job.nodes else None)
        if not machines:
            return None
        gpus, where = gpus * machines, "in all"
    message = f"{agent.kind} starts {counted(count, 'rank')} {where}, for {counted(gpus, 'GPU')}"
    line = (
        script.line_of(command, "--(nproc|num.processes|num.gpus)")
        if agent.has(*PROCESS_COUNT)
        else command.origin.line
    )
    fix = f"start {gpus}, or ask for as many GPUs as there are ranks"
    if count > gpus and "exclusive" not in script.options:  # which brings all the node's GPUs
        return Problem("nproc-gpu-mismatch", line, message, fix, command=command)
    shares = command.context.background or command.context.repeated or len(list(agent_launches(script))) > 1
    devices = known(command.environment.get("CUDA_VISIBLE_DEVICES", "," * (gpus - 1)))
    if count < gpus and not shares and devices is not None and devices.count(",") + 1 > count:
        return Problem("nproc-gpu-mismatch", line, f"{message}, so some may stay idle", fix, "warn", command)
    return None
