"""The conditions of `--where`."""

import contextlib

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpckit import HpckitError
from hpckit.tables.conditions import matching, parse_conditions

TABLE = pd.DataFrame(
    {
        "verdict": pd.array(["pass", "fail", None], "string"),
        "job_id": ["1_2", "12", "3"],
        "git_dirty": pd.array([True, False, None], "boolean"),
        "params.lr": [0.001, 0.1, 0.1],
        "params.note": ["a, b", "[64,64]", "x and y"],
        "lr": [0.0, 0.0, 0.1],
        "val.accuracy": [0.9, 0.95, float("nan")],
    }
)


def chosen(*texts):
    return TABLE.index[matching(TABLE, parse_conditions(texts), ["lr", "val.accuracy"])].tolist()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("params.lr=1e-3", [0]),
        (" params.lr == 0.10 ", [1, 2]),
        ("lr=0.1", [1, 2]),
        ("train.lr=0.1", [2]),
        ("verdict!=fail", [0, 2]),
        ("verdict=pass,fail", [0, 1]),
        ("verdict=='pass'", [0]),
        ("job_id=12", [1]),
        ("git_dirty=true", [0]),
        ("note='a, b',[64,64]", [0, 1]),
        ('note="x and y"', [2]),
        ("val_accuracy>=92%", [1]),
        ("val.accuracy<1 and lr>0.01", [1]),
    ],
)
def test_a_condition_chooses_rows(text, rows):
    assert chosen(text) == rows


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("params.lrr=1", "Did you mean 'params.lr'"),
        ("lr", "a column, a relation and a value"),
        ("lr=", "a value is missing"),
        ("lr=0.1,verdict=pass", "its own --where"),
        ("lr=>0.1", "its own --where"),
        ("lr<small", "takes one number"),
        ("lr=1 or lr=2", "List a column's values"),
        ("len('a')==1", "no column"),
        ("a" * 20_000, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_condition_says_why(text, words):
    with pytest.raises(HpckitError, match=words):
        chosen(text)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["lr", "note", ""]), st.text("<>=!,'\"[] and0.1e%", max_size=12))
def test_any_text_is_a_condition_or_is_refused(column, rest):
    with contextlib.suppress(HpckitError):
        assert set(chosen(column + rest)) <= {0, 1, 2}
