"""`--trial`, and what it changes about a job."""

from pathlib import Path

import pytest
from harness import ONE_BY_TWO, PROGRAMS, case, exhaustive
from made_up import MadeUpRun, finding, probed, write_lines

import hpckit
from hpckit.api.submission import draft

PROGRAM = ("--", "python", PROGRAMS / "guarded.py")


@pytest.mark.slow
@pytest.mark.parametrize("machine", [case("local"), exhaustive("cluster")], indirect=True)
def test_a_trial_stops_cleanly_and_is_no_completed_run(machine):
    command = f"--set=command=python {PROGRAMS / 'guarded.py'} listens --steps=100000 && touch evaluated"
    outcome = machine.run("--trial", 50, *ONE_BY_TWO, "--set=max_requeues=2", "--set=expect.loss.max=1e-9", command)
    assert (outcome.exit_code, outcome.alarms, outcome.statuses["expectation"]) == (0, [], "unknown")
    assert outcome.run.metrics.groupby("rank")["step"].max().tolist() == [50, 50]
    assert "100,000 steps" in outcome.finding("trial")["message"]
    assert sorted(path.name for path in Path().iterdir() if path.is_file()) == ["cleaned-up-0", "cleaned-up-1"]
    assert [each["why"] for each in machine.status(outcome.run.path)["attempts"]] == ["trial"]
    for words in (("submit", "--site", machine.site, "--after", outcome.run.path, "--", "true"), ("resume",)):
        refused = machine.hpckit(*words)
        assert (refused.returncode, "is a trial" in refused.stderr) == (2, True)
    assert "HPCKIT_TRIAL" not in machine.hpckit("render", "--site", machine.site, outcome.run.path).stdout


@pytest.mark.slow
def test_a_trial_exits_by_its_verdict_also_where_only_one_rank_counts_steps(local):
    outcome = local.run("--trial", 20, "--ranks", 2, *PROGRAM, "nan", "rank-0", env={"HPCKIT_TRIAL_WAIT_S": "0"})
    assert (outcome.exit_code, [each["id"] for each in outcome.alarms]) == (1, ["nan-loss"])
    assert outcome.run.curve["step"].max() == 20


@pytest.mark.slow
@pytest.mark.parametrize("machine", [case("local"), exhaustive("cluster")], indirect=True)
def test_the_guard_ends_the_trial_of_a_program_that_only_prints(machine):
    command = f"--set=command=python {PROGRAMS / 'guarded.py'} prints handles locks --steps=100000 && touch evaluated"
    outcome = machine.run("--trial", 20, *ONE_BY_TWO, command, env={"HPCKIT_GUARD_INTERVAL_S": "0.2"})
    assert (outcome.exit_code, outcome.alarms) == (0, [])
    assert outcome.run.curve["step"].max() >= 20
    assert sorted(path.name for path in Path().iterdir() if path.is_file()) == ["cleaned-up-0", "cleaned-up-1"]
    assert "100,000 steps" in outcome.finding("trial")["message"]
    assert len(list(outcome.run.path.rglob("rank*.trial"))) == 2, "multiprocessing's helper is left to end by itself"


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([(step, None) for step in range(10, 60, 10)], 50),
        ([(step, epoch) for epoch in range(3) for step in range(20)], 60),
        ([(step, None) for _ in range(3) for step in (10, 20)], 60),
        ([(0, epoch) for epoch in range(3)], 3),  # it logs every hundredth step of a short epoch
        ([(step, 0) for step in (1, 1, 2, 2, 3, 3)], 3),
        ([(step, None) for step in (10, 20, 1, 30, 40, 2, 50)], 50),  # with each epoch's summary under its number
        ([(step, None) for step in (1, 2, 3, 1, 4, 5, 6, 2, 7)], 7),
    ],
)
def test_logged_steps_are_counted_also_where_each_epoch_starts_anew(reports, expected):
    from hpckit.runtime.trial import _LoggedSteps

    steps = _LoggedSteps()
    assert [steps.add(step, epoch, ["loss"]) for step, epoch in reports][-1] == expected


@pytest.mark.torch
@pytest.mark.exhaustive
def test_the_probe_ends_a_trial_in_python(job_bin, monkeypatch):
    monkeypatch.setenv("PATH", str(job_bin), prepend=":")
    run = hpckit.submit("digits", site="local", trial=30, params={"epochs": 100}).wait()
    result = run.check()
    assert result.verdict == "pass"
    assert run.curve["step"].max() == 30
    assert "2,200 steps" in next(each.message for each in result.findings if each.id == "trial")


@pytest.mark.parametrize(
    ("command", "schedule", "expected"),
    [
        ("python train.py --max-steps 36_000 --warmup-steps 100", {}, "60 min, for 36,000 steps"),
        ("python train.py trainer.max_iters=7200000", {}, "8.3 days, for 7,200,000 steps"),
        ("python train.py --save-steps 500", {"left_at_start": 2000, "advanced": 100}, "1.7 min, for 1,000 steps"),
        ("python train.py --epochs 3", {"left_at_start": 90, "advanced": 0}, "not known"),
    ],
)
def test_the_whole_jobs_time(command, schedule, expected):
    made = MadeUpRun(ranks=1, command=command, trial=50, time="1h")
    made.rank(0, probed([1 / step for step in range(1, 51)]), terminated=True, events=[{"event": "trial", **schedule}])
    write_lines(made.path / "attempts" / "0" / "batch.jsonl", [{"event": "stopped", "why": "trial"}])
    assert expected in finding(made.end(143), "trial").message


def test_a_trial_asks_for_half_an_hour_unless_told_otherwise():
    Path("job.yaml").write_text("command: python train.py\ntime: 3d\nmax_requeues: 4\nhang_after: 5m\non_hang: requeue")
    plan = draft("job.yaml", [], "local", None, {"trial": 50}).plan
    assert (plan.time_s <= 1800, plan.max_requeues, plan.on_hang) == (True, 0, "cancel")
    assert draft("job.yaml", [], "local", None, {"trial": 50, "time": "2h"}).plan.time_s == 7200


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--trial=0", "trial"),
        ("--trial=soon", "whole number"),
        ("--set=on_fail=cancell", "'cancel'"),
        ("--set=on_fail=[report, nan-loss]", "no other"),
        ("--set=accept=nan-los", "'nan-loss'"),
        ("--set=notify=echo {{ nothing }}", "notify"),
    ],
)
def test_bad_keys_are_refused(cli, option, message):
    result = cli("render", "--site", "local", option, "--", "true")
    assert (result.exit_code, message in result.stderr) == (2, True)
