"""A site with limits on memory, CPUs and queued jobs, and with a submit plug-in, on each version of Slurm."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CLUSTER, CLUSTER_STATE, ROOT, SLURM_VERSIONS, Machine, eventually

import hpckit
from hpckit.model.site import read_site

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
SMALL = ("--ranks", 1, "--gpus-per-rank", 0)


@pytest.fixture(scope="module", params=SLURM_VERSIONS)
def site(request, job_bin, start_cluster):
    state = Path(f"{CLUSTER_STATE}-strict-{request.param}")
    start_cluster(request.param, state, ROOT / "tests" / "data" / "strict-site")
    with Machine("slurm", job_bin, sys.executable, state=state).with_server() as machine:
        yield machine
    subprocess.run([CLUSTER, "down"], env=machine.environment(), check=True)


def wait_until_empty(site):
    eventually(lambda: not site.shell("squeue", "--noheader").stdout)


@pytest.mark.parametrize(
    ("partition", "ranks", "memory_mb", "cpus"),
    [("debug", 4, 12000, 8), ("per-cpu", 1, 2400, 2), ("per-node", 4, 13000, 8), ("few-cpus", 4, 6000, 4)],
)
def test_the_default_request_keeps_to_the_limits(site, partition, ranks, memory_mb, cpus):
    granted = "command=echo $SLURM_MEM_PER_NODE $SLURM_JOB_CPUS_PER_NODE"
    outcome = site.run("--partition", partition, "--ranks", ranks, "--set", granted)
    assert outcome.report["state"] == "completed"
    assert list(outcome.run.logs(0)) == [f"{memory_mb} {cpus}\n"]


@pytest.mark.parametrize(("partition", "limit"), [("debug", "12000M"), ("per-node", "13000M")])
def test_memory_that_could_never_be_granted_is_refused(site, partition, limit):
    result = site.hpckit("submit", "--partition", partition, "--set", "memory=14000", "--", "true")
    assert result.returncode == 2
    assert f"at most {limit}" in result.stderr


def test_mpiexec_starts_when_slurm_adds_cpus_for_the_memory(site):
    options = ("--nodes", 2, "--ranks-per-node", 1, "--set", "memory=4000", "--launcher", "mpiexec")
    outcome = site.run(*options, "--set", "mpiexec=mpiexec.mpich", "--set", "command=echo ${SLURM_TRES_PER_TASK-unset}")
    assert outcome.report["state"] == "completed"
    assert "cpu=2" not in "".join(outcome.run.logs())


def test_a_detected_profile_has_the_limits(site):
    Path("mine.yaml").write_text(site.hpckit("site", "detect").stdout)
    queues = {queue.partition: queue for queue in read_site(Path("mine.yaml")).queues}
    limits = {name: (queue.max_memory_per_node, queue.max_memory_per_cpu) for name, queue in queues.items()}
    assert [limits[name] for name in ("debug", "per-cpu", "per-node")] == [(None, 1500), (None, 1200), (13000, None)]


def test_a_sweep_over_the_limit_on_queued_jobs_gets_advice_that_works(site):
    def sweep(values):
        return *SMALL, "--set", "max_parallel=2", "--sweep", f"params.n={values}", "--set", "command=echo {{ n }}"

    wait_until_empty(site)
    refused = site.hpckit("submit", *sweep("1,2,3,4"))
    assert refused.returncode == 2
    assert "limit on queued jobs" in refused.stderr
    assert "less time" not in refused.stderr
    assert not Path("runs").exists()
    of_user, of_qos = (site.shell("bash", "-c", each) for each in re.findall(r"`(sacctmgr .*?)`", refused.stderr))
    assert "3" in of_user.stdout.split()
    assert of_qos.returncode == 0, of_qos.stderr

    assert site.run(*sweep("1,2,3")).report["state"] == "completed"
    allocation = ("salloc", "--ntasks=2", site.python, "-m", "hpckit", "run", "--here", "--run-dir", "all")
    assert site.shell(*allocation, *sweep("1,2,3,4")).returncode == 0
    assert [next(point.logs(0)) for point in hpckit.load("all").points] == ["1\n", "2\n", "3\n", "4\n"]


def test_what_the_site_says_reaches_the_user(site):
    outcome = site.run(*SMALL, "--set", "name=noted", "--set", "command=echo $SLURM_JOB_ID")
    assert "project: 3 GPU hours are left" in outcome.stderr
    assert list(outcome.run.logs(0)) == [f"{outcome.run.job_id}\n"]
    refused = site.hpckit("submit", *SMALL, "--set", "name=unwelcome", "--", "true")
    assert refused.returncode == 2
    assert "No new jobs before the maintenance" in refused.stderr
