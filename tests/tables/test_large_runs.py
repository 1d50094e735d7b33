"""A large run's rows are folded over its ranks as they are read. That must give what all of its rows give."""

import contextlib
import io
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import ROOT
from histories import cases, written
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_up import START, MadeUpRun, logged, probed
from readings import assert_same, everything, opened
from recordings import RECORDINGS

import hpckit
from hpckit.api import metrics_stream
from hpckit.checks import straggler
from hpckit.model.status import Status
from hpckit.records import run_records
from hpckit.store.run_directory import RunDirectory
from hpckit.tables import metrics_files, recorded, summary_pass
from hpckit.tables.run_data import RunData

pytestmark = pytest.mark.slow
EXAMPLES = int(os.environ.get("HPCKIT_EXAMPLES", "6"))
SETTINGS = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
SAMPLE = ("another_rate", "exact_resume", "joined_early", "pipeline", "poisoned_batch", "slow_input", "torn_metrics")


@contextlib.contextmanager
def as_if_large(chunk_bytes=700):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorded, "MAX_UNFOLDED_BYTES", 0)
        patch.setattr(recorded, "PIECE_ROWS", 50)
        patch.setattr(metrics_files, "CHUNK_BYTES", chunk_bytes)
        patch.setenv("HPCKIT_CACHE", "off")
        yield


def assert_folds_alike(path, chunk_bytes=700):
    whole = [(everything(data), pd.concat(data.recorded_pieces(), ignore_index=True)) for data in opened(path)]
    with as_if_large(chunk_bytes):
        for data, (expected, rows) in zip(opened(path), whole, strict=True):
            assert_same(everything(data), expected)
            if len(rows):
                assert "_ranks" in data.recorded
                assert_same(pd.concat(data.recorded_pieces(), ignore_index=True), rows, "metrics")


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.name, marks=() if path.name in (*SAMPLE, "sweep") else pytest.mark.exhaustive)
        for path in sorted([*RECORDINGS.iterdir(), *(ROOT / "tests/format-1").iterdir()])
        if path.is_dir()
    ],
)
def test_real_runs(path):
    assert_folds_alike(shutil.copytree(path, path.name), 3000)


@pytest.mark.parametrize("form", ["api", "api with probe"])
def test_generated_histories(form):
    directories = map("job{}".format, itertools.count())

    @settings(SETTINGS, max_examples=EXAMPLES)
    @given(cases(form), st.sampled_from([1, 500, 10**6]))
    def folds_alike(case, chunk_bytes):
        assert_folds_alike(written(*case, form, next(directories)).path, chunk_bytes)

    folds_alike()


def steps_of(rank, count=40, **more):
    losses = np.random.default_rng(rank).random(count) + 3 / np.arange(1, count + 1)
    return [row | {"lr": 0.1, **more} for row in probed(losses.tolist(), samples=8 + rank)]


def changed(rows, steps, **values):
    return [row | values if row["step"] in steps else row for row in rows]


def reports_of(rank, count=40, name="loss"):
    return [logged(row["step"], **{name: row["loss"]}, samples=row["samples"]) for row in steps_of(rank, count)]


def batches_of(rank, step, count):
    return [logged(step, "val", accuracy=(rank + at) % 7 / 7, samples=5 + at) for at in range(count)]


