"""Jobs whose right verdict is known: faults that a check must catch, and healthy jobs that resemble them.

Each is tested twice: from its recording in tests/recordings/, and live. After adding one, run `make record K=NAME`.
"""

import data_scenarios
import mesh_scenarios
import pytest
import training_scenarios
from harness import PROGRAMS, TWO_BY_TWO
from scenario_types import Fault, Healthy, Job, settings, torch_job


def _faulty(case, *options, **how):
    return torch_job("faulty.py", case, *options, **how)


def _healthy(case, *options):
    return torch_job("healthy.py", case, *options)


def _mpich_program(*options):
    build = f"setup=mpicc.mpich {PROGRAMS / 'world.c'} -o world"
    return Job(("--ranks", 2, *options, *settings(build), "--", "./world"), ("cluster",))  # its packages bring MPICH


def _edited_in_the_queue(module):
    """Submit train.py and notes.py, of which only the first is used, and edit one before the ranks start."""
    return Job((*settings(f"setup=python edit.py {module}"), "--", "python", "train.py"))


def _has_hung(run_dir):
    return (run_dir / "attempts/0/watchdog.jsonl").exists()


def _both_ranks_stalled(run_dir):
    return sum('"stall"' in file.read_text() for file in run_dir.rglob("*.events.jsonl")) == 2


BOTH = [0, 1]
_THREE_RANKS = ("--ranks", 3)
_TWO_STAGES = settings("stages=[[0], [1]]")
_CANCEL_ON_HANG = settings("hang_after=4s", "on_hang=cancel")
_RETRY_ON_HANG = settings("hang_after=2s", "on_hang=requeue", "max_requeues=1")
_COUNTING = ("--", "python", PROGRAMS / "counting.py")
_PACED = ("--", "python", PROGRAMS / "paced.py")
_TRAIN = f"python {PROGRAMS / 'counting.py'}"
_EVALUATION = (
    "import time, torch, hpckit; hpckit.log(1, loss=1)\n"
    "for batch in torch.utils.data.DataLoader(range(40)): time.sleep(0.25)"
)

# What a scenario's job finds in its working directory.
FILES = {
    "train.py": "import hpckit\nfor step in range(40):\n    hpckit.log(step + 1, loss=0.9**step)\n",
    "notes.py": "",
    # hpckit expects the edits that it can see in `setup`, so this one is made out of its sight.
    "edit.py": "import sys\nwith open(sys.argv[1] + '.py', 'a') as file:\n    file.write('# edited')\n",
    "packed.yaml": "discover: true\nsrun: {nodes: 1, ntasks-per-node: 4, cpus-per-task: 1, overcommit: true}\n",
}

