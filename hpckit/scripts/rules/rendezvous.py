"""Mistakes in how the ranks of several nodes find one another, and learn who they are."""

import re
from collections.abc import Iterator

from hpckit.scripts.launchers import AGENTS, Layer
from hpckit.scripts.rules.agents import may_have_more_options, node_range
from hpckit.scripts.rules.problem import Problem
from hpckit.scripts.script import Script
from hpckit.scripts.shell.command import Command
from hpckit.scripts.shell.values import guess, has_hole, holes, known

_FIRST_HOST = 'use the first node: $(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)'
_LOOPBACK = re.compile(r"(?:\w+://)?(localhost|127\.\d+\.\d+\.\d+|0\.0\.0\.0|\[?::1\]?)(?::|$)")
_ADDRESS_OPTIONS = ("rdzv-endpoint", "master-addr", "main-process-ip")
_PROGRAM_OPTION = re.compile(r"--(?:master[-_](?:addr|address|ip)|dist[-_]url|init[-_]method)(?:=(.*))?")
_RANK_NAMES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK")


def master_address(script: Script) -> Iterator[Problem]:
    for command in script.work:
        agent = command.layer(*AGENTS)
        expected = node_range(command, agent) if agent else None
        if command.context.conditional or (agent and agent.has("standalone")) or not script.job.multi_node:
            continue
        if not (expected[1] > 1 if expected else script.step(command).multi_node or _under_mpi(command)):
            continue
        if not any(layer.spreads for layer in command.layers):
            continue  # the first node's own agent may well use loopback
        address = _address(command, agent)
        if address is None:
            if agent and not may_have_more_options(command, agent):
                message = (
                    "torchrun is given no address, so each node waits on its own loopback; it ignores $MASTER_ADDR"
                )
                fix = f"add --master-addr, or --rdzv-endpoint with c10d; {_FIRST_HOST}"
                line = script.line_of(command, r"torchrun|torch\.distributed")
                yield Problem("missing-master-addr", line, message, fix, command=command)
        elif loopback := _LOOPBACK.match(address):
            message = f"the ranks are to meet at {loopback[1]}, which on each node is that node itself"
            line = script.line_of(command, re.escape(loopback[1]))
            yield Problem("master-addr-localhost", line, message, _FIRST_HOST, command=command)
        elif has_hole(address, "nodelist"):
            message = "the ranks are to meet at the list of all the job's nodes, which is not a host name"
            line = script.line_of(command, "NODELIST|show hostname")
            yield Problem("master-addr-nodelist", line, message, _FIRST_HOST, command=command)


def _under_mpi(command: Command) -> bool:
    mpirun = command.layer("mpirun")
    return mpirun is not None and mpirun.get("n", "np") != "1" and not command.context.repeated


def _address(command: Command, agent: Layer | None) -> str | None:
    if agent:
        return next((value for name in _ADDRESS_OPTIONS if (value := agent.get(name)) is not None), None)
    for word, following in zip(command.words, [*command.words[1:], ""], strict=False):
        if match := _PROGRAM_OPTION.fullmatch(word):
            return match[1] or following
    # A shell script may work out an address of its own.
    return None if re.fullmatch(r"(ba)?sh|.*\.sh", command.name) else command.environment.get("MASTER_ADDR")


def early_rank(script: Script) -> Iterator[Problem]:
    for command in script.work:
        step, agent = script.step(command), command.layer(*AGENTS)
        if not command.layer("srun") or step.tasks == 1 or command.context.conditional:
            continue
        certain = True
        if agent:
            backend = agent.get("rdzv-backend") or "static"
            if known(backend) != "static" or agent.has("standalone") or node_range(command, agent) == (1, 1):
                continue
            words = [agent.get("node-rank", "machine-rank") or ""]
            certain = agent.has("rdzv-backend") or not (agent.open_ended or agent.has("config-file"))
        else:
            words = command.words
            if not any(has_hole(word, "early") for word in words) and not re.fullmatch(r"(ba)?sh|.*\.sh", command.name):
                # Whether the program reads these is not known.
                words, certain = [command.environment.get(name, "") for name in _RANK_NAMES], False
        for early in (each for word in words for each in holes(word) if each.kind == "early"):
            name = "".join(re.findall(r"SLURM_(?:NODE|PROC|LOCAL)ID", early.spelling)[:1])
            if (name == "SLURM_NODEID" and step.nodes == 1) or (name == "SLURM_LOCALID" and step.tasks_per_node == 1):
                continue
            message = f"the batch shell expands ${name} before srun starts, so every task gets {guess(early.value)}"
            fix = f"let each task expand it: srun bash -c '... ${name} ...'"
            fix += "; or use --rdzv-backend=c10d, which needs no node rank" if agent else ""
            line = script.line_of(command, rf"(?<!\\)\$[{{(]*{name}")
            yield Problem("rank-expanded-early", line, message, fix, "fail" if certain else "warn", command)
            break
