"""What a name means, and which column it gets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpckit.readers.reports import LossKind, RowKind, assign_columns, parse_name


def columns_for(*titles, source="csv"):
    indices, _ = assign_columns([parse_name(title) for title in titles], RowKind(source))
    return {column: titles[index] for column, index in indices.items()}


@pytest.mark.parametrize(
    ("title", "split", "column"),
    [
        ("val/test_score", "val", "test_score"),
        ("train/eval_time", "train", "eval_time"),
        ("Accuracy/test", "test", "accuracy"),
        ("metrics/val/kappa", "val", "metrics_kappa"),
        ("avg_val_acc", "val", "accuracy"),
        ("kappa_val", "val", "kappa"),
        ("training val acc", "val", "accuracy"),
        ("unit_test_pass_rate", None, "unit_test_pass_rate"),
        ("num_eval_samples", None, "num_eval_samples"),
        ("timing_s/testing", None, "timing_s_testing"),
        ("reward_std_dev", None, "reward_std_dev"),
        ("class_3_acc", None, "class_3_acc"),
        ("acc_ema", None, "acc_ema"),
        ("val_损失", "val", "损失"),
        ("précision", None, "précision"),
    ],
)
def test_a_names_split_and_column(title, split, column):
    name = parse_name(title)
    assert (name.split, name.column) == (split, column)


@pytest.mark.parametrize("title", ["local loss", "rank loss", "loss so far"])
def test_words_that_do_not_make_a_loss_a_part(title):
    assert parse_name(title).loss == LossKind.PLAIN


@pytest.mark.parametrize(
    "expected",
    [
        {"train_loss": "train/loss", "loss": "loss"},
        {"mean_acc": "mean_acc", "accuracy": "acc"},
        {"loss": "loss", "loss_ema": "loss_ema", "loss_mean": "avg_loss"},
        {"batch": "batch", "step": "iter"},
        {"local_step": "step", "step": "global_step"},
        {"a_b": "a/b", "a_b_2": "a.b"},
        {"acc_0": "acc_0", "acc_1": "acc_1", "acc_5": "acc_5", "accuracy": "top1"},
        {"rank_loss": "rank_loss", "value_loss": "value loss", "loss": "total_loss"},
        {"episode": "episode", "steps": "steps"},
    ],
    ids=lambda expected: " ".join(expected.values()),
)
def test_names_that_compete_for_a_column(expected):
    assert columns_for(*expected.values()) == expected


def test_a_logged_loss_stays_the_loss():
    assert columns_for("batch_loss", "loss", source="api") == {"loss": "loss", "batch_loss": "batch_loss"}
    assert columns_for("batch_loss", "loss") == {"loss": "batch_loss", "loss_mean": "loss"}


WORDS = st.sampled_from(
    [
        *("loss", "Loss", "acc", "top1", "ema", "avg", "total", "train", "step", "iter", "rank", "global", "ms"),
        *"150λ度",
    ]
)
TITLES = st.builds(str.join, st.sampled_from("_/ ."), st.lists(WORDS, min_size=1, max_size=3))


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(TITLES.filter(parse_name), unique=True, min_size=1, max_size=8), st.sampled_from(["api", "csv"]))
def test_different_names_never_share_a_column(titles, source):
    assert set(columns_for(*titles, source=source).values()) == set(titles)
