"""A job gives its nodes back soon after its ranks have ended. The harness asserts that of every run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CLUSTER, ROOT, eventually, processes_of

pytestmark = pytest.mark.cluster
MPICH = ("--nodes", 2, "--gpus-per-rank", 0, "--launcher", "mpiexec", "--set", "mpiexec=mpiexec.mpich")


def test_a_rank_that_ends_while_its_libraries_are_looked_at(cluster, job_bin):
    Path("ldd").write_text(f"#!/bin/sh\ntouch {Path.cwd()}/looking; sleep 1\n")
    Path("ldd").chmod(0o755)
    path = f"{Path.cwd()}:{job_bin}:{os.environ['PATH']}"
    outcome = cluster.run(*MPICH, "--set", "command=until [ -e looking ]; do sleep 0.05; done", env={"PATH": path})
    assert outcome.report["state"] == "completed"
    eventually(lambda: not processes_of(outcome.run.path), 20)


def test_a_rank_that_leaves_a_daemon_behind(cluster):
    outcome = cluster.run(*MPICH, "--set", "command=(setsid sleep 100 &); sleep 0.2")
    assert outcome.report["state"] == "completed"
    eventually(lambda: not processes_of(outcome.run.path), 20)


def test_short_jobs_on_a_busy_machine(cluster):
    benchmark = (sys.executable, ROOT / "benchmarks/job_endings.py", "8", "srun", "per-node", "mpich", "openmpi")
    result = subprocess.run([CLUSTER, "user", *benchmark], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("8 of 8")) == (0, 4), result.stdout + result.stderr
