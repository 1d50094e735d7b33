"""Faults of data and checkpoints are named first, and the sound programs that resemble them raise no alarm."""

import json
from collections import Counter

import pytest
from bare_runs import run_bare
from data_scenarios import FAULTS, HEALTHY, LIVE_FAULTS, LIVE_HEALTHY
from harness import exhaustive
from scenario_types import torch_job
from torch_server import forking

pytestmark = pytest.mark.torch
# The fix names the cause that was seen, and no other.
FIXES = {
    "no_set_epoch": "set_epoch",
    "generator_seeded_in_each_epoch": "generator",
    "workers_repeat": "get_worker_info",
    "workers_share_a_generator": "worker_init_fn",
    "one_shard_for_all": "global rank",
    "one_stream_for_all": "__iter__",
    "whole_dataset": "DistributedSampler",
    "local_rank_saves": "local rank",
    "resume_without_loading": "checkpoint.pt",
    "resume_with_wrong_keys": "`module.`",
}
# A job that needs a launcher takes some seconds. `make test` runs these of them, and `make test-all` the rest.
LAUNCHED = {
    *("exact_resume", "resume_after_an_empty_step", "resume_unshuffled_at_epoch_end", "resume_at_a_warm_restart"),
    *("resume_without_scheduler", "resume_with_a_short_skip", "resume_in_next_epoch", "resume_with_wrong_keys"),
    *("resume_random_batches_from_start", "accelerate_short_skip"),
}


def needs_a_launcher(job):
    return bool({"--nodes", "--set=max_requeues=1"} & set(job.arguments))


def cases(scenarios):
    is_quick = {name: name in LAUNCHED or not needs_a_launcher(each.job) for name, each in scenarios.items()}
    return [name if is_quick[name] else exhaustive(name) for name in scenarios]


@pytest.fixture(scope="module")
def forking_local(local):
    with forking(local) as machine:
        yield machine


def run_without_probe_errors(job, machine):
    outcome = job.run(machine) if needs_a_launcher(job) else run_bare(job, machine)
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())
    events = "".join(path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert [line for line in events.splitlines() if "probe_error" in line] == []
    return outcome


@pytest.mark.parametrize("name", cases(FAULTS | LIVE_FAULTS))
def test_a_fault_is_named_first(forking_local, name):
    fault = (FAULTS | LIVE_FAULTS)[name]
    outcome = run_without_probe_errors(fault.job, forking_local)
    findings = outcome.run.check().findings
    first = findings[0]
    assert (first.id, first.status, first.reason) == (fault.id, fault.status, fault.reason or ""), findings
    assert first.ranks == fault.ranks
    assert [fact for fact in fault.mentions if fact not in first.message] == [], first.message
    assert {alarm["id"] for alarm in outcome.alarms} <= {fault.id, *fault.also}, outcome.alarms
    assert "skip_checks" in first.fix if fault.intended else first.fix
    of_data = (each for each in findings if each.status != "pass" and each.id in (fault.id, "restart"))
    assert all(FIXES.get(name, "") in each.fix for each in of_data)


@pytest.mark.parametrize("name", cases(HEALTHY | LIVE_HEALTHY))
def test_a_look_alike_raises_no_alarm(forking_local, name):
    healthy = (HEALTHY | LIVE_HEALTHY)[name]
    outcome = run_without_probe_errors(healthy.job, forking_local)
    assert outcome.alarms == []
    assert {check: outcome.statuses.get(check) for check in healthy.statuses} == healthy.statuses, outcome.report
    assert outcome.report["verdict"] == healthy.verdict, outcome.report["findings"][0]


def test_the_events_stop_growing_but_keep_the_last_save(forking_local):
    outcome = run_without_probe_errors(torch_job("checkpoints.py", "in_every_step", "--ranks", 1), forking_local)
    (file,) = outcome.run.path.rglob("*.events.jsonl")
    events = list(map(json.loads, file.read_text().splitlines()))
    counts = Counter(event["event"] for event in events)
    assert [counts[name] for name in ("epoch", "epoch_end", "checkpoint_write", "checkpoint_load")] == [4, 4, 16, 8]
    assert counts["saved_state"] < 270
    assert [event["step"] for event in events if event["event"] == "saved_state"][-1] == 400
