"""No job starts on a run whose verdict is `fail`."""

from pathlib import Path

import pytest
from harness import PROGRAMS, ROOT, case, exhaustive

pytestmark = pytest.mark.slow
PROGRAM = ("--", "python", PROGRAMS / "guarded.py")


@pytest.mark.parametrize("machine", [case("local"), exhaustive("cluster")], indirect=True)
def test_a_wrong_run_holds_back_the_next_unless_that_accepts_the_finding(machine):
    wrong = machine.submit(
        "--set=command=until [[ -e queued ]]; do sleep 0.1; done; python", *PROGRAM[::2], "nan", "20"
    )
    held = machine.submit("--after", wrong, "--set=setup=touch started", "--set=max_requeues=1", "--", "true")
    Path("queued").touch()
    in_the_job = machine.wait(held)
    at_once = machine.run("--after", wrong, "--", "touch", "started")
    for outcome in (in_the_job, at_once):
        assert (outcome.exit_code, outcome.report["state"]) == (1, "cancelled")
        assert [(each["id"], "nan-loss" in each["message"]) for each in outcome.alarms] == [("cancelled", True)]
        assert "nan-loss" in machine.status(outcome.run.path)["reason"]
    assert at_once.report["job_id"] is None
    assert not Path("started").exists()
    assert machine.run("--after", wrong, "--set=accept=nan-loss", "--", "true").report["state"] == "completed"


@pytest.mark.exhaustive
def test_the_verdict_in_the_job_uses_the_projects_log_formats(local):
    Path("log_formats").mkdir()
    Path("log_formats/mine.yaml").write_text((ROOT / "log_formats" / "darknet.yaml").read_text())
    run_dir = local.submit("--set=notify=echo $HPCKIT_PATH > searched", "--", "true")
    local.wait(run_dir)
    assert Path("searched").read_text().strip() == str(Path.cwd())


@pytest.mark.exhaustive
def test_a_stage_that_trains_nothing_gives_the_next_no_note(local):
    outcome = local.run("--after", local.submit("--", "true"), "--", "true")
    assert (outcome.report["state"], "after" in outcome.statuses) == ("completed", False)


def test_without_a_verdict_the_job_starts_and_says_so(local):
    Path("mine.yaml").write_text("extends: local\nguard_python: /no/such/python")
    first = local.submit("--", "true")
    outcome = local.run("--site", "mine.yaml", "--after", first, "--", "true")
    assert (outcome.report["state"], outcome.statuses["after"]) == ("completed", "unknown")


@pytest.mark.parametrize("machine", [exhaustive("local"), exhaustive("cluster")], indirect=True)
def test_after_each_holds_back_only_the_successor_of_the_wrong_point(machine):
    command = f"until [[ -e queued ]]; do sleep 0.1; done; python {PROGRAMS / 'guarded.py'} 20 {{{{ how }}}}"
    first = machine.submit(f"--set=command={command}", "--sweep", "params.how=nan,well")
    second = machine.submit("--after-each", first, "--", "true")
    Path("queued").touch()
    assert [point.state for point in machine.wait(second).run.points] == ["cancelled", "completed"]
    again = machine.run("--after-each", first, "--", "true")
    assert [point.state for point in again.run.points] == ["cancelled", "completed"]
