"""Runs that finish, or stall, while being wrong. The first finding names the fault and the ranks."""

import json
import os
from pathlib import Path

import pytest
from harness import PROGRAMS, TWO_BY_TWO, eventually, processes_of

pytestmark = pytest.mark.torch
FAULTY = ("--", "python", PROGRAMS / "faulty.py")
STAGES = ("--set", "stages=[[0], [1]]")


@pytest.fixture(scope="module", autouse=True)
def silent(local, tmp_path_factory):
    """Ranks record their stacks unasked after a minute, which passes while the other tests run."""
    run = local.submit("--ranks", 2, *FAULTY, "barrier_in_finally", cwd=tmp_path_factory.mktemp("silent"))
    yield run
    local.hpckit("cancel", run)


def assert_first(outcome, name, status, ranks, words):
    first = outcome.first
    assert (first["id"], first["status"], first["ranks"]) == (name, status, ranks), outcome.report
    assert words in first["message"]
    assert first["fix"]
    assert Path(first["evidence"][0]["file"]).is_file()
    assert outcome.exit_code == (status == "fail" or outcome.report["state"] != "completed")


@pytest.mark.parametrize(
    ("case", "options", "name", "status", "ranks", "words"),
    [
        ("alone", (), "world-size", "fail", [0, 1], "each process trains alone"),
        ("no_ddp", (), "replicas", "warn", [0, 1], "equal at the start and differ after step 1"),
        ("no_ddp", ("--set", "data_parallel=2"), "replicas", "fail", [0, 1], "no DistributedDataParallel"),
        ("no_ddp_and_no_seed", (), "replicas", "warn", [0, 1], "differ from the start"),
        ("inner_module", (), "replicas", "fail", [0, 1], "differ after step 1"),
        ("another_rate", ("--ranks", 3), "replicas", "fail", [1], "on rank 1 alone"),
        ("no_sampler", (), "sharding", "fail", [0, 1], "read the same batches"),
        ("same_slices", (), "sharding", "fail", [0, 1], "the same batches"),
        ("fsdp_without_sampler", (), "sharding", "fail", [0, 1], "read the same batches"),
        ("copied_second_model", (), "frozen-weights", "warn", [0, 1], "no optimizer updates it"),
        (
            "uneven",
            ("--set=hang_after=4s", "--set=on_hang=cancel"),
            "hang",
            "fail",
            [1],
            "was in barrier, while rank 0",
        ),
        ("copied_model", (), "frozen-weights", "fail", [0, 1], "another copy of the model"),
        ("copied_stage", (), "frozen-weights", "fail", [0], "stage 0 (rank 0)"),
        ("empty_stage", STAGES, "stages", "warn", [0], "stage 0 (rank 0) has nothing to train"),
        ("forgotten_stage", STAGES, "stages", "warn", [0], "stage 0 (rank 0) has nothing to train"),
        ("empty_stage_with_optimizer", STAGES, "stages", "fail", [0], "stage 0 (rank 0) has nothing to train"),
        ("slow_rank", ("--ranks", 3), "straggler", "warn", [1], "rank 1 on"),
        ("slow_backward", (), "straggler", "warn", [1], "its own work"),
        ("slow_input", (), "straggler", "warn", [1], "loading data"),
        ("other_torch", ("--ranks", 3), "environment", "warn", [1], "torch is 2.1.0 on rank 1 but"),
        ("poisoned_batch", (), "loss-curve", "fail", [1], "at step 20"),
        (
            "timed_out",
            ("--ranks", 3),
            "hang",
            "fail",
            [1],
            "in stuck_in_checkpoint, while ranks 0, 2 waited in DDP's all_reduce",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_fault_is_named(local, case, options, name, status, ranks, words):
    outcome = local.run("--ranks", 2, *options, *FAULTY, case)
    assert_first(outcome, name, status, ranks, words)
    assert {alarm["id"] for alarm in outcome.alarms} <= {name, "loss-curve", "python-exception"}


@pytest.mark.parametrize("framework", ["accelerate", "trainer"])
def test_a_framework_that_ignores_the_process_group(local, framework):
    outcome = local.run("--ranks", 2, "--", "python", PROGRAMS / "frameworks.py", framework, "alone")
    assert_first(outcome, "sharding", "fail", [0, 1], "read the same batches and had the same losses")
    assert "use_cpu=True" in outcome.first["fix"]
    assert (outcome.statuses["world-size"], outcome.statuses["replicas"]) == ("pass", "pass")


def test_a_skipped_check_says_so(local, cli):
    outcome = local.run("--ranks", 2, "--set", "skip_checks=sharding", *FAULTY, "no_sampler")
    assert (outcome.report["verdict"], outcome.statuses["sharding"]) == ("pass", "unknown")
    assert "sharding: this check is off" in cli("check").stdout


@pytest.mark.cluster
def test_ranks_that_crowd_onto_one_gpu_and_core(cluster):
    outcome = cluster.run("--ranks", 2, *FAULTY, "crowded")
    assert_first(outcome, "placement", "fail", [0, 1], "can see only GPU 0")
    found = [(alarm["ranks"], alarm["message"]) for alarm in outcome.alarms if alarm["id"] == "placement"]
    assert found[-1] == ([1], "torch uses 3 threads on rank 1, and cpus_per_rank is 2")
    assert any("are all bound to CPU" in message for _, message in found) == (len(os.sched_getaffinity(0)) > 1)


@pytest.mark.cluster
def test_fewer_nodes_than_planned(cluster):
    Path("packed.yaml").write_text(
        "discover: true\nsrun: {nodes: 1, ntasks-per-node: 4, cpus-per-task: 1, overcommit: true}"
    )
    outcome = cluster.run("--site", "packed.yaml", *TWO_BY_TWO, "--gpus-per-rank", 0, "--", "true")
    assert_first(outcome, "placement", "fail", [0, 1, 2, 3], "the plan has 2 nodes, but the ranks ran on 1 node")


def test_hang_after_cancels_the_job_with_no_client(machine):
    run = machine.submit(
        "--nodes",
        3,
        "--ranks-per-node",
        1,
        "--set",
        "hang_after=8s",
        "--set",
        "on_hang=cancel",
        *FAULTY,
        "stuck",
        env={"STUCK_AT": "15" if machine.site == "local" else "75"},
    )
    eventually(lambda: '"end"' in "".join(path.read_text() for path in run.glob("attempts/0/batch.jsonl")), 180)
    outcome = machine.wait(run)
    assert_first(outcome, "hang", "fail", [1], "in stuck_in_checkpoint, while ranks 0, 2 waited in DDP's all_reduce")
    assert [alarm["id"] for alarm in outcome.alarms] == ["hang"]
    behind, waiting = (evidence["text"] for evidence in outcome.first["evidence"])
    assert "time.sleep(3600)" in behind
    assert waiting.startswith("ranks 0, 2 on")
    assert "loss.backward()" in waiting
    eventually(lambda: not processes_of(run))


def test_a_reported_hang_stays_up_for_inspection(machine):
    run = machine.submit("--nodes", 2, "--ranks-per-node", 1, "--set", "hang_after=8s", *FAULTY, "stuck_with_the_gil")
    eventually(lambda: (run / "attempts/0/watchdog.jsonl").exists(), 180)
    assert "running (hangs" in machine.hpckit("status").stdout
    silent, waiting = json.loads(machine.hpckit("stacks", "--json").stdout)["stacks"]
    assert (silent["ranks"], silent["frames"]) == ([1], [])
    assert (waiting["ranks"], waiting["waiting_in"], waiting["step"]) == ([0], "barrier", 14)
    assert "in hold: ctypes" in machine.hpckit("stacks").stdout
    machine.hpckit("cancel", run)
    assert_first(machine.wait(run), "hang", "warn", [1], "did not answer, while rank 0 waited in barrier")


def test_silence_is_explained_without_hang_after(local, silent):
    eventually(lambda: sum('"stall"' in path.read_text() for path in silent.rglob("*.events.jsonl")) == 2, 180)
    local.hpckit("cancel", silent)
    assert_first(
        local.wait(silent), "hang", "warn", [1], "raised ZeroDivisionError: division by zero and went into barrier"
    )


def test_an_evaluation_is_no_hang(local):
    program = (
        "import time, torch, hpckit; hpckit.log(1, loss=1)\n"
        "for batch in torch.utils.data.DataLoader(range(40)): time.sleep(0.25)"
    )
    outcome = local.run("--set", "hang_after=4s", "--set", "on_hang=cancel", "--", "python", "-c", program)
    assert (outcome.report["state"], outcome.alarms, len(outcome.run.metrics)) == ("completed", [], 1)
