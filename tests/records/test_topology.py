"""Who is in which group: as declared, as recorded, and as derived for an earlier release."""

import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import MadeUpRun, probed

from hpckit import HpckitError
from hpckit.model.mesh import AXES, SAME_BATCH_AXES, groups_in_mesh
from hpckit.records import events as ev
from hpckit.records.processes import Interpreter, Process, rank_numbers
from hpckit.records.topology import topology_of
from hpckit.store.run_directory import RunDirectory

MESHES = st.dictionaries(st.sampled_from(AXES), st.integers(1, 3), min_size=1, max_size=4)


def recorded_ranks(mesh):
    size = math.prod(mesh.values())

    def rank(number):
        events = [ev.ProcessGroup(rank=number, world_size=size), ev.Topology(axes=groups_in_mesh(mesh, number))]
        return Process(0, "host", Path(), Path(), rank=number, interpreters=[Interpreter(Path(), events)])

    return list(map(rank, range(size)))


@given(MESHES)
def test_groups_are_the_lines_of_a_row_major_array(mesh):
    grid, ranks = np.arange(math.prod(mesh.values())).reshape(list(mesh.values())), recorded_ranks(mesh)
    bare = [Process(0, "host", Path(), Path(), rank=rank.rank) for rank in ranks]
    declared = topology_of(bare, SimpleNamespace(mesh=mesh, stages=[], data_parallel=None))
    for topology, (dimension, axis) in itertools.product((topology_of(ranks, None), declared), enumerate(mesh)):
        lines = np.moveaxis(grid, dimension, -1).reshape(-1, mesh[axis]).tolist()
        assert sorted(map(rank_numbers, topology.groups(axis))) == sorted(lines)
        assert sum(topology.sample_shares()) == math.prod(n for of, n in mesh.items() if of not in SAME_BATCH_AXES)


def test_4096_ranks_are_grouped_from_three_numbers_an_axis():
    mesh = {"pipeline": 8, "data": 4, "shard": 16, "tensor": 8}
    topology = topology_of(recorded_ranks(mesh), None)
    assert (topology.sizes, topology.replicas, sum(topology.sample_shares())) == (mesh, 64, 64)
    assert list(map(len, topology.groups("data", "shard"))) == [64] * 64


def test_an_earlier_releases_groups_are_derived():
    sample = {"digest": 1, "sketch": [0.0], "shapes": 1, "complete": True, "sharded": False}
    fsdp = MadeUpRun("fsdp").all_ranks(events=[{"event": "training", "fsdp": True}]).end()
    ddp = MadeUpRun("ddp", ranks=4)
    for rank in range(4):
        ddp.rank(rank, events=[{"event": "weights", "step": 0, "models": [{**sample, "group": [rank % 2, 2]}]}])
    assert fsdp.ranks.sort_values("rank")["shard_rank"].tolist() == [0, 1]
    assert ddp.end().ranks.sort_values("rank")["data_rank"].tolist() == [0, 0, 1, 1]


def weights(shard, drift=0.0):
    sample = {"shapes": 1, "complete": True, "sharded": True}
    values = [(step, shard + step * (1 + drift)) for step in (0, 1, 2)]
    samples = [(step, {"digest": int(value * 10), "sketch": [value], **sample}) for step, value in values]
    return [{"event": "weights", "step": step, "optimizer": each, "rates": [0.1]} for step, each in samples]


@pytest.mark.parametrize(
    ("keys", "drift", "status", "ranks"),
    [
        ({}, 0, "unknown", []),
        *(({"mesh": {"data": 2, "tensor": 2}}, *of) for of in [(0, "pass", []), (1, "fail", [1, 3])]),
    ],
)
def test_shards_of_an_unknown_library_are_compared_once_the_mesh_is_declared(keys, drift, status, ranks):
    made = MadeUpRun(ranks=4, **keys)
    for rank in range(4):
        made.rank(rank, probed([3, 2, 1]), events=weights(100 * (rank % 2), drift * (rank == 3)))
    run = made.end()
    replicas = next(each for each in run.check().findings if each.id == "replicas")
    assert (replicas.status, replicas.ranks) == (status, ranks)
    assert not keys or run.curve["samples"].iloc[0] == 16


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"mesh": {"data": 2}}, "a mesh of 2 ranks, and the job has 4"),
        ({"mesh": {"data": 2, "model": 2}}, "tensor"),
        ({"mesh": {"data": 4, "tensor": 0}}, "mesh.tensor"),
        ({"mesh": {"data": 2, "tensor": 2}, "data_parallel": 4}, "the mesh gives 2"),
        ({"mesh": {"data": 4}, "stages": [[0, 1], [2, 3]]}, "pipeline"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused(keys, said):
    with pytest.raises(HpckitError, match=said):
        MadeUpRun(ranks=4, **keys)


def test_the_global_batch_is_divided_over_the_replicas_and_the_axes_keep_their_order():
    run = MadeUpRun(ranks=4, mesh={"Tensor": 2, "data": 2}, global_batch=64).all_ranks().end()
    assert RunDirectory(run.path).plan.batch_per_rank == 32
    assert run.ranks.sort_values("rank")["tensor_rank"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("keys", "status"), [({}, "fail"), ({"data_parallel": 1}, None)])
def test_ranks_that_shard_a_model_may_share_batches_if_the_job_has_one_replica(keys, status):
    made = MadeUpRun(**keys)
    batches = [{"event": "batch", "step": step, "loader": step, "model": step} for step in (1, 2, 3)]
    for rank in range(2):
        topology = {"event": "topology", "axes": {"shard": [0, 2, rank]}}
        made.rank(rank, probed([3, 2, 1]), events=[topology, *weights(rank), *batches])
    assert {each.id: each.status for each in made.end().check().findings}.get("sharding") == status
