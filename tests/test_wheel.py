"""Installed outside the checkout, hpckit finds its templates, profiles and jobs."""

import dataclasses
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from harness import ROOT, case, exhaustive


@pytest.mark.torch
@pytest.mark.parametrize("machine", [exhaustive("local"), case("cluster")], indirect=True)
def test_the_wheel_runs_the_first_job_by_name(machine, job_bin, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist", ROOT], check=True)
    venv.create("installed", symlinks=True)
    python = tmp_path / "installed" / "bin" / "python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", *Path("dist").iterdir()], check=True)
    packages, dependencies = (
        Path(sysconfig.get_path("purelib", vars={"base": bin.parent})) for bin in (python.parent, job_bin)
    )
    (packages / "dependencies.pth").write_text(str(dependencies))
    installed = dataclasses.replace(machine, python=python, server=None)

    outcome = installed.run(
        "digits", *(("--nodes", 2) if machine.site == "slurm" else ()), "--set", "env.OMP_NUM_THREADS=1"
    )
    assert (outcome.report["verdict"], outcome.statuses["expectation"]) == ("pass", "pass")
    assert str(ROOT) not in (outcome.run.path / "job.sbatch").read_text()
    assert outcome.run.metrics.query("split == 'val'")["epoch"].max() == 8
    assert (
        "--constraint=gpu"
        in installed.shell(python.with_name("hpckit"), "render", "digits", "--site", "perlmutter").stdout
    )
