"""The tests leave nothing running, however they end. Here pytest runs this same file, and is then killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from harness import CLUSTER_STATE, eventually, exhaustive, processes_of

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


def jobs_that_never_end(local, cluster):
    """The inner pytest's only test."""
    directory = Path(os.environ["DIRECTORY"])
    for machine in (local, cluster):
        machine.submit("--ranks", 1, "--run-dir", directory / machine.site, "--", "sleep", 600)
    time.sleep(600)


@pytest.mark.parametrize("ending", [signal.SIGKILL, exhaustive(signal.SIGINT)])
def test_jobs_and_clusters_end_with_the_tests(tmp_path, ending):
    state, runs = Path(f"{CLUSTER_STATE}-clean-up"), (tmp_path / "local", tmp_path / "slurm")
    options = ("-p", "no:cacheprovider", "--basetemp", tmp_path / "inner", "-o", "python_functions=jobs_that_*")
    env = {**os.environ, "SLURM_CLUSTER_DIR": str(state), "DIRECTORY": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-m", "pytest", *options, __file__], env=env) as tests:
        try:
            eventually(lambda: all(processes_of(run) for run in runs))
            daemons = [psutil.Process(int(file.read_text())) for file in state.glob("*.pid")]
        finally:
            tests.send_signal(ending)
    eventually(lambda: not state.exists())
    assert len(daemons) == 6
    eventually(lambda: not any(each.is_running() for each in daemons))
    assert [processes_of(run) for run in runs] == [[], []]
    assert not list(Path("/run/netns").glob("*-clean-up-*"))
