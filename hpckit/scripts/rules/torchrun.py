"""Rules about torchrun, accelerate and deepspeed (the agents), and about how the ranks of several nodes connect."""

import re
from collections.abc import Iterator

from hpckit.model.launchers import PER_NODE_LAUNCHERS, PYTHON
from hpckit.model.text import counted
from hpckit.scripts.commands import Command, Layer
from hpckit.scripts.rules import Problem
from hpckit.scripts.script import Script
from hpckit.scripts.values import assume_defaults, base_name, has_symbol, known, known_int, symbols

NODE_COUNT = ("nnodes", "num-machines", "num-nodes")
PROCESS_COUNT = ("nproc-per-node", "num-processes", "num-gpus", "num-accelerators")
_FIRST_HOST = 'use the first node: $(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)'
_LOOPBACK = re.compile(r"(?:\w+://)?(localhost|127\.\d+\.\d+\.\d+|0\.0\.0\.0|\[?::1\]?)(?::|$)")
_ADDRESS_OPTIONS = ("rdzv-endpoint", "master-addr", "main-process-ip")
_PROGRAM_OPTION = re.compile(r"--(?:master[-_](?:addr|address|ip)|dist[-_]url|init[-_]method)(?:=(.*))?")
_RANK_NAMES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK")


def agent_launches(script: Script) -> Iterator[tuple[Command, Layer]]:
    """Yield the commands that an agent starts, each with its agent."""
    return ((command, agent) for command in script.programs if (agent := command.layer(*PER_NODE_LAUNCHERS)))


def _may_have_more_options(command: Command, agent: Layer) -> bool:
    """Whether the agent may get options from an unknown word, a configuration file or PET_ variables."""
    hidden = agent.has_unknown_options or (
        command.words and known(command.words[0]) is None and "." not in command.words[0]
    )
    return bool(hidden) or agent.kind != "torchrun" or any(name.startswith("PET_") for name in command.environment)


def node_range(command: Command, agent: Layer) -> tuple[int, int] | None:
    """Return the minimum and maximum number of nodes that the agent waits for."""
    text = agent.get(*NODE_COUNT)
    if text is None:
        return None if _may_have_more_options(command, agent) else (1, 1)
    least, most = known_int(text.partition(":")[0]), known_int(text.rpartition(":")[2])
    return (least, most) if least and most else None


def python_as_script(script: Script) -> Iterator[Problem]:
    for command, agent in agent_launches(script):
        if (
            PYTHON.fullmatch(command.name)
            and not agent.has("no-python", "m", "module")
            and not agent.has_unknown_options
        ):
            message = f"{agent.kind} starts Python itself, and would look for a script named {command.name}"
            line = script.line_of(command, r"\bpython[\d.]*\b(?! +(-u +)?-m +torch)")
            yield Problem("python-after-torchrun", line, message, f"remove `{command.name}`", command=command)


def agent_counts(script: Script) -> Iterator[Problem]:
    """Report the first wrong count of each agent: of agents on a node, of nodes, or of processes."""
    for command, agent in agent_launches(script):
        if not command.context.conditional:
            # Each of these mistakes also changes the counts that the later ones compare.
            found = (rule(script, command, agent) for rule in (_per_task, _standalone, _nodes, _processes))
            if problem := next(filter(None, found), None):
                yield problem


def _per_task(script: Script, command: Command, agent: Layer) -> Problem | None:
    step, expected = script.step(command), node_range(command, agent)
    if not command.layer("srun") or (expected and step.tasks and expected[0] <= step.tasks <= expected[1]):
        return None  # several agents on a node are fine if each counts as a node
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
    message = f"with --standalone, each of the {step.nodes} nodes runs a separate job"
    fix = 'use --nnodes="$SLURM_NNODES" --rdzv-backend=c10d --rdzv-endpoint=HOST:PORT, with the first node as HOST'
    return Problem("standalone-multinode", script.line_of(command, "--standalone"), message, fix, command=command)


def _nodes(script: Script, command: Command, agent: Layer) -> Problem | None:
    step, expected = script.step(command), node_range(command, agent)
    # An agent on one node may be one of several, each with an srun or an ssh of its own.
    nodes = step.nodes if step.multi_node else script.job.nodes
    if not expected or not nodes or not step.nodes or (step.tasks_per_node or 1) > 1:
        return None
    single_node = expected[0] == 1 and (agent.kind == "deepspeed" or not step.multi_node)
    one_of_several = (
        not step.multi_node and expected[1] < nodes and (command.context.background or command.context.repeated)
    )
    if expected[0] <= nodes <= expected[1] or single_node or one_of_several or (agent.has("standalone") and nodes == 1):
        return None
    option = {"torchrun": "--nnodes", "accelerate": "--num_machines", "deepspeed": "--num_nodes"}[agent.kind]
    expects = (
        f"waits for {counted(expected[0], 'node')}" if agent.has(*NODE_COUNT) else f"has no {option}, which means 1"
    )
    line = command.origin.line
    if agent.has(*NODE_COUNT):
        line = script.line_of(command, "--(nnode|num.machines|num.nodes)")
    message = f"{agent.kind} {expects}, and it runs on {nodes}"
    return Problem("nnodes-mismatch", line, message, f'write {option}="$SLURM_NNODES"', command=command)


