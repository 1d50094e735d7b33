"""A run is repeated from its record, on any site."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import CENTRES
from made_up import MadeUpRun

import hpckit

pytestmark = pytest.mark.slow
TRAIN = "python train.py --batch {{ batch_per_rank }} --accum {{ grad_accum }}"
WITHOUT_ACCUMULATION = "python train.py --batch {{ batch_per_rank }}"


def first_run(command=TRAIN, site="perlmutter", **keys):
    keys = {"ranks": None, "nodes": 2, "global_batch": 256, **keys}
    account = {"sbatch": {"account": "m1_g", **keys.pop("sbatch", {})}} if site == "perlmutter" else {}
    return MadeUpRun("first", site=site, command=command, **keys, **account).path


def small_site(gpus=2, nodes=1, more=""):
    node = f"node: {{gpus: {gpus}, cpus: 16, memory: 64G}}"
    Path("small.yaml").write_text(f"name: small\n{node}\nqueues: [{{partition: p, max_nodes: {nodes}{more}}}]\n")
    return "small.yaml"


def changes(result):
    assert result.exit_code == 0, result.stderr
    return [line.removeprefix("warning: changed ") for line in result.stderr.splitlines() if "changed" in line]


def test_on_its_own_site_nothing_changes(cli):
    run = first_run(sbatch={"qos": "debug"})
    result = cli("render", run, "--site", "perlmutter", "--run-dir", "second")
    assert result.stderr == ""
    assert result.stdout.replace("/second", "/first") == (run / "job.sbatch").read_text()


@pytest.mark.parametrize("site", CENTRES)
def test_every_centre_keeps_the_world_size_and_the_batch(cli, site):
    result = cli("render", first_run(), "--site", site)
    assert "--batch 32 --accum 1" in result.stdout
    assert not [change for change in changes(result) if "world size" in change]


def test_larger_nodes_are_filled_and_the_old_account_stays_behind(cli):
    result = cli("render", first_run(sbatch={"qos": "debug", "mail-type": "END"}), "--site", "frontier")
    assert "nodes x ranks from 2 x 4 to 1 x 8." in changes(result)
    assert [change.split()[0] for change in changes(result)[:2]] == ["sbatch.account", "sbatch.qos"]
    assert "m1_g" not in result.stdout
    assert "--mail-type=END" in result.stdout


@pytest.mark.parametrize(
    ("command", "gpus", "nodes", "keys", "expected"),
    [
        (TRAIN, 2, 1, {}, "--batch 32 --accum 4"),
        (TRAIN, 2, 4, {}, "--batch 32 --accum 1"),
        (TRAIN, 3, 1, {}, "--batch 32 --accum 4"),
        (TRAIN, 1, 1, {"grad_accum": 2}, "--batch 16 --accum 16"),
        (TRAIN, 6, 1, {"global_batch": 240}, "--batch 30 --accum 2"),
        (TRAIN, 2, 2, {"data_parallel": 8}, "--batch 32 --accum 2"),
        (WITHOUT_ACCUMULATION, 2, 1, {}, "--batch 128"),
        ("python train.py --batch 32 --accum {{ grad_accum }}", 2, 1, {"global_batch": None}, "--batch 32 --accum 4"),
    ],
)
def test_fewer_gpus_keep_the_global_batch(cli, command, gpus, nodes, keys, expected):
    assert expected in cli("render", first_run(command, **keys), "--site", small_site(gpus, nodes)).stdout


def test_all_that_changed_is_listed(cli):
    run = first_run(time="1h", memory="200G", cpus_per_rank=32)
    listed = changes(cli("render", run, "--site", small_site(more=", max_time: 3h")))
    assert [change.partition(",")[0].rstrip(".") for change in listed[1:]] == [
        "the world size from 8 to 2",
        "nodes x ranks from 2 x 4 to 1 x 2",
        "grad_accum from 1 to 4",
        "memory to the default of small",
        "cpus_per_rank to the default of small",
        "time from 01:00:00 to 03:00:00",
    ]


@pytest.mark.parametrize(
    ("ranks", "expected"), [(2, "--batch 16 --accum 8"), (16, "--batch 16 --accum 1"), (32, "--batch 8 --accum 1")]
)
def test_a_size_that_is_asked_for_keeps_the_global_batch_too(cli, ranks, expected):
    assert expected in cli("render", first_run(grad_accum=2), "--site", "perlmutter", "--ranks", ranks).stdout


@pytest.mark.parametrize(
    ("command", "keys", "options", "reason"),
    [
        ("python train.py --batch 32", {"global_batch": None}, (), "neither {{ grad_accum }} nor"),
        ("python train.py --batch 32", {}, (), "neither {{ grad_accum }} nor"),
        (TRAIN, {"stages": [[0, 1, 2, 3], [4, 5, 6, 7]]}, (), "split over 8 ranks"),
        (TRAIN, {"data_parallel": 2}, (), "split over 8 ranks"),
        (TRAIN, {}, ("--site", "local", "--ranks", 3), "256 does not divide"),
        (TRAIN, {"gpus_per_rank": 4, "nodes": 8}, (), "4 is more than these nodes of small have"),
    ],
)
def test_what_cannot_be_kept_is_refused(cli, command, keys, options, reason):
    result = cli("submit", first_run(command, **keys), "--site", small_site(), *options)
    assert result.exit_code == 2
    assert reason in result.stderr
    assert not Path("runs").exists()


def test_a_run_whose_directory_is_gone_is_told_where_its_code_is(cli):
    Path("old/job").mkdir(parents=True)
    Path("old/job/job.yaml").write_text("command: cat {{ job_dir }}/data\nworkdir: ..\n")
    Path("old/job/data").write_text("found\n")
    hpckit.submit("old/job/job.yaml", site="local", run_dir="first").wait()
    Path("old").rename("new")
    assert "--set workdir=DIR" in cli("render", "first", "--site", "local").stderr
    assert "found\n" in hpckit.submit("first", site="local", workdir="new").wait().logs(0)


def test_a_snapshot_is_what_runs_again_and_other_code_is_named(cli, monkeypatch):
    def commit(text):
        Path("sub/say.sh").write_text(f"echo {text}\n")
        subprocess.run("git add . && git -c user.name=t -c user.email=t@t commit -qm c", shell=True, check=True)

    Path("project/sub").mkdir(parents=True)
    monkeypatch.chdir("project")
    subprocess.run(["git", "init", "-q"], check=True)
    commit("old")
    keys = {"command": "bash say.sh", "workdir": "sub", "site": "local"}
    kept, plain = (hpckit.submit(snapshot=snapshot, **keys).wait() for snapshot in (True, False))
    commit("new")
    assert changes(cli("render", plain.path, "--site", "local", "--current-code"))[0].startswith("the code from commit")
    shutil.move(kept.path, "../copied")
    again = hpckit.submit("../copied", site="local").wait()
    assert list(again.logs(0)) == ["old\n"]
    manifests = [json.loads(Path(run, "run.json").read_text()) for run in ("../copied", again)]
    assert manifests[0]["git"] == manifests[1]["git"]


def test_a_sweep_or_one_of_its_points_is_repeated(cli):
    first = hpckit.submit(
        command="echo {{ a }} {{ b }}", params={"b": "3.10"}, sweep={"params.a": ["x y", "007"]}, site="local"
    ).wait()
    again = hpckit.submit(first, site="local").wait()
    assert [list(point.logs(0)) for point in again.points] == [["x y 3.10\n"], ["007 3.10\n"]]
    assert list(hpckit.submit(first.points[1], site="local").wait().logs(0)) == ["007 3.10\n"]
    sized = hpckit.submit(command="true", sweep={"nodes": [1, 2]}, site="local").wait()
    assert "Repeat one" in cli("render", sized.path, "--site", "local").stderr
    assert hpckit.submit(sized.points[1], site="local").wait().ranks["node_rank"].tolist() == [0, 1]


def test_a_function_is_not_unpickled_to_be_repeated(cli):
    run = hpckit.submit(len, args=["x"], site="local").wait()
    assert "ran a Python function" in cli("render", run.path).stderr


@pytest.mark.cluster
def test_a_laptops_run_goes_to_the_cluster_with_its_words(local, cluster):
    words = ("--set", "command=echo $WORLD_SIZE {{ batch_per_rank }}", "--set", "global_batch=64", "--", "$(x) {{ y }}")
    first = local.run("--ranks", 4, *words).run
    moved = cluster.run(first.path)
    assert moved.report["state"] == "completed"
    assert list(moved.run.logs(3)) == list(first.logs(3)) == ["4 16 $(x) {{ y }}\n"]
