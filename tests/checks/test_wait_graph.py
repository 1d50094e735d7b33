"""Who is blamed for a hang, from made-up positions and from a simulation of ranks that share several groups."""

import random
from pathlib import Path

import pytest

from hpckit.checks.wait_graph import WaitGraph
from hpckit.records import events as ev
from hpckit.records.processes import Interpreter, Process
from hpckit.records.stacks import position, position_at_nccl_timeout, recorded_stack

READING = [("train.py", 9, "main", "print(loss.item())")]
WORKING = [("train.py", 7, "main", "outputs = model(inputs)")]
BARRIER = [*WORKING, ("/lib/torch/distributed/distributed_c10d.py", 1, "barrier", "work = group.barrier(opts=opts)")]
SETTING_UP = [("/lib/torch/distributed/utils.py", 1, "verify", "dist._verify_params_across_processes(group)")]
REDUCING = [*WORKING, ("/lib/torch/distributed/distributed_c10d.py", 1, "all_reduce", "work.wait()")]


def blamed(ranks, backend="nccl"):
    """Each rank is the fields of its stack, with `aborted` for a line of NCCL's watchdog."""
    positions = []
    for number, fields in enumerate(map(dict, ranks)):
        line = fields.pop("aborted", None)
        events = [ev.ProcessGroup(rank=number, world_size=len(ranks), backend=backend)]
        events += [ev.Stack(**fields)] if fields else []
        process = Process(0, "host", Path(), Path(), number, interpreters=[Interpreter(Path(), events)])
        found = position_at_nccl_timeout(process, [line]) if line else position(process, recorded_stack(process, None))
        positions.append(found)
    return sorted(each.process.rank for each in WaitGraph(positions).ranks_behind())


def at(frames, entered, unfinished=None, recorder=False):
    return {
        "frames": frames,
        "sequence": entered,
        "groups": [ev.GroupProgress("0", 0, entered, unfinished)],
        "flight_recorder": recorder or bool(unfinished),
        "waiting_in": unfinished and f"NCCL collective number {unfinished}",
    }


def aborted(number=97, elements=433):
    work = f"WorkNCCL(SeqNum={number}, OpType=ALLREDUCE, NumelIn={elements})"
    return {"aborted": f"[PG ID 0 PG GUID 0(default_pg) Rank 0] {work}"}


WAITS, OFF = at(READING, 97, 97), at(READING, 97)
CASES = {
    "asleep": ([WAITS] * 3 + [at(WORKING, 96, recorder=True)], [3]),
    "off, asleep": ([OFF] * 3 + [at(WORKING, 96)], [3]),
    "off, asleep, the others anywhere": ([OFF, at(WORKING, 99), at(WORKING, 98), at(WORKING, 96)], [3]),
    "off, in a barrier": ([at(WORKING, 97)] * 3 + [at(BARRIER, 97)], [3]),
    "off, in a barrier that the others have run past": ([at(READING, 99)] * 3 + [at(BARRIER, 97)], [3]),
    "off, one has a batch more": ([at(READING, 99)] + [at(BARRIER, 97)] * 3, [0]),
    "off, the first to abort": ([aborted(), OFF, OFF, at(WORKING, 96)], [3]),
    "off, no answer": ([OFF, OFF, OFF, {}], [3]),
    "before the first collective": ([at(SETTING_UP, 0), at(WORKING, 0)], [1]),
    "off, most in a call that holds the host": ([at(SETTING_UP, 5)] * 3 + [at(WORKING, 5)], [3]),
    "off, network": ([OFF] * 4, []),
    "off, network, one reads its loss": ([OFF] + [at(WORKING, 105)] * 3, []),
    "off, network, the others in the next barrier": ([OFF] + [at(BARRIER, 98)] * 3, []),
    "network, one aborted": ([aborted(), WAITS, WAITS, WAITS], []),
    "network, one in the next barrier": ([WAITS] * 3 + [at(BARRIER, 98, 97)], []),
    "network, in a barrier": ([aborted(elements=1)] + [at(BARRIER, 97, 97)] * 3, []),
    "two aborted, one in a barrier": ([aborted(), aborted(), WAITS, at(BARRIER, 97, 97)], [3]),
    "two ranks, one in a barrier": ([WAITS, at(BARRIER, 97, 97)], [1]),
    "two ranks, one aborted": ([aborted(), at(BARRIER, 97, 97)], [1]),
    "all aborted, one in a barrier": ([aborted()] * 3 + [aborted(elements=1)], [3]),
    "all aborted, one seen in a barrier": ([aborted(), aborted(elements=1) | at(BARRIER, 97, 97)], [1]),
    "all aborted alike": ([aborted()] * 4, []),
}


@pytest.mark.parametrize("name", CASES)
def test_under_nccl(name):
    ranks, expected = CASES[name]
    assert blamed(ranks) == expected
    without_groups = [{key: each[key] for key in each.keys() - {"groups", "flight_recorder"}} for each in ranks]
    assert blamed(without_groups) == expected, "in the records of an earlier release"


@pytest.mark.parametrize("backend", ["gloo", "mpi", "ccl", "undefined"])
def test_where_collectives_hold_the_host_a_rank_outside_them_does_not_wait(backend):
    assert blamed([at(REDUCING, 7), at(READING, 7)], backend) == [1]


def simulate(choose, mode):
    """Ranks on a grid run one program of collectives along its axes, until one of them stops. Returns which, too."""
    width, height = choose.choice([(2, 1), (2, 2), (3, 2), (2, 4)])
    ranks = range(width * height)
    axes = [lambda rank: ("0", 0), lambda rank: ("row", rank - rank % width), lambda rank: ("column", rank % width)]
    program = [choose.choice(axes[: 2 + (height > 1)]) for _ in range(5)] * 8
    guilty, stops_at = choose.choice(ranks), choose.randrange(5, 12)
    finished = dict.fromkeys(ranks, stops_at)  # each rank's first operation that cannot finish
    stuck = {guilty}
    for index in range(stops_at, len(program)):
        finished |= {rank: index for rank in ranks if rank not in stuck}
        stuck |= {rank for rank in ranks for other in stuck if program[index](rank) == program[index](other)}
    stacks = []
    for rank in ranks:
        is_waiting = rank in stuck and rank != guilty
        if rank not in stuck:  # it has come to the end
            finished[rank] = len(program)
        entered = min(finished[rank] + is_waiting * (1 if mode == "gloo" else choose.randrange(1, 6)), len(program))
        counts = [(axis(rank), program[:entered].count(axis), program[: finished[rank]].count(axis)) for axis in axes]
        groups = [ev.GroupProgress(*key, n, done + 1 if mode == "on" and done < n else None) for key, n, done in counts]
        frames = REDUCING if mode == "gloo" and is_waiting else WORKING
        label = "NCCL collective number 1" if mode == "on" and is_waiting else None
        stacks.append({"frames": frames, "groups": groups, "flight_recorder": mode == "on", "waiting_in": label})
    return stacks, guilty


@pytest.mark.parametrize("mode", ["gloo", "on", "off"])
def test_with_several_groups_the_rank_that_stopped_is_blamed_alone(mode):
    choose = random.Random(0)
    for _ in range(100):
        stacks, guilty = simulate(choose, mode)
        assert blamed(stacks, "gloo" if mode == "gloo" else "nccl") == [guilty], stacks
