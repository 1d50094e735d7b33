"""`straggler` and `hang` on real ranks that wait in many ways, under gloo and under a stand-in for NCCL."""

import pytest
from bare_runs import run_bare
from harness import exhaustive
from made_up import finding
from scenario_types import settings, torch_job
from torch_server import forking

pytestmark = pytest.mark.torch
_QUICK_WATCHDOG = {"HPCKIT_HANG_STACKS_S": "2"}


@pytest.fixture(scope="module")
def forking_local(local):
    with forking(local) as machine:
        yield machine


def job(case, ranks, *options):
    return torch_job("waiting.py", case, "--ranks", ranks, *options)


def without_probe_errors(outcome):
    events = "".join(path.read_text() for path in outcome.run.path.rglob("*.events.jsonl"))
    assert [line for line in events.splitlines() if "probe_error" in line] == []
    return outcome


def straggler(machine, case, ranks):
    outcome = without_probe_errors(run_bare(job(case, ranks), machine))
    assert outcome.report["state"] == "completed", "".join(outcome.run.logs())
    return finding(outcome.run, "straggler")


@pytest.mark.parametrize(
    ("case", "ranks"),
    [
        ("tensor_parallel", 2),
        ("fsdp2 nccl", 2),
        exhaustive("by_hand nccl", 2),
        exhaustive("tensor_parallel 250ms", 4),
        exhaustive("tensor_parallel compiled", 2),
        exhaustive("fsdp1", 2),
        exhaustive("fsdp2", 2),
        exhaustive("fsdp1 nccl", 2),
        exhaustive("side_stream nccl", 2),
        exhaustive("grid nccl", 4),
        exhaustive("pipeline", 4),
        exhaustive("zero 2", 2),
        exhaustive("zero 3", 2),
    ],
)
def test_a_slow_rank_is_named(forking_local, case, ranks):
    found = straggler(forking_local, f"{case} slow", ranks)
    assert (found.status, found.ranks) == ("warn", [ranks - 1]), found


@pytest.mark.parametrize(
    "case", ["by_hand nccl", exhaustive("tensor_parallel"), exhaustive("fsdp2 nccl"), exhaustive("fsdp1")]
)
def test_equal_ranks_pass(forking_local, case):
    assert straggler(forking_local, case, 2).status == "pass"


@pytest.mark.parametrize("case", ["tensor_parallel long", exhaustive("tensor_parallel long compiled")])
def test_the_hooks_are_there_only_in_timed_steps_and_change_nothing(forking_local, case):
    outcome = without_probe_errors(run_bare(job(case, 2), forking_local))
    *steps, results = outcome.printed(0)
    assert [each["step"] for each in steps if each["is_hooked"]] == [71, 78]
    assert outcome.run.metrics.query("rank == 0 and step > 64").dropna(subset="own_time_s")["step"].tolist() == [71, 78]
    unprobed = forking_local.run(*job(case, 2, *settings("probe=false")).arguments)
    assert unprobed.printed(0)[-1] == results


@pytest.mark.parametrize("case", ["futures", "by_hand nccl no-gpu", "side_stream nccl unseen"])
def test_waits_that_cannot_be_timed_are_no_pass(forking_local, case):
    found = straggler(forking_local, case, 2)
    assert (found.status, found.reason) == ("unknown", "waits-not-timed")


@pytest.mark.parametrize(
    ("case", "blamed"),
    [
        exhaustive("grid asleep nccl no-recorder", [3]),
        exhaustive("grid asleep nccl", [3]),
        exhaustive("grid asleep", [3]),
        exhaustive("grid barrier nccl no-recorder", [3]),
        exhaustive("by_hand asleep nccl no-recorder only-rank-0-logs", [3]),
        exhaustive("by_hand barrier nccl no-recorder", [3]),
        exhaustive("by_hand network nccl no-recorder only-rank-0-logs", []),
        exhaustive("by_hand network nccl only-rank-0-logs", []),
        exhaustive("tensor_parallel asleep", [3]),
        exhaustive("pipeline asleep", [3]),
    ],
)
def test_a_hang_is_blamed_on_the_right_rank(forking_local, case, blamed):
    arguments = job(case, 4, *settings("hang_after=4s", "on_hang=cancel")).arguments
    found = without_probe_errors(forking_local.run(*arguments, env=_QUICK_WATCHDOG)).first
    assert (found["id"], found["ranks"]) == ("hang", blamed), found


@pytest.mark.parametrize(
    "case",
    ["grid asleep nccl no-recorder aborts=0", exhaustive("by_hand barrier nccl aborts=01")],
)
def test_a_timeout_is_not_blamed_on_the_rank_that_aborts_first(forking_local, case):
    found = without_probe_errors(forking_local.run(*job(case, 4).arguments)).first
    assert (found["id"], found["ranks"]) == ("collective-timeout", [3]), found
