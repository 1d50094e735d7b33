"""Seeds are repeats: the `summary` table, its plots, and `expect` over the mean."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from made_up import MadeUpRun
from made_up_sweep import COMMAND, STEPS, made_up_sweep, ran_code, training

import hpckit

pytestmark = pytest.mark.slow
RATES = {0.001: [1.36, 1.38, 1.39], 0.01: [1.25, 1.29, 1.26]}
EXPECT = {"val.loss": {"value": 1.38, "within": 0.01}}


def warned_summary(runs, words):
    with pytest.warns(hpckit.HpckitWarning, match=words):
        return hpckit.summary(runs)


def alone(name, val_loss, seed=1, **keys):
    return MadeUpRun(name, 1, **keys).all_ranks(training(seed, val_loss)).end()


def expectations(report):
    return [(each["status"], each["message"]) for each in report["findings"] if each["id"] == "expectation"]


def test_a_row_for_each_configuration(cli):
    table = hpckit.summary(made_up_sweep("sw", RATES))
    assert table[["params.lr", "n", "left_out"]].to_numpy().tolist() == [[0.001, 3, 0], [0.01, 3, 0]]
    assert "params.seed" not in table
    first = table.iloc[0]
    numbers = first[["val.loss.mean", "val.loss.std", "val.loss.ci_low", "val.loss.ci_high"]].tolist()
    assert numbers == pytest.approx([1.37667, 0.01528, 1.33872, 1.41461], abs=1e-5)
    assert first["runs"] == "sw/0, sw/1, sw/2"
    rows = json.loads(cli("collect", "sw", "--table", "summary", "--json", "--where", "lr=1e-2").stdout)
    assert [(row["params.lr"], row["val.loss.mean"]) for row in rows] == [(0.01, table["val.loss.mean"][1])]
    runs = hpckit.runs("sw")
    assert hpckit.summary(runs[runs["params.seed"] < 3])["n"].tolist() == [2, 2]


@pytest.mark.parametrize(("repeats", "counts"), [("lr", [2] * 3), ("none", [1] * 6), ("[params.lr, seed]", [6])])
def test_the_job_says_what_repeats_a_run(repeats, counts):
    assert hpckit.summary(made_up_sweep("sw", RATES, repeats=repeats))["n"].tolist() == counts


def test_repeats_must_name_a_parameter():
    with pytest.raises(hpckit.HpckitError, match=r"Did you mean 'params\.seed'"):
        made_up_sweep("sw", RATES, repeats="params.sead")


def test_runs_that_must_not_be_averaged_are_counted_and_named():
    made_up_sweep("sw", {0.1: [1.0, 9.0, 2.0], 0.2: [9.0]}, failed=[1, 3], expect={"val.loss": {"max": 1.5}})
    made_up_sweep("more", {"1e-1": {3: 9.0, 4: 3.0}})
    table = warned_summary(["sw", "more"], "3 runs left out")
    assert table[["n", "left_out"]].to_numpy().tolist() == [[3, 2], [0, 1]]
    assert table["left_out_runs"].tolist() == ["sw/1 (failed), more/0 (the same seed as sw/2)", "sw/3 (failed)"]
    assert table["val.loss.mean"].tolist() == pytest.approx([2.0, math.nan], nan_ok=True)


def test_a_run_that_fails_a_check_is_left_out():
    runs = [alone(f"r{seed}", 1.0 + seed, seed, params={"seed": seed}) for seed in (1, 2)]
    diverged = [{**row, "loss": math.nan} if row["step"] > 20 else row for row in training(3, 1.0)]
    runs.append(MadeUpRun("r3", 1, params={"seed": 3}).all_ranks(diverged).end())
    assert warned_summary(runs, r"r3 \(fails nan-loss\)")["val.loss.mean"].tolist() == [2.5]


def test_points_that_ran_other_code_are_left_out_even_if_they_are_most():
    Path("train.py").write_text("")
    sweep = made_up_sweep("sw", RATES)
    for point in sweep.points[2:]:
        ran_code(point, "f" * 64)
    assert warned_summary(sweep, "other code than sw/0: train.py")["n"].tolist() == [2, 0]
    for point in sweep.points[:2]:
        ran_code(point, "f" * 64)
    assert hpckit.summary(sweep)["n"].tolist() == [3, 3], "all were edited alike while they waited"


def test_a_later_sweep_with_other_code_is_left_out():
    Path("train.py").write_text("")
    made_up_sweep("sw", {0.1: [1.0, 2.0]})
    Path("train.py").write_text("edited = True")
    made_up_sweep("more", {0.1: {3: 9.0}, 0.2: {3: 9.0}})
    assert warned_summary(["more", "sw"], r"more/0 \(other code")["val.loss.mean"].tolist() == [1.5, 9.0]


def test_a_missing_value_is_named_and_a_nan_is_not_skipped():
    sweep = made_up_sweep("sw", {0.1: [1.0, None, 2.0], 0.2: [1.0, math.nan, 2.0], 0.3: [1.0]})
    with pytest.warns(hpckit.HpckitWarning) as caught:
        table = hpckit.summary(sweep)
    assert ["sw/1" in str(caught[0].message), "sw/4" in str(caught[1].message)] == [True, True]
    assert table["val.loss.n"].tolist() == [2, 3, 1]
    assert table["val.loss.mean"].tolist() == pytest.approx([1.5, math.nan, 1.0], nan_ok=True)
    assert table["val.loss.std"].isna().tolist() == [False, True, True]


def test_separate_runs_are_grouped_by_their_commands():
    for lr, seed in [(0.1, 1), (0.1, 2), (0.2, 1)]:
        alone(f"runs/{lr}-{seed}", lr * seed, seed, command=f"python train.py --lr {lr} --seed={seed} --out seed{seed}")
    table = hpckit.summary()
    assert table[["command", "n"]].to_numpy().tolist() == [["--lr 0.1", 2], ["--lr 0.2", 1]]
    made_up_sweep("sw", {0.1: [1.0, 2.0]})
    same = alone("third", 3.0, 3, command="python train.py --lr 0.1 --seed {{seed}}", params={"lr": 0.1, "seed": 3})
    larger = MadeUpRun("larger", 2, command=COMMAND, params={"lr": 0.1, "seed": 4}).all_ranks(training(4, 9.0)).end()
    table = hpckit.summary(["sw", same, larger])
    assert table[["world_size", "n", "val.loss.mean"]].to_numpy().tolist() == [[1, 3, 2], [2, 1, 9]]


def test_other_jobs_are_told_apart_by_their_names():
    runs = [alone(name, 1.0, command=f"python {name}.py") for name in ("train", "evaluate")]
    assert hpckit.summary(runs)[["name", "n"]].to_numpy().tolist() == [["train", 1], ["evaluate", 1]]


def test_equal_results_are_no_evidence():
    seeds = [alone(f"s{seed}", 1.0, params={"seed": seed}) for seed in (1, 2)]
    assert warned_summary(seeds, "uses its seed")["val.loss.std"].tolist() == [0]
    assert warned_summary([alone("a", 1.0), alone("b", 1.0)], "the same results as a")["n"].tolist() == [1]


def test_logs_are_repeats_if_their_names_say_so():
    Path("logs").mkdir()
    for lr, seed, steps in [(1, 1, 60), (1, 2, 60), (1, 3, 20), (2, 1, 60)]:
        lines = [f"step {step} loss {seed + 9 / step:.4f}\n" for step in STEPS[:steps]]
        Path(f"logs/lr{lr}_seed{seed}.log").write_text("".join([*lines, f"step {steps} val_loss {seed}.5\n"]))
    table = warned_summary("logs", r"lr1_seed3.log \(stops at step 20 of 60\)")
    assert table[["logs", "n", "val.loss.mean"]].to_numpy().tolist() == [
        ["lr1_seed*.log", 2, 2],
        ["lr2_seed*.log", 1, 1.5],
    ]
    rows = hpckit.runs("logs").drop(2).assign(**{"params.seed": [1, 2, 3]})
    assert hpckit.summary(rows)["n"].tolist() == [3]


def test_a_paper_prints_it(cli):
    made_up_sweep("sw", {"0.001": RATES[0.001], r"a|b_$\x%<i>": [1.0, 9.0]}, failed=[4])
    markdown, latex = (
        cli("collect", "sw", "--table", "summary", "--format", kind).stdout for kind in ("markdown", "latex")
    )
    header, _, first, second = ([cell.strip() for cell in line.split(" | ")][:4] for line in markdown.splitlines()[:4])
    assert (header, first) == (["| lr", "n", "left out", "val.loss"], ["| 0.001", "3", "0", "1.377 ± 0.015"])
    assert second == [r"| a\|b\_\$\\x%&lt;i\>", "1", "1", "1"]
    assert r"0.001 & 3 & 0 & 1.377 $\pm$ 0.015 & " in latex
    assert r"a\textbar{}b\_\$\textbackslash{}x\%\textless{}i\textgreater{} & 1 & " in latex
    assert ["sw/4 (failed)" in text for text in (markdown, latex)] == [True, True]
    for name in ("t.md", "t.md", "t.tex", "t.csv", "t.csv", "t.json", "t.json", "t.parquet", "t.parquet"):
        assert cli("collect", "sw", "--table", "summary", "-o", name).exit_code == 0
    assert (Path("t.md").read_text(), Path("t.tex").read_text()) == (markdown, latex)
    Path("paper.tex").write_text(latex)
    assert cli("collect", "sw", "--table", "summary", "-o", "paper.tex").exit_code == 2
    assert cli("collect", "sw", "--table", "runs", "--format", "markdown").stdout.count("\n") == 7


def test_a_swept_secret_is_hidden(cli):
    token = "ghp_" + "a1B2" * 9
    made_up_sweep("sw", {token: [1.0, 2.0]})
    for words in (
        ("collect", "--table", "summary"),
        ("collect", "--table", "summary", "--format", "latex"),
        ("report",),
    ):
        assert token[4:] not in cli(*words, "sw").output
    assert token[4:] not in cli("check", "sw", "--expect", "val.loss=1+-1").output + cli("compare", "sw", "sw").output


def test_curves_have_validation_metrics_and_their_means():
    sweep = made_up_sweep("sw", RATES)
    evaluations = hpckit.curves(sweep).dropna(subset="val.loss")
    assert evaluations[["run", "step", "val.loss"]].to_numpy().tolist()[:2] == [["sw/0", 30, 2.72], ["sw/0", 60, 1.36]]
    last = hpckit.curves(sweep, mean=True).query("step == 60")
    columns = ["params.lr", "val.loss.mean", "val.loss.std", "val.loss.n"]
    assert last[columns].to_numpy() == pytest.approx(hpckit.summary(sweep)[columns].to_numpy())


def test_plots_draw_the_mean_and_a_band(cli):
    sweep = made_up_sweep("sw", {0.1: [1.0, 3.0, 9.0], 0.2: [4.0, 6.0]}, failed=[2])
    with pytest.warns(hpckit.HpckitWarning, match=r"sw/2 \(failed\)"):
        axes = [sweep.plot("loss", metric="val.loss"), sweep.plot("validation"), sweep.plot("loss", by="seed")]
    for ax in axes[:2]:
        assert [line.get_xydata().tolist() for line in ax.lines] == [[[30, 4], [60, 2]], [[30, 10], [60, 5]]]
        band = ax.collections[0].get_paths()[0].vertices
        assert np.unique(band[band[:, 0] == 60, 1]) == pytest.approx([2 - 2**0.5, 2 + 2**0.5])
    assert (len(axes[2].lines), len(axes[2].collections)) == (5, 0)
    page = cli("report", "sw").stdout
    assert page.index("2.0 ± 1.4") < page.index("The val.loss: the mean over the seeds") < page.index(">Runs<")


def test_a_value_is_expected_of_the_mean(cli):
    sweep = made_up_sweep("sw", {0.001: [1.36, 1.38, 1.40]}, expect=EXPECT)
    ((status, message),) = expectations(sweep.check().to_dict())
    assert (status, "over 3 seeds is 1.38 (95% interval 1.3303 to 1.4297)" in message) == ("pass", True)
    assert [expectations(point.check().to_dict())[0][0] for point in sweep.points] == ["unknown", "pass", "unknown"]
    assert "<title>sw: pass</title>" in cli("report", "sw").stdout
    missed = made_up_sweep("missed", RATES, expect=EXPECT).check()
    assert [(status, message[:8]) for status, message in expectations(missed.to_dict())] == [
        ("fail", "lr=0.01:"),
        ("pass", "lr=0.001"),
    ]
    assert made_up_sweep("one", {0.1: [1.0], 0.2: [1.38]}, expect=EXPECT).points[0].check().verdict == "fail"


@pytest.mark.parametrize(
    ("values", "how", "verdict"),
    [
        ([1.3, 1.46], {"expect": {"val.loss": {"value": 1.38, "within": 0.01, "max": 1.39}}}, "fail"),
        ([1.38, math.nan], {"expect": EXPECT}, "fail"),
        ([1.38, None], {"expect": EXPECT}, "fail"),
        ([1.38, 1.38], {"expect": EXPECT, "failed": [1]}, "fail"),
    ],
    ids=["max is for each run", "nan", "not reported", "failed"],
)
def test_the_mean_hides_no_run(values, how, verdict):
    assert made_up_sweep("sw", {0.1: values}, **how).check().verdict == verdict


def test_expect_and_where_ask_of_ended_runs(cli):
    made_up_sweep("sw", {**RATES, 0.1: [9.0]}, failed=[6], expect={"val_loss": {"max": 0.1}})

    def asked(*words):
        outcome = cli("check", *words, "--json")
        return outcome.exit_code, [status for status, _ in expectations(json.loads(outcome.stdout))]

    paper = ("--expect", "val.loss=1.38+-0.01")
    assert asked("sw", *paper, "--where", "params.lr=0.001") == (0, ["pass"])
    assert asked("sw", *paper, "--where", "state=completed") == (1, ["fail", "pass"])
    assert asked("sw/0", "sw/1", "sw/2", "--expect", "val_loss = 1.38 ± 1%") == (0, ["pass"])
    assert asked("sw/0", *paper) == (1, ["fail"])
    assert asked("sw", "--expect", "val.loss<=1.385", "--where", "lr=0.001") == (1, ["fail", "pass"])
    assert asked("sw/0", "--expect", "val.loss<2", "--expect", "val.los>1") == (1, ["fail", "pass"])
    Path("a.log").write_text("".join(f"step {step} loss {9 / step:.4f} bleu {step}\n" for step in STEPS))
    assert asked("a.log", "--expect", "bleu=60+-0") == (0, ["pass"])
    for bad in ("val.loss=1.38", "val.loss", "val.loss=x+-1", "val.loss=1+--1", "val.accuracy>92", "a=92%+-0.5"):
        assert cli("check", "sw", "--expect", bad).exit_code == 2
    assert "no run has lr=7" in cli("check", "sw", *paper, "--where", "lr=7").stderr
