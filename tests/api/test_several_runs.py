"""Tables, plots and commands over several runs: their names, an odd run among them, and their warnings."""

import io
import json
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest
from harness import ROOT
from made_up import MadeUpRun, logged, probed

import hpckit
from hpckit.model.errors import warn
from hpckit.schedulers import monitor
from hpckit.store.known_runs import register_run_path
from hpckit.tables import existing_logs
from hpckit.tables.run_data import RunData

pytestmark = pytest.mark.slow
FALLING = [2 * 0.9**step for step in range(30)]
NAMES = ["sw/0", "sw/1", "other/sw/0", "other/sw/1"]


def trained(name, rows=(), **keys):
    return MadeUpRun(name, 1, **keys).all_ranks([*probed(FALLING), *rows]).end()


def collected(cli, *words):
    return pd.read_csv(io.StringIO(cli("collect", *words).stdout))


@pytest.fixture
def sweeps():
    return [str(shutil.copytree(ROOT / "tests/format-1/sweep", name)) for name in ("sw", "other/sw")]


def test_names_differ_and_agree_between_the_tables(cli, sweeps):
    table = hpckit.runs(sweeps)
    assert table["run"].tolist() == NAMES
    others = [hpckit.curves(sweeps), *(collected(cli, *sweeps, "--table", name) for name in ("metrics", "ranks"))]
    assert [other["run"].unique().tolist() for other in others] == [NAMES] * 3
    assert hpckit.curves(table[2:])["run"].unique().tolist() == NAMES[2:]
    assert hpckit.curves(pd.concat(map(hpckit.runs, sweeps)))["run"].unique().tolist() == NAMES
    assert [text.get_text() for text in hpckit.plot(sweeps, "loss").get_legend().get_texts()] == NAMES
    assert hpckit.compare("sw/0", "other/sw/0").names == ("sw/0", "other/sw/0")
    assert hpckit.compare(table.iloc[1], table[3:], repeats=table[:0]).names == ("sw/1", "other/sw/1")
    assert "(sw, other/sw)" in cli("check", *sweeps).stderr
    assert "other/sw/1" in cli("report", *sweeps).stdout
    assert json.loads(cli("status", "--json", "sw/1").stdout)["run"] == "sw/1"


def test_a_table_without_directories_is_refused_if_its_names_are_ambiguous(sweeps):
    for sweep in sweeps:
        register_run_path(Path(sweep).absolute())
    with pytest.raises(hpckit.HpckitError, match="several runs are named sw/0"):
        hpckit.curves(hpckit.runs("other/sw")[["run", "loss"]])


def test_two_globs_in_one_directory_get_two_names():
    Path("logs").mkdir()
    for name in ("a0", "a1", "b0", "b1"):
        Path(f"logs/{name}.log").write_text("step 1 loss 2\nstep 2 loss 1\n")
    table = hpckit.runs([hpckit.load("logs/a*"), hpckit.load("logs/b*")])
    assert table["run"].tolist() == hpckit.curves(table)["run"].unique().tolist() == ["logs#1", "logs#2"]


def write_log(name, steps, scale=1):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"step {step} loss {scale * 0.98**step:.5f}\n" for step in steps))


def test_the_logs_of_unrelated_jobs_are_like_a_sweep(cli):
    write_log("logs/slurm-12.out", range(1, 41)), write_log("logs/slurm-15.out", range(1, 21), scale=3)
    write_log("logs/slurm-16.out", range(21, 31), scale=3)
    names, logs, table = ["slurm-12.out", "slurm-15.out"], hpckit.load("logs"), hpckit.runs("logs/")
    assert table[["run", "steps"]].to_numpy().tolist() == [[names[0], 40], [names[1], 30]]
    exported = (collected(cli, "logs", "--table", name) for name in ("metrics", "curve"))
    for rows in (logs.metrics, logs.curve, hpckit.curves("logs"), hpckit.curves(table), *exported):
        assert rows.groupby("run").size().to_dict() == {names[0]: 40, names[1]: 30}
    assert [point.name for point in logs.points] == logs.ranks["run"].tolist() == names
    assert len(logs.points[1].curve) == 30
    assert [text.get_text() for text in logs.plot("loss").get_legend().get_texts()] == names
    assert [point["step"] for point in logs.status().to_dict()["points"]] == [40, 30]
    assert all(name in cli(command, "logs").stdout for name in names for command in ("status", "report"))
    assert ", ".join(names) in cli("compare", "logs", "logs/slurm-12.out").stderr
    with Path("logs/slurm-12.out").open("a") as file:
        file.write("step 41 loss nan\nstep 42 loss nan\nstep 43 loss nan\n")
    assert logs.check().findings[0].message.startswith("job slurm-12.out: ")


def test_a_log_that_raises_costs_no_other(monkeypatch):
    for job in (12, 15, 17):
        write_log(f"logs/slurm-{job}.out", range(1, 41), scale=job)
    read = existing_logs.read_files
    monkeypatch.setattr(
        existing_logs, "read_files", lambda files, only: int("odd") if "slurm-15" in str(files) else read(files, only)
    )
    with pytest.warns(hpckit.HpckitWarning, match="^slurm-15.out: .*ValueError"):
        table = hpckit.runs("logs")
    assert table.set_index("run")["verdict"].to_dict() == {
        "slurm-12.out": "pass",
        "slurm-17.out": "pass",
        "slurm-15.out": "unknown",
    }


