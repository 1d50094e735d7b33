"""Several trainings in one process are told apart by logged or printed steps, and from what only looks like them."""

import json
import math
import os
import subprocess
import sys

import pytest
from harness import ROOT
from made_up import START, MadeUpRun, finding, logged, probed, write_lines

import hpckit

FALLING = [2 * math.exp(-step / 8) + 0.1 for step in range(40)]
RISING = [2 + step / 20 for step in range(40)]


def steps(losses, first=1, **more):
    return [{"step": step, "loss": loss, **more} for step, loss in enumerate(losses, first)]


def in_epochs(losses):
    return [{"step": index % 10, "epoch": index // 10, "loss": loss} for index, loss in enumerate(losses)]


def logging_run(reports, **keys):
    """Make a run of one rank whose program gives `reports` to the real `hpckit.log`."""
    run = MadeUpRun(ranks=1, **keys)
    folder = run.path / "attempts" / "0" / "laptop"
    folder.mkdir(parents=True)
    place = {"rank": 0, "world_size": 1}
    write_lines(folder / "rank0-1.jsonl", [{"event": "start", **place}, {"event": "end", "exit_code": 0, "time": 1}])
    program = "import json, sys, runtime\nfor report in json.load(sys.stdin): runtime.log(**report)"
    variables = {**os.environ, "HPCKIT_RECORD": str(folder / "rank0-1"), "PYTHONPATH": str(ROOT / "hpckit")}
    subprocess.run([sys.executable, "-S", "-c", program], input=json.dumps(reports).encode(), env=variables, check=True)
    return run.end()


def printing_run(reports, **keys):
    lines = (" ".join(f"{name}={value:.6g}" for name, value in report.items()) + "\n" for report in reports)
    return MadeUpRun(ranks=1, **keys).rank(0, group=None, log="".join(lines)).end()


def lengths(run):
    curve = run.curve
    return list(curve.groupby("training").size()) if "training" in curve else [len(curve)]


@pytest.mark.slow
@pytest.mark.parametrize("make", [logging_run, printing_run])
@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        pytest.param(steps(FALLING) + steps([1.05 * each for each in FALLING[:30]]), [40, 30], id="seeds"),
        pytest.param(in_epochs(FALLING) + in_epochs([0.95 * each for each in FALLING]), [40, 40], id="with epochs"),
        pytest.param(steps([*FALLING[:9], math.nan]) + steps(FALLING), [10, 40], id="the first diverges"),
        pytest.param(steps(FALLING[:20]) + steps(FALLING[20:]), [40], id="a phase that counts anew"),
        pytest.param(in_epochs(FALLING), [40], id="steps within epochs"),
        pytest.param(steps(FALLING[:30]) + steps(FALLING[10:], first=11), [40], id="back to a checkpoint"),
    ],
)
def test_steps_that_start_again(make, reports, expected):
    assert lengths(make(reports)) == expected


@pytest.mark.slow
def test_a_fold_begins_a_training_whatever_its_loss():
    assert lengths(logging_run(steps([1.0] * 20, fold=0) + steps([0.9] * 20, fold=1))) == [20, 20]


def marked(*trainings):
    """Make the rows and events of a process in which the probe saw these trainings."""
    rows, events = [], []
    for number, (losses, reports) in enumerate(trainings):
        since = START + 100 * number
        rows += [row | {"timestamp": since + 1 + index / 10} for index, row in enumerate(probed(losses) + reports)]
        events += [{"event": "new_training", "since": since, "counted_from": since}] * bool(number)
    return {"rows": rows, "events": events}


def test_a_fault_in_an_earlier_training_is_found():
    run = MadeUpRun().all_ranks(**marked((FALLING, []), (RISING, []), (FALLING, []))).end()
    found = finding(run, "loss-curve")
    assert (found.status, found.reason) == ("warn", "rose")
    assert found.message.startswith("training 1 ")
    assert run.metrics.groupby("training")["step"].max().tolist() == [40, 40, 40]


def test_an_expectation_holds_for_each_training_that_reports_it():
    first, last = [logged(40, "val", accuracy=0.5)], [logged(40, "val", accuracy=0.9), logged(40, "test", accuracy=0.8)]
    expect = {"val.accuracy": {"min": 0.7}, "test.accuracy": {"min": 0.7}, "perplexity": {"max": 9}}
    run = MadeUpRun(expect=expect).all_ranks(**marked((FALLING, first), (FALLING, last))).end()
    found = [each for each in run.check().findings if each.id == "expectation"]
    assert sorted((each.status, each.reason) for each in found) == [
        ("fail", ""),
        ("fail", "never-reported"),
        ("pass", ""),
    ]


def test_only_a_result_that_the_trainings_agree_on_is_final():
    first, last = [logged(40, "val", accuracy=0.5)], [logged(40, "val", accuracy=0.9), logged(40, "test", accuracy=0.8)]
    run = MadeUpRun().all_ranks(**marked((RISING, first), (FALLING, last))).end()
    with pytest.warns(hpckit.HpckitWarning, match="2 trainings"):
        (row,) = hpckit.runs(run.path).to_dict("records")
    assert (row["trainings"], row["steps"], row["test.accuracy"]) == (2, 40, 0.8)
    assert math.isnan(row["loss"])
    assert "val.accuracy" not in row


def test_a_later_attempt_goes_on_with_the_last_training():
    run = MadeUpRun().all_ranks(**marked((FALLING, []), (FALLING[:20], [])), terminated=True)
    run.end(143)
    finished = run.all_ranks(probed(FALLING[20:])).end()
    assert lengths(finished) == [40, 40]
    assert finding(finished, "restart").status == "pass"


@pytest.mark.parametrize(
    ("report", "rate"),
    [
        (lambda step: {"tokens": 100}, 200),
        (lambda step: {"tokens": 100 * step}, None),  # a total so far
        (lambda step: {"tokens": 100, "global_tokens_per_s": 777}, 777),
    ],
)
def test_logged_tokens_give_the_jobs_rate(report, rate):
    rows = [logged(step, loss=FALLING[step], **report(step)) for step in range(2, 40, 2)]
    run = MadeUpRun(expect={"global_tokens_per_s": {"min": 150}}).all_ranks(rows).end()
    assert hpckit.runs(run.path).to_dict("records")[0].get("global_tokens_per_s") == rate
    assert (finding(run, "expectation").status == "pass") == bool(rate)
