"""No false alarms, and the recorded losses and steps are the program's own."""

import numpy as np
import pytest
from harness import PROGRAMS

pytestmark = pytest.mark.torch
REPLICATED = {"replicas": "pass", "sharding": "pass", "frozen-weights": "pass", "straggler": "pass"}
SPLIT = {"replicas": None, "frozen-weights": "pass"}


@pytest.mark.parametrize(
    ("program", "case", "global_batch", "statuses"),
    [
        ("healthy", "accumulation", 32, REPLICATED),
        ("healthy", "scaler", 16, REPLICATED),
        ("healthy", "frozen_layers_and_warm_up", 16, REPLICATED),
        ("healthy", "workers_validation_and_batch_norm", 16, REPLICATED),
        ("healthy", "zero", 16, REPLICATED),
        ("healthy", "by_hand", 16, {"replicas": "pass", "sharding": None}),
        ("healthy", "sliced_batches_and_checkpointing", 16, REPLICATED),
        ("healthy", "compiled", 16, REPLICATED),
        ("healthy", "compiled_model", 16, REPLICATED),
        ("healthy", "gan", 16, REPLICATED),
        ("healthy", "preconditioned", 16, REPLICATED),
        ("healthy", "two_phases", 16, REPLICATED),
        ("healthy", "second_model", 16, REPLICATED),
        ("healthy", "fsdp2", 16, {**SPLIT, "sharding": "pass"}),
        ("healthy", "tensor_parallel", 8, {**SPLIT, "sharding": None}),
        ("healthy", "pipeline", 8, {**SPLIT, "stages": "pass"}),
        ("healthy", "zero_bubble", 8, {**SPLIT, "stages": "pass"}),
        ("frameworks", "lightning", 16, REPLICATED),
        ("frameworks", "accelerate", 16, REPLICATED),
        ("frameworks", "trainer", 16, REPLICATED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_healthy_run(local, program, case, global_batch, statuses):
    outcome = local.run("--ranks", 2, "--", "python", PROGRAMS / f"{program}.py", case)
    assert (outcome.report["verdict"], outcome.alarms) == ("pass", [])
    assert {name: outcome.statuses.get(name) for name in statuses} == statuses
    own = np.array([outcome.printed(rank)[-1]["losses"] for rank in range(2)], dtype=float)
    metrics, curve = outcome.run.metrics, outcome.run.curve
    assert curve["step"].tolist() == list(range(1, own.shape[1] + 1))
    np.testing.assert_allclose(curve["loss"], np.nanmean(own, axis=0), rtol=1e-5)
    if case != "trainer":  # which reports only the mean over the ranks
        np.testing.assert_allclose(metrics.pivot(index="rank", columns="step", values="loss"), own, rtol=1e-5)
    assert curve["samples"].tolist() == [global_batch * step for step in curve["step"]]
    assert not any("probe_error" in path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert "/runtime/" not in "".join(outcome.run.logs()), "the probe made torch warn"


def test_tracing_and_compiling_work_as_they_do_without_the_probe(local):
    outcome = local.run("--ranks", 1, "--", "python", PROGRAMS / "healthy.py", "traced_and_compiled_whole")
    assert (outcome.report["verdict"], len(outcome.run.curve)) == ("pass", 120)


def test_a_stage_may_be_tensor_parallel(local):
    outcome = local.run(
        "--ranks", 2, "--set", "stages=[[0, 1]]", "--", "python", PROGRAMS / "healthy.py", "tensor_parallel"
    )
    assert (outcome.alarms, outcome.run.curve["samples"].iloc[-1]) == ([], 480)
