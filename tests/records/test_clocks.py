"""Blame does not depend on the nodes' clocks."""

import pytest
from made_up import START, MadeUpRun

SAMPLE = {"digest": 1, "sketch": [], "shapes": 1, "complete": True, "sharded": False}


def raised(at, error):
    return {
        "event": "exception",
        "time": at,
        "traceback": f'Traceback (most recent call last):\n  File "t.py", line 1\n{error}\n',
    }


def together(source, rank, at):
    """What a rank records at a moment that all share."""
    if source == "updates":
        facts = {"applied": 1, "collectives": 1, "saw_gradient": True, "idle_optimizer": False, "others": False}
        model = {**SAMPLE, "group": [0, 4], "backend": "nccl", "has_gradient": True, "comm_hook": False, "joins": False}
        return [{"event": "weights", "time": at, "step": 1, "optimizer": SAMPLE, "models": [model], **facts}]
    return [{"event": "group", "time": at, "rank": rank, "world_size": 4, "backend": "gloo"}] * (source == "group")


@pytest.mark.parametrize("ahead_s", [0, 1, -1, 90])
@pytest.mark.parametrize("source", ["updates", "group", "file server"])
def test_the_rank_that_failed_first_is_blamed(source, ahead_s):
    run = MadeUpRun(ranks=4)
    for rank in range(4):
        clock = START + ahead_s * (rank >= 2)
        error = raised(clock + 50, "KeyError: 'label'") if rank == 2 else raised(clock + 50.4, "ValueError: no answer")
        events = [*together(source, rank, clock + 10), error, {"event": "exit", "time": error["time"] + 0.1}]
        start = {"time": clock, "file_time": START + 0.01 if source == "file server" else None}
        run.rank(rank, group=None, exit_code=1, ended=error["time"] + 0.2 - START, events=events, **start)
    assert [finding.ranks for finding in run.end(1).check().findings if finding.id == "python-exception"] == [[2]]
