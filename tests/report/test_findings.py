"""How findings are laid out, in the terminal, in `repr`, in a notebook and in the report."""

from dataclasses import replace

import pytest
from recordings import open_recording

import hpckit
from hpckit.checks import runner

CRASH_FIX = "report this, with the traceback"


@pytest.fixture
def two_checks_crash(monkeypatch, allow_check_crashes):
    checks = [
        replace(check, run=lambda data: {}["x"]) if check.id in ("replicas", "frozen-weights") else check
        for check in runner.CHECKS
    ]
    monkeypatch.setattr(runner, "CHECKS", tuple(checks))


def test_repr_lays_a_problem_out_as_the_terminal_does(cli):
    run = open_recording("no_sampler")
    printed, shown = cli("check", run.path).stdout, repr(run.check())
    problem = printed.partition("\npass")[0]
    assert "fix:" in problem
    assert shown.partition("\npass")[0].split() == problem.split()
    assert max(map(len, shown.split("\n"))) <= 100


@pytest.mark.usefixtures("two_checks_crash")
@pytest.mark.parametrize("name", ["by_hand", "no_sampler", "timed_out"])
def test_each_crashed_check_is_shown_with_its_fix(cli, name):
    run = open_recording(name)
    assert cli("check", run.path).stdout.count(CRASH_FIX) == 2
    assert repr(run.check()).count(CRASH_FIX) == 2
    assert run.check()._repr_html_().partition("<details")[0].count(CRASH_FIX) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("two_checks_crash")
def test_the_report_shows_crashed_checks_beside_a_failure(cli):
    failed, healthy = open_recording("no_sampler"), open_recording("by_hand")
    sections = cli("report", failed.path, healthy.path).stdout.split("<article")[1:]
    assert [section.count(CRASH_FIX) for section in sections] == [2, 2, 2]


@pytest.mark.usefixtures("two_checks_crash")
def test_a_crashed_check_keeps_a_comparison_and_a_scaling_study_from_passing(cli):
    run = open_recording("by_hand")
    comparison = hpckit.compare(run, run)
    assert comparison.curves == "identical"
    assert comparison.verdict == "unknown"
    assert CRASH_FIX in str(comparison)
    assert CRASH_FIX in cli("scale", run.path, open_recording("two_nodes").path).stdout
