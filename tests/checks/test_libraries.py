"""Under each library for large models, the probe's numbers are the program's own, and the checks tell right from wrong.

The libraries are the real ones. tests/programs/ says what each needs in order to run on CPUs.
"""

import math

import pytest
import tools
from bare_runs import run_bare
from harness import exhaustive
from scenario_types import settings, torch_job
from torch_server import forking

pytestmark = pytest.mark.torch

BOTH = [0, 1]
SAMPLE = ("deepspeed 2 fp16", "deepspeed 3 no-sampler", "megatron tensor bf16", "trl ddp resume only-model")
_COLUMNS = {"losses": "loss", "rates": "lr", "norms": "grad_norm"}
_AXES = {"data": "data_rank", "shard": "shard_rank", "tensor": "tensor_rank", "pipeline": "stage"}

# The axes of each, the outermost first.
SOUND = {
    **dict.fromkeys(("deepspeed 0 save", "deepspeed 1 bf16 fp32-gradients", "deepspeed 2 fp16"), "data"),
    **dict.fromkeys(("deepspeed 2 torch-style no-loader", "deepspeed 2 experts"), "data"),
    **{"deepspeed 3 bf16 save": "shard", "deepspeed 1 tensor": "tensor", "deepspeed 1 pipeline": "pipeline"},
    **{"megatron distributed-optimizer bf16 per-token": "data", "megatron pipeline tied fp16": "pipeline"},
    **{
        "megatron tensor bf16": "tensor",
        "megatron plain-optimizer tensor": "tensor",
        "megatron tensor four": "data tensor",
    },
    **{"accelerate zero2": "data", "lightning zero2": "data", "trainer zero3 bf16": "shard", "trl zero2": "data"},
    **dict.fromkeys(("trl ddp dpo", "trl ddp grpo"), "data"),
    **{"accelerate fsdp": "shard", "lightning fsdp": "shard"},
    **{"torchtitan 0.3.0 tensor": "tensor", "torchtitan 0.3.0 pipeline": "pipeline", "torchtitan 0.4.0": "shard"},
}
RESUMED = ("deepspeed 3 resume", "trl ddp resume")
FAULTS = {
    **dict.fromkeys(("deepspeed 2 no-sampler", "deepspeed 3 no-sampler"), ("sharding", "fail", BOTH)),
    **dict.fromkeys(("megatron no-sampler", "megatron tensor by-global-rank"), ("sharding", "fail", BOTH)),
    **dict.fromkeys(("accelerate zero2 alone", "torchtitan 0.4.0 no-sampler"), ("sharding", "fail", BOTH)),
    **dict.fromkeys(("megatron tensor seeded-by-rank", "megatron tensor drift"), ("replicas", "fail", BOTH)),
    **dict.fromkeys(("megatron unreduced", "megatron pipeline tied unreduced"), ("replicas", "fail", BOTH)),
    **dict.fromkeys(("deepspeed 2 resume only-model", "trl ddp resume only-model"), ("resume-state", "warn", BOTH)),
    "megatron never-cleared": ("gradient-handling", "warn", BOTH),
    "deepspeed 2 no-head": ("untrained-parameters", "warn", BOTH),
    "deepspeed 3 left-in-eval": ("eval-mode", "warn", BOTH),
    "deepspeed 2 fp16 overflow": ("loss-scale", "warn", BOTH),
    "deepspeed 3 plain-save": ("checkpoint-write", "warn", [0]),
    "deepspeed 2 slow": ("straggler", "warn", [1]),
}


def cases(names):
    return [name if name in SAMPLE else exhaustive(name) for name in names]


@pytest.fixture(scope="module")
def preloaded(local):
    with forking(local, "deepspeed", "megatron.core.models.gpt", "trl.trainer.sft_trainer") as machine:
        yield machine


def job(case):
    library, *words = case.split()
    if library == "torchtitan":
        words[0] = str(tools.torchtitan(words[0]))
    options = ("--ranks", 4 if "four" in words else 2, *settings("max_requeues=1"))
    if library in ("deepspeed", "megatron", "torchtitan"):
        return torch_job(f"{library}_training.py", " ".join(words), *options)
    return torch_job("sharded_frameworks.py", case, *options)


def run(case, machine):
    outcome = job(case).run(machine) if "resume" in case else run_bare(job(case), machine)
    assert outcome.report["state"] == "completed", outcome.first
    assert not [path for path in outcome.run.path.rglob("*.events.jsonl") if '"probe_error"' in path.read_text()]
    return outcome


def assert_sound(outcome, axes):
    assert (outcome.alarms, outcome.report["verdict"]) == ([], "pass")
    metrics, curve, ranks = outcome.run.metrics, outcome.run.curve, outcome.run.ranks
    for rank in ranks["rank"]:
        own, rows = outcome.printed(rank)[-1], metrics[(metrics["rank"] == rank) & (metrics["source"] == "probe")]
        pairs = [(own.get(name), rows, column) for name, column in _COLUMNS.items()]
        for values, table, column in (*pairs, (own.get("job_losses"), curve, "loss")):
            if values:
                expected = [math.nan if value is None else value for value in values]
                assert table[column].tolist() == pytest.approx(expected, rel=1e-4, abs=1e-6, nan_ok=True), column
    assert set(curve["samples"] / curve["step"]) == {16 if {"data", "shard"} & {*axes} else 8}
    places = {axis: ranks[column] for axis, column in _AXES.items() if column in ranks and ranks[column].nunique() > 1}
    assert set(places) == set(axes)
    assert sum(places[axis] * 2**power for power, axis in enumerate(reversed(axes))).tolist() == ranks["rank"].tolist()


@pytest.mark.parametrize("case", cases(SOUND))
def test_a_sound_program_passes_with_its_own_numbers(preloaded, case):
    outcome = run(case, preloaded)
    assert_sound(outcome, SOUND[case].split())
    if case.startswith(("megatron", "torchtitan", "trainer")) and "plain-optimizer" not in case:
        metrics = outcome.run.metrics
        assert set(metrics.loc[(metrics["rank"] == 0) & (metrics["source"] == "probe"), "tokens"]) == {64}


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", ["deepspeed 2 fp16", "megatron tensor bf16"])
def test_an_adapter_attaches_as_its_library_is_imported(local, case):
    assert_sound(job(case).run(local), SOUND[case].split())


@pytest.mark.parametrize("case", cases(RESUMED))
def test_a_sound_resume_passes(preloaded, case):
    outcome = run(case, preloaded)
    assert (outcome.alarms, outcome.statuses["resume-state"]) == ([], "pass")
    assert outcome.run.curve["step"].tolist() == list(range(1, 41))


@pytest.mark.parametrize("case", cases(FAULTS))
def test_a_fault_is_named_first(preloaded, case):
    first = run(case, preloaded).first
    assert (first["id"], first["status"], first["ranks"]) == FAULTS[case], first


def test_a_sharded_scalers_scale_is_not_in_the_loss(preloaded):
    assert_sound(run_bare(torch_job("loops.py", "gradients.with_sharded_scaler"), preloaded), ["data"])


def test_a_clip_under_a_sharded_scalers_scale_is_found(preloaded):
    first = run_bare(torch_job("loops.py", "gradients.with_sharded_scaler scaled"), preloaded).first
    assert (first["id"], first["status"]) == ("gradient-handling", "warn")


def test_a_library_that_is_only_imported_hides_nothing(preloaded):
    outcome = run_bare(torch_job("loops.py", "gradients.with_scaler"), preloaded)
    assert outcome.statuses["untrained-parameters"] == "pass"
