import dataclasses
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import tools
from check_crashes import check_crashes_written_to
from click.testing import CliRunner
from harness import CLUSTER, CLUSTER_STATE, SLURM_VERSION, SLURM_VERSIONS, Machine, checked
from janitor import MARK, Janitor
from recordings import open_recording, save_recording
from scenarios import FAULTS, FILES, HEALTHY
from torch_server import forking

from hpckit.cli import main


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="save each live scenario in tests/recordings/")


@pytest.fixture(scope="session")
def _janitor():
    janitor = Janitor()
    yield janitor
    janitor.finish()


@pytest.fixture(scope="session", autouse=True)
def _own_configuration(tmp_path_factory, _janitor):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` would hand it on ignored
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.delenv("HPCKIT_CACHE", raising=False)
        for name in ("HPCKIT_PATH", "NERSC_HOST", "LMOD_SYSTEM_NAME", "PYTHONPATH", "OMP_NUM_THREADS", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        for name in list(os.environ):
            if re.match(r"(SLURMD?|SBATCH|SRUN|SALLOC)_(?!CLUSTER_(DIR|VERSION)$)", name):
                patch.delenv(name)
        # Off the test cluster, an empty configuration keeps Slurm's commands from the machine's own controller.
        (home / "slurm.conf").touch()
        patch.setenv("SLURM_CONF", os.environ.get("TEST_CLUSTER_CONF", str(home / "slurm.conf")))
        for name in ("HPCKIT_GUARD_START_S", "HPCKIT_GUARD_INTERVAL_S"):  # the guard's own tests shorten them
            patch.setenv(name, "600")
        patch.setenv(MARK, _janitor.mark)
        yield


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def allow_check_crashes():
    """For a test that makes a check raise on purpose."""


@pytest.fixture(autouse=True)
def _no_check_crashes(request):
    tracebacks = io.StringIO()
    with check_crashes_written_to(tracebacks):
        yield
    if tracebacks.getvalue() and "allow_check_crashes" not in request.fixturenames:
        pytest.fail(tracebacks.getvalue(), pytrace=False)


@pytest.fixture
def cli():
    """The command, in this process."""
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="session")
def job_bin(tmp_path_factory):
    """The bin directory of a Python that has all our packages, torch among them, but not hpckit."""
    root = tmp_path_factory.mktemp("job-python")
    venv.create(root, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": root}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "hpckit" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    python = root / "bin" / "python"
    (root / "bin" / "torchrun").write_text(f'#!/bin/sh\nexec "{python}" -m torch.distributed.run "$@"\n')
    (root / "bin" / "torchrun").chmod(0o755)
    assert subprocess.run([python, "-c", "import hpckit"], cwd=root, capture_output=True).returncode == 1
    return root / "bin"


@pytest.fixture(scope="session")
def start_cluster(_janitor, tmp_path_factory):
    """Starts a test cluster, unless it is up. One that was started here is removed when the tests end."""

    def start(version, state, site=""):
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            tools.missing("the test cluster needs root on Debian")
        settings = (f"SLURM_CLUSTER_VERSION={version}", f"SLURM_CLUSTER_DIR={state}", f"SLURM_CLUSTER_SITE={site}")
        script = ("env", *settings, CLUSTER)
        if subprocess.run([*script, "run", "scontrol", "ping"], capture_output=True).returncode:
            _janitor.run_at_the_end(*script, "down")
        started = subprocess.run([*script, "up"], capture_output=True, text=True)
        if started.returncode:
            tools.missing(f"the test cluster did not start: {started.stderr[-1000:]}")
        if subprocess.run([*script, "user", "test", "-O", tmp_path_factory.getbasetemp()]).returncode:
            tools.missing("the test cluster needs ID-mapped mounts, and the temporary directory's file system has none")

    return start


@pytest.fixture(scope="session")
def _cluster_is_up(start_cluster):
    start_cluster(SLURM_VERSION, CLUSTER_STATE)


@pytest.fixture(autouse=True)
def _cluster_if_marked(request):
    """Also for a local test that needs only the cluster's packages."""
    if request.node.get_closest_marker("cluster"):
        request.getfixturevalue("_cluster_is_up")


@pytest.fixture(scope="session")
def local(job_bin):
    with Machine("local", job_bin, sys.executable).with_server() as machine:
        yield machine


@pytest.fixture(scope="module")
def oldest_torch(local):
    """A local machine whose jobs' scripts run in forks of a Python with torch 2.1."""
    with forking(dataclasses.replace(local, job_bin=tools.oldest_torch() / "bin")) as machine:
        yield machine


@pytest.fixture(scope="session")
def cluster(job_bin, _cluster_is_up):
    with Machine("slurm", job_bin, sys.executable).with_server() as machine:
        yield machine


@pytest.fixture(scope="session")
def other_slurm(job_bin, start_cluster):
    """A cluster with the version of Slurm that `cluster` does not have."""
    (version,) = set(SLURM_VERSIONS) - {SLURM_VERSION}
    state = Path(f"{CLUSTER_STATE}-{version}")
    start_cluster(version, state)
    with Machine("slurm", job_bin, sys.executable, state=state).with_server() as machine:
        yield machine


@pytest.fixture(params=SLURM_VERSIONS)
def each_slurm(request):
    return request.getfixturevalue("cluster" if request.param == SLURM_VERSION else "other_slurm")


@pytest.fixture(scope="session", params=["local", pytest.param("cluster", marks=pytest.mark.cluster)])
def machine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def scenario(request):
    """One of scenarios.py and its outcome, from a recording or live. `scenarios.cases` gives the parameters."""
    name, source = request.param
    expected = (FAULTS | HEALTHY)[name]
    if source == "recorded":
        return expected, checked(open_recording(name))
    for file, text in FILES.items():
        Path(file).write_text(text)
    outcome = expected.job.run(request.getfixturevalue("cluster" if expected.job.on_cluster else "local"))
    if request.config.getoption("record"):
        save_recording(outcome.run.path, name)
    return expected, outcome
