"""Functions as jobs. Those here are local, so they travel by value as a notebook's do."""

import sys
import threading
import venv
from pathlib import Path

import pytest
import tools
from harness import PROGRAMS

import hpckit

pytestmark = pytest.mark.slow


def test_each_rank_returns_a_value_in_a_python_that_has_nothing(tmp_path):
    from hpckit import log

    factor = 10

    def work(offset, lr):
        import os

        log(step=1, loss=lr)
        return int(os.environ["RANK"]) * factor + offset, lr, sys.prefix, hpckit.should_stop()

    venv.create(tmp_path / "bare")
    keys = {"setup": "source bare/bin/activate", "params": {"lr": 0.5, "unused": 1}}
    run = hpckit.submit(work, args=[3], site="local", nodes=2, ranks_per_node=2, **keys)
    assert run.results() == [(rank * 10 + 3, 0.5, str(tmp_path / "bare"), False) for rank in range(4)]
    assert run.name.startswith("work-")
    assert hpckit.load(run).metrics["loss"].tolist() == [0.5] * 4


def test_the_error_of_the_rank_that_failed_first_is_raised():
    class BadBatchError(Exception):
        pass

    def work():
        import os
        import time

        time.sleep({"0": 1, "1": 600, "2": 0}[os.environ["RANK"]])
        raise BadBatchError(os.environ["RANK"])

    run = hpckit.submit(work, site="local", ranks=3)
    with pytest.raises(BadBatchError, match="2") as raised:
        run.results()
    assert "rank 2 on" in str(raised.value.__cause__)
    assert run.check().findings[0].id == "python-exception"


def test_a_sweep_gives_the_function_its_values_as_they_were():
    sweep = hpckit.submit(lambda x, y: x * y, site="local", params={"y": [2]}, sweep={"params.x": range(3)})
    assert sweep.results() == [[[]], [[2]], [[2, 2]]]
    with pytest.warns(UserWarning, match="takes no 'rate'"):
        hpckit.render(lambda lr=1: lr, site="local", sweep={"params.rate": [1, 2]})
    assert hpckit.runs(sweep)["params.x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda: (each for each in "a"), "cannot pickle 'generator'"), (lambda: sys.exit(0), "without returning")],
    ids=["generator", "exit"],
)
def test_a_result_that_cannot_be_returned_is_an_error(function, words):
    with pytest.raises((hpckit.HpckitError, TypeError), match=words):
        hpckit.submit(function, site="local").results()


def test_a_function_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    for function, words in ((lambda: lock, "cannot be pickled"), (lambda needed: 1, "missing a required argument")):
        with pytest.raises(hpckit.HpckitError, match=words):
            hpckit.submit(function, site="local")
    assert not Path("runs").exists()
    with pytest.raises(hpckit.HpckitError, match="ran a command"):
        hpckit.submit(args=["true"], site="local").wait().results()


@pytest.mark.cluster  # where Horovod's Python is installed anyway
def test_another_python_gets_a_clear_error(cluster):
    run = hpckit.submit(lambda: 1, site="local", env={"PATH": f"{tools.horovod()}/bin:$PATH"})
    with pytest.raises(hpckit.HpckitError, match=r"comes from Python 3\.\d+, and the job has 3\.9"):
        run.results()


@pytest.mark.cluster
@pytest.mark.torch
def test_a_function_from_a_main_module_is_checked_on_the_cluster(cluster):
    program = """if True:
        import hpckit, torch
        def train():
            hpckit.init()
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(5):
                model(torch.randn(4, 2)).square().mean().backward()
                optimizer.step()
            return model.module.bias.item()
        run = hpckit.submit(train, nodes=2, ranks_per_node=1)
        print(len(set(run.results())), *(f.status for f in run.check().findings if f.id in ("world-size", "replicas")))
    """
    result = cluster.shell(cluster.python, "-c", program)
    assert result.stdout == "1 pass pass\n", result.stderr


def test_a_function_gives_its_scripts_helpers_to_a_pool(local):
    result = local.shell(local.python, PROGRAMS / "pooled.py")
    assert result.stdout == f"{[{method: [True, -8] for method in ('fork', 'spawn', 'forkserver')}]}\n", result.stderr


def test_a_sweep_of_a_function_gets_more_points_and_a_next_stage():
    def train(kind, seed, amp):
        return kind, seed, amp

    def evaluate(split, seed, after_dir, amp=None):
        return split, seed, amp, Path(after_dir).name

    keys = {"site": "local", "max_parallel": 4}
    first = hpckit.submit(train, params={"amp": False}, sweep={"params.kind": [float], "params.seed": [1]}, **keys)
    second = hpckit.submit(evaluate, args=["test"], after_each=first, **keys)
    with pytest.raises(hpckit.HpckitError, match="only numbers, text and paths"):
        first.resume(sweep={"params.kind": [int]})
    for stage in (first, second):
        stage.resume(sweep={"params.seed": [2]})
    assert first.results() == [[(float, 1, False)], [(float, 2, False)]]
    assert second.results() == [[("test", 1, False, "0")], [("test", 2, False, "1")]]
