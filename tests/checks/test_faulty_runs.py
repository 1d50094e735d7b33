"""Runs that finish, or stall, while being wrong. The first finding names the fault and the ranks."""

import json
from pathlib import Path

import pytest
from harness import PROGRAMS, checked, eventually, exhaustive, processes_of
from recordings import open_recording
from scenarios import FAULTS, cases

FAULTY = ("--", "python", PROGRAMS / "faulty.py")
# These findings are about the run as a whole, so they point at no file.
WITHOUT_EVIDENCE = ("code-changed", "restart", "loss-curve", "throughput", "expectation")


def assert_found(fault, outcome):
    first = outcome.first
    assert first["id"] == fault.id, outcome.report
    assert first["status"] == fault.status
    assert first["ranks"] == fault.ranks
    for fact in fault.mentions:
        assert fact in first["message"]
    if fault.reason:
        assert outcome.run.check().findings[0].reason == fault.reason
    assert first["fix"]
    assert not fault.intended or (fault.status == "warn" and "skip_checks" in first["fix"])
    if fault.id not in WITHOUT_EVIDENCE:
        assert Path(first["evidence"][0]["file"]).is_file()
    went_wrong = fault.status == "fail" or outcome.report["state"] != "completed"
    assert outcome.exit_code == (1 if went_wrong else 0)


def assert_stacks_show_the_stuck_rank(outcome):
    assert [alarm["id"] for alarm in outcome.alarms] == ["hang"]
    behind, waiting = (evidence["text"] for evidence in outcome.first["evidence"])
    assert "time.sleep(3600)" in behind
    assert "ranks 0, 2" in waiting
    assert "loss.backward()" in waiting


@pytest.mark.parametrize("scenario", cases(FAULTS), indirect=True)
def test_a_fault_is_named(scenario):
    fault, outcome = scenario
    assert_found(fault, outcome)
    side_effects = {"loss-curve", "python-exception", "cancelled"}
    assert {alarm["id"] for alarm in outcome.alarms} <= {fault.id, *fault.also, *side_effects}


@pytest.mark.parametrize("name", ["accelerate_alone", "trainer_alone"])
def test_a_framework_that_ignores_the_process_group_is_told_its_option(name):
    outcome = checked(open_recording(name))
    assert "use_cpu=True" in outcome.first["fix"]
    assert outcome.statuses["world-size"] == "pass"
    assert outcome.statuses["replicas"] == "pass"


def test_a_skipped_check_says_so(cli):
    plan = open_recording("no_sampler").path / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"skip_checks": ["sharding"]}))
    report = json.loads(cli("check", "--json", "no_sampler").stdout)
    assert report["verdict"] == "pass"
    assert [each["status"] for each in report["findings"] if each["id"] == "sharding"] == ["unknown"]
    assert "skip_checks" in cli("check", "no_sampler").stdout


@pytest.mark.slow
def test_skip_checks_reaches_the_verdict_of_a_live_run(local):
    options = ("--set", "expect.loss.max=0.01", "--set", "skip_checks=expectation")
    outcome = local.run(*options, "--", "python", PROGRAMS / "counting.py")
    assert outcome.report["verdict"] == "pass"
    assert outcome.statuses["expectation"] == "unknown"


def test_ranks_that_share_a_core_or_use_too_many_threads_are_named_too():
    gpu, core, threads = (alarm for alarm in checked(open_recording("crowded")).alarms if alarm["id"] == "placement")
    assert gpu["status"] == "fail"
    assert core["ranks"] == [0, 1]
    assert "CPU 0" in core["message"]
    assert threads["ranks"] == [1]
    assert "3 threads" in threads["message"]


def test_a_hang_shows_the_stacks_of_the_stuck_rank_and_of_those_that_wait():
    assert_stacks_show_the_stuck_rank(checked(open_recording("stuck_in_checkpoint")))


@pytest.mark.torch
@pytest.mark.cluster
def test_hang_after_cancels_the_job_with_no_client(cluster):
    options = ("--nodes", 3, "--ranks-per-node", 1, "--set", "hang_after=8s", "--set", "on_hang=cancel")
    run = cluster.submit(*options, *FAULTY, "stuck", env={"STUCK_AT": "75"})
    eventually(lambda: any('"end"' in path.read_text() for path in run.glob("attempts/0/batch.jsonl")), 180)
    outcome = cluster.wait(run)
    assert_found(FAULTS["stuck_in_checkpoint"], outcome)
    assert_stacks_show_the_stuck_rank(outcome)
    eventually(lambda: not processes_of(run))


@pytest.mark.torch
@pytest.mark.parametrize("machine", ["local", exhaustive("cluster")], indirect=True)
def test_a_reported_hang_stays_up_for_inspection(machine):
    run = machine.submit("--nodes", 2, "--ranks-per-node", 1, "--set", "hang_after=8s", *FAULTY, "stuck_with_the_gil")
    try:
        eventually(lambda: (run / "attempts/0/watchdog.jsonl").exists(), 180)
        assert "running (hangs" in machine.hpckit("status").stdout
        silent, waiting = json.loads(machine.hpckit("stacks", "--json").stdout)["stacks"]
        assert (silent["ranks"], silent["frames"]) == ([1], [])
        assert (waiting["ranks"], waiting["waiting_in"], waiting["step"]) == ([0], "barrier", 14)
        assert "in hold: ctypes" in machine.hpckit("stacks").stdout
    finally:
        machine.hpckit("cancel", run)
    assert_found(FAULTS["stuck_with_the_gil"], machine.wait(run))
