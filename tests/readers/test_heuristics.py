"""A small log for each heuristic of the readers, which is misread without it."""

import pytest
from log_files import losses, read

import hpckit
from hpckit.readers.rank_labels import parse_claim


def lines(template, values):
    return "".join(template.format(value) + "\n" for value in values)


# In each log, the losses of the curve start with 1, and the others with 9.
COMPETING_SERIES = {
    "a known format beats a more frequent print": (
        lines("step {0} loss 9.{0}", range(1, 5)) + lines("iter {0}: loss 1.{0}, time 9.0ms", (1, 2))
    ),
    "a total beats a far more frequent part": (
        lines("step {0} cls_loss 9.{0}", range(1, 21)) + lines("step {0} loss 1.{0}", (1, 2))
    ),
    "a current value beats a mean": lines("step {0} avg loss 9.{0}\nstep {0} loss 1.{0}", (1, 2)),
    "a step beats an epoch": lines("epoch {0} loss 9.{0}\nstep {0} loss 1.{0}", (1, 2)),
    "a loss named as training's beats a plain one": lines("train loss 1.{0}\nloss 9.{0}", (1, 2)),
    "batches beat their epoch's summary": "epoch 1 loss 1.1\nepoch 1 loss 1.2\nepoch 1 train loss 9.1\n",
    "a line in another form fills its step": "step 1 loss 1.1\nstep 2 train loss 1.2 val loss 9.2\n",
    "batches beat as many summaries": lines("batch 100/118 | local loss 1.{0}\nepoch {0} | train loss 9.{0}", (1, 2)),
    "an epoch beats no position": lines("loss 9.{0}\nepoch {0} loss 1.{0}", (1, 2)),
    "anything beats a format's summary": (
        lines("step {0}: train loss 9.{0}, val loss 5.{0}", range(1, 9)) + lines("step {0} loss 1.{0}", (1, 2))
    ),
}


@pytest.mark.parametrize("name", COMPETING_SERIES)
def test_the_training_curve_among_several_series(name):
    assert losses(read(COMPETING_SERIES[name])) == [1.1, 1.2]


STEPS, FALLING = (1, 2, 3, 4), (9, 7, 5, 3)
RESETS = {
    "a new epoch without a number": (STEPS * 2, (*FALLING, 2.9, 2.8, 2.7, 2.6), 0),
    "the loss starts over": (STEPS * 2, (*FALLING, 8.8, 7.1, 5.2, 3.1), 1),
    "a restart after divergence": (STEPS * 2, (9, "nan", "nan", "nan", 5, 4, 3, 2), 1),
    "resumed from a checkpoint": ((*STEPS, 3, 4), (*FALLING, 4, 2), 1),
    "unlabelled ranks overtake one another": ((11, 11, 12, 13, 12, 13, 14, 14), range(9, 1, -1), 0),
}


@pytest.mark.parametrize("name", RESETS)
def test_a_step_that_goes_back_is_not_always_a_restart(name):
    steps, values, restarts = RESETS[name]
    text = "".join(f"step {step} loss {loss}\n" for step, loss in zip(steps, values, strict=True))
    assert read(text)["attempt"].max() == restarts


def test_a_date_that_runs_into_a_loss_is_not_part_of_it():
    assert losses(read("step 1 loss 0.52024-03-01 12:00:00 INFO saved\n")) == [0.5]


def test_a_first_step_of_zero_before_a_comma():
    metrics = read(lines("Epoch 0, step {0}, loss 1.{0}", (0, 1, 2)))
    assert list(metrics["step"]) == [0, 1, 2]
    assert list(metrics["epoch"]) == [0, 0, 0]


def test_a_tensors_shape_is_no_position():
    assert read("step 5 logits [32, 10] loss 0.5\n")["epoch"].isna().all()


def test_v_loss_is_not_taken_for_validation():
    """In reinforcement learning it is the value loss."""
    metrics = read("step 1 loss 0.5 v_loss 0.7\n")
    assert metrics[["split", "loss", "v_loss"]].to_numpy().tolist() == [["train", 0.5, 0.7]]


def test_a_lone_partial_loss_is_a_setting_unless_it_changes():
    assert losses(read(lines("kd_loss: 0.{0}", (5, 4, 3)))) == [0.5, 0.4, 0.3]
    with pytest.warns(hpckit.HpckitWarning, match="3 lines"):
        assert read(lines("kd_loss: 0.{0}", (5, 5, 5))).empty


@pytest.mark.parametrize("line", ["step {0} loss 1.{0}", "epoch {0} loss 1.{0}"])
def test_a_message_about_test_data_is_no_heading(line):
    assert losses(read("Loading test data\n" + lines(line, (1, 2, 3)))) == [1.1, 1.2, 1.3]


def test_a_reused_bar_starts_with_the_last_loss_of_the_epoch_before():
    bar = "\rEpoch {}: 50%|█ | {}/2 [00:01<00:01, 2.0it/s, loss={}]"
    updates = [(0, 1, 0.9), (0, 2, 0.8), (1, 0, 0.8), (1, 1, 0.7)]
    assert losses(read("".join(bar.format(*update) for update in updates))) == [0.9, 0.8, 0.7]


def test_keras_evaluates_with_the_bar_of_training():
    metrics = read("Epoch 1/1\n9/9 [=====] - 1s 5ms/step - loss: 0.6\n3/3 [=====] - 1s 5ms/step - loss: 0.7\n")
    assert losses(metrics) == [0.6]
    assert losses(metrics, "test") == [0.7]


def test_an_accuracy_above_100_is_a_count():
    assert read("step 1 loss 0.5 acc 412\n")["accuracy"].isna().all()


def test_numbered_lines_are_not_rank_labels():
    assert read(lines("{0}: loss 1.{0}", range(6)))["rank"].isna().all()


@pytest.mark.parametrize(
    ("line", "size"),
    [
        ("Number of GPUs: 8", 8),
        ("GPU number: 3", None),  # as often an index as a count
        ("local_world_size=4", None),
        ("tensor parallel world size: 2", None),
        ("Building device mesh with parallelism: dp_shard=4, tp=2, ep=4", 8),
    ],
)
def test_what_states_a_world_size(line, size):
    claim = parse_claim(line)
    assert (claim and claim.size) == size


def test_an_evaluations_sum_is_not_its_loss():
    metrics = read("Average eval loss: 0.5\nTotal eval loss: 50.0\n")
    assert (losses(metrics, "val"), metrics["total_loss"].max()) == ([0.5], 50)


def test_a_report_on_classes_gives_no_training_accuracy():
    assert read("epoch 1 loss 0.5\n    accuracy      0.86     500\n")["accuracy"].isna().all()
