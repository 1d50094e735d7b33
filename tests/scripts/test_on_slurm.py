"""Our reading of `#SBATCH` lines against sbatch's, and imported jobs against their originals."""

import json
import re
from pathlib import Path

import pytest
import tools

from hpckit.scripts.script import Script

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

HEADERS = [
    *(f"#SBATCH {line}" for line in r"""
        -J a#b
        -J "a # b" --comment='x\'y' # it's
        -J a\ b --comment=$HOME
        -J a"b c"d
        -J=a
        -J it's
        -J a b
        -J ""
        -J :a
        --job-name = a
        --job a --tasks=2 -N2 -c 2
        --node=2
        --ntasks_per_node=2
        -Oq normal -k -N 1-2
        -N=2
        -nodes=2
        -gres=gpu:1
        --hold=1
        --exclusive user
        --mem=1.5G
        --mem=2GB
        --mem=1G --mem-per-cpu=1G
        --time=1h
        --time=1:00:00:00
        --time 0:10 -c two
        -- -J a
        --workdir=/tmp""".strip().split("\n")),
    "#SBATCH--job-name=a",
    "#SBATCH: -J a",
    "#SBATCH\t-J\n#SBATCH a",
    "#SBATCH -J\n#SBATCH -N 2",
    "#SBATCH -J a\n\n  # note\n#SBATCH -J b",
    "#SBATCH -J a\n  #SBATCH -J b\n# SBATCH -J c\n##SBATCH -J d\n#sbatch -J e",
    "#SBATCH -J a\n:\n#SBATCH -J b",
    "#SBATCH -J a\xa0b",
    "#SBATCH \u2013J a",
]  # fmt: skip
COMPARED = ("job-name", "comment", "nodes", "ntasks-per-node", "cpus-per-task", "qos")


def test_directives_are_read_as_sbatch_reads_them(cluster):
    for index, header in enumerate(HEADERS):
        Path(f"{index:02}.sh").write_text(f"#!/bin/bash\n{header}\ntrue\n")
    answers = cluster.shell("bash", "-c", "for f in *.sh; do sbatch -v --test-only $f 2>&1; echo ====; done").stdout
    for index, (header, answer) in enumerate(zip(HEADERS, answers.split("====\n")[:-1], strict=True)):
        read = Script("job.sh", Path(f"{index:02}.sh").read_bytes()).header
        refused = "end of defined options" not in answer or "mutually exclusive" in answer
        assert bool(read.errors) == refused, (header, answer)
        if not refused:
            theirs = dict(re.findall(r"(?m)^sbatch: ([\w-]+) +: (.*)", answer))
            ours = {name: each.value for name, each in read.options.items()}
            assert [ours.get(name) for name in COMPARED] == [theirs.get(name) for name in COMPARED], header


def test_a_live_clusters_limits_are_facts(cluster):
    Path("job.sh").write_text("#!/bin/bash\n#SBATCH -p short -N 3 --gres=gpu:5\nsrun ./a\n")
    findings = json.loads(cluster.hpckit("lint", "--json", "--site", "slurm", "job.sh").stdout)["findings"]
    assert {(each["id"], each["status"]) for each in findings} == {("site-node-shape", "fail"), ("site-limit", "fail")}


# Each process writes a file of its own. Its rank comes from the innermost launcher.
PROGRAM = """
import json, os, socket, sys
def first(*names):
    return next(int(os.environ[name]) for name in names if name in os.environ)
rank = first("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
size = first("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
local = first("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
with open(f"{os.environ['RESULTS']}/{socket.gethostname()}-{os.getpid()}", "w") as file:
    json.dump([rank, size, local, sys.argv[1:], os.environ["NOTE"]], file)
"""
ARGUMENTS = """--name "a b" --lr 1e-4 --nodes $SLURM_NNODES 'c: #d'"""
STATIC = "--nnodes $SLURM_NNODES --nproc_per_node 2 --master_addr $MASTER_ADDR --master_port $MASTER_PORT"
C10D = "--rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT"
ACCELERATE = (
    "--multi_gpu --num_machines 2 --num_processes 4 --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT"
)
LAUNCHES = {
    "srun": (2, f"srun python a.py {ARGUMENTS}"),
    "openmpi": (2, f"mpirun.openmpi --allow-run-as-root --bind-to none -np $SLURM_NTASKS python a.py {ARGUMENTS}"),
    "mpich": (2, f"mpiexec.mpich -n 4 python a.py {ARGUMENTS}"),
    "torchrun": (
        1,
        f"srun torchrun --nnodes 2 --nproc_per_node 2 {C10D} a.py {ARGUMENTS}",
    ),
    "launch": (
        1,
        f'L="python -m torch.distributed.launch {STATIC}"\nsrun bash -c "$L --node_rank \\$SLURM_NODEID a.py \'a b\'"',
    ),
    "accelerate": (
        1,
        f"srun bash -c 'python -m accelerate.commands.launch {ACCELERATE} --machine_rank $SLURM_NODEID a.py b'",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.torch] * (tasks == 1)) for name, (tasks, _) in LAUNCHES.items()]
)
def test_an_import_starts_the_same_ranks(cluster, cli, name):
    tasks, launch = LAUNCHES[name]
    same_ranks(cluster, cli, 2, tasks, launch)


def test_an_import_of_horovodrun_starts_the_same_ranks(cluster, cli):
    """On one node, since horovodrun needs ssh between several."""
    setup = f"export PATH={tools.horovod()}/bin:$PATH HYDRA_LAUNCHER=fork"
    same_ranks(cluster, cli, 1, 2, f"{setup}\nhorovodrun -np 2 python a.py {ARGUMENTS}")


def same_ranks(cluster, cli, nodes, tasks, launch):
    Path("a.py").write_text(PROGRAM)
    Path("old.sh").write_text(
        f"#!/bin/bash\n#SBATCH -N {nodes} --ntasks-per-node={tasks} --gres=gpu:2 --mem=2G -t 2\nexport NOTE='x: y'\n"
        "export MASTER_ADDR=$(scontrol show hostnames | head -n1) MASTER_PORT=$((10000 + SLURM_JOB_ID % 9000))\n"
        f"{launch}\n"
    )
    for directory in ("old", "new"):
        Path(directory).mkdir()
    assert cli("lint", "--strict", "old.sh").exit_code == 0
    Path("job.yaml").write_text(cli("import", "old.sh").stdout)
    # `sbatch --wait` looks too seldom.
    wait = "id=$(sbatch --parsable old.sh) && while squeue -h -j $id | grep -q .; do sleep 0.3; done"
    with cluster.start("bash", "-c", wait, env={"RESULTS": "old"}):
        outcome = cluster.run("job.yaml", "--set", "probe=false", env={"RESULTS": "new"})
    old, new = (
        sorted(json.loads(path.read_text()) for path in Path(directory).iterdir()) for directory in ("old", "new")
    )
    log = next(Path().glob("slurm-*.out")).read_text()
    assert [each[:3] for each in old] == [[rank, 2 * nodes, rank % 2] for rank in range(2 * nodes)], log
    assert new == old, "".join(outcome.run.logs())
