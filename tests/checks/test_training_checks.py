"""Faults of the training loop are named first, and the sound programs that resemble them raise no alarm."""

import pytest
from bare_runs import run_bare
from torch_server import forking
from training_scenarios import FAULTS, HEALTHY, LIVE_FAULTS, LIVE_HEALTHY

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def forking_local(local):
    with forking(local) as machine:
        yield machine


def run_without_probe_errors(job, machine):
    outcome = run_bare(job, machine)
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())
    events = "".join(path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert [line for line in events.splitlines() if "probe_error" in line] == []
    return outcome


@pytest.mark.parametrize("name", FAULTS | LIVE_FAULTS)
def test_a_fault_is_named_first(forking_local, name):
    fault = (FAULTS | LIVE_FAULTS)[name]
    outcome = run_without_probe_errors(fault.job, forking_local)
    first = outcome.run.check().findings[0]
    assert (first.id, first.status, first.reason) == (fault.id, fault.status, fault.reason), first
    assert first.ranks == fault.ranks
    assert [fact for fact in fault.mentions if fact not in first.message] == [], first.message
    assert {alarm["id"] for alarm in outcome.alarms} <= {fault.id, *fault.also}, outcome.alarms
    assert "skip_checks" in first.fix if fault.intended else first.fix


@pytest.mark.parametrize("name", HEALTHY | LIVE_HEALTHY)
def test_a_look_alike_raises_no_alarm(forking_local, name):
    healthy = (HEALTHY | LIVE_HEALTHY)[name]
    outcome = run_without_probe_errors(healthy.job, forking_local)
    assert outcome.alarms == []
    assert {check: outcome.statuses.get(check) for check in healthy.statuses} == healthy.statuses
    assert outcome.report["verdict"] == healthy.verdict, outcome.report["findings"][0]