def _processes(script: Script, command: Command, agent: Layer) -> Problem | None:
    step, count = script.step(command), known_int(agent.get(*PROCESS_COUNT))
    gpus, where = step.gpus_per_node, "on a node"
    if not agent.has(*PROCESS_COUNT) and not _may_have_more_options(command, agent):
        count = 1
    if not count or not gpus or step.tasks_per_node != 1 or agent.has("cpu", "use-cpu"):
        return None
    if agent.kind == "accelerate":
        machines = known_int(agent.get("num-machines")) or (step.nodes if step.nodes == script.job.nodes else None)
        if not machines:
            return None
        gpus, where = gpus * machines, "in all"
    message = f"{agent.kind} starts {counted(count, 'rank')} {where}, for {counted(gpus, 'GPU')}"
    line = command.origin.line
    if agent.has(*PROCESS_COUNT):
        line = script.line_of(command, "--(nproc|num.processes|num.gpus)")
    fix = f"start {gpus}, or ask for as many GPUs as there are ranks"
    if count > gpus and "exclusive" not in script.options:  # which grants all the node's GPUs
        return Problem("nproc-gpu-mismatch", line, message, fix, command=command)
    shares_gpus = command.context.background or command.context.repeated or len(list(agent_launches(script))) > 1
    devices = known(command.environment.get("CUDA_VISIBLE_DEVICES", "," * (gpus - 1)))
    if count < gpus and not shares_gpus and devices is not None and devices.count(",") + 1 > count:
        return Problem("nproc-gpu-mismatch", line, f"{message}, so some may stay idle", fix, "warn", command)
    return None


def master_address(script: Script) -> Iterator[Problem]:
    """Report a rendezvous address that other nodes cannot reach."""
    for command in script.programs:
        agent = command.layer(*PER_NODE_LAUNCHERS)
        expected = node_range(command, agent) if agent else None
        if command.context.conditional or (agent and agent.has("standalone")) or not script.job.multi_node:
            continue
        if not (expected[1] > 1 if expected else script.step(command).multi_node or _under_mpi(command)):
            continue
        if not any(layer.spans_nodes for layer in command.layers):
            continue  # the first node's own agent may well use loopback
        address = _address(command, agent)
        if address is None:
            if agent and not _may_have_more_options(command, agent):
                message = (
                    "torchrun is given no address, so each node waits on its own loopback; it ignores $MASTER_ADDR"
                )
                fix = f"add --master-addr, or --rdzv-endpoint with c10d; {_FIRST_HOST}"
                line = script.line_of(command, r"torchrun|torch\.distributed")
                yield Problem("missing-master-addr", line, message, fix, command=command)
        elif loopback := _LOOPBACK.match(address):
            message = f"the rendezvous address is {loopback[1]}, so each node connects only to itself"
            line = script.line_of(command, re.escape(loopback[1]))
            yield Problem("master-addr-localhost", line, message, _FIRST_HOST, command=command)
        elif has_symbol(address, "nodelist"):
            message = "the rendezvous address is the list of all the job's nodes, not one host name"
            line = script.line_of(command, "NODELIST|show hostname")
            yield Problem("master-addr-nodelist", line, message, _FIRST_HOST, command=command)


def _under_mpi(command: Command) -> bool:
    mpirun = command.layer("mpirun")
    return mpirun is not None and mpirun.get("n", "np") != "1" and not command.context.repeated


def _address(command: Command, agent: Layer | None) -> str | None:
    """Return the rendezvous address: from the agent's options, the program's, or MASTER_ADDR."""
    if agent:
        return next((agent.get(name) for name in _ADDRESS_OPTIONS if agent.has(name)), None)
    for word, following in zip(command.words, [*command.words[1:], ""], strict=False):
        if match := _PROGRAM_OPTION.fullmatch(word):
            return match[1] or following
    # A shell script may work out an address of its own.
    return None if re.fullmatch(r"(ba)?sh|.*\.sh", command.name) else command.environment.get("MASTER_ADDR")


def early_rank(script: Script) -> Iterator[Problem]:
    """Report a rank variable that the batch shell expands, so that all tasks get the same value."""
    for command in script.programs:
        step, agent = script.step(command), command.layer(*PER_NODE_LAUNCHERS)
        if not command.layer("srun") or step.tasks == 1 or command.context.conditional:
            continue
        certain = True
        if agent:
            backend = agent.get("rdzv-backend") or "static"
            if known(backend) != "static" or agent.has("standalone") or node_range(command, agent) == (1, 1):
                continue
            words = [agent.get("node-rank", "machine-rank") or ""]
            certain = agent.has("rdzv-backend") or not (agent.has_unknown_options or agent.has("config-file"))
        else:
            words = command.words
            if not any(has_symbol(word, "batch_rank") for word in words) and not re.fullmatch(
                r"(ba)?sh|.*\.sh", command.name
            ):
                # Whether the program reads these is not known.
                words, certain = [command.environment.get(name, "") for name in _RANK_NAMES], False
        for early in (each for word in words for each in symbols(word) if each.kind == "batch_rank"):
            name = "".join(re.findall(r"SLURM_(?:NODE|PROC|LOCAL)ID", early.shell)[:1])
            if (name == "SLURM_NODEID" and step.nodes == 1) or (name == "SLURM_LOCALID" and step.tasks_per_node == 1):
                continue
            message = (
                f"the batch shell expands ${name} before srun starts, so every task gets {assume_defaults(early.value)}"
            )
            fix = f"let each task expand it: srun bash -c '... ${name} ...'"
            fix += "; or use --rdzv-backend=c10d, which needs no node rank" if agent else ""
            line = script.line_of(command, rf"(?<!\\)\$[{{(]*{name}")
            yield Problem("rank-expanded-early", line, message, fix, "fail" if certain else "warn", command)
            break
