"""The table of programs that start ranks, and of their options. Launching, lint and import all read it.

Option names are stored without leading dashes, and with `-` for `_`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass


def _names(text: str = "") -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class LauncherProgram:
    """A program that starts ranks, or a family of programs with the same options."""

    kind: str  # the family's name, as used in messages
    names: str  # a regular expression for the names of its executables
    per_node: bool = False  # it starts the ranks of one node only, and so must itself run on every node
    modules: tuple[str, ...] = ()  # those that start it with `python -m`
    verb: str = ""  # the subcommand that starts ranks, if it has subcommands
    flags: frozenset[str] = _names()  # options without a value; if any are listed, all other options take one
    valued: frozenset[str] = _names()  # options with one value
    paired: frozenset[str] = _names()  # options that take a name and a value
    layout: frozenset[str] = _names()  # options that say how many ranks run, or where; a job's sizes replace them
    supplied: frozenset[str] = _names()  # other options that hpckit sets itself, or makes unnecessary


_MPIRUN_LAYOUT = "n np c N npernode ppn perhost H host hosts hostfile machinefile f"
_PROGRAMS = (
    LauncherProgram(  # its full grammar is in scripts/slurm_options.py
        "srun",
        "srun",
        layout=_names("nodes ntasks ntasks-per-node cpus-per-task gres gpus gpus-per-node gpus-per-task gpu-bind"),
        supplied=_names("""jobid label unbuffered kill-on-bad-exit wait export output error open-mode verbose quiet
            job-name exact overlap container-image container-mounts"""),
    ),
    LauncherProgram(
        "mpirun",
        r"mpi(?:run|exec)(?:[._-]\w+)?|orterun|prterun",
        valued=_names(f"""{_MPIRUN_LAYOUT} npersocket x map-by bind-to rank-by wdir wd prefix path output
            output-filename rankfile rf genvlist envlist bootstrap launcher iface d depth cpu-bind cpus-per-proc
            cpus-per-rank timeout tune am display outfile-pattern errfile-pattern configfile app"""),
        paired=_names("mca gmca prtemca pmixmca genv env"),
        layout=_names(_MPIRUN_LAYOUT),
        supplied=_names("x genv env genvall envall tag-output l prepend-rank allow-run-as-root oversubscribe"),
    ),
    LauncherProgram(
        "horovodrun",
        "horovodrun",
        flags=_names("gloo mpi jsrun verbose disable-cache autotune fp16-allreduce hierarchical-allreduce"),
        layout=_names("np num-proc H hosts hostfile"),
        supplied=_names("mpi verbose"),
    ),
    LauncherProgram("remote", "ibrun|aprun|jsrun|blaunch|charmrun|mpprun|ccc_mprun"),  # their options are not read
    LauncherProgram(
        "torchrun",
        r"torchrun(?:_\w+)?",
        per_node=True,
        modules=("torch.distributed.run", "torch.distributed.launch"),
        flags=_names("standalone m module no-python run-path use-env virtual-local-rank"),
        layout=_names("nnodes nproc-per-node"),
        supplied=_names("""node-rank master-addr master-port rdzv-backend rdzv-endpoint rdzv-id rdzv-conf standalone m
            module no-python use-env tee t redirects r log-dir role local-addr"""),
    ),
    LauncherProgram(
        "accelerate",
        "accelerate(?:-launch)?",
        per_node=True,
        modules=("accelerate.commands.launch",),
        verb="launch",
        flags=_names("""cpu multi-gpu tpu ipex use-cpu use-deepspeed use-fsdp use-megatron-lm use-xpu use-mps-device
            debug m module no-python same-network q quiet enable-cpu-affinity dynamo-use-fullgraph dynamo-use-dynamic
            dynamo-use-regional-compilation use-parallelism-config downcast-bf16"""),
        layout=_names("num-processes num-machines"),
        supplied=_names("""machine-rank main-process-ip main-process-port rdzv-backend rdzv-conf multi-gpu m module
            no-python same-network tee t role"""),
    ),
    LauncherProgram(
        "deepspeed",
        "deepspeed|ds",
        per_node=True,
        modules=("deepspeed.launcher.runner",),
        flags=_names("""module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid elastic-training
            bind-cores-to-rank"""),
        layout=_names("num-gpus num-accelerators num-nodes hostfile H"),
        supplied=_names("""master-addr master-port node-rank module no-python no-local-rank no-ssh no-ssh-check
            launcher force-multi"""),
    ),
)
LAUNCHERS = {program.kind: program for program in _PROGRAMS}
LAUNCHER_MODULES = {module: program for program in _PROGRAMS for module in program.modules}
PER_NODE_LAUNCHERS = tuple(program.kind for program in _PROGRAMS if program.per_node)
PYTHON = re.compile(r"python[\d.]*")

# What `mpiexec --version` prints for each `mpi_flavour`. The first that matches holds.
MPI_VERSION_TEXTS = {
    "openmpi": ("Open MPI", "OpenRTE", "Spectrum MPI"),
    "intel": ("Intel(R) MPI",),
    "mpich": ("HYDRA",),
    "pals": ("mpiexec version",),
}

_EXECUTABLE = re.compile("|".join(f"(?P<{program.kind}>{program.names})" for program in _PROGRAMS))
_COMMAND_START = re.compile(r"(?:^|[;&|\n])\s*(?:\w+=\S*\s+)*(?:\S*/)?([\w.-]+)(?=\s+(\S+)(?:\s+(\S+))?)")


def launcher_named(executable: str) -> LauncherProgram | None:
    """Return the launcher whose executable has this name, which has no directory."""
    match = _EXECUTABLE.fullmatch(executable)
    return LAUNCHERS[match.lastgroup or ""] if match else None


def find_launcher(shell: str) -> tuple[LauncherProgram, str] | None:
    """Find the first command in shell text that starts a launcher. Return the launcher and its name as written."""
    for name, second, third in _COMMAND_START.findall(shell):
        if PYTHON.fullmatch(name) and second == "-m" and (program := LAUNCHER_MODULES.get(third)):
            return program, f"{name} -m {third}"
        program = launcher_named(name)
        if program and not program.verb:
            return program, name
        if program and second == program.verb:
            return program, f"{name} {second}"
    return None


def parse_option(program: LauncherProgram, word: str, rest: Sequence[str]) -> tuple[str, str, int]:
    """Parse the option `word`. Return its name, its value, and how many of the words in `rest` hold that value."""
    name, equals, value = word.lstrip("-").partition("=")
    name = name.replace("_", "-")
    if program.kind == "mpirun" and (glued := re.fullmatch(r"(np|n|N)([0-9]+)", name)):
        return glued[1], glued[2], 0
    if program.kind == "torchrun":  # argparse accepts abbreviations
        name = "nproc-per-node" if name.startswith("nproc") else "nnodes" if name == "nnode" else name
    if equals or not rest:
        return name, value, 0
    if name in program.paired:
        taken = 1 if "=" in rest[0] else 2
    elif program.flags:
        taken = 0 if name in program.flags or rest[0].startswith("--") else 1
    else:
        taken = 1 if name in program.valued else 0
    return name, "=".join(rest[:taken]), taken


def _mpiexec_options(mpiexec: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Map each option of an mpiexec command line, as written, to its name and value."""
    return {
        word: parse_option(LAUNCHERS["mpirun"], word, mpiexec[index + 1 :])[:2]
        for index, word in enumerate(mpiexec)
        if word.startswith("-")
    }


