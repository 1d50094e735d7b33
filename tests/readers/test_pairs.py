"""The numbers in a line of text: their commas, suffixes, splits, and what only looks like one."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from log_files import losses, read

from hpckit.model.errors import HpckitWarning
from hpckit.readers.registry import read_files

SEEDED = settings(
    max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def rows_of(text, name="job.out"):
    Path(name).write_text(text)
    return read_files([Path(name)])[0].rows


def steps(*values):
    return "".join(f"step {step} loss {value}\n" for step, value in enumerate(values, 1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (steps("2,5", "2,125", "0,875"), [2.5, 2.125, 0.875]),
        (steps("2,125", "1,5e-01"), [2.125, 0.15]),
        (steps("2,125", "987.5"), [2125, 987.5]),
        (steps("1,234,567", "2,125"), [1234567, 2125]),
        (steps("2,125 lr 0,01", "1,500 lr 0,01"), [2.125, 1.5]),
        (steps("2,125 lr 0.01", "1,500 lr 0.01"), [2125, 1500]),
        (steps("0.5", "0,53"), [0.5, 0.53]),
    ],
)
def test_the_other_numbers_say_what_a_comma_means(text, expected):
    assert losses(read(text)) == expected


@pytest.mark.parametrize(("values", "expected"), [(("3", "2,125"), [3]), (("2.5", "2,125", "0,5"), [2.5, 0.5])])
def test_an_ambiguous_comma_gives_no_number(values, expected):
    with pytest.warns(HpckitWarning, match="'loss' on line 2"):
        assert losses(read(steps(*values))) == expected


@SEEDED
@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=8), st.booleans())
def test_a_locale_changes_no_number(thousandths, decimal_commas):
    values = [0.5, *(each / 1000 for each in thousandths)]
    written = [str(value).replace(".", ",") if decimal_commas else f"{value:,}" for value in values]
    rows = rows_of("".join(f"step {500 * at:,} loss {each}, done\n" for at, each in enumerate(written)))
    assert list(rows["loss"]) == values
    assert list(rows["step"]) == [500 * at for at in range(len(values))]


def test_rounded_steps_all_count_and_have_their_unit():
    rows = rows_of("".join(f"step:{step} loss:0.21\n" for step in ("800", "1K", "1K", "1.1k", "1.25k", "2M")))
    assert list(rows["step"]) == [800, 1000, 1000, 1100, 1250, 2e6]
    np.testing.assert_array_equal(rows["_step_rounding"], [np.nan, 1000, 1000, 100, 10, 1e6])


def test_fractional_steps_and_any_nan_are_passed_on():
    rows = rows_of("step 0.5 loss 2.5 acc 0.5\nstep 1.5 loss 2.25 acc nan\n")
    assert list(rows["step"]) == [0.5, 1.5]
    assert list(rows["_nan_accuracy"] == 1) == [False, True]


@pytest.mark.parametrize(
    "line",
    [
        "step 3 loss tensor(2.5, device='cuda:0')",
        "step 3 loss tensor([2.5000], device='cuda:1', dtype=torch.float16, grad_fn=<AddBackward0>)",
        "step 3 loss tf.Tensor(2.5, shape=(), dtype=float32)",
        "[11/18 09:30:01] step 3 loss 2.5",
        "[11/18 09:30:01 trainer]: [3/50] loss 2.5",
        "INFO 11/18/2024 09:30:01 step 3 loss 2.5",
        "Nov 18 09:30:01 step 3 loss 2.5",
        "I1118 09:30:01.123456 7 main.py:40] step 3 loss 2.5",
        "(Worker pid=70) trainer:log_step:40 - step 3 loss 2.5",
        "step 3 loss 2.5 (best epoch 1)",
        "step 3 loss 2.5 | 800/900 tok/s",
        "step 3 loss 2.5 | 12/64 correct",
    ],
)
def test_noise_adds_no_column(line):
    rows = rows_of(line + "\n")
    assert {name: list(values) for name, values in rows.items() if name[0] != "_"} == {"step": [3], "loss": [2.5]}


@pytest.mark.parametrize(
    ("line", "train", "val"),
    [
        ("step:10 - actor/pg_loss:0.02 - val/test_score:0.4 - val/reward:0.5", {"loss": 0.02}, {"test_score": 0.4}),
        ("step:10 - val/test_score:0.4 - actor/pg_loss:0.02", {"loss": 0.02}, {"test_score": 0.4}),
        ("train_loss 0.5 acc 0.75 val_loss 0.6 acc 0.25", {"accuracy": 0.75}, {"accuracy": 0.25}),
        ("loss 0.5 val_loss 0.6 acc 0.75", {"accuracy": 0.75}, {"loss": 0.6}),
        ("step 1 | eval time 3.5 | loss 0.5 | val_loss 0.6", {"loss": 0.5}, {"loss": 0.6}),
        ("step 1 loss 2.5 val_acc 0.8 train_acc 0.5", {"accuracy": 0.5}, {"accuracy": 0.8}),
        ("step 1 train loss 0.5 | val loss 0.6 | tokens/sec 90.5", {"tokens_per_s": 90.5}, {"loss": 0.6}),
        ("epoch 1 loss: 0.5 (train) 0.6 (val)", {"loss": 0.5}, {"loss": 0.6}),
        ("epoch 1 train/val acc: 80/81", {"accuracy": 0.8}, {"accuracy": 0.81}),
        ("epoch 1 loss: train 0.5, val 0.6", {"loss": 0.5}, {"loss": 0.6}),
        ("epoch 1 train/val loss 0.5/0.6", {"loss": 0.5}, {"loss": 0.6}),
    ],
)
@pytest.mark.parametrize("above", ["", "validation generation end\n"], ids=["alone", "below a heading"])
def test_each_name_keeps_its_own_split(above, line, train, val):
    rows = read(f"{above}{line}\n").set_index("split")
    assert {name: rows.loc["train", name] for name in train} == train
    assert {name: rows.loc["val", name] for name in val} == val


@pytest.mark.parametrize("fields", ["", "Time 0.3 (0.4)\t"], ids=["general", "a format"])
def test_a_word_before_a_training_line_makes_it_validation(fields):
    line = "{} - Epoch: [2][99/100]\t" + fields + "Loss {} (0.9)\n"
    metrics = read(line.format("TRAINING", 0.5) + line.format("EVALUATING", 0.75))
    assert (losses(metrics), losses(metrics, "val")) == ([0.5], [0.75])


def test_a_line_with_a_thousand_names():
    per_class = " - ".join(f"class_{each}_acc:{each / 1000}" for each in range(1000))
    metrics = read(f"step:1 - {per_class} - loss:0.5\nstep:2 - loss:0.25 - top1:0.75\n")
    assert [metrics[f"class_{each}_acc"][0] for each in range(1000)] == [each / 1000 for each in range(1000)]
    assert losses(metrics) == [0.5, 0.25]


@pytest.mark.parametrize("between", [" ", "\nstep {0} "], ids=["one line", "two lines"])
def test_of_several_losses_the_first_is_used(between):
    with pytest.warns(HpckitWarning, match="'gen_loss' is used"):
        metrics = read("".join(f"step {{0}} gen_loss 1.{{0}}{between}disc_loss 9.{{0}}\n".format(n) for n in (1, 2)))
    assert losses(metrics) == list(metrics["gen_loss"].dropna()) == [1.1, 1.2]
    assert list(metrics["disc_loss"].dropna()) == [9.1, 9.2]


BAR = "\r{} 50%|█ | {}/2 [00:01<00:01, 2.0it/s, v_num=0, loss={}]"
DRAWN_TWICE = {
    "step 0 of Lightning": ("Epoch 0:", [(0, 0.9), (0, 0.9), (1, 0.8), (2, 0.7)], "", [0.9, 0.8, 0.7]),
    "the end of a loop over tqdm": ("", [(0, 0.9), (1, 0.9), (1, 0.8), (2, 0.8), (2, 0.8)], "", [0.9, 0.8]),
    "a loss that stays": ("", [(1, 0.8), (2, 0.8)], "", [0.8, 0.8]),
    "text after the end": ("", [(1, 0.9), (2, 0.8), (2, 0.8)], "Validating epoch 2", [0.9, 0.8]),
}


@pytest.mark.parametrize("name", DRAWN_TWICE)
def test_a_bar_counts_each_loss_once(name):
    title, draws, tail, expected = DRAWN_TWICE[name]
    metrics = read("".join(BAR.format(title, *draw) for draw in draws) + tail + "\n")
    assert list(metrics["loss"]) == losses(metrics) == expected


def test_a_finished_bar_drawn_again_below_the_next_heading():
    bar = "".join(BAR.format("", *draw) for draw in [(1, 0.9), (2, 0.8)])
    assert losses(read(f"Epoch 1\n{bar}\nEpoch 2\n{BAR.format('', 2, 0.8)}\n")) == [0.9, 0.8]


def test_only_the_ends_of_bars():
    assert losses(read("".join(BAR.format("", 2, loss) * 2 + "\n" for loss in (0.9, 0.8, 0.7)))) == [0.9, 0.8, 0.7]


def test_training_starts_below_a_message_about_validation():
    assert losses(read("Validation set size: 500\nloss 0.9\nloss 0.8\n")) == [0.9, 0.8]
    assert losses(read("Validating\n" + steps(0.9, 0.8) + "val acc 0.5\nstep 3 loss 0.7\n")) == [0.9, 0.8, 0.7]


@SEEDED
@given(st.permutations(["train_loss 0.5", "val_loss 0.75", "train_acc 0.25", "val_acc 0.125", "step 7"]))
def test_the_order_of_a_lines_names_changes_nothing(fields):
    rows = rows_of(", ".join(fields) + "\n")
    found = sorted(zip(rows["_split"], rows["step"], rows["loss"], rows["accuracy"], strict=True))
    assert found == [(0, 7, 0.5, 0.25), (1, 7, 0.75, 0.125)]


@pytest.mark.parametrize("echo", ["Checkpoint saved to run/3.pt (val_loss=0.75)", "gespeichert (val_loss=0.75)"])
def test_a_validation_loss_that_is_mentioned_again_counts_once(echo):
    assert losses(read(f"epoch 3 loss 0.5 val_loss 0.75\n{echo}\n"), "val") == [0.75]


def test_scores_on_their_own_lines_belong_to_the_evaluation_above():
    metrics = read("step 1 loss 0.5\nTest loss: 0.75\nAccuracy: 0.5\nF1: 0.25\nclass 3 accuracy: 1.0\n")
    assert list(metrics["split"]) == ["train", "test", "test", "test"]
    assert list(metrics["accuracy"].dropna()) == [0.5]


def test_a_summary_does_not_double_the_validation():
    metrics = read("Epoch 1\nVal loss 0.75, acc 0.5\nEpoch 1 results: val loss 0.75, val acc 0.5, F1 0.25\n")
    assert (losses(metrics, "val"), list(metrics["accuracy"].dropna())) == ([0.75], [0.5])
    assert list(metrics["f1"].dropna()) == [0.25]


def test_a_shorter_loop_between_the_epochs_is_validation():
    epoch = "[1/4] loss 0.{0}1\n[4/4] loss 0.{0}2\n[1/1] loss 0.{0}3\n"
    with pytest.warns(HpckitWarning, match="taken for validation"):
        metrics = read(epoch.format(2) + epoch.format(1))
    assert (losses(metrics), losses(metrics, "val")) == ([0.21, 0.22, 0.11, 0.12], [0.23, 0.13])


def test_a_step_in_a_printed_name_costs_no_loss():
    with pytest.warns(HpckitWarning, match="Keep the step out"):
        rows = rows_of("".join(f"step {step} loss 0.5 norm_{step} 1.5\n" for step in range(600)))
    assert list(rows["loss"]) == [0.5] * 600
    assert len(rows) < 550


@pytest.mark.parametrize(
    "after",
    [
        "EMA Val: acc 0.95",
        "Resumed checkpoint (step 1, loss 1.25, val_acc 0.5)",
        "Top 2 checkpoints:\nstep 2 val_acc 0.75\nstep 1 val_acc 0.5",
    ],
)
def test_what_follows_the_last_evaluation_is_not_another(after):
    metrics = read(f"step 1 loss 1.25 val_acc 0.5\nstep 2 loss 1.0 val_acc 0.75\n{after}\n")
    assert (losses(metrics), metrics["accuracy"].dropna().iloc[-1]) == ([1.25, 1], 0.75)


def test_a_count_of_right_answers_gives_the_samples():
    rows = rows_of("rank 0 test accuracy: 10/10\nrank 1 test accuracy: 72/90\n")
    assert (list(rows["samples"]), rows["_running"].any()) == ([10, 90], False)


def test_a_last_number_that_is_half_written():
    with pytest.warns(HpckitWarning, match="middle of a number"):
        assert losses(read(steps(11.9, 11.8) + "step 3 loss 1")) == [11.9, 11.8]
    assert losses(read(steps(11.9, 11.8) + "step 3 loss 11.7")) == [11.9, 11.8, 11.7]
