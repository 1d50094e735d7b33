"""`hpckit record` under Kubeflow, PALS and Flux. None of them is here: the tests set the variables that they set."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PROGRAMS, exhaustive

import hpckit
from hpckit.launch.foreign_launchers import identify_rank
from hpckit.schedulers import EnclosingJob

DDP = PROGRAMS / "ddp.py"
RENDEZVOUS = {"MASTER_ADDR": "node1", "MASTER_PORT": 23456}
SRUN = EnclosingJob({}, "1", "srun", True, dict)


def train_job(node, per_pod=2):
    rendezvous = {f"PET_{name}": value for name, value in RENDEZVOUS.items()}
    return {"PET_NNODES": 2, "PET_NPROC_PER_NODE": per_pod, "PET_NODE_RANK": node, **rendezvous}


def pytorch_job(node, per_pod=2):
    size = 2 * (1 if per_pod == "auto" else per_pod)
    return train_job(node, per_pod) | RENDEZVOUS | {"RANK": node, "WORLD_SIZE": size, "PYTHONUNBUFFERED": 1}


def pals(rank):
    numbers = {"PALS_RANKID": rank, "PALS_LOCAL_RANKID": rank % 2, "PALS_LOCAL_SIZE": 2, "PALS_NODEID": rank // 2}
    return numbers | {"PALS_APID": "5d1b0c3e-7a52", "PMI_RANK": rank}


def flux(rank):
    numbers = {"FLUX_TASK_RANK": rank, "FLUX_TASK_LOCAL_ID": rank % 2, "FLUX_JOB_SIZE": 4, "FLUX_JOB_NNODES": 2}
    return numbers | {"FLUX_JOB_ID": "\u0192AbC", "PMI_RANK": rank, "PMI_SIZE": 4}


@pytest.mark.parametrize(
    ("variables", "job", "mode", "added"),
    [
        (pytorch_job(1), None, "env per-node", {"NODE_RANK": 1, "HPCKIT_WORLD_SIZE": 4}),
        (pytorch_job(1, "auto"), None, "env", {"RANK": 1, "WORLD_SIZE": 2, "NODE_RANK": 1}),
        (pytorch_job(1) | {"RANK": 3, "LOCAL_RANK": 1}, None, "env", {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1}),
        (
            pytorch_job(0) | {"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4},
            None,
            "env",
            {"RANK": 3, "WORLD_SIZE": 4},
        ),
        ({"PET_NNODES": "1:4"}, None, "env per-node", {}),
        (train_job(1, "auto"), None, "env per-node", {"NODE_RANK": 1, "HPCKIT_WORLD_SIZE": 2}),
        (pals(3), SRUN, "env", {"RANK": 3, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2, "NODE_RANK": 1}),
        ({"PALS_RANKID": 3, "PMI_SIZE": 2, "WORLD_SIZE": 4}, None, "env", {"RANK": 3, "WORLD_SIZE": 4}),
        (pals(1) | {"PALS_APID": "77.0"}, SRUN, "srun", {}),
        (flux(3), SRUN, "env", {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1}),
        (flux(0) | {"PMI_RANK": 2, "MPI_LOCALRANKID": 2}, None, "env", {"RANK": 2, "WORLD_SIZE": 4, "LOCAL_RANK": 2}),
        ({"PMI_RANK": 1, "PMI_SIZE": 2}, SRUN, "srun", {}),
    ],
)
def test_the_innermost_launcher_is_trusted(variables, job, mode, added):
    environment, expected = ({name: str(value) for name, value in each.items()} for each in (variables, added))
    assert identify_rank(environment, job, ["python", "a.py"]) == (mode.split(), expected)


def test_a_value_that_is_no_number_is_named():
    with pytest.raises(hpckit.HpckitError, match="FLUX_JOB_SIZE"):
        identify_rank({"FLUX_TASK_RANK": "0", "FLUX_JOB_SIZE": "x"}, None, ["true"])


def recorded(cluster, environments, *command):
    """Start one process for each environment, the first half on node1 and the rest on node2, and check the run."""

    def start(index):
        settings = (f"{name}={value}" for name, value in environments[index].items())
        record = (sys.executable, "-m", "hpckit", "record", "--run-dir", "run", "--", *command)
        host = cluster.on(f"node{1 + 2 * index // len(environments)}")
        result = host.shell("env", *settings, "OMP_NUM_THREADS=1", *record)
        assert result.returncode == 0, result.stderr

    with ThreadPoolExecutor(len(environments)) as pool:
        list(pool.map(start, range(len(environments))))
    return cluster.wait("run")


def numbers(outcome):
    table = outcome.run.ranks
    assert table["host"].tolist() == ["node1"] * (len(table) // 2) + ["node2"] * (len(table) // 2)
    return table[["rank", "local_rank", "world_size"]].to_numpy().tolist()


TWO_BY_TWO = [[rank, rank % 2, 4] for rank in range(4)]


@pytest.mark.slow
@pytest.mark.cluster
class TestAcrossHosts:
    @pytest.mark.parametrize("launcher", [pals, flux])
    def test_a_process_for_each_rank(self, cluster, launcher):
        environments = [launcher(rank) | ({"WORLD_SIZE": 4} if launcher is pals else {}) for rank in range(4)]
        outcome = recorded(cluster, environments, "printenv", "RANK", "LOCAL_RANK", "WORLD_SIZE")
        assert numbers(outcome) == TWO_BY_TWO
        assert list(outcome.run.logs(2)) == ["2\n", "0\n", "4\n"]

    @pytest.mark.torch
    @pytest.mark.parametrize("pod", [pytorch_job, exhaustive(train_job)])
    def test_a_torchrun_in_each_pod(self, cluster, pod):
        outcome = recorded(cluster, [pod(0), pod(1)], "torchrun", DDP)
        assert numbers(outcome) == TWO_BY_TWO
        assert outcome.run.ranks["node_rank"].tolist() == [0, 0, 1, 1]
        assert (outcome.report["verdict"], outcome.statuses["world-size"]) == ("pass", "pass")

    @pytest.mark.torch
    @pytest.mark.exhaustive
    def test_a_pod_that_is_one_rank(self, cluster):
        outcome = recorded(cluster, [pytorch_job(node, "auto") for node in range(2)], "python", DDP)
        assert outcome.run.ranks["rank"].tolist() == [0, 1]
        assert (outcome.report["verdict"], outcome.statuses["world-size"]) == ("pass", "pass")

    @pytest.mark.torch
    @pytest.mark.exhaustive
    @pytest.mark.parametrize("variables", [lambda node: train_job(node, "auto"), pals], ids=["TrainJob", "PALS"])
    def test_processes_that_get_no_world_size_and_train_alone(self, cluster, variables):
        outcome = recorded(cluster, [variables(0), variables(1)], "python", PROGRAMS / "faulty.py", "alone")
        assert (outcome.first["id"], outcome.first["status"], outcome.first["ranks"]) == ("world-size", "fail", [0, 1])

    @pytest.mark.torch
    @pytest.mark.exhaustive
    @pytest.mark.parametrize("launcher", [pals, flux])
    def test_training(self, cluster, launcher):
        # PALS gives no size, so the program has to know it.
        command = ("env", "WORLD_SIZE=4", "python", DDP) if launcher is pals else ("python", DDP)
        outcome = recorded(cluster, [launcher(rank) | RENDEZVOUS for rank in range(4)], *command)
        assert outcome.run.ranks["rank"].tolist() == [0, 1, 2, 3]
        assert (outcome.report["verdict"], outcome.statuses["world-size"]) == ("pass", "pass")