def mpiexec_layout_option(mpiexec: Sequence[str]) -> str | None:
    """Return the first option in a job's `mpiexec` that sets the number or the nodes of the ranks, as written."""
    for word, (name, value) in _mpiexec_options(mpiexec).items():
        if name in LAUNCHERS["mpirun"].layout:
            return word.partition("=")[0]
        if name in ("map-by", "rank-by") and value.partition(":")[0] == "node":
            return f"{word.partition('=')[0]} node"
    return None


def mpiexec_options(
    mpiexec: Sequence[str], ranks_per_node: int, cpus_per_rank: int, one_machine: bool
) -> dict[str, list[str]]:
    """Choose the options to add to a job's `mpiexec`, for each `mpi_flavour`.

    A binding or mapping that the job gives is kept. The job script adds what is known only when it runs: the hosts
    and the variables to forward. With `one_machine`, all ranks start here, whatever the plan's number of nodes.
    """
    given = dict(_mpiexec_options(mpiexec).values())
    options: dict[str, list[str]] = {"openmpi": ["--allow-run-as-root"], "intel": [], "mpich": [], "pals": ["--envall"]}
    # By default Open MPI and PALS pin a rank to one core, which starves its threads and data loaders.
    if "bind-to" not in given and "cpu-bind" not in given and "PE" not in given.get("map-by", ""):
        options["openmpi"] += ["--bind-to", "none"]
        options["mpich"] += ["-bind-to", "none"]
        options["pals"] += ["--cpu-bind", "depth", "-d", str(cpus_per_rank)]
    if one_machine:
        options["openmpi"] += ["--oversubscribe"]
        hydra = ["-launcher", "fork"]
    else:
        if "map-by" not in given:
            options["openmpi"] += ["--map-by", f"ppr:{ranks_per_node}:node"]
        options["pals"] += ["--ppn", str(ranks_per_node)]
        hydra = ["-ppn", str(ranks_per_node)]
    options["intel"] += hydra
    options["mpich"] += hydra
    return options
