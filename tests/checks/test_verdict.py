"""`pass` means checked and right: what keeps a run from passing, and how the last line says so."""

import json
from pathlib import Path

import pytest
from made_up import MadeUpRun, finding, logged, probed
from recordings import open_recording

import hpckit
from hpckit.checks.no_evidence import not_recorded
from hpckit.checks.runner import combine
from hpckit.model.finding import SKIPPED, UNVERIFIED, Finding, tally, verdict

FALLING = [2 * 0.97**step for step in range(100)]
LOGGED = [logged(step, loss=loss) for step, loss in enumerate(FALLING, 1)]
NO_LOSS = [logged(1, lr=0.1)]
PRINTED = {"rows": NO_LOSS, "log": "".join(f"step {step} loss {loss:.4f}\n" for step, loss in enumerate(FALLING, 1))}


def edit_plan(run, **keys):
    plan = run.path / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | keys))
    return hpckit.load(run.path)


def keep_lines(file, count):
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:count]))


@pytest.mark.parametrize(
    ("name", "near"),
    [
        ("val.acuracy", "val.accuracy"),
        ("accuracy", "val.accuracy"),
        ("val.acc", "val.accuracy"),
        ("Loss", "loss"),
        ("val.bleu_scor", "val.bleu_score"),  # which is only printed
        ("zzz", "val.accuracy"),  # nothing is near, so all are listed
    ],
)
def test_an_expectation_on_a_name_that_was_never_reported_fails(cli, name, near):
    run = MadeUpRun(ranks=1, expect={name: {"min": 0.5}})
    run = run.rank(0, [*LOGGED, logged(100, "val", accuracy=0.9)], log="step=100 val_bleu_score=0.3\n").end()
    found = finding(run, "expectation")
    assert (found.status, found.reason) == ("fail", "never-reported")
    assert near in found.message.partition(" but ")[2]
    assert "hpckit.log(" in found.fix
    assert cli("check", "run").exit_code == 1


@pytest.mark.parametrize(("name", "line"), [("val.bleu", "step=100 val_bleu=0.5"), ("bleu", "step=100 bleu=0.5")])
def test_the_line_that_the_fix_suggests_reports_the_metric(name, line):
    silent = MadeUpRun("silent", ranks=1, expect={name: {"min": 0.4}}).rank(0, LOGGED).end()
    assert line in finding(silent, "expectation").fix
    printing = MadeUpRun("printing", ranks=1, expect={name: {"min": 0.4}}).rank(0, LOGGED, log=f"{line}\n").end()
    assert finding(printing, "expectation").status == "pass"


@pytest.mark.parametrize("name", ["loss", "misspelt"])
def test_a_full_disk_that_may_hide_a_nan_leaves_an_expectation_unknown(name):
    run = edit_plan(open_recording("accumulation"), expect={name: {"max": 100}})
    assert finding(run, "expectation").status == ("pass" if name == "loss" else "fail")
    keep_lines(next(run.path.rglob("rank1*.metrics.jsonl")), 40)
    keep_lines(next(run.path.rglob("rank1*.events.jsonl")), -3)
    run = hpckit.load(run.path)
    assert (finding(run, "expectation").status, finding(run, "records").status) == ("unknown", "unknown")
    assert "rank 1" in finding(run, "expectation").message
    assert run.check().verdict == "unknown"


def test_logged_rows_that_are_lost_at_the_end_of_a_line_are_missed():
    run = MadeUpRun(ranks=1, expect={"loss": {"max": 9}}).rank(0, LOGGED, events=[{"event": "exit", "rows": 130}]).end()
    assert (finding(run, "expectation").status, run.check().verdict) == ("unknown", "unknown")


@pytest.mark.parametrize(("ending", "status"), [("", "pass"), ("\r100%|##|", "pass"), ("step 101 lo", "unknown")])
def test_a_printed_value_needs_a_whole_log(ending, status):
    run = MadeUpRun(ranks=1, expect={"loss": {"max": 9}}).rank(0, NO_LOSS, log=PRINTED["log"] + ending).end()
    assert finding(run, "expectation").status == run.check().verdict == status


@pytest.mark.parametrize(
    ("split", "steps", "status"),
    [
        pytest.param("val", (10, 20, 30), "unknown", id="stops early"),
        pytest.param("val", (10,), "unknown", id="only at the start"),
        pytest.param("val", (40, 80), "pass", id="the next is not due"),
        pytest.param("val", range(1, 95), "pass", id="nearly to the end"),
        pytest.param("train", (1,), "pass", id="a constant"),
    ],
)
def test_an_early_report_is_no_final_value(split, steps, status):
    reports = [logged(step, split, score=0.9, _probe_step=step) for step in steps]
    run = MadeUpRun(ranks=1, expect={f"{split}.score": {"min": 0.5}}).rank(0, [*probed(FALLING), *reports]).end()
    assert finding(run, "expectation").status == run.check().verdict == status