HABITS = {
    "one rank has another rate, once": lambda rank: changed(steps_of(rank), [23] * (rank == 2), lr=0.2),
    "the first rank has another rate": lambda rank: changed(steps_of(rank), range(30, 99 * (rank == 0)), lr=0.2),
    "NaN spreads": lambda rank: changed(steps_of(rank), range(20 + (rank != 3), 99), loss=float("nan")),
    "Inf now and then": lambda rank: changed(steps_of(rank), range(9 + rank % 2, 39, 4), loss=float("inf")),
    "NaN without samples": lambda rank: changed(steps_of(rank), [7] * (rank == 1), loss=float("nan"), samples=0),
    "a logged total is NaN": lambda rank: changed(
        reports_of(rank, 40, "total_loss"), range(30 + rank, 99), total_loss=np.nan
    ),
    "a rank stops early": lambda rank: steps_of(rank, 12 if rank == 1 else 40),
    "a rank stops logging early": lambda rank: reports_of(rank, 12 if rank == 1 else 40),
    "a rank lacks a row": lambda rank: [row for row in steps_of(rank) if row["step"] != 10 * rank],
    "clocks differ": lambda rank: [
        row | {"timestamp": START + 99 * rank + row["step"]} for row in reports_of(rank, 30 + rank)
    ],
    "tokens": lambda rank: [*steps_of(rank, tokens=100 + rank), logged(40, tokens=7 + rank, loss=0.5)],
    "only rank 0 logs": lambda rank: steps_of(rank) + reports_of(rank) * (rank == 0),
    "rank 0 adds a last loss": lambda rank: reports_of(rank) + [logged(40, loss=0.01, samples=8)] * (rank == 0),
    "samples in a call of their own": lambda rank: [
        row
        for each in reports_of(rank)
        for row in (logged(each["step"], loss=each["loss"]), logged(each["step"], samples=each["samples"]))
    ],
    "micro-batches": lambda rank: [row | {"step": at // 4} for at, row in enumerate(reports_of(rank))],
    "uneven last evaluation": lambda rank: reports_of(rank) + batches_of(rank, 40, 3 + rank % 3),
    "uneven evaluations": lambda rank: [
        row
        for each in reports_of(rank)
        for row in (each, *batches_of(rank, each["step"], (each["step"] % 20 == 0) * (3 + rank % 2)))
    ],
    "rank 0 corrects the evaluation": lambda rank: [
        *reports_of(rank),
        logged(40, "val", top1=70 + rank),
        *[logged(40, "val", top1=55)] * (rank == 0),
    ],
    "some ranks are in an evaluation": lambda rank: [
        *reports_of(rank, 20),
        *batches_of(rank, 20, 4),
        *reports_of(rank)[20:],
        *batches_of(rank, 40, 2 * (rank % 3)),
    ],
    "an evaluation before the first step": lambda rank: [
        logged(0, "val", loss=3.0),
        *steps_of(rank),
        logged(40, "val", loss=rank, _probe_step=40),
    ],
}


@pytest.mark.parametrize("habit", HABITS)
def test_ranks_that_differ(habit):
    made = MadeUpRun(ranks=5)
    for rank in range(5):
        made.rank(rank, HABITS[habit](rank))
    assert_folds_alike(made.end(exit_code=int("some ranks" in habit)).path, 10**6 if "own" in habit else 700)


def test_the_rows_kept_do_not_grow_with_the_ranks(monkeypatch):
    monkeypatch.setattr(summary_pass, "MAX_TIMINGS", 1000)
    monkeypatch.setattr(summary_pass, "MIN_TIMINGS_PER_RANK", 1)
    made = MadeUpRun(ranks=12)
    for rank in range(12):
        made.rank(rank, steps_of(rank, 500, own_time_s=0.09 if rank == 7 else 0.02) + reports_of(rank, 500))
    with as_if_large(20_000):
        (data,) = opened(made.end().path)
        assert len(data.recorded) == 3 * 500  # the probe, and the reports of rank 0 and of the others
        assert 500 < data.timings(data.ranks).compute.size <= 1000
        assert [(each.status, each.ranks) for each in straggler.check(data)] == [("warn", [7])]


def test_each_training_is_folded_by_itself(cli, monkeypatch):
    made, since = MadeUpRun(ranks=3), START + 100
    for rank in range(3):
        second = [row | {"timestamp": row["timestamp"] + 100} for row in steps_of(rank + 3, 25)]
        events = [{"event": "new_training", "since": since, "counted_from": since}]
        made.rank(rank, steps_of(rank) + second, events=events, log="step 5 loss 0.5\n")
    path = made.end().path
    expected = [everything(each) for each in opened(path)[0].trainings]
    table = pd.read_csv(io.StringIO(cli("collect", path).stdout))
    monkeypatch.setattr(metrics_stream, "MAX_BYTES_AT_ONCE", 0)
    with as_if_large():
        assert_same([everything(each) for each in opened(path)[0].trainings], expected)
        assert_same(pd.read_csv(io.StringIO(cli("collect", path).stdout)), table)
    assert [len(each["curve"]) for each in expected] == [40, 25]


def test_compare_and_status_of_a_large_run(cli, monkeypatch):
    made = MadeUpRun(ranks=3)
    for rank in range(3):
        made.rank(rank, changed(steps_of(rank, 900), [451], loss=99.0))
    path = made.end().path
    expected = cli("compare", path, path, "--json").stdout
    monkeypatch.setattr(run_records, "_MAX_BYTES_AT_A_GLANCE", 0)
    monkeypatch.setattr(metrics_files, "_MAX_SAMPLE_BYTES", 20_000)
    with as_if_large(10_000):
        assert_same(json.loads(cli("compare", path, path, "--json").stdout), json.loads(expected))
        loss, rate = hpckit.load(path)._handle.status_series()
    assert len(loss.steps) < 450
    assert (loss.steps[0], loss.steps[-1], loss.values.max()) == (1, 900, 99)
    assert (rate.name, rate.values) == ("steps/s", pytest.approx(10))


def bytes_parsed(monkeypatch):
    sizes, parse = [], metrics_files._parsed
    monkeypatch.setattr(metrics_files, "_parsed", lambda chunk: sizes.append(len(chunk[2])) or parse(chunk))
    return sizes


def growing_run(habit, parts):
    """Yield a run after each time that its ranks have written more, at their own paces and up to any byte."""
    made = MadeUpRun(ranks=4).all_ranks(steps_of(0, 1))
    files = sorted(made.path.rglob("*.metrics.jsonl"))
    texts = ["".join(json.dumps(row) + "\n" for row in HABITS[habit](rank)) for rank in range(4)]
    ends = np.sort(np.random.default_rng(0).random((parts, 4)), axis=0)
    ends[-1] = 1
    for shares in ends:
        for file, text, share in zip(files, texts, shares, strict=True):
            if text[: int(share * len(text))] != file.read_text():
                file.write_text(text[: int(share * len(text))])
        yield RunDirectory(made.path)


@pytest.mark.parametrize("habit", ["NaN spreads", "uneven evaluations", "the first rank has another rate"])
def test_a_live_run_is_read_once(monkeypatch, habit):
    sizes, data = bytes_parsed(monkeypatch), None
    with as_if_large():
        for directory in growing_run(habit, 5):
            data = data.updated(Status("running")) if data else RunData.of_run(directory, Status("running"))
            found = everything(data)
    assert sum(sizes) == sum(file.stat().st_size for file in directory.path.rglob("*.metrics.jsonl"))
    assert_same(found, everything(RunData.of_run(directory, Status("running"))))


def test_the_summary_is_cached_and_never_stale(monkeypatch):
    monkeypatch.setattr(recorded, "MAX_UNFOLDED_BYTES", 0)
    monkeypatch.setattr(summary_pass, "may_change_unseen", lambda ctime_ns: False)
    sizes = bytes_parsed(monkeypatch)

    def read(state):
        sizes.clear()
        found, parsed = everything(RunData.of_run(directory, Status(state))), sum(sizes)
        with as_if_large():
            assert_same(found, everything(RunData.of_run(directory, Status(state))))
        return parsed

    parsed = 0
    for directory in growing_run("NaN spreads", 2):  # noqa: B007
        parsed += read("running")
    file, *others = sorted(directory.path.rglob("*.metrics.jsonl"))
    total = sum(each.stat().st_size for each in (file, *others))
    assert (parsed, read("completed"), read("completed")) == (total, total, 0)
    file.write_text(file.read_text().replace('"lr": 0.1', '"lr": 0.3', 1))
    assert read("completed") == total
    file.write_text(file.read_text().replace('"lr": 0.1', '"lr": 0.25'))  # longer, as if it had been appended to
    assert read("running") == sum(each.stat().st_size for each in (file, *others))
    entry = Path(directory.path, ".cache/summary")
    entry.write_bytes(entry.read_bytes().replace(np.float64(0.1).tobytes(), np.float64(0.7).tobytes()))
    assert read("running") > 0
