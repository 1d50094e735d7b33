"""`compare` with seeds: repeats of a run, the first loss under one seed, and two sweeps."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness import exhaustive
from made_up import MadeUpRun, logged, probed
from made_up_sweep import STEPS, made_up_sweep, training

import hpckit
from hpckit.records.inputs import Input
from hpckit.store.sweep_directory import open_run

pytestmark = pytest.mark.slow
RATES = {0.001: [1.36, 1.38, 1.39], 0.01: [1.25, 1.29, 1.26]}


def log(name, values):
    Path(name).write_text("".join(f"step {step} loss {loss:.4f}\n" for step, loss in enumerate(values, 1)))
    return name


def falling(seed, end, noise=0.01, steps=200):
    return (end + (4.2 - end) * np.exp(-6 * np.arange(steps) / steps)) * np.random.default_rng(seed).normal(
        1, noise, steps
    )


def statuses(comparison):
    return {finding.id: finding.status for finding in comparison.findings}


def test_only_other_seeds_of_a_are_its_repeats():
    made_up_sweep("sw", {0.001: [1.36, 1.38, 1.39, 1.37, 1.0], 0.01: [1.25]}, failed=[4])
    with pytest.warns(hpckit.HpckitWarning, match=r"sw/1 \(B itself\), sw/4 \(failed\), sw/5 \(another configuration"):
        assert hpckit.compare("sw/0", "sw/1", ["sw"]).to_dict()["repeats"] == ["sw/2", "sw/3"]
    with pytest.raises(hpckit.HpckitError, match=r"the repeats differ in params\.lr"):
        hpckit.compare(log("paper.log", falling(0, 1)), "sw/0", ["sw"])


def test_a_seed_by_another_name_is_still_a_repeat():
    runs = [
        MadeUpRun(f"r{seed}", 1, command="python train.py -s {{ rng_seed }}", params={"rng_seed": seed})
        .all_ranks(training(seed, None))
        .end()
        for seed in range(4)
    ]
    assert hpckit.compare(runs[0], runs[1], runs[2:]).to_dict()["repeats"] == ["r2", "r3"]


@pytest.mark.parametrize(
    ("ends", "end_of_b", "expected"),
    [
        ([1.36, 1.38, 1.39], 1.37, {"equivalent"}),
        ([1.36, 1.38, 1.39], 1.25, {"unknown", "different"}),
        exhaustive([1.36, 1.39], 1.25, {"unknown"}),
        ([1.2, 1.35, 1.5], 1.0, {"unknown"}),
        ([1.36, 1.37, 1.38, 1.39] * 3, 1.25, {"different"}),
    ],
)
def test_a_run_that_ends_apart_from_the_repeats_is_not_equivalent(ends, end_of_b, expected):
    a, *repeats = (log(f"{seed}.log", falling(seed, end)) for seed, end in enumerate(ends))
    assert hpckit.compare(a, log("b.log", falling(99, end_of_b)), repeats).curves in expected


def test_that_holds_for_a_validation_metric_too():
    made_up_sweep("a", {0.1: RATES[0.001]}), made_up_sweep("b", {0.1: {4: 1.25}})
    comparison = hpckit.compare("a/0", "b/0", ["a"])
    assert (comparison.curves, comparison.verdict) == ("unknown", "unknown")
    assert "val.loss ends at 1.25 in B, and at 1.36 to 1.39 in 3 runs of A" in comparison.findings[0].message


@pytest.mark.parametrize("steps", [10, exhaustive(20), exhaustive(40)])
def test_short_noisy_runs_are_not_equivalent(steps):
    names = [log(f"{seed}.log", falling(seed, 3.5, 0.2, steps)) for seed in range(6)]
    assert {hpckit.compare(names[0], other).curves for other in names[1:]} == {"unknown"}


def seeded(name, first_loss, ranks=1, weights=None, batch=None, **params):
    events = []
    if weights:
        sample = {"shapes": 1, "complete": True, "sharded": False, "digest": weights, "sketch": []}
        events.append({"event": "weights", "step": 0, "optimizer": sample})
    if batch:
        events.append({"event": "batch", "step": 1, "passes": 1, "loader": batch, "loader_rows": batch})
    rows = probed([first_loss, *map(float, falling(len(name), 1, steps=len(STEPS))[1:])], samples=8 // ranks)
    return MadeUpRun(name, ranks, params=params).all_ranks(rows, events=events).end()


@pytest.mark.parametrize(
    ("a", "b", "first_loss", "status"),
    [
        ({"seed": 1}, {"seed": 1}, 4.21, "warn"),
        ({"seed": 1, "data": "x"}, {"seed": 1, "data": "y"}, 4.21, "warn"),
        ({"weights": 5, "batch": 1}, {"weights": 5, "batch": 2}, 4.2001, "warn"),
        ({"weights": 5, "batch": 1}, {"weights": 5, "batch": 1}, 4.5, "warn"),
        ({"seed": 1}, {"seed": 1, "ranks": 2}, 4.7, "warn"),
        ({"seed": 1}, {"seed": 1, "ranks": 2}, 4.25, None),
        ({"seed": 1, "dtype": "float32"}, {"seed": 1, "dtype": "bfloat16"}, 4.21, None),
        ({"weights": 5, "batch": 1}, {"weights": 5, "batch": 1}, 4.21, "pass"),
        ({"seed": 1}, {"seed": 1}, 4.20001, None),
        ({"seed": 1}, {"seed": 2}, 4.3, None),
        ({"seed": 1, "weights": 5}, {"seed": 1, "weights": 6}, 4.3, None),
        ({"weights": 5, "batch": 1, "data_seed": 1}, {"weights": 5, "batch": 2, "data_seed": 2}, 4.3, None),
        ({}, {}, 4.3, None),
    ],
)
def test_a_first_loss_that_differs_under_one_seed(a, b, first_loss, status):
    comparison = hpckit.compare(seeded("a", 4.2, **a), seeded("bb", first_loss, **b))
    assert (comparison.curves, statuses(comparison).get("first-loss")) == ("equivalent", status)
    assert status != "warn" or comparison.verdict == "warn"


def test_points_are_paired_by_their_values(cli):
    made_up_sweep("a", RATES)
    made_up_sweep("b", {"1e-2": {3: 1.26, 1: 1.25, 2: 1.29}, "1e-3": RATES[0.001]})
    comparison = hpckit.compare("a", "b")
    assert (comparison.verdict, comparison.curves) == ("pass", "identical")
    assert comparison.pairs["b"].tolist() == ["b/3", "b/4", "b/5", "b/1", "b/2", "b/0"]
    assert comparison.table[["result", "difference"]].to_numpy().tolist() == [["same", 0]] * 2
    made_up_sweep("c", {0.001: {1: 1.36, 2: 1.38, 4: 1.39}, 0.5: [1.0]})
    report = json.loads(cli("compare", "a", "c", "--json").stdout)
    assert (report["verdict"], report["unpaired"]) == ("warn", ["a/2", "a/3", "a/4", "a/5", "c/2", "c/3"])


@pytest.mark.parametrize(
    ("of_b", "within", "result", "words"),
    [
        exhaustive(
            [1.25, 1.29, 1.26],
            None,
            "different",
            "different: val.loss is 1.3767 in A (lr=0.1) and 1.2667 in B (lr=0.2)",
        ),
        ([1.361, 1.379, 1.392], None, "same", "the same within 0.00446"),
        ([1.370, 1.391, 1.399], None, "different", "+0.01 (95% interval 0.00752 to 0.0125, 3 paired seeds)"),
        ([1.370, 1.391, 1.399], 0.02, "same", "the same within 0.0125"),
        ({4: 1.35, 5: 1.37, 6: 1.36}, None, "unknown", "needs about 8 more seeds"),
        exhaustive({4: 1.35, 5: 1.37, 6: 1.36}, "5%", "same", "3 and 3 seeds"),
        ([1.0], None, "unknown", "needs about 2 more seeds"),
        ([1.0, None, 1.1], None, "unknown", "missing, NaN or Inf in b/1"),
    ],
)
def test_two_configurations(of_b, within, result, words):
    comparison = hpckit.compare(made_up_sweep("a", {0.1: RATES[0.001]}), made_up_sweep("b", {0.2: of_b}), within=within)
    assert comparison.table["result"].tolist() == [result]
    assert words in comparison.findings[0].message
    assert (comparison.verdict == "pass") == (result == "same")


def test_the_configurations_of_one_sweep(cli):
    runs = hpckit.runs(made_up_sweep("sw", {**RATES, 0.1: [1.40, 1.415, 1.44]}))
    table = hpckit.compare(runs[:3], runs[3:]).table
    assert table[["b", "result"]].to_numpy().tolist() == [["lr=0.01", "different"], ["lr=0.1", "different"]]
    sides = ("--where-a", "lr=0.01", "--where-b", "lr=0.001")
    chosen = cli("compare", "sw", "sw", *sides, "--metric", "val_loss", "--json")
    assert (chosen.exit_code, json.loads(chosen.stdout)["differences"][0]["difference"]) == (1, pytest.approx(0.11))
    for words in (["sw", "--metric", "val.los"], ["sw", "--within", "x"], ["sw/0"], ["sw", "--repeat", "sw"]):
        assert cli("compare", "sw", *words).exit_code == 2


def test_a_run_on_both_sides_is_left_out_once():
    made_up_sweep("sw", {0.1: RATES[0.001]}, failed=[2])
    findings = hpckit.compare("sw", "sw").findings
    assert [each.message for each in findings if each.id == "repeats"] == ["1 run left out: sw/2 (failed)"]


def test_one_of_many_comparisons_may_be_chance():
    runs = hpckit.runs(made_up_sweep("sw", {1: RATES[0.001], 2: [1.37, 1.395, 1.41], 3: [1.39, 1.36, 1.38]}))
    assert hpckit.compare(runs[:3], runs[3:6]).table["result"].tolist() == ["different"]
    assert hpckit.compare(runs[:3], runs[3:]).table["result"].tolist() == ["unknown"] * 2


def test_evaluations_are_compared_by_their_means_alone():
    def evaluated(name, seed):
        rows = [logged(1, "test", accuracy=seed / 10)]
        return MadeUpRun(f"{name}{seed}", 1, params={"seed": seed}).all_ranks(rows).end()

    comparison = hpckit.compare(*([evaluated(name, seed) for seed in (1, 2)] for name in "ab"))
    assert (comparison.curves, comparison.table["result"].tolist(), comparison.verdict) == ("unknown", ["same"], "pass")


def reading(name, seed, path, content):
    """A run that recorded one input."""
    made = MadeUpRun(name, 1, params={"seed": seed}, inputs=[path]).all_ranks(training(seed, seed))
    line = Input(path, path.replace("{{ seed }}", str(seed)), "file", 1, 9, 0, None, None, content * 32).to_line(0)
    open_run(made.path).attempt(0).inputs_file.write_text(line)
    return made.end()


def test_other_data_is_told_from_moved_data():
    for path in ("here", "there", "own1", "own2"):
        Path(path).touch()
    runs = [reading("a", 1, "here", "a"), reading("moved", 2, "there", "a"), reading("other", 3, "here", "b")]
    assert [statuses(hpckit.compare(runs[0], each))["inputs"] for each in runs[1:]] == ["pass", "warn"]
    with pytest.warns(hpckit.HpckitWarning, match=r"other \(other inputs than a: here\)"):
        assert hpckit.summary(runs)["val.loss.mean"].tolist() == [1.5]
    assert hpckit.summary([reading(f"s{seed}", seed, "own{{ seed }}", str(seed)) for seed in (1, 2)])["n"][0] == 2
