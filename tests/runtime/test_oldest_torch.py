"""The probe under torch 2.1: the scenarios that such a torch can run give the same findings and the same losses."""

import json

import data_scenarios
import pytest
import scenarios
import training_scenarios
from bare_runs import run_bare
from harness import exhaustive
from scenario_types import torch_job

pytestmark = pytest.mark.torch
FAULTS = scenarios.FAULTS | training_scenarios.LIVE_FAULTS | data_scenarios.LIVE_FAULTS
HEALTHY = scenarios.HEALTHY | training_scenarios.LIVE_HEALTHY | data_scenarios.LIVE_HEALTHY
SAMPLE = ("same_slices", "compiled_model")
# Each of these takes some seconds, as the ranks of that torch are slow to meet.
ON_SEVERAL_RANKS = (
    *(*SAMPLE, "no_sampler", "no_ddp", "inner_module", "slow_rank", "poisoned_batch", "no_set_epoch", "all_ranks_save"),
    *(
        "accumulation",
        "zero",
        "by_hand",
        "gan",
        "compiled",
        "sliced_batches_and_checkpointing",
        "workers_validation_and_batch_norm",
    ),
)
# Its graphs do not tell their shapes; and on CPUs it has no GradScaler, no fused SGD and less of autocast.
NEEDS_A_LATER_TORCH = ("models.shapes", "with_scaler", "gradients.cleared_by", "parameters.autocast")


def cases(named):
    """Choose those, and the training loops on one rank."""
    chosen = []
    for name, scenario in named.items():
        words = " ".join(map(str, scenario.job.arguments))
        is_quick = "--ranks 1" in words and "loops.py" in words
        if name in ON_SEVERAL_RANKS or (is_quick and not any(each in words for each in NEEDS_A_LATER_TORCH)):
            chosen.append(name if name in SAMPLE else exhaustive(name))
    return chosen


def run(job, machine):
    outcome = run_bare(job, machine)
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())[-300:]
    assert outcome.run.ranks["torch"][0].startswith("2.1.")
    events = "".join(path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert [line for line in events.splitlines() if "probe_error" in line] == []
    return outcome


@pytest.mark.parametrize("name", cases(FAULTS))
def test_a_fault_is_named(oldest_torch, name):
    fault, first = FAULTS[name], run(FAULTS[name].job, oldest_torch).first
    assert (first["id"], first["status"], first["ranks"]) == (fault.id, fault.status, fault.ranks), first


@pytest.mark.parametrize("name", cases(HEALTHY))
def test_a_healthy_run_raises_no_alarm(oldest_torch, name):
    healthy = HEALTHY[name]
    outcome = run(healthy.job, oldest_torch)
    assert outcome.alarms == []
    assert {check: outcome.statuses.get(check) for check in healthy.statuses} == healthy.statuses
    if healthy.global_batch:
        losses = outcome.run.metrics.query("rank == 0")["loss"].tolist()
        assert losses == pytest.approx(outcome.printed(0)[-1]["losses"], rel=1e-5)


@pytest.mark.exhaustive
def test_a_group_without_a_named_backend_is_counted(oldest_torch):
    outcome = run(torch_job("waiting.py", "by_hand no-backend"), oldest_torch)
    events = map(json.loads, next(outcome.run.path.rglob("rank0*.events.jsonl")).read_text().splitlines())
    *_, last = (event for event in events if event["event"] == "weights")
    assert last["collectives"] == 6 * (last["step"] + 1)
