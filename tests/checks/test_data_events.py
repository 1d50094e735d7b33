"""The checks of data and checkpoints on made-up records: many ranks, several nodes, and libraries that are not here."""

import pytest
from made_up import MadeUpRun, probed
from recordings import open_recording

from hpckit.checks.data import CHECKS

pytestmark = pytest.mark.slow
NEW_IDS = {check.id for check in CHECKS} - {"sharding", "restart"}
ROWS = probed([0.9**step for step in range(12)])
DEEPSPEED = {"event": "training", "may_shard": True}


def findings(run, name):
    return [finding for finding in run.check().findings if finding.id == name]


def run_with(*events_of_ranks, **keys):
    made = MadeUpRun(ranks=len(events_of_ranks), **keys)
    for rank, events in enumerate(events_of_ranks):
        made.rank(rank, ROWS, events=events)
    return made.end()


def write(file, path="/scratch/model.pt", **more):
    return {"event": "checkpoint_write", "step": 12, "path": path, "file": file, "line": "train.py:9", **more}


def epoch(*shards):
    return {"event": "epoch", "step": 1, "dataset": "Images", "samplers": ["Outer", "Inner"], "shards": shards}


def test_one_path_on_the_nodes_own_disks_is_no_shared_file():
    (found,) = findings(run_with([write("disk-a")], [], [write("disk-b")], []), "checkpoint-write")
    assert found.status == "pass"


def test_one_writer_on_each_node_of_a_shared_disk_is_told_about_the_local_rank():
    (found,) = findings(run_with([write("shared")], [], [write("shared")], []), "checkpoint-write")
    assert (found.status, found.ranks) == ("warn", [0, 2])
    assert "local rank" in found.fix


def test_a_secret_in_a_path_is_hidden():
    token = "hf_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0xLrU"
    saved = [write("shared", f"/scratch/{token}/model.pt")]
    (found,) = findings(run_with(saved, saved), "checkpoint-write")
    assert "/model.pt" in found.message
    assert token not in repr(found)


@pytest.mark.parametrize(("second_saves", "status"), [(True, "unknown"), (False, "warn")])
def test_placeholders_under_deepspeed(second_saves, status):
    saves = [[DEEPSPEED, write(name, weights=4, empty=4)] for name in ("a", "b")]
    (found,) = findings(run_with(saves[0], saves[1] if second_saves else [DEEPSPEED]), "checkpoint-write")
    assert found.status == status


def test_one_group_of_replicas_may_save_the_shards_for_all():
    (found,) = findings(run_with([write("a", shards=2)], [write("b", shards=2)], [], []), "checkpoint-write")
    assert found.status == "pass"


@pytest.mark.parametrize(
    ("shards_of", "status"),
    [
        (lambda rank: [(rank % 2, 2), (rank // 2, 2)], "pass"),  # by node, and then within it
        (lambda rank: [(rank // 2, 2)], "pass"),  # tensor-parallel peers share a shard
        (lambda rank: [(rank, 4), (rank, 4)], "warn"),
        (lambda rank: [(rank % 2, 4)], "warn"),  # the local rank
    ],
)
def test_coverage_counts_the_shards_that_are_read(shards_of, status):
    (found,) = findings(run_with(*([epoch(*shards_of(rank))] for rank in range(4))), "data-coverage")
    assert found.status == status


def test_coverage_is_unknown_while_a_rank_has_not_reported():
    (found,) = findings(run_with([epoch((0, 2))], []), "data-coverage")
    assert found.status == "unknown"


@pytest.mark.parametrize("name", ["trainer", "workers_validation_and_batch_norm"])
def test_a_run_from_before_these_observations_gets_no_finding_from_them(name):
    report = open_recording(name).check()
    assert not NEW_IDS & {finding.id for finding in report.findings}
    assert report.verdict == "pass"
