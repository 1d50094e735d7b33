"""The checks see a fault however a framework goes about it."""

import pytest
from framework_scenarios import LIVE_FAULTS, LIVE_HEALTHY
from harness import exhaustive

pytestmark = pytest.mark.torch
SAMPLE = ("lightning-left-in-eval", "accelerate-accumulate-clears-first", "trainer-no-head")


@pytest.mark.parametrize("name", [name if name in SAMPLE else exhaustive(name) for name in LIVE_FAULTS])
def test_a_fault_is_named_first(local, name):
    fault = LIVE_FAULTS[name]
    outcome = fault.job.run(local)
    assert outcome.report["state"] == "completed", outcome.first
    assert (outcome.first["id"], outcome.first["status"]) == (fault.id, fault.status), outcome.first


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LIVE_HEALTHY)
def test_a_sound_program_passes(local, name):
    outcome = LIVE_HEALTHY[name].job.run(local)
    assert (outcome.alarms, outcome.report["verdict"]) == ([], "pass")
