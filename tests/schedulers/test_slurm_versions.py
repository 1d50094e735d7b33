"""What has differed between versions of Slurm, on each of them. The contract and the main job run on both too."""

import json
from pathlib import Path

import pytest
from harness import NO_FAILURE_GRACE, ONE_BY_TWO, PROGRAMS, SLURM_VERSIONS, TWO_BY_TWO, exhaustive

import hpckit

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
BOUND = (*TWO_BY_TWO, "--set", "gpu_bind=true", "--set", "gpu_type=a100", "--", "python", PROGRAMS / "show.py")


def visible_devices(run):
    return [json.loads(next(run.logs(rank)))["env"]["CUDA_VISIBLE_DEVICES"] for rank in range(4)]


@pytest.mark.parametrize(("each_slurm", "version"), [(each, each) for each in SLURM_VERSIONS], indirect=["each_slurm"])
def test_jobs_run_on_that_version_as_an_ordinary_user(each_slurm, version):
    script = "id -u; scontrol show config | grep ^SLURM_VERSION; grep ^CapEff /proc/self/status; test ! -w /etc"
    outcome = each_slurm.run(*ONE_BY_TWO, "--", "bash", "-c", script)
    user, slurm, capabilities = (line.split()[-1] for line in outcome.run.logs(1))
    assert outcome.report["state"] == "completed"
    assert (user != "0", int(capabilities, 16)) == (True, 0)
    assert slurm.startswith(version)


@pytest.mark.parametrize("request_as", ["gpus-per-node", exhaustive("gres")])
def test_gpus_of_a_type_are_bound(each_slurm, request_as):
    Path("mine.yaml").write_text(f"extends: slurm\ngpu_request: {request_as}")
    outcome = each_slurm.run("--site", "mine.yaml", *BOUND)
    assert outcome.report["state"] == "completed"
    assert visible_devices(outcome.run) == ["0", "1", "0", "1"]


@pytest.mark.parametrize(
    "gpus", ["--gpus-per-node=a100:2", exhaustive("--gres=gpu:a100:2"), exhaustive("--gres=gpu:2")]
)
def test_gpus_of_a_type_are_bound_in_an_allocation(each_slurm, gpus):
    allocation = ("salloc", "--nodes=2", "--ntasks-per-node=2", gpus)
    result = each_slurm.shell(*allocation, each_slurm.python, "-m", "hpckit", "run", "--here", "--run-dir=run", *BOUND)
    assert result.returncode == 0, result.stdout + result.stderr
    assert visible_devices(hpckit.load("run")) == ["0", "1", "0", "1"]


def test_the_rank_that_failed_is_named_on_the_other_version(other_slurm):
    command = "command=[[ $RANK == 2 ]] || exec sleep 600; sleep 1; exit 7"
    outcome = other_slurm.run(*TWO_BY_TWO, "--set", command, env=NO_FAILURE_GRACE)
    assert [(alarm["id"], alarm["ranks"]) for alarm in outcome.alarms] == [("rank-failed", [2])]