def test_a_loss_that_the_probe_could_not_tell_is_not_misspelt():
    untold = {"event": "loss_not_recorded", "step": 1, "reason": "scaled"}
    run = MadeUpRun(ranks=1, expect={"loss": {"max": 1}}).rank(0, probed([None] * 20), events=[untold]).end()
    assert finding(run, "expectation").status == run.check().verdict == "unknown"


def test_a_torn_metrics_file_meets_no_expectation():
    run = edit_plan(open_recording("torn_metrics"), expect={"loss": {"max": 100}})
    assert finding(run, "expectation").status == "unknown"


def test_a_damaged_file_that_holds_no_metrics_costs_no_expectation():
    run = open_recording("met_expectation")
    (run.path / "submission.json").write_text("{")
    assert hpckit.load(run.path).check().verdict == "pass"


@pytest.mark.parametrize("how", [PRINTED, {"rows": LOGGED}], ids=["printed", "logged"])
@pytest.mark.parametrize(
    ("group", "skipped", "expected"),
    [
        ("planned", [], "unknown"),
        ("planned", ["replicas"], "unknown"),
        ("planned", ["replicas", "sharding"], "pass"),
        (None, ["replicas", "sharding"], "unknown"),
        (None, ["world-size", "replicas", "sharding"], "pass"),
    ],
)
def test_ranks_that_only_report_a_loss_pass_only_with_their_checks_turned_off(how, group, skipped, expected):
    run = MadeUpRun(skip_checks=skipped).all_ranks(group=group, **how).end()
    assert finding(run, "loss-curve").status == "pass"
    assert run.check().verdict == expected


def test_what_cannot_apply_costs_no_pass():
    assert MadeUpRun("one", ranks=1).rank(0, group=None, **PRINTED).end().check().verdict == "pass"
    assert MadeUpRun("no-training").all_ranks(NO_LOSS).end().check().verdict == "pass"
    assert verdict([Finding("world-size", "pass", ""), not_recorded("eval-mode")]) == "pass"


@pytest.mark.slow
def test_an_unknown_verdict_is_the_same_everywhere_and_fails_only_under_strict(cli):
    run = MadeUpRun().all_ranks(**PRINTED).end()
    text = cli("check", "run")
    assert (text.exit_code, cli("check", "--strict", "run").exit_code) == (0, 1)
    assert text.stdout.startswith("unknown  replicas: ")
    assert text.stdout.splitlines()[-1].startswith(
        "verdict: unknown (run, completed): 3 checks passed; could not check replicas, sharding"
    )
    assert json.loads(cli("check", "--json", "run").stdout)["verdict"] == "unknown"
    assert hpckit.runs("run")["verdict"].tolist() == ["unknown"]
    assert "verdict: unknown" in repr(run.check())
    assert '<section class="verdict unknown">' in cli("report", "run").stdout


@pytest.mark.parametrize(
    "of_other_point",
    [
        [Finding("loss-curve", "pass", ""), Finding("replicas", "unknown", "", reason=UNVERIFIED)],
        [Finding("loss-curve", "unknown", "")],
    ],
)
def test_a_sweep_does_not_pass_while_one_of_its_points_is_unknown(of_other_point):
    passing = [Finding("loss-curve", "pass", ""), Finding("replicas", "unknown", "", reason=SKIPPED)]
    assert verdict(combine({"0": passing, "1": passing})) == "pass"
    assert verdict(combine({"0": passing, "1": of_other_point})) == "unknown"


def test_the_last_line_counts_checks_and_not_findings():
    findings = [
        *(Finding(name, "pass", "") for name in ("expectation", "expectation", "loss-curve", "placement")),
        Finding("placement", "warn", ""),
        Finding("throughput", "unknown", ""),
        Finding("sharding", "unknown", "", reason=SKIPPED),
        Finding("replicas", "unknown", "", reason=UNVERIFIED),
    ]
    assert tally(findings) == "2 checks passed; could not check replicas, throughput; turned off: sharding"


def test_a_healthy_run_takes_few_lines(cli):
    assert len(cli("check", open_recording("accumulation").path).stdout.splitlines()) <= 12


@pytest.mark.parametrize(
    ("steps", "keys", "expected"),
    [
        ((100, 100, 40), {}, ("warn", [2])),
        ((100, 99, 95), {}, ("pass", [])),
        ((4, 4, 2), {}, ("pass", [])),
        ((100, 100, 40), {"stages": [[0, 1], [2]]}, ("pass", [])),
    ],
)
@pytest.mark.parametrize("rows", [probed(FALLING), LOGGED], ids=["probed", "logged"])
def test_ranks_with_the_same_work_take_about_as_many_steps(rows, steps, keys, expected):
    run = MadeUpRun(ranks=3, **keys)
    for rank, count in enumerate(steps):
        run.rank(rank, rows[:count])
    found = finding(run.end(), "uneven-steps")
    assert (found.status, found.ranks) == expected


def test_lost_rows_are_not_taken_for_fewer_steps():
    run = open_recording("accumulation")
    keep_lines(next(Path(run.path).rglob("rank1*.metrics.jsonl")), 10)
    alarms = [each.id for each in hpckit.load(run.path).check().findings if each.status == "warn"]
    assert alarms == ["records"]
