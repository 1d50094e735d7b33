"""The runner: a check that raises, plug-ins, and what a check may decide on."""

import ast
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import ROOT
from recordings import RECORDINGS, open_recording

import hpckit
from hpckit.checks import runner
from hpckit.model.finding import CHECK_ERROR, Finding

PLUG_IN = """
import hpckit

def check(data):
    steps = int(data.curve["step"].max())
    return [hpckit.Finding("too-short", "warn" if steps < 1000 else "pass", f"{steps} steps", fix="train for longer")]

def sniff(path, head):
    return head.startswith(b"SOLVER")

def read(path):
    for line in path.read_text().splitlines()[1:]:
        step, loss = line.split()
        yield {"step": int(step), "loss": float(loss)}
"""
ENTRY_POINTS = """
[hpckit.checks]
too-short = tiny_plug_in:check
broken = tiny_plug_in:no_such_function
[hpckit.readers]
solver = tiny_plug_in
"""
FLAT_LOG = "".join(f"step {step} loss {2.3 + step % 2 / 1000}\n" for step in range(90_000, 90_100))


def summary(run):
    return [(finding.id, finding.status, finding.ranks) for finding in run.check().findings]


def break_check(monkeypatch, name, function):
    checks = tuple(replace(check, run=function) if check.id == name else check for check in runner.CHECKS)
    monkeypatch.setattr(runner, "CHECKS", checks)


@pytest.mark.usefixtures("allow_check_crashes")
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda data: {}["x"], id="raises"),
        pytest.param(lambda data: sys.exit(0), id="exits"),
        pytest.param(lambda data: None, id="returns None"),
        pytest.param(lambda data: ["text"], id="returns text"),
        pytest.param(lambda data: [Finding("replicas", "warn", 1)], id="has no message"),
        pytest.param(lambda data: [Finding("replicas", "warn", "a", evidence=["line"])], id="has text as evidence"),
    ],
)
def test_a_check_that_crashes_costs_only_its_own_finding(monkeypatch, function):
    run = open_recording("no_sampler")
    others = [each for each in summary(run) if each[0] != "replicas"]
    break_check(monkeypatch, "replicas", function)
    assert summary(run) == [*others, ("replicas", "unknown", [])]
    assert run.check().findings[-1].reason == CHECK_ERROR
    assert run.check().verdict == "fail"


def test_ranks_from_a_table_become_plain_integers(monkeypatch, cli):
    break_check(
        monkeypatch, "records", lambda data: [Finding("records", "warn", "a", data.rank_table["rank"].unique())]
    )
    report = json.loads(cli("check", "--json", open_recording("scaler").path).stdout)
    assert report["findings"][0]["ranks"] == [0, 1]


@pytest.mark.usefixtures("allow_check_crashes")
def test_a_run_does_not_pass_when_a_check_has_crashed(monkeypatch, cli):
    run = open_recording("no_sampler")
    break_check(monkeypatch, "sharding", lambda data: {}["x"])
    assert run.check().verdict == "unknown"
    assert "KeyError" in cli("check", run.path).stdout


@pytest.mark.parametrize("name", ["no_sampler", "copied_model", "uneven_batches", "poisoned_batch", "timed_out", "gan"])
def test_no_decision_about_a_run_rests_on_a_message(monkeypatch, name):
    assert_messages_decide_nothing(monkeypatch, open_recording(name))


def test_no_decision_about_logs_rests_on_a_message(monkeypatch):
    Path("job.out").write_text(FLAT_LOG)
    assert ("loss-curve", "unknown", []) in summary(hpckit.load("job.out"))
    assert_messages_decide_nothing(monkeypatch, hpckit.load("job.out"))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/failures/*/*.log")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:.*several losses and no total")
def test_no_diagnosis_rests_on_a_message(monkeypatch, path):
    assert_messages_decide_nothing(monkeypatch, hpckit.load(path))


def assert_messages_decide_nothing(monkeypatch, run):
    expected, construct = summary(run), Finding.__init__

    def reworded(finding, *fields, **named):
        construct(finding, *fields, **named)
        vars(finding).update(message="reworded", fix="reworded")

    monkeypatch.setattr(Finding, "__init__", reworded)
    assert {finding.message for finding in run.check().findings} == {"reworded"}
    assert summary(run) == expected


def test_no_check_reads_every_row_of_every_rank():
    whole_tables = {"metrics", "recorded", "printed", "printed_training", "probed"}
    for path in (ROOT / "hpckit" / "checks").rglob("*.py"):
        attributes = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute))
        used = {node.attr for node in attributes if getattr(node.value, "id", None) == "data"}
        assert not used & whole_tables, path.name


@pytest.mark.slow
def test_an_installed_plug_in_adds_a_check_and_a_reader(tmp_path):
    site_packages = tmp_path / "site-packages"
    (metadata := site_packages / "tiny_plug_in-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tiny-plug-in\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (site_packages / "tiny_plug_in.py").write_text(PLUG_IN)

    def command(*words):
        environment = {**os.environ, "PYTHONPATH": str(site_packages)}
        return subprocess.run([sys.executable, "-m", "hpckit", *words], env=environment, capture_output=True, text=True)

    def findings(*words):
        result = command(*words)
        assert "skipping the plug-in broken" in result.stderr
        return {finding["id"]: finding for finding in json.loads(result.stdout)["findings"]}

    Path("solver.txt").write_text("SOLVER\n" + "".join(f"{step} {0.9**step}\n" for step in range(1, 41)))
    of_log = findings("check", "--json", "solver.txt")
    assert of_log["loss-curve"]["status"] == "pass"
    assert (of_log["too-short"]["status"], of_log["too-short"]["message"]) == ("warn", "40 steps")
    of_run = findings("check", "--json", str(RECORDINGS / "scaler"))
    assert of_run["too-short"]["status"] == "warn"
    assert of_run["replicas"]["status"] == "pass"
    skipping = findings("run", "--json", "--site", "local", "--set", "skip_checks=too-short", "--", "true")
    assert "skip_checks" in skipping["too-short"]["message"]
