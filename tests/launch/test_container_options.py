"""What a container's runtime is given. The rules for Pyxis are those of args.c and pyxis_slurmstepd.c in its 0.24."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import hpckit

PYXIS_OPTIONS = {"--container-image", "--container-mounts", "--container-workdir"}
STAND_INS = {
    "srun": 'printf "%s\\0" "$@" >"$HPCKIT_RUN_DIR/arguments"; env -0 >"$HPCKIT_RUN_DIR/environment"',
    "scontrol": "echo node1; echo node2",
    "squeue": "",
}


def started(site="aws-p5", **keys):
    """Run the script with stand-ins for Slurm, and return the options and the environment that srun got."""
    Path("bin").mkdir()
    for name, text in STAND_INS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    Path("script").write_text(hpckit.render(site=site, command="true", run_dir="run", account="a", nodes=2, **keys))
    variables = {"PATH": f"{Path.cwd()}/bin:/usr/bin:/bin", "SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "node[1-2]"}
    subprocess.run(["bash", "script"], env=variables | {"IMAGES": "/images", "HOME": "/home/me"}, check=True)
    words, settings = (Path("run", name).read_text().split("\0")[:-1] for name in ("arguments", "environment"))
    options = [word.partition("=")[::2] for word in words if word.startswith("--")]
    assert len(dict(options)) == len(options), "Pyxis refuses an option that is given twice"
    return dict(options), dict(each.split("=", 1) for each in settings)


def mounted(**keys):
    script = hpckit.render(**{"site": "aws-p5", "command": "true", "container": "a", **keys})
    return {Path(each.split(":")[0]) for each in script.split("--container-mounts=")[1].split()[0].split(",")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "given"),
    [
        ("pytorch.sqsh", "HERE/pytorch.sqsh"),
        ("there", "HERE/there"),
        ("{{ image }}", "HERE/there"),
        ("$IMAGES/a.sqsh", "/images/a.sqsh"),
        ("nvcr.io#nvidia/pytorch:25.06-py3", "nvcr.io#nvidia/pytorch:25.06-py3"),
    ],
)
def test_pyxis_takes_for_a_file_only_what_starts_with_a_dot_or_a_slash(image, given):
    Path("there").touch()
    container = {"image": image, "mounts": ["data", "~/a:/a:ro+rprivate", "tmpfs:/tmp"]}
    options, _ = started(container=container, params={"image": "there"})
    here = str(Path.cwd())
    assert {name for name in options if "container" in name} == PYXIS_OPTIONS
    assert options["--container-image"] == given.replace("HERE", here)
    assert (
        options["--container-mounts"] == f"{here}:{here},{here}/data:{here}/data,/home/me/a:/a:ro+rprivate,tmpfs:/tmp"
    )


@pytest.mark.slow
def test_the_network_settings_are_carried_as_setup_leaves_them():
    setup = ["export FI_PROVIDER=tcp NCCL_ALGO=Ring FI_PROVIDER_PATH=/host", "unset FI_EFA_FORK_SAFE"]
    container = {"image": "a", "options": ["--container-workdir=/work"]}
    options, environment = started(container=container, setup=setup, env={"NCCL_SOCKET_IFNAME": "mine"})
    carried = {name[11:]: value for name, value in environment.items() if name.startswith("HPCKIT_ENV_")}
    assert carried.items() >= {"FI_PROVIDER": "tcp", "NCCL_ALGO": "Ring", "NCCL_SOCKET_IFNAME": "mine"}.items()
    assert carried["FI_EFA_USE_HUGE_PAGE"] == "0"
    assert not carried.keys() & {"FI_PROVIDER_PATH", "FI_EFA_FORK_SAFE"}
    assert options["--container-workdir"] == "/work"


@pytest.mark.slow
@pytest.mark.parametrize(("image", "key"), [('/a "b" \\ $.sqsh', "image"), ("/mine.toml", "base_environment")])
def test_alps_gets_an_environment_file_with_the_network_hook_and_no_uenv(image, key):
    options, _ = started("alps-clariden", container=image)
    assert not PYXIS_OPTIONS & options.keys()
    assert "--uenv=" not in Path("script").read_text()
    lines = Path(options["--environment"]).read_text().splitlines()
    assert lines[0] == f"{key} = {json.dumps(image.replace('$', '$$'))}"
    assert f'  "{Path.cwd()}:{Path.cwd()}",' in lines
    assert 'com.hooks.aws_ofi_nccl.enabled = "true"' in lines[lines.index("[annotations]") :]


def test_a_snapshots_tree_is_mounted_and_what_its_links_lead_to():
    for name in ("project/sub", "sets/a", "scratch"):
        Path(name).mkdir(parents=True)
    subprocess.run(["git", "init", "-q", "project"], check=True)
    for link, target in {"data": "../sets/a", "python": "/usr/bin/env", "loop": "loop", "gone": "/no/such"}.items():
        os.symlink(target, f"project/{link}")
    Path("project/job.yaml").write_text("snapshot: true\nworkdir: sub")
    found = mounted(job="project/job.yaml", run_dir="scratch/run")
    assert found == {Path.cwd() / name for name in ("project", "sets/a", "scratch/run")}


def test_a_run_directory_behind_a_link_is_mounted(monkeypatch, tmp_path):
    for name in ("project", "scratch"):
        Path(name).mkdir()
    os.symlink(tmp_path / "scratch", "project/runs")
    monkeypatch.chdir("project")
    assert mounted(run_dir="runs/new") == {tmp_path / "project", tmp_path / "scratch/new"}


def test_a_path_that_pyxis_would_hand_to_a_shell_is_refused():
    with pytest.raises(hpckit.HpckitError, match="cannot mount"):
        mounted(run_dir="/runs/$(date)")