def test_runs_deeper_down_are_not_read_as_the_logs_of_one_job():
    trained("all/x/a"), trained("all/y/b")
    with pytest.raises(hpckit.HpckitError, match="logs of 2 runs"):
        hpckit.runs("all")
    assert hpckit.runs("all/*/*")["run"].tolist() == ["a", "b"]


def test_a_metric_may_be_named_like_any_column():
    metrics = {"params.lr": 7.5, "params.x": 1.5, "nodes": 2.5, "steps": 3.5, "state": 4.5, "exit_code": 5.5}
    trained("runs/a", [logged(30, **metrics)], params={"lr": 0.1})
    row = hpckit.runs().iloc[0]
    assert row[["params.lr", "nodes", "steps", "state"]].tolist() == [0.1, 1, 30, "completed"]
    assert [row.get(f"train.{name}", row.get(name)) for name in metrics] == list(metrics.values())


def test_printed_validation_is_in_the_table_beside_the_probes_loss():
    MadeUpRun("runs/a", 1).all_ranks(probed(FALLING), log="step 30 val_loss 0.25\n").end()
    assert hpckit.runs()["val.loss"].tolist() == [0.25]


def spoil(monkeypatch, name, action):
    """Make reading the metrics of the run with this name call `action` first."""
    read = RunData.recorded.func
    monkeypatch.setattr(RunData, "recorded", property(lambda data: (data.name in name and action(), read(data))[1]))


@pytest.mark.usefixtures("allow_check_crashes")
def test_a_run_that_raises_costs_no_other(cli, monkeypatch, sweeps):
    spoil(monkeypatch, ["sw/0"], lambda: int("odd"))
    for read in (hpckit.curves, lambda sweep: hpckit.load(sweep).metrics):
        with pytest.warns(hpckit.HpckitWarning, match="^sw/0: .*ValueError"):
            assert read("sw")["run"].unique().tolist() == ["sw/1"]
    with pytest.warns(hpckit.HpckitWarning, match="^sw/0: .*ValueError"):
        assert len(hpckit.plot("sw", "loss").get_legend().get_texts()) == 1
    with pytest.warns(hpckit.HpckitWarning, match="^sw/0: its row is incomplete: ValueError"):
        table = hpckit.runs("sw")
    assert table[["state", "params.n"]].to_numpy().tolist() == [["completed", 1], ["completed", 2]]
    assert (table["verdict"][0], table["loss"].notna().tolist()) == ("unknown", [False, True])
    assert json.loads(cli("check", "sw", "--json").stdout)["verdict"] == "unknown"
    report = cli("report", "sw")
    assert (report.exit_code, report.stderr.count("warning:"), "sw/1" in report.stdout) == (0, 1, True)


def test_a_run_that_cannot_be_opened_keeps_its_row(cli):
    trained("runs/a"), trained("runs/b")
    Path("runs/a/run.json").write_text('{"format": 2}')
    for runs in ("runs", ["runs/b", "runs/a"]):
        with pytest.warns(hpckit.HpckitWarning, match="^a: .*Upgrade hpckit"):
            assert hpckit.runs(runs)[["run", "verdict"]].to_numpy().tolist() == [["b", "pass"], ["a", "unknown"]]
    listed = cli("status", "--all", "--json", "--watch")
    assert [(run["run"], run["state"]) for run in json.loads(listed.stdout)["runs"]] == [
        ("b", "completed"),
        ("a", "unknown"),
    ]
    assert "Upgrade hpckit" in listed.stderr


def test_a_point_whose_state_raises_costs_no_other(cli, monkeypatch, sweeps):
    read = monitor._status_from_files
    monkeypatch.setattr(monitor, "_status_from_files", lambda run: int("odd") if run.name == "sw/0" else read(run))
    assert json.loads(cli("status", "sw", "--json").stdout)["counts"] == {"unknown": 1, "completed": 1}
    assert json.loads(cli("check", "sw", "--json").stdout)["verdict"] == "unknown"
    assert collected(cli, "sw", "--table", "runs")["state"].fillna("").tolist() == ["", "completed"]


def test_a_warning_comes_once_and_names_its_runs(cli, monkeypatch, sweeps):
    spoil(monkeypatch, NAMES[:2], lambda: warn("no number."))
    sweep = hpckit.load("sw")
    for read in (hpckit.runs, hpckit.curves, hpckit.plot, hpckit.Run.check, hpckit.Run._repr_mimebundle_):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            read(sweep)
        assert [(str(each.message), each.filename) for each in caught] == [("sw/0, sw/1: no number.", __file__)]
    for command in ("check", "status", "collect", "report"):
        assert cli(command, "sw/1").stderr == "warning: sw/1: no number.\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("logs sw --attempt 3", "no attempt 3"),
        ("logs sw --attempt -1", "no attempt -1"),
        ("logs sw --rank 9", "no rank 9"),
        ("collect sw --json --format csv", "contradicts"),
        ("collect sw -o table.csv.gz", "cannot write .gz"),
        ("scale sw --weak", "give the sizes"),
        ("scale sw --site local", "give the sizes"),
        ("scale digits --nodes 1,2 --set sweep.params.lr=1", "takes no other"),
        ("doctor --site local --set command=true", "cannot be set"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(cli, sweeps, words, said):
    result = cli(*words.split())
    assert (result.exit_code, said in result.stderr) == (2, True)
