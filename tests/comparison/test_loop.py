"""`compare` names what differed in the training loops and loaders of two runs."""

import pytest
from made_up import MadeUpRun, probed
from recordings import open_recording

import hpckit

LOSSES = [2 * 0.97**step for step in range(60)]
OBSERVED = {"event": "weights", "step": 60, "rates": [0.1]}
EPOCH = {"event": "epoch", "step": 1, "dataset": "Digits", "size": 480, "shuffles": True}
CLIP = {"event": "clipping", "step": 1, "function": "clip_grad_norm_", "limit": 1}
COSINE = {"event": "scheduler", "step": 1, "name": "CosineAnnealingLR", "stepped": True, "length": 60}


def run(name, *events, grad_norm=1.0, factor=1.0):
    rows = [{**row, "lr": 0.1, "grad_norm": grad_norm} for row in probed([loss * factor for loss in LOSSES])]
    return MadeUpRun(name, ranks=1).rank(0, rows, events=events).end()


def differences(a, b):
    ignored = ("loss-curve", "throughput")
    return {each.id: each for each in hpckit.compare(a, b).findings if each.id not in ignored}


@pytest.mark.parametrize(
    ("in_a", "in_b", "name", "status", "fact"),
    [
        ([CLIP], [], "clipping", "warn", "norm of 1 in A"),
        ([CLIP], [CLIP | {"limit": 0.25}], "clipping", "warn", "0.25 in B"),
        ([COSINE], [COSINE | {"length": 120}], "scheduler", "pass", "120 in B"),
        ([], [{"event": "loss_scale", "step": 60, "scale": 1024, "steps": 60}], "scaler", "pass", "GradScaler"),
        ([EPOCH], [EPOCH | {"size": 240}], "dataset", "warn", "240 samples in B"),
        ([EPOCH], [EPOCH | {"shuffles": False}], "shuffling", "warn", "not shuffled in B"),
    ],
)
def test_a_difference_is_named_alone(in_a, in_b, name, status, fact):
    found = differences(run("a", OBSERVED, *in_a), run("b", OBSERVED, *in_b, factor=1.001))
    assert {each.id: each.status for each in found.values()} == {name: status}
    assert fact in found[name].message


@pytest.mark.parametrize("parts", [[[0, 480, 600]], [[0, 480, 600]] * 2, [[0, 240, 600], [240, 240, 600]]])
def test_the_dataset_is_what_the_ranks_hold_of_a_larger_one(parts):
    split = MadeUpRun("b", ranks=len(parts))
    for rank, part in enumerate(parts):
        rows = [{**row, "lr": 0.1} for row in probed(LOSSES)]
        split.rank(rank, rows, events=[OBSERVED, EPOCH | {"size": part[1], "part": part}])
    found = differences(run("a", OBSERVED, EPOCH | {"size": 100}), split.end())
    assert "480 samples in B" in found["dataset"].message


def test_a_loss_that_is_summed_shows_in_the_gradient_norm():
    found = differences(run("a", OBSERVED), run("b", OBSERVED, grad_norm=4.0))
    assert "4 in B" in found["gradient-norm"].message


def test_a_run_of_an_earlier_release_is_not_said_to_lack_what_was_not_recorded():
    assert differences(run("a", OBSERVED, CLIP, COSINE), run("b", {"event": "weights", "step": 60})) == {}


def test_a_warning_of_one_run_is_a_difference_and_one_of_both_is_not():
    sound, faulty = open_recording("exact_resume"), open_recording("resume_without_optimizer")
    found = differences(sound, faulty)
    assert (next(iter(found)), found["resume-state"].status) == ("resume-state", "warn")
    assert "empty optimizer state in B" in found["resumes"].message
    assert differences(faulty, faulty) == {}
