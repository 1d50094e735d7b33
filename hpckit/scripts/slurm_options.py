"""The options that sbatch and srun know, from Slurm 20.11 to 25.11."""

_SHARED_VALUES = """
    account acctg-freq bb bbf begin chdir cluster cluster-constraint clusters comment constraint container container-id
    core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution error
    exclude export extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus
    network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket
    ntasks-per-tres open-mode output partition power prefer priority profile qos reservation resources segment signal
    sockets-per-node switches tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid
    wckey"""
_SHARED_FLAGS = """
    consolidate-segments contiguous help hold overcommit oversubscribe quiet reboot spread-job spread-segments stepmgr
    test-only usage use-min-nodes verbose version"""
_SHARED_OPTIONAL = "exclusive nice no-kill oom-kill-step propagate resv-ports"
# Options of widespread plug-ins, which may take their value after a space.
_PLUGIN_VALUES = """
    container-image container-mounts container-workdir container-name container-env container-save environment uenv view
    image module volume"""


def _table(values: str, flags: str, optional: str) -> dict[str, str]:
    kinds = {"value": f"{_SHARED_VALUES} {values}", "flag": f"{_SHARED_FLAGS} {flags}"}
    kinds["optional"] = f"{_SHARED_OPTIONAL} {optional}"  # a value only after `=`
    return {name: kind for kind, names in kinds.items() for name in names.split()}


def _letters(pairs: str) -> dict[str, str]:
    shared = """
        A:account b:begin B:extra-node-info c:cpus-per-task C:constraint d:dependency D:chdir e:error F:nodefile G:gpus
        h:help H:hold i:input J:job-name k:no-kill L:licenses m:distribution M:clusters n:ntasks N:nodes o:output
        O:overcommit p:partition q:qos Q:quiet s:oversubscribe S:core-spec t:time v:verbose V:version w:nodelist
        x:exclude"""
    return {pair[0]: pair[2:] for pair in f"{shared} {pairs}".split()}


SBATCH = _table(
    "array batch export-file kill-on-invalid-dep wait-all-nodes wrap",
    "ignore-pbs no-requeue parsable wait",
    "get-user-env requeue",
)
SBATCH_LETTERS = _letters("a:array W:wait")
SRUN = _table(
    f"""bcast-exclude cpu-bind cpu_bind epilog het-group jobid mpi pack-group prolog relative slurmd-debug task-epilog
    task-prolog threads wait {_PLUGIN_VALUES}""",
    "disable-status exact label multi-prog no-allocate overlap preserve-env quit-on-interrupt unbuffered",
    "bcast compress immediate kill-on-bad-exit pty send-libs x11",
)
SRUN_LETTERS = _letters(
    """E:preserve-env I:immediate K:kill-on-bad-exit l:label r:relative T:threads u:unbuffered W:wait X:disable-status
    Z:no-allocate"""
)
ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "cpu_bind": "cpu-bind"}


def completions(name: str, table: dict[str, str]) -> list[str]:
    """Return the options that `name` may stand for. As in getopt, an option's name can be abbreviated."""
    return [name] if name in table else [option for option in table if option.startswith(name)]
