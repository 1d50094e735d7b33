"""The probe tells several trainings in one process from their look-alikes, and counts tokens."""

import json

import pytest
from bare_runs import run_bare
from harness import PROGRAMS, exhaustive
from scenario_types import settings, torch_job
from torch_server import forking

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def forking_local(local):
    with forking(local) as machine:
        yield machine


def completed(outcome):
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())
    events = "".join(path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert [line for line in events.splitlines() if "probe_error" in line] == []
    return outcome


def last_steps(run):
    curve = run.curve
    return curve.groupby("training")["step"].max().tolist() if "training" in curve else [curve["step"].max()]


@pytest.mark.parametrize(
    ("case", "steps"),
    [
        ("seeds", [40, 40, 40]),
        exhaustive("same_seed", [40, 40, 40]),
        ("reset_in_place", [40, 40, 40]),
        exhaustive("reloaded_with_one_optimizer", [40, 40, 40]),
        exhaustive("made_in_advance", [70, 70, 70]),
        exhaustive("widths", [40, 40, 40]),
        exhaustive("rate_search", [30, 40]),
        ("few_weights_and_a_closure", [20] * 10),
        ("second_phase", [60]),
        ("resumed_from_the_best", [80]),
        exhaustive("copied", [80]),
        ("linear_evaluations", [40]),
        exhaustive("late_partner", [60]),
    ],
)
def test_trainings_are_kept_apart_without_an_alarm(forking_local, case, steps):
    outcome = completed(run_bare(torch_job("trainings.py", case), forking_local))
    assert last_steps(outcome.run) == steps
    assert outcome.alarms == []
    assert outcome.report["verdict"] == "pass", outcome.report["findings"][0]


@pytest.mark.parametrize(("fault", "check"), [("no_ddp", "replicas"), exhaustive("no_sampler", "sharding")])
def test_a_fault_in_the_middle_training_is_found(forking_local, fault, check):
    outcome = completed(run_bare(torch_job("trainings.py", f"seeds {fault}"), forking_local))
    assert outcome.finding(check) in outcome.alarms
    assert all(alarm["message"].startswith("training 1 ") for alarm in outcome.alarms)


def test_a_model_that_joins_late_is_checked(forking_local):
    outcome = completed(run_bare(torch_job("trainings.py", "late_partner no_ddp"), forking_local))
    assert last_steps(outcome.run) == [60]
    assert [alarm["id"] for alarm in outcome.alarms] == ["replicas"]


@pytest.mark.parametrize("name", ["val.accuracy", exhaustive("test.accuracy")])  # logged, and printed
def test_each_training_must_meet_an_expectation(forking_local, name):
    expect = settings("expect=" + json.dumps({name: {"min": 0.8}}))
    outcome = completed(run_bare(torch_job("trainings.py", "seeds low_rate", *expect), forking_local))
    missed = outcome.finding("expectation")
    assert (missed["status"], missed["message"].split()[:2]) == ("fail", ["training", "1"])
    assert "likewise" not in missed["message"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("second_seed", "steps"), [(2, [40, 40]), (0, [80])])  # seed 0 loads the first one's model
def test_programs_one_after_another(forking_local, second_seed, steps):
    command = f"for seed in 1 {second_seed}; do python {PROGRAMS / 'trainings.py'} one $seed; done"
    assert last_steps(completed(forking_local.run("--ranks", 1, "--", "bash", "-c", command)).run) == steps


@pytest.mark.parametrize(
    "case",
    [
        *("padded", "plain", "mask_without_loader", "categorical"),
        *map(exhaustive, ("packed", "shifted", "padding_index", "lengths", "recomputed", "accumulated", "compiled")),
    ],
)
def test_tokens_are_the_programs_own(forking_local, case):
    outcome = completed(run_bare(torch_job("language_models.py", case), forking_local))
    by_rank = [outcome.printed(rank)[0]["tokens"] for rank in range(2)]
    probed = outcome.run.metrics.query("source == 'probe'")
    if by_rank[0][0] is None:
        assert not {"tokens", "global_tokens_per_s"} & {*probed, *outcome.run.curve}
        return
    assert [probed["tokens"][probed["rank"] == rank].tolist() for rank in range(2)] == by_rank
    curve = outcome.run.curve
    assert curve["tokens"].iloc[-1] == sum(map(sum, by_rank))
    seconds = probed[probed["step"] == 12]["step_time_s"].mean()
    assert curve["global_tokens_per_s"].iloc[-1] == pytest.approx((by_rank[0][-1] + by_rank[1][-1]) / seconds)


@pytest.mark.exhaustive
def test_the_tokens_of_a_tensor_group_count_once(forking_local):
    outcome = completed(run_bare(torch_job("language_models.py", "tensor_parallel"), forking_local))
    assert outcome.run.curve["tokens"].iloc[-1] == sum(outcome.printed(0)[0]["tokens"])
