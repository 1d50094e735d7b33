"""`hpckit scale`: planning a study, and reading one."""

import io
import json

import pandas as pd
import pytest
from harness import PROGRAMS
from made_up import MadeUpRun, probed

from hpckit.api.scaling import draft_study


def run_of_size(ranks, seconds, rows=None, **how):
    rows = [row | (rows or {}) for row in probed([1 / step for step in range(1, 61)], seconds)]
    return MadeUpRun(f"run{ranks}", ranks).all_ranks(rows, **how).end().path


@pytest.mark.parametrize(
    ("seconds", "how", "status", "speedup", "words"),
    [
        (0.125, {}, "pass", 3.2, "3.20 times as fast"),
        (0.1, {"group": (0, 1)}, "fail", 1, "world of size 1"),
        (0.4, {"rows": {"data_time_s": 0.3}}, "warn", 1, "75% of each step is spent waiting for data"),
        (0.4, {"rows": {"own_time_s": 0.1}}, "warn", 1, "75% of each step is spent in collectives"),
        (0.4, {}, "warn", 1, "no reason"),
    ],
    ids=["scales", "no-process-group", "data-loading", "collectives", "unexplained"],
)
def test_scale_reads_runs_and_gives_the_reason(cli, seconds, how, status, speedup, words):
    report = json.loads(cli("scale", run_of_size(4, seconds, **how), run_of_size(1, 0.1), "--json").stdout)
    assert [row["speedup"] for row in report["table"]] == pytest.approx([1, speedup])
    assert report["table"][1]["efficiency"] == pytest.approx(speedup / 4)
    assert report["verdict"] == status
    assert words in report["findings"][0]["message"]


def test_scale_says_so_when_no_size_has_a_throughput(cli):
    runs = [MadeUpRun(f"run{ranks}", ranks).all_ranks().end().path for ranks in (1, 2)]
    result = cli("scale", *runs)
    assert result.exit_code == 0
    assert result.stdout.count("has no throughput") == 2
    assert [row["efficiency"] for row in json.loads(cli("scale", "--json", *runs).stdout)["table"]] == [None, None]


@pytest.mark.parametrize(("weak", "batches"), [(None, [32, 16, 8]), (True, [32, 32, 32])], ids=["strong", "weak"])
def test_strong_keeps_the_global_batch_and_weak_each_ranks(weak, batches):
    made = draft_study("digits", [], "local", None, {"ranks": "2,4,8"}, False, weak)
    assert [variant.plan.batch_per_rank for variant in made.sweep.variants] == batches


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.exhaustive
def test_scale_runs_a_study(local):
    result = local.hpckit("scale", "--site", "local", "--ranks", "1,2", "--", "python", PROGRAMS / "ddp.py")
    rows = pd.read_csv(io.StringIO("\n".join(result.stdout.splitlines()[:3])), sep=r"\s+", thousands=",")
    assert rows[["world_size", "global_batch"]].to_numpy().tolist() == [[1, 8], [2, 16]]
    assert rows["speedup"][1] == pytest.approx(
        rows["global_samples_per_s"][1] / rows["global_samples_per_s"][0], abs=0.01
    )


@pytest.mark.slow
def test_scale_submits_each_size(cli):
    result = cli("scale", "--site", "local", "--ranks", "1,2", "--json", "--", "true")
    rows = json.loads(result.stdout)["table"]
    assert [(row["world_size"], row["state"]) for row in rows] == [(1, "completed"), (2, "completed")]
