"""Rendered scripts, against recorded ones and shellcheck. HPCKIT_UPDATE_SNAPSHOTS=1 rewrites the records."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CENTRES, ROOT

import hpckit
from hpckit.api.submission import draft

JOB = {
    "name": "resnet",
    "command": "python train.py --batch-size {{ batch_per_rank }} --note {{ note }}",
    "global_batch": 384,
    "params": {"note": "first try"},
    "setup": ["source .venv/bin/activate"],
    "env": {"HF_HOME": "$SCRATCH/hf"},
    "account": "abc123",
    "workdir": "/project",
    "run_dir": "/project/runs/resnet",
    "nodes": 2,
}


PLAIN = "node: {gpus: 4, cpus: 32}\nfabric: infiniband\n"
CONTAINER = {"image": "$SCRATCH/torch 2.sif", "mounts": ["/data", "$SCRATCH:/scratch:ro"]}
CASES = {
    **{f"{site}-srun": (site, {}) for site in CENTRES},
    **{f"perlmutter-{launcher}": ("perlmutter", {"launcher": launcher}) for launcher in ("torchrun", "per-node")},
    **{
        f"local-{launcher}": (
            "local",
            {"launcher": launcher, "ranks_per_node": 2, "cpus_per_rank": 1, "gpus_per_rank": 0},
        )
        for launcher in ("srun", "torchrun", "per-node", "mpiexec")
    },
    "mpiexec": (PLAIN, {"launcher": "mpiexec"}),
    "mpiexec-pals": (PLAIN + "mpi_flavour: Cray PALS", {"launcher": "mpiexec"}),
    "singularity": ("lumi", {"container": CONTAINER}),
    "pyxis": ("aws-p5", {"container": {**CONTAINER, "image": "nvcr.io#nvidia/pytorch:25.06-py3"}}),
    "shifter": ("perlmutter", {"container": "nersc/pytorch:25.06.01"}),
}


@pytest.mark.filterwarnings("ignore:accounts for lumi")
@pytest.mark.parametrize("name", CASES)
def test_scripts_are_as_recorded_and_pass_shellcheck(name):
    site, keys = CASES[name]
    if "\n" in site:
        Path("mine.yaml").write_text(site)
        site = "mine.yaml"
    script = hpckit.render(site=site, **JOB, **keys)
    checked = subprocess.run(
        [Path(sys.executable).with_name("shellcheck"), "-"], input=script, capture_output=True, text=True
    )
    assert (checked.returncode) == (0)
    assert (checked.stdout) == ("")
    for here, anywhere in (
        (sys.executable, "/env/bin/python"),
        (str(ROOT), "/hpckit"),
        (str(Path.cwd()), "/home/me"),
        (hpckit.__version__, "VERSION"),
    ):
        script = script.replace(here, anywhere)
    script = script.replace("export CUDA_VISIBLE_DEVICES=''\n", "")  # on a machine with a GPU
    snapshot = ROOT / "tests" / "snapshots" / f"{name}.sbatch"
    if os.environ.get("HPCKIT_UPDATE_SNAPSHOTS"):
        snapshot.write_text(script)
    assert script == snapshot.read_text()


@pytest.mark.slow
def test_a_templates_directory_cannot_replace_the_rank_wrapper():
    Path("templates").mkdir()
    Path("templates/rank.sh").write_text("exit 0\n")
    run = hpckit.submit(site="local", command="exit 3", ranks=1).wait()
    assert run.ranks["exit_code"].tolist() == [3]


def test_a_plan_holds_the_values_that_the_script_quotes():
    keys = {"command": "echo {{ note }}", "params": {"note": "a 'b'"}, "env": {"OUT": "$HOME/{{ note }} c"}}
    plan = draft(None, [], "local", None, keys).plan
    assert plan.command == "echo {{ note }}"
    assert plan.fill(plan.env["OUT"]) == "$HOME/a 'b' c"
