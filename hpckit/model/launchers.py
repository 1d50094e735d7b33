"""The table of programs that start ranks or containers, and of their options. Launching, lint and import all read it.

Option names are stored without leading dashes, and with `-` for `_`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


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
    flags: frozenset[str] = _names()  # options without a value
    valued: frozenset[str] = _names()  # options with one value; `name-*` stands for all that start so
    paired: frozenset[str] = _names()  # options that take a name and a value
    joins_letters: bool = False  # `-ec` is `-e -c`, and `-B/a` is `-B /a`
    layout: frozenset[str] = _names()  # options that say how many ranks run, or where; a job's sizes replace them
    supplied: frozenset[str] = _names()  # other options that hpckit sets itself, or makes unnecessary
    binding: frozenset[str] = _names()  # options that pin ranks to cores
    mapping: frozenset[str] = _names()  # options that deal the ranks out to nodes, sockets or cores
    sets: Mapping[str, str] = field(default_factory=dict)  # options that set a variable, and the start of its name


_MPIRUN_COUNTS = "n np c N npernode ppn perhost grr H host hosts hostlist hostfile machinefile f"
_MPIRUN_SETS = {"x": "", "genv": "", "env": ""} | dict.fromkeys(("mca", "gmca", "omca", "gomca"), "OMPI_MCA_")
_MPIRUN_SETS |= dict.fromkeys(("prtemca", "pmixmca", "gpmixmca"), "PRTE_MCA_")
_MPIRUN_PINS = "cpu-set cpu-list rankfile rf"  # these map too
_PROGRAMS = (
    LauncherProgram(  # its full grammar is in scripts/slurm_options.py
        "srun",
        "srun",
        layout=_names("nodes ntasks ntasks-per-node cpus-per-task gres gpus gpus-per-node gpus-per-task gpu-bind"),
        supplied=_names("""jobid label unbuffered kill-on-bad-exit wait export output error open-mode verbose quiet
            job-name exact overlap container-image container-mounts"""),
    ),
    LauncherProgram(  # Open MPI 4 and 5, Hydra and PALS. -s and -tune are left out: they take a value in some
        "mpirun",
        r"mpi(?:run|exec)(?:[._-]\w+)?|orterun|prterun",
        flags=_names("""allow-run-as-root oversubscribe nooversubscribe bind-to-core bind-to-socket bycore bynode byslot
            pernode rr use-hwthread-cpus report-bindings display-map display-allocation display-devel-map display-topo
            tag-output timestamp-output merge-stderr-to-stdout xml noprefix nolocal preload-binary enable-recovery
            debug debug-daemons get-stack-traces report-state-on-timeout q quiet v verbose V version genvall genvnone
            envall envnone l label prepend-rank prepend-timestamp print-rank-map print-all-exitcodes ordered-output
            disable-auto-cleanup enable-x disable-x silent-abort aps trace check-mpi transfer no-transfer no-vni
            line-buffer abort-on-failure no-abort-on-failure exclusive shared"""),
        valued=_names(f"""{_MPIRUN_COUNTS} {_MPIRUN_PINS} npersocket ppr x map-by bind-to rank-by binding cpu-bind depth
            cpus-per-proc cpus-per-rank mem-bind membind gpu-bind gpus-per-proc wdir wd prefix path output
            output-filename output-directory outfile-pattern errfile-pattern prepend-pattern genvlist envlist bootstrap
            bootstrap-exec launcher launcher-exec launch-agent rmk iface timeout am display configfile app stdin
            default-hostfile preload-files runtime-options stream-buffering max-restarts tmpdir pmi gtool"""),
        paired=_names(" ".join(_MPIRUN_SETS)) - {"x"},
        layout=_names(f"{_MPIRUN_COUNTS} pernode bynode rr"),
        supplied=_names("x genv env genvall envall tag-output l prepend-rank allow-run-as-root oversubscribe"),
        binding=_names(f"""{_MPIRUN_PINS} bind-to binding cpu-bind bind-to-core bind-to-socket cpus-per-proc
            cpus-per-rank"""),
        mapping=_names(f"{_MPIRUN_PINS} map-by npersocket ppr bycore byslot"),
        sets=_MPIRUN_SETS,
    ),
    LauncherProgram(
        "horovodrun",
        "horovodrun",
        flags=_names("gloo mpi jsrun verbose disable-cache autotune fp16-allreduce hierarchical-allreduce"),
        valued=_names("""np num-proc H hosts hostfile p ssh-port network-interface start-timeout output-filename
            config-file mpi-args binding-args fusion-threshold-mb cycle-time-ms timeline-filename log-level min-np
            max-np host-discovery-script"""),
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
        valued=_names("""nnodes nproc-per-node rdzv-* max-restarts monitor-interval start-method role log-dir r
            redirects t tee local-ranks-filter node-rank master-addr master-port local-addr logs-specs numa-binding
            event-log-handler log-line-prefix-template duplicate-* signals-to-handle shutdown-timeout"""),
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
            dynamo-use-regional-compilation use-parallelism-config downcast-bf16 fp8-use-autocast-during-eval"""),
        valued=_names("""config-file mixed-precision num-* dynamo-backend dynamo-mode gpu-ids machine-rank main-* t tee
            log-dir role rdzv-* max-restarts monitor-interval deepspeed-* zero-stage zero3-* offload-* gradient-* fsdp-*
            megatron-lm-* fp8-* mpirun-hostfile parallelism-config-*"""),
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
        valued=_names("""H hostfile i include e exclude num-* master-addr master-port node-rank launcher launcher-args
            min-elastic-nodes max-elastic-nodes enable-each-rank-log autotuning bind-core-list ssh-port"""),
        layout=_names("num-gpus num-accelerators num-nodes hostfile H"),
        supplied=_names("""master-addr master-port node-rank module no-python no-local-rank no-ssh no-ssh-check
            launcher force-multi"""),
    ),
)
LAUNCHERS = {program.kind: program for program in _PROGRAMS}
LAUNCHER_MODULES = {module: program for program in _PROGRAMS for module in program.modules}
PER_NODE_LAUNCHERS = tuple(program.kind for program in _PROGRAMS if program.per_node)
PYTHON = re.compile(r"python[\d.]*")

