"""A generated history gives its true tables back, in whatever form and with whatever habits it was reported."""

import itertools
import os

import pytest
from histories import FORMS, cases, written
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hpckit

pytestmark = pytest.mark.slow
EXAMPLES = int(os.environ.get("HPCKIT_EXAMPLES", "15"))


@pytest.mark.parametrize("form", FORMS)
def test_the_true_tables_come_back(form):
    directories = map("job{}".format, itertools.count())

    @settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
    @given(st.data())
    def comes_back(data):
        history, habits = data.draw(cases(form))
        run = written(history, habits, form, next(directories))
        curve, (row,) = run.curve, hpckit.runs(run).to_dict("records")
        assert curve["step"].tolist() == history.steps
        assert curve["loss"].tolist() == pytest.approx(list(map(history.job_loss, history.steps)))
        assert row["steps"] == history.steps[-1]
        if form in ("probe", "api", "api with probe"):
            per_step = sum(map(history.samples, range(history.ranks)))
            assert curve["samples"].tolist() == [per_step * step for step in history.steps]
        if form != "probe":
            assert curve["global_samples_per_s"].tolist() == list(map(history.throughput, history.steps))
            assert row["val.accuracy"] == pytest.approx(history.accuracy(history.epochs - 1))

    comes_back()
