"""The probe's CUDA path. Those marked `gpu` need a device; the last one checks the order of things without."""

import subprocess
from types import SimpleNamespace

import pytest
from harness import PROGRAMS

from hpckit.runtime.readings import Readings


@pytest.fixture(scope="module")
def gpu(local):
    probe = [local.job_bin / "python", "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("no CUDA device")
    return local


@pytest.mark.gpu
@pytest.mark.torch
def test_losses_times_and_memory_without_a_wait(gpu):
    outcome = gpu.run("--ranks", 1, "--", "python", PROGRAMS / "on_gpu.py", "plain")
    (own,) = outcome.printed(0)
    assert (outcome.report["verdict"], outcome.statuses["frozen-weights"]) == ("pass", "pass")
    assert outcome.run.curve["loss"].tolist() == own["losses"]
    assert outcome.run.metrics["own_time_s"][2:60].notna().all()
    assert outcome.run.ranks["peak_gpu_memory_bytes"][0] >= own["peak"] > 0
    assert not any("probe_error" in path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))


@pytest.mark.gpu
@pytest.mark.torch
def test_two_ranks_on_one_gpu(gpu):
    outcome = gpu.run(
        "--ranks",
        2,
        "--gpus-per-rank",
        0,
        "--set",
        "env.CUDA_VISIBLE_DEVICES=0",
        "--",
        "python",
        PROGRAMS / "on_gpu.py",
        "plain",
        "--gloo",
    )
    assert (outcome.first["id"], outcome.first["ranks"], outcome.statuses["replicas"]) == ("placement", [0, 1], "pass")


@pytest.mark.gpu
@pytest.mark.torch
def test_the_first_job(gpu):
    outcome = gpu.run("digits", "--ranks", 1)
    assert (outcome.report["verdict"], outcome.run.ranks["backend"][0]) == ("pass", "nccl")


def test_steps_are_reported_in_order_and_only_once_they_have_arrived():
    events, reported = [], []

    def make_event(enable_timing):
        event = SimpleNamespace(done=False, record=lambda stream: None, query=lambda: event.done)
        events.append(event)
        return event

    readings = Readings(
        SimpleNamespace(Tensor=None, cuda=SimpleNamespace(Event=make_event, current_stream=lambda device: None))
    )
    readings.gpu = "cuda:0"
    for step in range(3):
        readings.when_arrived(lambda arrived, step=step: reported.append((step, arrived)))
    events[1].done = True
    readings.drain(keep=10)
    assert reported == []
    events[0].done = True
    readings.drain()
    assert reported == [(0, True), (1, True), (2, False)]
