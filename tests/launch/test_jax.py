"""Real JAX programs on CPUs, under each launcher."""

import pytest
from harness import ONE_BY_TWO, PROGRAMS, exhaustive

pytestmark = pytest.mark.torch  # the lane for heavy imports
ON_CLUSTER = pytest.mark.cluster
_MAX_SECONDS_TO_END = 60  # JAX's own shutdown barrier takes 300


def run_jax(machine, case, *options):
    layout = ONE_BY_TWO if machine.site == "slurm" else ("--ranks", 2)
    command = ("python", PROGRAMS / "jax_training.py", case)
    return machine.run(*layout, "--set", "env.JAX_PLATFORMS=cpu", *options, "--", *command)


def assert_one_world(outcome):
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())
    assert outcome.alarms == []
    statuses = outcome.statuses
    assert [statuses[name] for name in ("world-size", "environment", "loss-curve")] == ["pass"] * 3
    assert (statuses["replicas"], outcome.report["verdict"]) == ("unknown", "unknown")
    ranks = outcome.run.ranks
    assert ranks[["library_rank", "library_world_size", "backend"]].to_numpy().tolist() == [
        [0, 2, "cpu"],
        [1, 2, "cpu"],
    ]
    assert ranks["jax"].notna().all()
    assert outcome.run.curve["tokens"].iloc[-1] == 60 * 2 * 128


@pytest.mark.exhaustive
def test_initialize_finds_a_local_world(local):
    assert_one_world(run_jax(local, "healthy"))


@ON_CLUSTER
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [("srun",), ("torchrun",), ("per-node", "--ranks-per-node", 2), ("mpiexec", "--set", "mpiexec=mpiexec.mpich")],
    ids=lambda options: options[0],
)
def test_initialize_finds_its_world_under_each_launcher(cluster, options):
    assert_one_world(run_jax(cluster, "healthy", "--launcher", *options))


def test_without_initialize_each_process_is_alone(local):
    first = run_jax(local, "alone").first
    assert (first["id"], first["status"], first["ranks"]) == ("world-size", "fail", [0, 1])
    assert "jax.distributed.initialize()" in first["fix"]


@ON_CLUSTER
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("raises", "python-exception"),
        exhaustive("raises_before_shutdown", "python-exception"),
        exhaustive("exits", "rank-failed"),
    ],
)
def test_a_failed_process_ends_the_job(cluster, case, cause):
    outcome = run_jax(cluster, case)
    assert (outcome.report["state"], outcome.first["id"], outcome.first["ranks"]) == ("failed", cause, [1])
    assert outcome.run.ranks["ended"].max() - outcome.run.metrics["timestamp"].max() < _MAX_SECONDS_TO_END


@pytest.mark.exhaustive
def test_the_probe_initialises_no_backend(local):
    outcome = run_jax(local, "only_imports")
    assert (outcome.report["state"], outcome.alarms) == ("completed", [])
    assert outcome.run.ranks["backend"].isna().all()


@pytest.mark.exhaustive
def test_a_stuck_process_is_named(local):
    first = run_jax(local, "stuck", "--set", "hang_after=8s", "--set", "on_hang=cancel").first
    assert (first["id"], first["ranks"]) == ("hang", [1]), first
