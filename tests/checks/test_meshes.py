"""torch's parallel layouts, run for real: each fault is named, and a sound program's numbers are its own."""

import os
from pathlib import Path

import mesh_scenarios as meshes
import numpy as np
import pytest
from bare_runs import run_bare
from harness import checked
from mesh_scenarios import mesh_job
from recordings import open_recording
from torch_server import forking

import hpckit
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.progress import read_progress

FAULTS, HEALTHY = meshes.LIVE_FAULTS | meshes.MORE_FAULTS, meshes.LIVE_HEALTHY | meshes.MORE_HEALTHY


def cases(scenarios):
    rare = meshes.MORE_FAULTS | meshes.MORE_HEALTHY
    return [pytest.param(name, marks=[pytest.mark.exhaustive] if name in rare else []) for name in scenarios]


@pytest.fixture(scope="module")
def forking_local(local):
    with forking(local, *meshes.PRELOADED) as machine:
        yield machine


def run(job, machine, folder="."):
    Path(folder).mkdir(exist_ok=True)
    back = Path.cwd()
    os.chdir(folder)
    try:
        outcome = run_bare(job, machine)
    finally:
        os.chdir(back)
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())
    assert not any("probe_error" in path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    return outcome


def own_losses(outcome):
    return np.array([outcome.printed(rank)[-1]["losses"] for rank in range(len(outcome.run.ranks))], dtype=float)


@pytest.mark.torch
@pytest.mark.parametrize("name", cases(FAULTS))
def test_a_fault_is_named_first(forking_local, name):
    fault, outcome = FAULTS[name], run(FAULTS[name].job, forking_local)
    first = outcome.run.check().findings[0]
    assert (first.id, first.status, first.ranks) == (fault.id, fault.status, fault.ranks), first
    assert first.reason == (fault.reason or first.reason)
    assert [fact for fact in fault.mentions if fact not in first.message] == [], first.message
    assert {alarm["id"] for alarm in outcome.alarms} <= {fault.id, *fault.also}, outcome.alarms
    assert "skip_checks" in first.fix if fault.intended else first.fix


@pytest.mark.torch
@pytest.mark.parametrize("name", cases(HEALTHY))
def test_a_sound_layout_has_its_own_steps_losses_and_samples(forking_local, name):
    healthy, outcome = HEALTHY[name], run(HEALTHY[name].job, forking_local)
    assert outcome.alarms == []
    assert {check: outcome.statuses.get(check) for check in healthy.statuses} == healthy.statuses
    assert outcome.report["verdict"] == healthy.verdict, outcome.report["findings"][0]
    own, curve = own_losses(outcome), outcome.run.curve
    assert curve["step"].tolist() == list(range(1, own.shape[1] + 1))
    np.testing.assert_allclose(curve["loss"], np.nanmean(own, axis=0), rtol=1e-5)
    assert curve["samples"].tolist() == [healthy.global_batch * step for step in curve["step"]]


@pytest.mark.torch
@pytest.mark.exhaustive
@pytest.mark.parametrize("case", ["fsdp1_tp", "fsdp_tp", "pp_fsdp", "tp compiled", "fsdp2 compiled"])
def test_the_probe_changes_no_loss(forking_local, case, monkeypatch):
    probed = run(mesh_job(case), forking_local, "probed")
    monkeypatch.setenv("HPCKIT_PROBE", "0")
    plain = run(mesh_job(case), forking_local, "plain")
    assert plain.run.metrics.empty
    np.testing.assert_array_equal(own_losses(probed), own_losses(plain))


@pytest.mark.torch
def test_a_declared_mesh_stands_in_for_one_that_is_not_found(forking_local):
    outcome = run(mesh_job("dtensor_by_hand global_rank", "mesh={tensor: 2}"), forking_local)
    first = outcome.run.check().findings[0]
    assert (first.id, first.reason) == ("sharding", "split-group")
    assert outcome.run.curve["samples"].iloc[0] == 8


@pytest.mark.torch
def test_compare_finds_only_another_topology_between_ddp_and_fsdp(forking_local):
    ddp, fsdp = (run(mesh_job(case), forking_local, case).run for case in ("ddp", "fsdp2"))
    differences = {each.id: each.message for each in hpckit.compare(ddp, fsdp).findings}
    assert differences["topology"] == "data 2 (DDP) in A, shard 2 (FSDP2) in B"
    assert differences.keys().isdisjoint({"model", "initial-weights", "data-order", "global-batch"})


def test_the_ranks_table_the_report_and_status_show_the_mesh(cli):
    recorded = open_recording("fsdp_tp")
    ranks = recorded.ranks.sort_values("rank")
    assert (ranks["shard_rank"].tolist(), ranks["tensor_rank"].tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])
    assert ranks[["data_rank", "stage"]].isna().all(axis=None)
    cli("report", "fsdp_tp", "--output", "report.html")
    assert "shard 2 x tensor 2 (FSDP2, tensor parallelism)" in Path("report.html").read_text()
    progress = read_progress(RunDirectory(recorded.path))
    assert progress.global_samples_per_s / progress.steps_per_s == pytest.approx(16)


def test_only_the_parameters_that_differ_are_named():
    unwrapped, clipped = (checked(open_recording(name)).first for name in ("fsdp2_no_root", "tp_clipped_on_one_rank"))
    assert "blocks" not in unwrapped["message"]
    assert not any(split in clipped["message"] for split in ("up.weight", "down.weight"))