FAULTS = {
    "torn_metrics": Fault(
        Job(settings(f"command={_TRAIN}; truncate -s -20 $HPCKIT_RECORD.*.metrics.jsonl")),
        *("records", "warn", [], ("metrics.jsonl",)),
    ),
    "edited_program": Fault(_edited_in_the_queue("train"), "code-changed", "warn", [], ("train.py",)),
    "mpich_without_launcher": Fault(_mpich_program(), "mpi-launcher-mismatch", "fail", BOTH, ("MPICH",)),
    "alone": Fault(_faulty("alone"), "world-size", "fail", BOTH),
    "joined_early": Fault(_faulty("joined_early"), "uneven-steps", "warn", [1], ("20 steps", "60"), visible_at=60),
    "no_ddp": Fault(_faulty("no_ddp"), "replicas", "warn", BOTH, ("step 1",)),
    "no_ddp_declared": Fault(
        _faulty("no_ddp", *settings("data_parallel=2")), "replicas", "fail", BOTH, ("DistributedDataParallel",)
    ),
    "no_ddp_and_no_seed": Fault(_faulty("no_ddp_and_no_seed"), "replicas", "warn", BOTH, ("start",)),
    "inner_module": Fault(_faulty("inner_module"), "replicas", "fail", BOTH, ("step 1",)),
    "no_sampler": Fault(_faulty("no_sampler"), "sharding", "fail", BOTH),
    "same_slices": Fault(_faulty("same_slices"), "sharding", "fail", BOTH),
    "fsdp_without_sampler": Fault(_faulty("fsdp_without_sampler"), "sharding", "fail", BOTH),
    "accelerate_alone": Fault(torch_job("frameworks.py", "accelerate alone"), "sharding", "fail", BOTH, ("loss",)),
    "trainer_alone": Fault(torch_job("frameworks.py", "trainer alone"), "sharding", "fail", BOTH, ("loss",)),
    "copied_model": Fault(_faulty("copied_model"), "frozen-weights", "fail", BOTH, reason="no-gradient"),
    "copied_second_model": Fault(
        _faulty("copied_second_model"), "frozen-weights", "warn", BOTH, reason="not-in-optimizer"
    ),
    "copied_stage": Fault(_faulty("copied_stage"), "frozen-weights", "fail", [0], ("stage 0",)),
    "empty_stage": Fault(_faulty("empty_stage", *_TWO_STAGES), "stages", "warn", [0], ("stage 0",)),
    "forgotten_stage": Fault(_faulty("forgotten_stage", *_TWO_STAGES), "stages", "warn", [0], ("stage 0",)),
    "empty_stage_with_optimizer": Fault(
        _faulty("empty_stage_with_optimizer", *_TWO_STAGES), "stages", "fail", [0], ("stage 0",)
    ),
    "slow_rank": Fault(_faulty("slow_rank", *_THREE_RANKS), "straggler", "warn", [1], ("rank 1",), "compute"),
    "slow_backward": Fault(_faulty("slow_backward"), "straggler", "warn", [1], ("rank 1",), "compute"),
    "slow_input": Fault(_faulty("slow_input"), "straggler", "warn", [1], ("rank 1",), "data-loading"),
    "other_torch": Fault(_faulty("other_torch", *_THREE_RANKS), "environment", "warn", [1], ("torch", "2.1.0")),
    "poisoned_batch": Fault(_faulty("poisoned_batch"), "nan-loss", "fail", [1], ("step 20",)),
    "uneven_batches": Fault(_faulty("uneven", *_CANCEL_ON_HANG), "hang", "fail", [1], ("barrier", "rank 0")),
    "timed_out": Fault(
        _faulty("timed_out", *_THREE_RANKS),
        "collective-timeout",
        "fail",
        [1],
        ("stuck_in_checkpoint", "ranks 0, 2", "all_reduce"),
    ),
    "stuck_in_checkpoint": Fault(
        _faulty("stuck", "--nodes", 3, *_THREE_RANKS, *settings("hang_after=8s", "on_hang=cancel")),
        *("hang", "fail", [1], ("stuck_in_checkpoint", "ranks 0, 2", "all_reduce")),
    ),
    "stuck_with_the_gil": Fault(
        _faulty("stuck_with_the_gil", "--nodes", 2, *settings("hang_after=8s"), cancel_when=_has_hung),
        *("hang", "warn", [1], ("rank 0", "barrier")),
    ),
    "barrier_in_finally": Fault(
        _faulty("barrier_in_finally", cancel_when=_both_ranks_stalled),
        *("hang", "warn", [1], ("ZeroDivisionError: division by zero", "barrier")),
    ),
    "crowded": Fault(_faulty("crowded", on_cluster=True), "placement", "fail", BOTH, ("GPU 0",)),
    "fewer_nodes_than_planned": Fault(
        Job(("--site", "packed.yaml", *TWO_BY_TWO, "--gpus-per-rank", 0, "--", "true"), ("cluster",), on_cluster=True),
        *("placement", "fail", [0, 1, 2, 3], ("2 nodes", "1 node")),
    ),
    "restart_from_scratch": Fault(Job((*_RETRY_ON_HANG, *_COUNTING, "hangs")), "restart", "warn", [], ("20 steps",)),
    "flat_loss": Fault(Job((*_PACED, "learns-nothing")), "loss-curve", "warn", [], reason="flat"),
    "slowdown": Fault(Job((*_PACED, "slows-down")), "throughput", "warn", [], reason="drop"),
    "missed_expectation": Fault(
        Job((*settings("expect.loss.max=0.01"), *_COUNTING)), "expectation", "fail", [], ("0.01",)
    ),
}

_REPLICATED = dict.fromkeys(("replicas", "sharding", "frozen-weights", "straggler"), "pass")
_SHARED = {"replicas": "pass", "sharding": "pass"}
_SPLIT = {"replicas": None, "frozen-weights": "pass"}


def _ddp(job, *resembles, global_batch=16):
    return Healthy(job, resembles, _REPLICATED, global_batch)