_APPTAINER = LauncherProgram(
    "container",
    "apptainer|singularity",
    flags=_names("""allow-setuid e cleanenv compat c contain C containall disable-cache docker-login f fakeroot i ipc
        keep-privs n net no-eval no-home no-https no-init no-pid no-privs no-umask nv nvccli rocm oci oom-kill-disable
        passphrase p pid sharens unsquash u userns uts w writable writable-tmpfs"""),
    valued=_names("""add-caps app apply-cgroups authfile B bind blkio-* cpu-shares cpus cpuset-* cwd pwd dns docker-host
        drop-caps env env-file fusemount H home hostname memory memory-* mount netns-path network network-args no-mount
        o overlay pem-path pids-limit S scratch security W workdir"""),
    joins_letters=True,
)
_SHIFTER = LauncherProgram(
    "container",
    "shifter",
    flags=_names("E clearenv v verbose entrypoint workdir"),  # the last two take a value only after `=`
    valued=_names("i image m module V volume e env env-file"),
    joins_letters=True,
)
CONTAINER_PROGRAMS = {"apptainer": _APPTAINER, "singularity": _APPTAINER, "shifter": _SHIFTER}
CLEAR_THE_ENVIRONMENT = {
    **dict.fromkeys(("apptainer", "singularity"), _names("e cleanenv C containall compat")),
    "shifter": _names("E clearenv"),
}


@dataclass(frozen=True)
class MpiFlavour:
    version_texts: tuple[str, ...]  # what its `mpiexec --version` prints
    binding_variables: str  # matches the start of a NAME=VALUE that binds its ranks; for Python and for `grep -E`


MPI_MAPPING_THAT_BINDS = "[Pp][Ee][-=]|[Ff][Ii][Ll][Ee]="  # PE=4, PE-LIST=0,1 and RANKFILE:FILE=a
MPI_MAPPING_VARIABLE = "(OMPI|PRTE)_MCA_[a-z_]*(mapping|schedule)_policy="
MPI_FLAVOURS = {  # the first whose text matches holds
    "openmpi": MpiFlavour(
        ("Open MPI", "OpenRTE", "Spectrum MPI"),
        "(OMPI|PRTE)_MCA_[a-z_]*(binding_policy|bind_to_[a-z]*=[^0Ff]|cpu_set|(cpu|slot)_list|rank_?file|cpus_per_)"
        f"|{MPI_MAPPING_VARIABLE}.*({MPI_MAPPING_THAT_BINDS})",
    ),
    "intel": MpiFlavour(("Intel(R) MPI",), "I_MPI_PIN[=_]"),
    "mpich": MpiFlavour(("HYDRA",), "HYDRA_BINDING="),
    "pals": MpiFlavour(("mpiexec version",), "PALS_CPU_BIND="),
}

