"""When an alarm of a running job cancels it."""

import time
from types import SimpleNamespace

import pytest
from made_up import MadeUpRun, probed
from partial_runs import VIEWS, moments, seen_at
from scenarios import FAULTS, HEALTHY

from hpckit.checks.live import RULES
from hpckit.checks.runner import run_checks
from hpckit.guard.alarms import Countdown, Moment, alarms_in, weights_are_sound
from hpckit.guard.watch import Guard, Watch
from hpckit.model.finding import CHECK_IDS, Finding
from hpckit.model.status import Progress
from hpckit.store.run_directory import RunDirectory

NAN, DRIFT = Finding("nan-loss", "fail", ""), Finding("replicas", "fail", "")
SCHEDULE = Finding("lr-schedule", "warn", "", reason="negligible")
# These are what their programs really go through: a hang that is requeued, and a load that a second one makes up for.
PASSING = {"restart_from_checkpoint": {"hang"}, "second_try": {"checkpoint-load"}}


def cancelled_at(on_fail, *checks):
    """Each check is (seconds, step, findings). Returns the seconds of the first that cancels."""
    countdown = Countdown(on_fail)
    return next((time for time, step, found in checks if countdown.update(found, Moment(time, step))), None)


def test_every_check_says_what_its_findings_mean_in_a_running_job():
    assert {*CHECK_IDS, "nan-loss", "collective-timeout"} == {key for key in RULES if isinstance(key, str)}


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([(0, 10, [NAN]), (29, 500, [NAN]), (30, 510, [NAN])], 30),
        ([(0, 10, [NAN]), (30, 29, [NAN]), (600, 29, [NAN]), (605, 30, [NAN])], 605),
        ([(0, 10, [NAN]), (20, 40, []), (30, 60, [NAN]), (59, 90, [NAN])], None),
        ([(0, 500, [NAN]), (25, 300, [NAN]), (40, 600, [NAN]), (55, 700, [NAN])], 55),  # it went back to a checkpoint
        ([(0, None, [NAN]), (30, 100, [NAN]), (59, 200, [NAN])], None),
        ([(0, 2, [DRIFT]), (5, 2, [DRIFT]), (10, 2, [DRIFT])], 10),
        ([(0, None, [Finding("mpi-launcher-mismatch", "fail", "")])] * 2, None),
        ([(time, None, [Finding("mpi-launcher-mismatch", "fail", "")]) for time in (0, 30)], 30),
        ([(time, time, [Finding("of-a-plug-in", "fail", "")]) for time in (0, 10, 30)], 30),
        ([(time, time, [SCHEDULE]) for time in (0, 100)], None),
    ],
)
def test_cancel_waits_for_what_can_clear_again(checks, expected):
    assert cancelled_at(["cancel"], *checks) == expected


@pytest.mark.parametrize(
    ("on_fail", "finding", "cancels"),
    [
        (["lr-schedule"], SCHEDULE, True),
        (["lr-schedule"], NAN, False),
        (["lr-schedule", "cancel"], NAN, True),
        (["lr-schedule"], Finding("lr-schedule", "unknown", ""), False),
        (["loss-curve"], Finding("loss-curve", "warn", "", reason="rose"), True),
        (["loss-curve"], Finding("loss-curve", "warn", "", reason="flat"), False),
        (["cancel", "expectation"], Finding("expectation", "fail", ""), False),
        (["cancel"], Finding("collective-timeout", "fail", ""), False),
        (["cancel"], Finding("world-size", "fail", "", reason="retried"), False),
    ],
)
def test_a_list_cancels_on_warnings_and_nothing_on_what_only_the_end_settles(on_fail, finding, cancels):
    assert bool(cancelled_at(on_fail, (0, 0, [finding]), (100, 100, [finding]))) == cancels


def test_any_alarm_that_may_damage_the_weights_forbids_saving():
    assert weights_are_sound([SCHEDULE, Finding("sharding", "fail", ""), Finding("replicas", "unknown", "")])
    for other in (Finding("nan-loss", "warn", ""), DRIFT, Finding("restart", "warn", ""), Finding("mine", "warn", "")):
        assert not weights_are_sound([SCHEDULE, other])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "view"),
    [
        pytest.param(name, view, marks=[pytest.mark.exhaustive] * ((number - index) % 16 != 0))
        for number, name in enumerate(HEALTHY)
        for index, view in enumerate(VIEWS)
        if (number - index) % 2 == 0
    ],
)
def test_a_healthy_run_raises_no_alarm_while_it_is_partly_written(name, view):
    for moment in moments(name, 4):
        findings = run_checks(seen_at(name, moment, view), diagnosis=False)
        assert {alarm.id for alarm in alarms_in(findings)} <= PASSING.get(name, set())


def test_a_fault_is_an_alarm_before_the_run_ends():
    name = next(name for name, fault in FAULTS.items() if (fault.id, fault.status) == ("replicas", "fail"))
    findings = run_checks(seen_at(name, moments(name, 8)[-2], "in-time"), diagnosis=False)
    assert ("replicas", "fail") in [(alarm.id, alarm.status) for alarm in alarms_in(findings)]


@pytest.fixture
def late_guard():
    """The guard of a job with `on_fail: cancel` whose checks cost 2 s, as after a million steps."""
    made = MadeUpRun(ranks=1, on_fail=["cancel"])
    made.rank(0, probed([1.0, 0.5, 0.3, 0.2, float("nan")]))
    directory = RunDirectory(made.path)
    guard = Guard(Watch(directory, directory.attempt(0)), dict)
    guard.watch.cost_s = 2
    return guard


def test_with_on_fail_the_checks_of_a_long_run_stay_under_a_minute_apart(late_guard, monkeypatch):
    monkeypatch.setenv("HPCKIT_GUARD_INTERVAL_S", "5")
    monkeypatch.setattr("hpckit.guard.watch.read_progress", lambda directory: Progress(loss=0.1))
    late_guard.watch.checked_at = time.monotonic()
    assert not late_guard.is_due()
    late_guard.watch.checked_at -= 46
    assert late_guard.is_due()


def test_a_nan_that_only_warns_so_far_is_checked_again_soon(late_guard, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000.0, process_time=lambda: 0.0)
    monkeypatch.setattr("hpckit.guard.watch.time", clock)
    late_guard.watch.checked_at = 989
    assert late_guard.is_due()
    late_guard.check()
    assert [(each.id, each.status) for each in alarms_in(late_guard.watch.findings)] == [("nan-loss", "warn")]
    clock.monotonic = lambda: 1011.0
    assert late_guard.is_due()
