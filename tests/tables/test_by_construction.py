"""A generated history gives its true tables back, in whatever form and with whatever habits it was reported."""

import itertools
import os
from pathlib import Path

import pytest
from histories import FORMS, cases, written
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_up import START, MadeUpRun, write_lines

import hpckit
from hpckit.model.status import Status
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.run_data import RunData
from hpckit.tables.series import metric_series

pytestmark = pytest.mark.slow
EXAMPLES = int(os.environ.get("HPCKIT_EXAMPLES", "15"))
SETTINGS = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)


@pytest.mark.parametrize("form", FORMS)
def test_the_true_tables_come_back(form):
    directories = map("job{}".format, itertools.count())

    @settings(SETTINGS, max_examples=EXAMPLES)
    @given(st.data())
    def comes_back(data):
        history, habits = data.draw(cases(form))
        run = written(history, habits, form, next(directories))
        curve, (row,) = run.curve, hpckit.runs(run).to_dict("records")
        assert curve["step"].tolist() == history.steps
        assert curve["loss"].tolist() == pytest.approx(list(map(history.job_loss, history.steps)))
        assert row["steps"] == history.steps[-1]
        assert run.metrics["attempt"].max() == habits.attempts(form) - 1
        if form in ("probe", "api", "api with probe"):
            per_step = sum(map(history.samples, range(history.ranks)))
            assert curve["samples"].tolist() == [per_step * step for step in history.steps]
        if form != "probe":
            assert curve["global_samples_per_s"].tolist() == list(map(history.throughput, history.steps))
            assert row["val.accuracy"] == pytest.approx(history.accuracy(history.epochs - 1))

    comes_back()


ODD_NUMBERS = st.sampled_from([-1, 0, 0.5, 1, 2, 3, 4, 50, 1e18, float("inf"), float("nan")])
NAMES = ("step", "epoch", "loss", "val_loss", "accuracy", "top5", "samples", "samples_per_s", "_probe_step")
ANY_REPORTS = st.lists(
    st.fixed_dictionaries({"split": st.sampled_from(["train", "val"])}, optional=dict.fromkeys(NAMES, ODD_NUMBERS)),
    max_size=10,
)


@pytest.mark.filterwarnings("ignore::hpckit.HpckitWarning")
@pytest.mark.parametrize("form", ["api", "json"])
def test_any_reports_give_tables_with_each_step_once(form):
    directories = map("job{}".format, itertools.count())

    @settings(SETTINGS, max_examples=2 * EXAMPLES)
    @given(st.lists(st.lists(ANY_REPORTS, min_size=2, max_size=2), min_size=1, max_size=2))
    def gives_tables(attempts):
        if form == "api":
            made = MadeUpRun(next(directories))
            for ranks in attempts:
                for rank, rows in enumerate(ranks):
                    made.rank(rank, [{"source": "api", "timestamp": START + at, **row} for at, row in enumerate(rows)])
                run = made.end()
            jobs = [RunData.of_run(RunDirectory(run.path), Status("completed"))]
        else:
            file = Path(next(directories) + ".jsonl")
            write_lines(
                file, [{"rank": at, **row} for ranks in attempts for at, rows in enumerate(ranks) for row in rows]
            )
            jobs = RunData.jobs_of_logs("job", [file])
        for data in jobs:
            assert (data.curve["step"].diff().dropna() > 0).all()
            assert not data.final_values(printed=True).keys() & data.absent.keys()
            for name in ("loss", "accuracy", "val.loss", "val.accuracy"):
                series = metric_series(data, name)
                assert series is None or series.values.index.is_unique

    gives_tables()