_OTHER_SPELLINGS = {"bindto": "bind-to", "mapby": "map-by", "rankby": "rank-by"}  # of Open MPI 5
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


class Option(NamedTuple):
    written: str  # with its dashes, and without its value
    name: str
    value: str = ""  # a name and a value are joined by `=`
    taken: int = 0  # how many of the following words hold the value
    is_certain: bool = True  # else the table lacks it, and the next word may be its value or not


def parse_option(program: LauncherProgram, word: str, rest: Sequence[str]) -> list[Option]:
    """Parse one word of options, which `rest` follows. Only a run of letters gives more than one."""
    if program.joins_letters and re.match(r"-[^-]", word):
        letter, others = word[1], word[2:]
        if others and letter in program.flags:
            return [Option(f"-{letter}", letter), *parse_option(program, f"-{others}", rest)]
        if others:
            return [Option(f"-{letter}", letter, others.removeprefix("="), is_certain=letter in program.valued)]
    written, equals, value = word.partition("=")
    name = _full_name(program, written.lstrip("-").replace("_", "-"))
    if program.kind == "mpirun" and (glued := re.fullmatch(r"(np|n|N)([0-9]+)", name)):
        return [Option(written, glued[1], glued[2])]
    if equals or not rest or name in program.flags:
        return [Option(written, name, value)]
    taken = _values_taken(program, name, rest[0])
    if taken is None:
        return [Option(written, name, is_certain=rest[0].startswith("-") and not rest[0][1:2].isdigit())]
    return [Option(written, name, "=".join(rest[:taken]), taken)]


def _full_name(program: LauncherProgram, name: str) -> str:
    if program.kind == "torchrun" and len(name) > 1:  # argparse accepts abbreviations
        matches = [each for each in program.flags | program.valued if each.startswith(name) and each[-1] != "*"]
        return matches[0] if len(matches) == 1 else name
    return _OTHER_SPELLINGS.get(name, name)


def _values_taken(program: LauncherProgram, name: str, following: str) -> int | None:
    """Return how many words an option that is no flag takes, or None if that is not known."""
    if name in program.paired:
        return 1 if "=" in following else 2
    is_depth = (program.kind, name) == ("mpirun", "d") and following.isdecimal()  # PALS's; in Open MPI it is a flag
    in_family = any(name.startswith(each[:-1]) for each in program.valued if each.endswith("*"))
    return 1 if name in program.valued or is_depth or in_family else None


def read_options(program: LauncherProgram, words: Sequence[str]) -> list[Option]:
    """Parse the options among words that hold no command, such as those of a job's `mpiexec`."""
    options: list[Option] = []
    position = 0
    while position < len(words):
        word, position = words[position], position + 1
        if word.startswith("-"):
            options += parse_option(program, word, words[position:])
            position += options[-1].taken
    return options


def mpiexec_layout_option(mpiexec: Sequence[str]) -> str | None:
    """Return the first option in a job's `mpiexec` that sets the number or the nodes of the ranks, as written."""
    for option in read_options(LAUNCHERS["mpirun"], mpiexec):
        if option.name in LAUNCHERS["mpirun"].layout:
            return option.written
        if option.name in ("map-by", "rank-by") and option.value.partition(":")[0].lower() == "node":
            return f"{option.written} node"
    return None


def clears_environment(runtime: str, options: Sequence[str]) -> str | None:
    """Return the first of a container's options that keeps the job's variables out of it."""
    found = read_options(CONTAINER_PROGRAMS[runtime], options) if runtime in CONTAINER_PROGRAMS else []
    return next((option.written for option in found if option.name in CLEAR_THE_ENVIRONMENT[runtime]), None)
