"""The main job, on real processes: an unedited DDP program under each launcher, with and without Slurm."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import ONE_BY_TWO, PROGRAMS, TWO_BY_TWO, case, eventually, exhaustive, pairwise, processes_of

import hpckit

pytestmark = pytest.mark.torch
DDP = ("--", "python", PROGRAMS / "ddp.py")
LAUNCHERS = ("srun", "torchrun", "per-node")


def ddp_job(launcher):
    """With launcher per-node, the program starts its ranks itself."""
    spawn = ["--spawn"] if launcher == "per-node" else []
    return *TWO_BY_TWO, "--launcher", launcher, *DDP, *spawn


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(each.values, marks=each.marks, id="-".join(each.values))
        for each in (*pairwise(LAUNCHERS, "cluster"), case("other_slurm", "srun"))
    ],
)
def healthy(request, tmp_path_factory):
    """A finished run, which the tests only read."""
    machine, launcher = request.param
    return request.getfixturevalue(machine).run(*ddp_job(launcher), cwd=tmp_path_factory.mktemp("project"))


def own_losses(outcome):
    reports = {report["rank"]: report for rank in range(4) for report in outcome.printed(rank)}
    return np.array([reports[rank]["losses"] for rank in range(4)])


def test_a_healthy_run_passes(healthy):
    assert healthy.exit_code == 0
    assert healthy.report["verdict"] == "pass"
    assert healthy.report["state"] == "completed"
    assert [healthy.statuses[name] for name in ("world-size", "throughput", "loss-curve")] == ["pass"] * 3
    assert healthy.run.path.parent.name == "runs"
    assert "completed  step 80  loss" in healthy.stderr
    assert "\x1b" not in healthy.stderr


def test_ranks_are_mapped_in_node_order(healthy):
    ranks = healthy.run.ranks
    assert ranks["rank"].tolist() == ranks["library_rank"].tolist() == [0, 1, 2, 3]
    assert ranks["local_rank"].tolist() == [0, 1, 0, 1]
    assert ranks["node_rank"].tolist() == [0, 0, 1, 1]
    assert ranks["world_size"].tolist() == ranks["library_world_size"].tolist() == [4] * 4
    assert ranks["backend"].tolist() == ["gloo"] * 4
    assert ranks["exit_code"].tolist() == [0] * 4
    assert ranks["pid"].nunique() == 4
    plan = json.loads((healthy.run.path / "plan.json").read_text())
    assert ranks["host"].nunique() == (2 if plan["scheduler"] == "slurm" else 1)


def test_the_tables_hold_the_programs_own_numbers(healthy):
    losses, metrics, curve = own_losses(healthy), healthy.run.metrics, healthy.run.curve
    np.testing.assert_array_equal(metrics.pivot(index="rank", columns="step", values="loss"), losses)
    assert set(metrics["samples"]) == {8}
    assert set(metrics["lr"]) == {0.02}
    assert set(metrics["source"]) == {"probe"}
    assert curve["step"].tolist() == list(range(1, 81))
    assert curve["samples"].tolist() == [32 * step for step in range(1, 81)]
    np.testing.assert_allclose(curve["loss"], losses.mean(axis=0))
    np.testing.assert_allclose(curve["global_samples_per_s"][1:], 32 / curve["elapsed_s"].diff()[1:])
    first_rank = metrics[metrics["rank"] == 0]
    assert first_rank["step_time_s"][1:].sum() == pytest.approx(np.ptp(first_rank["timestamp"]), abs=0.1)


def test_a_copy_reads_the_same_without_a_scheduler(healthy, cli):
    shutil.copytree(healthy.run.path, "copy")
    assert json.loads(cli("check", "copy", "--json").stdout)["findings"] == healthy.report["findings"]
    cli("collect", "copy", "--table", "curve", "-o", "curve.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("curve.parquet"), hpckit.load("copy").curve)
    (row,) = csv.DictReader(io.StringIO(cli("collect", "copy", "--table", "runs").stdout))
    assert [row[name] for name in ("state", "nodes", "world_size", "verdict")] == ["completed", "2", "4", "pass"]
    assert float(row["loss"]) == pytest.approx(own_losses(healthy)[:, -8:].mean())


@pytest.mark.parametrize(("machine", "launcher"), pairwise(LAUNCHERS), indirect=["machine"])
def test_the_rank_that_raised_is_blamed_and_its_peers_are_not(machine, launcher):
    outcome = machine.run(*ddp_job(launcher), "--failing-rank", 3)
    guilty = outcome.run.ranks.set_index("rank").loc[3]
    assert (outcome.exit_code, outcome.report["state"]) == (1, "failed")
    assert [(alarm["id"], alarm["ranks"]) for alarm in outcome.alarms] == [("python-exception", [3])]
    assert f"rank 3 on {guilty['host']}" in outcome.first["message"]
    assert "ValueError: bad batch 17" in outcome.first["message"]
    if launcher != "per-node":  # there, torch's parent process may stop the rank before it can exit
        assert guilty["exit_code"] == 1
        evidence = outcome.first["evidence"][-1]
        assert "ValueError: bad batch 17" in Path(evidence["file"]).read_text().split("\n")[evidence["line"] - 1]
    eventually(lambda: not processes_of(outcome.run.path))


@pytest.mark.parametrize(("machine", "how"), pairwise(["7", "kill", "0"]), indirect=["machine"])
def test_a_rank_that_leaves_without_a_traceback_is_blamed(machine, how):
    cause, exit_code = {"7": ("rank-failed", 7), "kill": ("rank-failed", 137), "0": ("early-exit", 0)}[how]
    outcome = machine.run(*ONE_BY_TWO, *DDP, "--failing-rank", 1, "--how", how)
    assert [(alarm["id"], alarm["ranks"]) for alarm in outcome.alarms] == [(cause, [1])]
    assert outcome.run.ranks["exit_code"][1] == exit_code


@pytest.mark.parametrize(
    ("how", "ending", "cause"), [case("kill", "; echo done", "rank-failed"), exhaustive("3", "| cat", "early-exit")]
)
def test_a_crash_that_a_script_hides_is_still_a_failure(local, how, ending, cause):
    outcome = local.run(
        "--ranks", 2, "--set", f"command=bash -c 'python {PROGRAMS}/ddp.py --failing-rank 1 --how {how} {ending}'"
    )
    assert outcome.report["state"] == "completed"
    assert outcome.exit_code == 1
    assert outcome.first["id"] == cause
    assert outcome.first["ranks"] == [1]


def test_a_rank_that_swallows_the_loss_of_its_peer_is_not_blamed(local):
    run_it = f"runpy.run_path('{PROGRAMS / 'ddp.py'}', run_name='__main__')"
    program = f"import runpy, sys\ntry: {run_it}\nexcept Exception: sys.exit(1)"
    outcome = local.run("--ranks", 2, "--", "python", "-c", program, "--failing-rank", 1)
    assert (outcome.first["id"], outcome.first["ranks"]) == ("rank-failed", [1])


def test_weights_are_the_same_without_the_probe(local):
    probed, plain = (local.run("--ranks", 2, "--set", f"probe={probe}", *DDP) for probe in ("true", "false"))
    assert probed.printed(0) == plain.printed(0) != []
    assert plain.report["verdict"] == "unknown"
    assert "probe: false" in plain.finding("loss-curve")["fix"]


@pytest.mark.cluster
@pytest.mark.exhaustive  # test_launchers.py has the same without torch
def test_two_jobs_that_share_a_node_get_ports_of_their_own(cluster):
    options = ("--ranks", 2, "--set", "sbatch.nodelist=node3", "--set", "setup=echo $MASTER_PORT >{{ run_dir }}/port")
    outcomes = [cluster.wait(run) for run in [cluster.submit(*options, *DDP) for _ in range(2)]]
    assert [outcome.statuses["world-size"] for outcome in outcomes] == ["pass", "pass"]
    assert len({(outcome.run.path / "port").read_text() for outcome in outcomes}) == 2
    first, second = (outcome.run.ranks for outcome in outcomes)
    assert {*first["host"], *second["host"]} == {"node3"}
    assert second["started"].max() < first["ended"].min()