HEALTHY = {
    "accumulation": _ddp(_healthy("accumulation"), "loss-curve", "uneven-steps", global_batch=32),
    "scaler": _ddp(_healthy("scaler"), "nan-loss", "loss-curve", "frozen-weights"),
    "frozen_layers_and_warm_up": _ddp(_healthy("frozen_layers_and_warm_up"), "frozen-weights"),
    "workers_validation_and_batch_norm": _ddp(
        _healthy("workers_validation_and_batch_norm"), "replicas", "sharding", "straggler", "world-size"
    ),
    "zero": _ddp(_healthy("zero"), "replicas"),
    "sliced_batches_and_checkpointing": _ddp(_healthy("sliced_batches_and_checkpointing"), "sharding"),
    "compiled": _ddp(_healthy("compiled"), "throughput"),
    "compiled_model": _ddp(_healthy("compiled_model"), "throughput"),
    "gan": _ddp(_healthy("gan"), "loss-curve"),
    "preconditioned": _ddp(_healthy("preconditioned"), "frozen-weights"),
    "two_phases": _ddp(_healthy("two_phases"), "frozen-weights"),
    "second_model": _ddp(_healthy("second_model"), "frozen-weights", "loss-curve"),
    "lightning": _ddp(torch_job("frameworks.py", "lightning"), "sharding"),
    "accelerate": _ddp(torch_job("frameworks.py", "accelerate"), "sharding"),
    "trainer": _ddp(torch_job("frameworks.py", "trainer"), "sharding"),
    "by_hand": Healthy(_healthy("by_hand"), ("replicas", "sharding"), {"replicas": "pass", "sharding": "pass"}, 16),
    "fsdp2": Healthy(_healthy("fsdp2"), ("replicas",), {**_SPLIT, "sharding": "pass"}, 16),
    "tensor_parallel": Healthy(_healthy("tensor_parallel"), ("replicas", "sharding"), _SHARED, 8),
    "tensor_parallel_stage": Healthy(
        _healthy("tensor_parallel", *settings("stages=[[0, 1]]")), ("stages",), _SHARED, 8
    ),
    "pipeline": Healthy(_healthy("pipeline"), ("replicas", "stages"), {**_SPLIT, "stages": "pass"}, 8),
    "zero_bubble": Healthy(_healthy("zero_bubble"), ("frozen-weights", "stages"), {**_SPLIT, "stages": "pass"}, 8),
    "traced_and_compiled_whole": Healthy(_healthy("traced_and_compiled_whole", "--ranks", 1), ("world-size",), {}, 8),
    "long_evaluation": Healthy(
        Job((*_CANCEL_ON_HANG, "--", "python", "-c", _EVALUATION), ("torch",)),
        ("hang", "collective-timeout"),
        verdict="unknown",
    ),
    "two_nodes": Healthy(
        Job((*TWO_BY_TWO, "--", "python", PROGRAMS / "ddp.py"), ("torch", "cluster"), on_cluster=True),
        *(("placement", "environment"), {"placement": "pass", "environment": "pass"}),
    ),
    "own_files_among_the_records": Healthy(
        Job(settings(f"command={_TRAIN}; cd $HPCKIT_RUN_DIR/attempts/0; printf '{{\"torn' >mine.jsonl")), ("records",)
    ),
    "edited_unused_file": Healthy(_edited_in_the_queue("notes"), ("code-changed",)),
    "mpich_with_its_launcher": Healthy(
        _mpich_program("--launcher", "mpiexec", *settings("mpiexec=mpiexec.mpich")),
        *(("mpi-launcher-mismatch",), {"mpi-launcher-mismatch": "pass", "world-size": "unknown"}),
        verdict="unknown",
    ),
    "restart_from_checkpoint": Healthy(
        Job((*_RETRY_ON_HANG, *_COUNTING, "hangs", "saves", "from-1")), ("restart",), {"restart": "pass"}
    ),
    "checkpoint_pauses": Healthy(Job((*_PACED, "pauses")), ("throughput",), {"throughput": "pass"}),
    "met_expectation": Healthy(
        Job((*settings("expect.loss.max=0.03"), *_COUNTING)), ("expectation",), {"expectation": "pass"}
    ),
}
FAULTS |= training_scenarios.FAULTS | data_scenarios.FAULTS | mesh_scenarios.FAULTS
HEALTHY |= training_scenarios.HEALTHY | data_scenarios.HEALTHY | mesh_scenarios.HEALTHY

# `make test` runs these live, as between them they use most of the probe. `make test-all` runs the rest too.
LIVE_SAMPLE = {
    *("gradients_clipped_on_one_rank", "no_sampler", "copied_model", "slow_input", "uneven_batches", "crowded"),
    *("workers_validation_and_batch_norm", "scaler", "fsdp2", "pipeline", "trainer"),
    *("edited_program", "slowdown"),
}


def cases(names):
    """Parameters for the `scenario` fixture: each scenario from its recording, and live."""
    found = []
    for name in names:
        marks = [getattr(pytest.mark, mark) for mark in (FAULTS | HEALTHY)[name].job.marks]
        if name not in LIVE_SAMPLE:
            marks.append(pytest.mark.exhaustive)
        found.append(pytest.param((name, "recorded"), id=f"{name}-recorded"))
        found.append(pytest.param((name, "live"), id=f"{name}-live", marks=marks))
    return found
