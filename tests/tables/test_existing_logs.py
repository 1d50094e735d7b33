"""`check`, `collect` and `load` on log files, and on what the ranks of a run print."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import ROOT
from made_up import MadeUpRun, finding, logged, probed, write_lines

import hpckit
from hpckit.model.errors import HpckitWarning
from hpckit.readers import registry as files
from hpckit.readers.text.formats import Format, LineRule, format_files
from hpckit.tables import cache
from hpckit.tables.run_data import RunData

pytestmark = pytest.mark.slow


def steps(losses, prefix="", first=1):
    return "".join(f"{prefix}step {step} loss {loss:.4f}\n" for step, loss in enumerate(losses, first))


FALLING = 2 / np.arange(1, 101) ** 0.5
FLAT = 2.3 + np.random.default_rng(0).normal(0, 0.01, 100)


def checked(text, name):
    Path("job.out").write_text(text)
    return finding(hpckit.load("job.out"), name)


@pytest.mark.parametrize("words", [["logs"], ["logs/rank*"], ["logs/rank0.log", "logs/rank1.log.gz", "logs"]])
def test_files_folders_and_globs_are_one_job(cli, words):
    Path("logs").mkdir()
    Path("logs/rank0.log").write_text(steps(FALLING))
    Path("logs/rank1.log.gz").write_bytes(gzip.compress(steps(FALLING + 1).encode()))
    Path("logs/train.py").write_text("loss = 7.5\n")
    assert list(hpckit.load(*words).curve["loss"]) == pytest.approx(FALLING + 0.5, abs=1e-4)
    assert cli("collect", *words, "-o", "table.parquet").exit_code == 0
    assert pd.read_parquet("table.parquet")["rank"].value_counts().to_dict() == {0: 100, 1: 100}
    result = cli("check", *words, "--json", "--strict")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "pass")
    (row,) = json.loads(cli("collect", *words, "--table", "runs", "--json").stdout)
    assert (row["world_size"], row["steps"], row["state"]) == (2, 100, None)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["check", "none-*.out"], "no file matches"),
        (["check", "empty"], "holds no log file"),
        (["check", "job.out", "run"], "several jobs"),
        (["wait", "job.out"], "use `check` and `collect`"),
        (["collect", "job.out.zst"], "Unpack it first"),
    ],
)
def test_bad_input(cli, words, problem):
    Path("empty").mkdir()
    Path("job.out").write_text(steps(FALLING))
    Path("job.out.zst").write_bytes(b"\x28\xb5\x2f\xfd\0")
    MadeUpRun().all_ranks().end()
    result = cli(*words)
    assert (result.exit_code, problem in result.stderr) == (2, True)


def test_one_file_without_metrics_is_named():
    Path("a.out").write_text(steps(FALLING))
    Path("a.err").write_text("loading modules\n")
    with pytest.warns(HpckitWarning, match=r"a\.err has 1 line"):
        assert len(hpckit.load(["a.out", "a.err"]).metrics) == 100


def test_the_cause_of_a_failure_comes_first(cli):
    Path("job.out").write_text(
        steps(FLAT) + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-01-01T10:00:00 DUE TO TIME LIMIT ***\n"
    )
    result = cli("check", "job.out")
    assert (result.exit_code, result.stdout.split()[:2], "job.out:101" in result.stdout) == (
        1,
        ["fail", "time-limit:"],
        True,
    )


def test_consecutive_slurm_jobs_are_attempts():
    Path("slurm-9.out").write_text(steps([9, 8, 7]))
    Path("slurm-10.out").write_text(steps([5, 4], first=3))
    assert list(hpckit.load("slurm-*.out").curve["loss"]) == [9, 8, 5, 4]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (steps(FALLING), "pass"),
        (steps(FLAT), "warn"),
        (steps(FALLING[::-1]), "warn"),
        (steps(FLAT, first=90_000), "unknown"),
        (steps(FLAT).replace("loss", "generator_loss"), "unknown"),
        (steps(FLAT) + steps(FALLING[:60] * 1.2), "pass"),
    ],
)
def test_the_loss_curve(text, status):
    assert checked(text, "loss-curve").status == status


def test_a_loss_that_ends_in_nan_fails_in_a_csv_too():
    Path("log.csv").write_text("step,loss\n1,0.5\n2,0.4\n3,nan\n4,nan\n5,nan\n")
    first = hpckit.load("log.csv").check().findings[0]
    assert (first.status, first.evidence[0].line) == ("fail", 4)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("".join(f"rank {rank} of 4\n" for rank in range(4)), "pass"),
        ("".join(f"{rank}: rank 0, world size 1\n{rank}: ready\n" for rank in range(4)), "fail"),
        ("torchrun --nproc_per_node=4 a.py\nrank 0, world size 2\n", "warn"),
        ("".join(f"{rank}: Namespace(rank=0, world_size=1)\n{rank}: ready\n" for rank in range(4)), "unknown"),
        ("world size: 8\n", "unknown"),
        ("rank 0 of 1\n" * 3, "unknown"),
    ],
)
def test_the_world_size(text, status):
    assert checked(text, "world-size").status == status


@pytest.mark.parametrize("gap", [" ", "\n"])
@pytest.mark.parametrize(("later_rate", "status"), [(1000, "pass"), (300, "warn")])
def test_the_throughput(later_rate, status, gap):
    rates = [1000] * 100 + [later_rate] * 100
    text = "".join(
        f"step {step} loss {1 / step}{gap}{rate + step % 7} samples/s\n" for step, rate in enumerate(rates, 1)
    )
    assert checked(text, "throughput").status == status


def test_a_check_samples_a_long_log_and_keeps_its_end(monkeypatch):
    monkeypatch.setattr(files, "_MAX_SAMPLED_ROWS", 500)
    monkeypatch.setattr(files, "_BLOCK_BYTES", 10_000)
    Path("job.out").write_text(steps(2 / np.arange(1, 20_001) ** 0.2))
    (reading,) = files.read_files([Path("job.out")], frozenset(["step", "loss"]))
    assert len(reading.rows["step"]) < 1000
    assert list(reading.rows["step"][-50:]) == list(range(19_951, 20_001))
    assert finding(hpckit.load("job.out"), "loss-curve").message.endswith("over 20,000 steps")


def test_a_program_without_torch_gets_a_curve(cli):
    program = 'for step in $(seq 30); do echo "step $step loss 0.$((99 - step * 2 - RANK))"; done; echo "val acc 91%"'
    options = ("--site", "local", "--ranks", 2, "--run-dir", "run")
    Path("job.yaml").write_text(json.dumps({"command": program, "expect": {"val.accuracy": {"min": 0.9}}}))
    result = cli("run", "job.yaml", *options, "--json")
    statuses = {each["id"]: each["status"] for each in json.loads(result.stdout)["findings"]}
    assert (statuses["loss-curve"], statuses["expectation"]) == ("pass", "pass")
    run = hpckit.load("run")
    assert list(run.curve["loss"][:2]) == pytest.approx([0.965, 0.945])
    assert run.metrics.groupby(["source", "rank"]).size().to_dict() == {("general", 0): 31, ("general", 1): 31}
    assert json.loads(cli("status", "run", "--json").stdout)["step"] == 30


def test_what_a_probed_run_prints_is_in_its_table_but_not_read_for_its_checks(monkeypatch):
    run = MadeUpRun().all_ranks(probed(FALLING), log=steps(FLAT)).end()
    assert run.metrics["source"].value_counts().to_dict() == {"probe": 200, "general": 200}
    monkeypatch.delattr(RunData, "printed")
    assert (finding(run, "loss-curve").status, run.curve["loss"].iloc[0]) == ("pass", 2)


def test_an_expected_value_that_a_probed_run_only_prints_is_in_the_runs_table():
    made = MadeUpRun(expect={"val.accuracy": {"min": 0.9}})
    run = made.all_ranks(probed(FALLING), log="epoch 1 val_loss: 0.2, val_acc: 95.50%\n").end()
    assert finding(run, "expectation").status == "pass"
    assert hpckit.runs(run)["val.accuracy"].tolist() == pytest.approx([0.955])


def test_the_flat_loss_of_an_evaluation_is_no_alarm():
    run = MadeUpRun().all_ranks(log=steps(FLAT), events=[{"event": "versions", "torch": "2.1"}]).end()
    assert finding(run, "loss-curve").status == "unknown"


@pytest.fixture
def cache_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MIN_FILES", 1)
    monkeypatch.setattr(cache, "MIN_BYTES", 1)
    monkeypatch.setenv("HPCKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_is_used_and_never_stale(cache_folder, monkeypatch):
    run = MadeUpRun().all_ranks([*probed([0.75, 0.5]), logged(2, "val", accuracy=0.5)], log="loss 0.5\n").end()
    written, first = sorted(run.path.rglob("*")), run.metrics
    with monkeypatch.context() as patch:
        patch.delattr(RunData, "metrics")
        pd.testing.assert_frame_equal(second := run.metrics, first)
    second.loc[0, ["loss", "epoch", "step", "split"]] = [9.0, 1.0, 5, "val"]
    assert (sorted(run.path.rglob("*")), run.metrics["loss"][0]) == (written, 0.75)

    file = min(run.path.rglob("*.metrics.jsonl"))
    with monkeypatch.context() as patch:  # a file system whose times are too coarse to show the change
        states = {str(path): cache._state(str(path)) for path in written}
        patch.setattr(cache, "_state", states.get)
        patch.setattr(cache, "_COARSEST_CLOCK_NS", 10**12)
        shutil.rmtree(cache_folder)
        assert run.metrics["loss"][0] == 0.75
        file.write_text(file.read_text().replace("0.75", "0.25"))
        assert run.metrics["loss"][0] == 0.25
    write_lines(file, [logged(3, loss=0.1)])
    assert len(run.metrics) == len(first) + 1


def test_the_cache_follows_files_and_formats_and_survives_damage(cache_folder):
    Path("logs").mkdir()
    Path("logs/a.out").write_text("step 1 loss 0.5\nJ=0.25\n")
    logs = hpckit.load("logs")
    pd.testing.assert_frame_equal(logs.metrics, logs.metrics)
    Path("logs/b.out").write_text("step 2 loss 0.5\n")
    assert len(logs.metrics) == 2
    Path("log_formats").mkdir()
    Path("log_formats/mine.yaml").write_text("lines: [{match: 'J={energy}'}]")
    assert len(logs.metrics) == 3
    (entry,) = cache_folder.iterdir()
    os.truncate(entry, entry.stat().st_size // 2)
    assert len(logs.metrics) == 3
    shutil.rmtree(cache_folder)
    cache_folder.write_text("a file, so that nothing can be written in it")
    assert len(logs.metrics) == 3


def test_the_scorer_tells_right_from_wrong():
    Path("a.out").write_text(steps([0.5, 0.25]))
    Path("expected.json").write_text(json.dumps({"a.out": {"loss": {"count": 2, "first": 0.5, "last": 0.3}}}))
    result = subprocess.run([sys.executable, ROOT / "benchmarks/reading_score.py", "."], capture_output=True, text=True)
    assert (result.returncode, "loss last is 0.25, not 0.3" in result.stdout, "2 of 3 values" in result.stdout) == (
        1,
        True,
        True,
    )


def test_the_manual_names_every_format_and_key_and_its_example_works():
    manual = (ROOT / "docs/logs.md").read_text()
    assert [
        name for name in (*format_files(), *Format.model_fields, *LineRule.model_fields) if f"`{name}`" not in manual
    ] == []
    Path("log_formats").mkdir()
    Path("log_formats/solver.yaml").write_text(manual.partition("```yaml")[2].partition("```")[0])
    Path("job.out").write_text("k=12 J=0.53 (40 ms)\nholdout J=0.61\n")
    metrics = hpckit.load("job.out").metrics
    assert (list(metrics["split"]), list(metrics["loss"]), metrics["step_time_s"][0]) == (
        ["train", "val"],
        [0.53, 0.61],
        0.04,
    )


def steps_of(first, last):
    return "".join(f"step {step} loss {9 / step:.4f}\n" for step in range(first, last + 1))


def test_a_job_that_went_on_has_not_failed():
    notice = "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***\n"
    for name, text in {"slurm-12.out": steps_of(1, 120) + notice, "slurm-15.out": steps_of(101, 200)}.items():
        Path(name).write_text(text)
    Path("requeued.out").write_text(steps_of(1, 120) + notice + steps_of(101, 200))
    Path("grace.out").write_text(steps_of(1, 120) + notice + steps_of(121, 160))
    verdicts = [hpckit.load(logs).check().verdict for logs in ("slurm-*.out", "requeued.out", "grace.out")]
    assert verdicts == ["warn", "warn", "fail"]


def test_check_says_which_log_it_could_not_read(cli):
    Path("rank0.log").write_text(steps(FALLING))
    Path("rank1.log").write_text(steps(FALLING), encoding="utf-16-le")
    assert "not checked: rank1.log" in cli("check", "rank0.log", "rank1.log").stderr


def test_the_evidence_of_a_nan_loss_quotes_its_line():
    Path("job.out").write_text(
        "".join(f"step {step} loss {'nan' if step > 30 else 1 / step}\n" for step in range(1, 40))
    )
    found = finding(hpckit.load("job.out"), "nan-loss")
    assert (found.evidence[0].line, found.evidence[0].text) == (31, "step 31 loss nan")
