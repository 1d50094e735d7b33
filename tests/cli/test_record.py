"""`hpckit record`, for jobs that hpckit does not launch."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import PROGRAMS, eventually, exhaustive, ranks_started

import hpckit

pytestmark = pytest.mark.slow
RECORD = (sys.executable, "-m", "hpckit", "record", "--run-dir")
DDP = ("python", PROGRAMS / "ddp.py")
ALL_PASS = dict.fromkeys(("world-size", "replicas", "sharding", "loss-curve", "throughput"), "pass")


def on_hosts(cluster, commands):
    """Start a command on each of node1, node2, ... at once, as pssh would, and give their exit codes."""
    started = [cluster.on(f"node{index}").start(*words) for index, words in enumerate(commands, 1)]
    for process in started:
        process.communicate(timeout=200)
    return [process.returncode for process in started]


def pod(rank, size, run_dir, *command):
    return (
        "env",
        f"RANK={rank}",
        f"WORLD_SIZE={size}",
        "MASTER_ADDR=node1",
        "MASTER_PORT=19001",
        *RECORD,
        run_dir,
        "--",
        *command,
    )


def assert_healthy(outcome, ranks, hosts):
    assert outcome.report["state"] == "completed"
    assert outcome.alarms == []
    assert ALL_PASS.items() <= outcome.statuses.items()
    table = outcome.run.ranks
    assert table["rank"].tolist() == list(range(ranks))
    assert table["exit_code"].tolist() == [0] * ranks
    assert set(table["world_size"]) == {ranks}
    assert table["host"].nunique() == hosts
    assert outcome.run.curve["samples"].iloc[-1] == 4 * 640


@pytest.mark.torch
@pytest.mark.cluster
class TestAcrossHosts:
    @pytest.mark.exhaustive
    def test_pods_that_share_no_disk(self, cluster):
        assert on_hosts(cluster, [pod(rank, 2, f"disk{rank}", *DDP) for rank in range(2)]) == [0, 0]
        half = cluster.wait("disk1")
        assert half.alarms == []
        assert half.statuses["world-size"] == "unknown"
        for rank in range(2):
            shutil.copytree(f"disk{rank}", "together", dirs_exist_ok=True)
        assert_healthy(cluster.wait("together"), 2, 2)

    def test_a_pod_that_fails(self, cluster):
        assert on_hosts(cluster, [pod(rank, 2, "run", *DDP, "--failing-rank", 1) for rank in range(2)]) == [1, 1]
        outcome = cluster.wait("run")
        assert outcome.report["state"] == "failed"
        assert outcome.first["id"] == "python-exception"
        assert outcome.first["ranks"] == [1]

    @pytest.mark.parametrize("inside", [True, exhaustive(False)], ids=["inside", "around"])
    def test_a_bare_torchrun_on_each_host(self, cluster, inside):
        def command(node):
            torchrun = (
                "torchrun",
                "--nnodes=2",
                "--nproc-per-node=2",
                f"--node-rank={node}",
                "--master-addr=node1",
                "--no-python",
            )
            return (*torchrun, *RECORD, "run", "--", *DDP) if inside else (*RECORD, "run", "--", *torchrun, *DDP)

        assert on_hosts(cluster, [command(0), command(1)]) == [0, 0]
        outcome = cluster.wait("run")
        assert_healthy(outcome, 4, 2)
        assert outcome.run.ranks["node_rank"].tolist() == [0, 0, 1, 1]

    @pytest.mark.exhaustive
    @pytest.mark.parametrize(
        "launcher",
        ["", "torchrun --nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=node1 --no-python"],
        ids=["srun", "torchrun"],
    )
    def test_an_existing_sbatch_script(self, cluster, launcher):
        line = f"srun {' '.join(RECORD)} run -- {launcher} python {DDP[1]}"
        Path("job.sh").write_text(
            f"#!/bin/bash\n#SBATCH --nodelist=node[1-2] -N2 -o out\nexport OMP_NUM_THREADS=1\n{line}\n"
        )
        assert cluster.shell("sbatch", "--wait", "job.sh").returncode == 0, Path("out").read_text()
        assert_healthy(cluster.wait("run"), 4 if launcher else 2, 2)
        assert '"losses"' in Path("out").read_text()

    @pytest.mark.parametrize(
        "mpiexec", ["mpiexec.openmpi --allow-run-as-root", exhaustive("mpiexec.mpich")], ids=["openmpi", "mpich"]
    )
    def test_mpi_launchers_whose_slurm_variables_are_wrong(self, cluster, mpiexec):
        line = f"{mpiexec} -n 4 {' '.join(RECORD)} run -- true"
        assert (
            cluster.shell("sbatch", "--wait", "-N2", "--ntasks-per-node=2", "-o", "out", "--wrap", line).returncode == 0
        )
        ranks = cluster.wait("run").run.ranks
        assert ranks[["rank", "local_rank", "world_size"]].to_numpy().tolist() == [
            [rank, rank % 2, 4] for rank in range(4)
        ]

    @pytest.mark.exhaustive
    def test_ranks_that_each_train_alone(self, cluster):
        assert on_hosts(
            cluster, [pod(rank, 2, "run", "python", PROGRAMS / "faulty.py", "alone") for rank in range(2)]
        ) == [0, 0]
        assert cluster.wait("run").first["id"] == "world-size"
        assert cluster.wait("run").exit_code == 1


def test_many_ranks_make_one_directory_and_a_second_launch_is_a_new_attempt(local):
    for _ in range(2):
        started = [local.start(*pod(rank, 12, "run", "bash", "-c", "echo out; echo err >&2")) for rank in range(12)]
        assert {process.communicate(timeout=100) for process in started} == {("out\n", "err\n")}
    run = hpckit.load("run")
    assert run.state == "completed"
    assert run.check().verdict == "unknown"
    assert sorted(run.logs(11)) == ["err\n", "out\n"]
    assert run.ranks[["attempt", "rank"]].to_numpy().tolist() == [
        [attempt, rank] for attempt in range(2) for rank in range(12)
    ]


def test_with_no_launcher_the_command_is_untouched(local):
    result = local.shell(*RECORD, "run", "--", "python", PROGRAMS / "show.py", "$(x)", "", "--run-dir")
    printed = json.loads(result.stdout)
    assert printed["args"] == ["$(x)", "", "--run-dir"]
    assert "RANK" not in printed["env"]
    assert hpckit.load("run").ranks[["rank", "world_size"]].to_numpy().tolist() == [[0, 1]]
    assert local.shell(*RECORD, "run", "--", "bash", "-c", "exit 9").returncode == 9
    assert hpckit.load("run").check().findings[0].id == "rank-failed"


def test_a_term_reaches_the_program(local):
    with local.start(
        *pod(0, 1, "run", "bash", "-c", "trap 'echo saved; kill $!; exit' TERM; sleep 3600 & echo up; wait")
    ) as process:
        eventually(lambda: ranks_started("run"))
        assert local.status("run")["state"] == "running"
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=60)[0] == "up\nsaved\n"
    assert hpckit.load("run").state == "cancelled"


def test_a_restart_after_a_kill_is_a_new_attempt(local):
    with local.start(*pod(0, 1, "run", "bash", "-c", "echo up; sleep 3600"), start_new_session=True) as process:
        eventually(lambda: ranks_started("run"))
        os.killpg(process.pid, signal.SIGKILL)
    assert eventually(lambda: (state := hpckit.load("run").state) != "running" and state) == "failed"
    local.shell(*pod(0, 1, "run", "true"))
    assert hpckit.load("run").state == "completed"
    assert hpckit.load("run").ranks["attempt"].tolist() == [0, 1]


def test_a_directory_that_cannot_be_used(local):
    Path("mine").mkdir()
    Path("mine/results").touch()
    refused = local.shell(*RECORD, "mine", "--", "echo", "hi")
    assert refused.returncode == 2
    assert refused.stdout == ""
    assert "not empty" in refused.stderr
    unwritable = local.shell(*RECORD, "/dev/null/run", "--", "echo", "hi")
    assert unwritable.returncode == 0
    assert unwritable.stdout == "hi\n"
    assert "without being recorded" in unwritable.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("options", [(), ("--array=3",)], ids=["plain", "array"])
def test_slurm_reports_ranks_that_were_killed_on_another_host(cluster, options):
    record = f"srun {cluster.python} -m hpckit record --run-dir run -- bash -c 'echo up; sleep 100'"
    job_id = cluster.shell("sbatch", "--parsable", *options, "--wrap", record).stdout.strip()
    eventually(lambda: ranks_started("run"))
    assert cluster.status("run")["state"] == "running"
    cluster.shell("scancel", "--signal=KILL", "--full", job_id)
    eventually(lambda: job_id not in cluster.shell("squeue", "-h", "-o", "%F").stdout.split())
    for file in Path("run").glob("attempts/0/*/*.jsonl"):  # the wrapper may have been quicker
        file.write_text(file.read_text().splitlines(keepends=True)[0])
    assert cluster.status("run")["state"] in ("failed", "cancelled")
