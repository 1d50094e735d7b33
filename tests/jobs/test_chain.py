"""A paper's table from three stages on the cluster, and its hand-over."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from harness import exhaustive

import hpckit


def summary(machine, sweep):
    return pd.read_csv(io.StringIO(machine.hpckit("collect", sweep, "--table", "summary").stdout))


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.torch
@pytest.mark.parametrize("rates", [[0.1], exhaustive([0.1, 0.01])], ids=len)
def test_from_the_data_to_a_table_and_to_a_colleague(cluster, rates):
    grid = ("--sweep", f"params.lr={','.join(map(str, rates))}", "--sweep", "params.seed=1,2")
    small = ("--cpus-per-rank", 1, "--set", "params.epochs=3", *grid)
    cluster.submit("chain/prepare", "--run-dir", "mine/prepare")
    train = cluster.submit("chain/train", *small, "--after", "mine/prepare", "--run-dir", "mine/train")
    cluster.submit("chain/evaluate", "--cpus-per-rank", 1, "--after-each", train, "--run-dir", "mine/evaluate")
    assert cluster.wait("mine/evaluate").report["state"] == "completed"
    assert cluster.wait(train).report["verdict"] == "pass"
    table, rows = summary(cluster, "mine/evaluate"), hpckit.runs("mine/evaluate")
    assert table[["params.lr", "n"]].to_numpy().tolist() == [[rate, 2] for rate in rates]
    means = rows.groupby("params.lr", sort=False)["test.accuracy"].mean().tolist()
    assert table["test.accuracy.mean"].tolist() == pytest.approx(means)
    assert means[0] > max([*means[1:], 0.85])
    for rate in rates[1:]:
        findings = hpckit.compare(rows[rows["params.lr"] == 0.1], rows[rows["params.lr"] == rate]).findings
        assert "inputs" not in [finding.id for finding in findings], "each has its own model by design"

    packed = cluster.hpckit("pack", "mine/evaluate", "-o", "table.tar.gz")
    assert "model.pt" in packed.stderr
    shutil.rmtree("mine")
    assert cluster.shell("tar", "xf", "table.tar.gz").returncode == 0
    pd.testing.assert_frame_equal(summary(cluster, "evaluate"), table)
    first = "evaluate/earlier/train/0"
    refused = cluster.hpckit("submit", first, "--run-dir", "again")
    assert (refused.returncode, "prepare/data (is missing)" in refused.stderr) == (2, True)
    assert not Path("again").exists()
    prepared = cluster.submit("evaluate/earlier/prepare")
    again = cluster.run(first, "--after", prepared)
    assert again.report["verdict"] == "pass"
    compared = json.loads(cluster.hpckit("compare", "--json", first, again.run.path).stdout)
    assert (compared["verdict"], compared["curves"]) == ("pass", "identical")
