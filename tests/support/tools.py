"""Other people's programs that the tests run for real. Each is installed on first use, and kept for the next time."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

HOME = Path(os.environ.get("HPCKIT_TEST_TOOLS", "/var/tmp/hpckit-test-tools"))


def missing(reason):
    (pytest.fail if os.environ.get("HPCKIT_TEST_REQUIRE_CLUSTER") else pytest.skip)(reason)


def _installed(name, recipe, install):
    directory = HOME / name
    stamp = directory / ".recipe"
    if not stamp.exists() or stamp.read_text() != repr(recipe):
        shutil.rmtree(directory, ignore_errors=True)
        HOME.mkdir(parents=True, exist_ok=True)
        install(directory)
        stamp.write_text(repr(recipe))
    return directory


def _run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        missing(f"{' '.join(map(str, command))} failed: {(result.stderr or result.stdout)[-1000:]}")


def from_pypi(name, *packages):
    def install(directory):
        venv.create(directory, symlinks=True)
        _run(sys.executable, "-m", "pip", "--python", directory / "bin" / "python", "install", "--quiet", *packages)

    return _installed(name, (sys.base_prefix, packages), install)


def beside_the_venv(name, *packages):
    """A directory for `sys.path` with these packages alone: their own requirements would change the tests' versions."""

    def install(directory):
        _run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", directory, *packages)

    return _installed(name, (sys.version, packages), install)


def from_conda_forge(name, *packages):
    def install(directory):
        if not shutil.which("micromamba"):
            missing(f"{name} comes from conda-forge, and micromamba is not on PATH")
        with tempfile.TemporaryDirectory(dir=HOME) as cache:  # the user's own may be closed to other users
            _run("micromamba", "create", "-y", "-q", "-r", cache, "-p", directory, "-c", "conda-forge", *packages)

    return _installed(name, packages, install)


def python(version):
    """The path of that Python, if PATH or pyenv has one."""
    candidates = [shutil.which(f"python{version}"), *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")]
    working = (
        path for path in candidates if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0
    )
    return next(working, None) or pytest.skip(f"no Python {version} is installed")


def chromium():
    """The path of Debian's, or of whichever is there."""
    if not shutil.which("chromium"):
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            missing("chromium is not on PATH, and installing it needs root on Debian")
        apt = ("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600")  # the other lane may be installing Slurm
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run([*apt, "update"], capture_output=True)
        _run(*apt, "install", "-y", "--no-install-recommends", "chromium", "fonts-dejavu-core", env=quiet)
    return shutil.which("chromium")


def horovod():
    """With Python 3.9, torch 2.1, MPICH, mpi4py and scikit-learn."""
    return from_conda_forge("horovod", "horovod=0.28.1=cpu_mpi_mpich*", "pytorch=2.1.*=cpu*", "numpy<2", "scikit-learn")


def oldest_torch():
    """The lowest version that the probe supports."""
    return from_conda_forge("torch21", "python=3.11", "pytorch=2.1.*=cpu_generic*", "numpy<2")


def torchtitan(version):
    needs = {
        "0.3.0": "spmd_types==0.2.3 torchdata tyro typeguard docstring_parser",
        "0.4.0": "spmd_types==0.3.1 attn-gym==0.0.17 torch_remat==0.2.2 grain==0.2.18 array-record etils portpicker",
    }[version].split()
    shared = ("torch_checkpointing==0.1.1", "tensorboard", "protobuf", "absl-py")
    return beside_the_venv(f"torchtitan-{version}", f"torchtitan=={version}", *needs, *shared)


def directory_image(directory):
    """A container image that has bash and a few tools, and nothing else of this machine."""
    tools = ["bash", "sh", "sed", "uname", "mkdir", "date", "sleep", "cat", "env", "ls", "readlink", "true"]
    programs = [shutil.which(name) for name in tools]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    libraries = set(re.findall(r"(/\S+) \(0x", listing))
    libc = next(Path(library) for library in libraries if Path(library).name == "libc.so.6")
    libraries |= {
        str(path) for name in ("m", "dl", "rt", "pthread", "util") for path in libc.parent.glob(f"lib{name}.so.?")
    }
    for original, copy in [(path, f"bin/{Path(path).name}") for path in programs] + [(p, p[1:]) for p in libraries]:
        (directory / copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, directory / copy)
    for name in ("etc", "proc", "sys", "dev", "tmp", "var/tmp"):
        (directory / name).mkdir(parents=True)
    return directory
