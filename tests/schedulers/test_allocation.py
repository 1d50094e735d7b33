"""Jobs that are started from inside an allocation: in it with --here, and apart from it without."""

import json
from pathlib import Path

import pytest
from harness import PROGRAMS

import hpckit

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
SALLOC = ("salloc", "--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=8", "--gpus-per-node=2", "--time=3")
ON_A_NODE = ("srun", "--nodes=1", "--ntasks=1", "--mpi=pmi2")


def inside(cluster, allocation, *words):
    result = cluster.shell(*allocation, cluster.python, "-m", "hpckit", "run", "--run-dir", "run", *words)
    job_id = next(line.split()[-1] for line in result.stderr.splitlines() if "Granted job allocation" in line)
    return result, job_id


def environments(ranks):
    return [json.loads(next(hpckit.load("run").logs(rank)))["env"] for rank in range(ranks)]


@pytest.mark.parametrize(
    ("shell", "options"),
    [
        ((), ()),
        (ON_A_NODE, ()),
        ((), ("--launcher", "mpiexec")),
        (ON_A_NODE, ("--launcher", "mpiexec", "--set", "mpiexec=mpiexec.mpich")),
    ],
    ids=["srun", "srun from a node", "mpiexec", "mpich from a node"],
)
def test_here_fills_the_allocation(cluster, shell, options):
    result, job_id = inside(cluster, (*SALLOC, *shell), "--here", *options, "--", "python", PROGRAMS / "show.py")
    assert result.returncode == 0, result.stderr + "".join(hpckit.load("run").logs())
    said = [[env[name] for name in ("SLURM_JOB_ID", "WORLD_SIZE", "NODE_RANK")] for env in environments(4)]
    assert said == [[job_id, "4", str(rank // 2)] for rank in range(4)]
    ranks = hpckit.load("run").ranks
    assert (ranks["host"].nunique()) == (2)
    assert (set(ranks["devices"].str.count(","))) == ({1})


def test_here_can_take_a_part_and_no_more_than_there_is(cluster):
    result, _ = inside(cluster, SALLOC, "--here", "--nodes", 3, "--", "true")
    assert (result.returncode) == (2)
    assert "this allocation has 2" in result.stderr
    assert not (Path("run").exists())
    result, _ = inside(cluster, SALLOC, "--here", "--nodes", 1, "--ranks-per-node", 1, "--set", "command=exit 3")
    assert (result.returncode) == (1)
    assert (hpckit.load("run").ranks["exit_code"].tolist()) == ([3])


def test_here_needs_an_allocation(cluster):
    result = cluster.hpckit("run", "--here", "--", "true")
    assert (result.returncode) == (2)
    assert "salloc" in result.stderr


def test_nothing_of_an_enclosing_job_leaks_into_a_new_one(cluster):
    allocation = ("salloc", "--nodes=1", "--ntasks=3", "--mem-per-cpu=500", "--gpus=3", "--time=3", "srun", "-n1")
    result, job_id = inside(
        cluster, allocation, "--nodes", 2, "--ranks-per-node", 1, "--", "python", PROGRAMS / "show.py"
    )
    assert result.returncode == 0, result.stderr
    for env in environments(2):
        assert env["SLURM_JOB_ID"] != job_id
        assert (env["SLURM_NTASKS"]) == ("2")
        assert (len(env["CUDA_VISIBLE_DEVICES"])) == (1)
        assert {"SLURM_MEM_PER_CPU", "SLURM_GPUS"}.isdisjoint(env)
