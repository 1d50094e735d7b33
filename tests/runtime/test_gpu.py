"""The probe and the checks on a GPU. Each job is tested live, which needs a device, and some from a recording.

`pytest --record -m gpu` makes the recordings again.
"""

import json
import subprocess
from types import SimpleNamespace

import pytest
from harness import PROGRAMS, checked
from recordings import open_recording, save_recording

from hpckit.runtime.adapters.torch.readings import Readings

_LIVE = (pytest.mark.gpu, pytest.mark.torch)
_SHARED_GPU = ("--gpus-per-rank", 0, "--set=env.CUDA_VISIBLE_DEVICES=0", "--set=env.NCCL_SOCKET_IFNAME=lo")
_TWO_NODES = ("--nodes", 2, "--ranks-per-node", 1, *_SHARED_GPU, "--set=skip_checks=placement")


def on_gpu(case, *options):
    return (*(options or ("--ranks", 1)), "--", "python", PROGRAMS / "on_gpu.py", *case.split())


LOOPS = ("plain", "fp16", "fused_fp16", "bf16", "pinned_loader", "side_stream", "fsdp")
LOOPS += ("compiled", "compiled_to_graphs", "cuda_graph", "cuda_graph_with_scaler")
RECORDED = ("plain", "fp16", "two_ranks", "out_of_memory", "label_out_of_range", "missing_device", "no_gpu")
RECORDED += ("duplicate_gpu", "nccl_timeout")
# Each has its arguments, and the id, the status and the ranks of the finding that must come first.
FAULTS = {
    "out_of_memory": (on_gpu("out_of_memory"), "gpu-oom", "fail", [0]),
    "label_out_of_range": (on_gpu("label_out_of_range"), "device-side-assert", "fail", [0]),
    "missing_device": (on_gpu("missing_device"), "invalid-device-ordinal", "fail", [0]),
    "no_gpu": (on_gpu("no_gpu"), "no-gpu-visible", "fail", [0]),
    "nan_in_cuda_graph": (on_gpu("nan_in_cuda_graph"), "nan-loss", "fail", [0]),
    "duplicate_gpu": (on_gpu("plain", "--ranks", 2, *_SHARED_GPU), "duplicate-gpu", "fail", [0, 1]),
    "gloo": (on_gpu("plain --gloo", *_TWO_NODES), "backend", "warn", [0, 1]),
    "nccl_timeout": (on_gpu("stuck_rank --two-hosts", *_TWO_NODES), "collective-timeout", "fail", [1]),
}
JOBS = {
    **{name: on_gpu(name) for name in (*LOOPS, "busy_device")},
    **{name: fault[0] for name, fault in FAULTS.items()},
    "two_ranks": on_gpu("plain --two-hosts", "--nodes", 2, "--ranks-per-node", 1, *_SHARED_GPU),
}


def cases(*names):
    live = [pytest.param((name, True), id=f"{name}-live", marks=_LIVE) for name in names]
    return live + [pytest.param((name, False), id=f"{name}-recorded") for name in names if name in RECORDED]


@pytest.fixture(scope="module")
def gpu(local):
    probe = [local.job_bin / "python", "-c", "import torch; assert torch.cuda.is_available()"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("no CUDA device")
    return local


@pytest.fixture
def job(request):
    """The name of a job, and its outcome."""
    name, is_live = request.param
    if not is_live:
        return name, checked(open_recording(f"gpu_{name}"))
    outcome = request.getfixturevalue("gpu").run(*JOBS[name])
    if request.config.getoption("--record") and name in RECORDED:
        save_recording(outcome.run.path, f"gpu_{name}")
    return name, outcome


@pytest.mark.parametrize("job", cases(*LOOPS), indirect=True)
def test_the_losses_are_the_programs_own(job):
    """`plain` also has torch raise at any wait for the device."""
    _, outcome = job
    (own,) = outcome.printed(0)
    assert outcome.report["verdict"] == "pass"
    assert outcome.statuses["frozen-weights"] == "pass"
    assert outcome.run.curve["loss"].tolist() == own["losses"]
    assert outcome.run.ranks["peak_gpu_memory_bytes"][0] >= own["peak"] > 0
    assert not any("probe_error" in path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))


@pytest.mark.parametrize("job", cases("busy_device"), indirect=True)
def test_steps_are_timed_on_the_device(job):
    _, outcome = job
    busy_s = outcome.printed(0)[0]["busy_s"]
    assert outcome.run.metrics["step_time_s"].median() > busy_s / 2  # the host alone would see a tenth of that
    assert outcome.run.metrics["own_time_s"][2:60].notna().all()


@pytest.mark.parametrize("job", cases(*FAULTS), indirect=True)
def test_a_fault_is_named(job):
    name, outcome = job
    assert (outcome.first["id"], outcome.first["status"], outcome.first["ranks"]) == FAULTS[name][1:]
    assert outcome.first["fix"]


@pytest.mark.parametrize("job", cases("two_ranks"), indirect=True)
def test_two_ranks_that_share_a_gpu_and_talk_through_nccl(job):
    _, outcome = job
    assert [(alarm["id"], alarm["ranks"]) for alarm in outcome.alarms] == [("placement", [0, 1])]
    for check in ("world-size", "backend", "replicas", "sharding"):
        assert outcome.statuses[check] == "pass"


@pytest.mark.parametrize(("fabric", "status"), [("infiniband", "warn"), ("ethernet", "pass")])
def test_what_the_real_nccl_says_of_its_sockets(fabric, status):
    run = open_recording("gpu_two_ranks")
    plan = run.path / "plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"fabric": fabric}))
    found = checked(run).finding("nccl-socket-fallback")
    assert found["status"] == status
    assert found["evidence"][0]["text"] == "Using network Socket"


@pytest.mark.torch
def test_each_replay_of_a_captured_step_counts(local):
    outcome = local.run("--", "python", PROGRAMS / "stand_in_graph.py")
    assert outcome.run.curve["loss"].tolist() == outcome.printed(0)[0]["losses"]
    assert outcome.statuses["frozen-weights"] == "pass"
    assert "own_time_s" not in outcome.run.metrics  # a graph's collectives cannot be timed


@pytest.mark.gpu
@pytest.mark.torch
@pytest.mark.parametrize("loop", ["plain", "cuda_graph"])
def test_the_probe_changes_no_result(gpu, loop):
    on, off = (gpu.run(*on_gpu(loop, "--ranks", 1, f"--set=probe={probe}")).printed(0)[0] for probe in (True, False))
    assert on["losses"] == off["losses"]
    assert on["weights"] == off["weights"]


@pytest.mark.gpu
@pytest.mark.torch
def test_the_first_job(gpu):
    outcome = gpu.run("digits", "--ranks", 1)
    assert outcome.report["verdict"] == "pass"
    assert outcome.run.ranks["backend"][0] == "nccl"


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
