"""What is given to `submit` and `--sweep` is what runs and what is recorded, or it is refused."""

import functools
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import MadeUpRun

import hpckit
from hpckit.api.sites import resolve_site
from hpckit.api.submission import draft
from hpckit.launch.draft import make_function_draft
from hpckit.launch.sweeps import params_of, parse_grid


def train(lr=0.1, layers=(1,)):
    return lr, layers


@pytest.mark.slow
def test_a_dotted_parameter_reaches_the_function():
    run = hpckit.submit(lambda lr=0.1: lr, site="local", **{"params.lr": 0.5})
    assert (run.results(), hpckit.runs(run)["params.lr"].tolist()) == ([0.5], [0.5])


@pytest.mark.parametrize(
    ("keys", "calls"),
    [
        ({"params.lr": 0.5, "params.layers": [2, 3]}, [{"lr": 0.5, "layers": [2, 3]}]),
        ({"params": {"lr": 1, "layers": 2}, "params.lr": None}, [{"lr": None, "layers": 2}]),
        ({"params.lr": 1, "params": {"lr": 2}}, [{"lr": 2}]),
        ({"params.layers": 2, "sweep.params.lr": [1, 0.5]}, [{"layers": 2, "lr": 1}, {"layers": 2, "lr": 0.5}]),
        ({"params.lr": 1, "sweep": [{"params": {"lr": 2}}, {}]}, [{"lr": 2}, {"lr": 1}]),
    ],
)
def test_a_function_gets_what_is_recorded(keys, calls):
    made, write = make_function_draft(lambda **given: given, [], resolve_site("local"), None, keys, False)
    write(Path())
    assert pickle.loads(Path("function/call.pkl").read_bytes())[2] == calls
    points = [values for _, values in made.sweep.points] if made.sweep else [{}]
    recorded = [made.job.params | params_of(values) for values in points]
    assert recorded == [{name: str(value) for name, value in call.items()} for call in calls]


@pytest.mark.parametrize(
    ("job", "keys", "words"),
    [
        (train, {"args": [0.2], "params.lr": 0.5}, "multiple values for argument 'lr'"),
        (train, {"args": [0.2], "sweep": {"params.lr": [1, 2]}}, "multiple values"),
        (functools.partial(train, 0.2), {"params": {"lr": 0.5}}, "multiple values"),
        (train, {"args": "ab"}, "`args` is a list"),
        (train, {"args": {"lr": 1}}, "`args` is a list"),
        (train, {"params": "{lr: 0.5}"}, "must be a mapping"),
        (train, {"sweep": {"command": ["a", "b"]}}, "not both"),
        (["python", "train.py"], {}, "a command goes in `args`"),
        ("digits", {"args": ["--lr=0.5"]}, "--set params.lr=VALUE"),
        ("digits", {"sweep": {"params.lr": "0.1, 0.01"}}, "must be a list"),
        (train, {"sweep": {"params.lr": "0.1, 0.01"}}, "must be a list"),
        ("digits", {"here": True, "partition": "gpu"}, "cannot be chosen"),
        ("digits", {"after": "absent"}, "no run has"),
    ],
)
def test_what_would_be_ignored_is_refused(job, keys, words):
    with pytest.raises(hpckit.HpckitError, match=words):
        hpckit.render(job, site="local", **keys)


def test_a_parameter_under_another_name_gets_a_warning():
    with pytest.warns(hpckit.HpckitWarning, match="takes no 'rate', and keeps its default for 'lr'"):
        hpckit.render(train, site="local", params={"rate": 0.5})
    hpckit.render(train, site="local", params={"rate": 0.5}, env={"RATE": "{{ rate }}"})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1, 0.01,", ["0.1", "0.01"]),
        ("[1,2], (3, [4,5])", ["[1,2]", "(3, [4,5])"]),
        ("\"a,b\", '', ' ('", ["a,b", "", " ("]),
        ("it's,Bob's", ["it's", "Bob's"]),
        ("a=1,a=2", ["a=1", "a=2"]),
    ],
)
def test_the_values_of_a_sweep_option(text, values):
    assert parse_grid([f"params.a = {text}"]) == {"params.a": values}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.text("a1 ,[)'=", max_size=5), min_size=1), st.sampled_from([",", " , "]), st.sampled_from(["", ","]))
def test_any_values_can_be_swept_in_quotes(values, comma, ending):
    assert parse_grid(["a=" + comma.join(f'"{value}"' for value in values) + ending]) == {"a": values}


@pytest.mark.parametrize(
    "options",
    [
        *(("--sweep", f"params.a={text}") for text in ("1,,2", ",", " ", "[1,2]", "[1,2")),
        ("--sweep", "nodes=1,2", "--nodes", 2),
        ("--set", "nodes=1", "--nodes", 2),
    ],
    ids=str,
)
def test_ambiguous_options_are_refused(cli, options):
    assert cli("render", "--site", "local", *options, "--", "true").exit_code == 2


@pytest.mark.parametrize("keys", [{"partition": "c"}, {"sbatch": "{partition: c}"}, {"sbatch": {"partition": "c"}}])
def test_a_key_that_is_set_is_not_swept_however_it_is_spelled(keys):
    Path("job.yaml").write_text(
        "command: 'true'\nsweep: [{sbatch.partition: a, nodes: 1}, {sbatch.partition: b, nodes: 1}, {nodes: 2}]"
    )
    made = draft("job.yaml", [], "local", None, keys)
    assert [values for _, values in made.sweep.points] == [{"nodes": "1"}, {"nodes": "2"}]


def test_a_repeat_runs_with_the_parameter_that_it_records():
    MadeUpRun(command="echo {{ lr }}", params={"lr": 0.1}).all_ranks().end()
    made = draft("run", [], "local", None, {"params.lr": 0.5}, current_code=True)
    assert (made.plan.params, "echo 0.5" in made.script) == ({"lr": "0.5"}, True)
