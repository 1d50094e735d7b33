"""Means over the seeds of a later stage, whose earlier stages did not all do the same work."""

import shutil
from pathlib import Path

import pytest

import hpckit

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def site():
    """A site without a guard, which would only cost time."""
    Path("site.yaml").write_text("extends: local\nguard_python: /bin/true")


def submit(command, run_dir, **keys):
    return hpckit.submit(command=command, run_dir=run_dir, site="site.yaml", max_parallel=4, **keys).wait()


def counts(runs):
    return hpckit.summary(runs)[["n", "left_out"]].to_numpy().tolist()


def test_the_evaluation_of_a_model_from_other_code_is_left_out():
    Path("train.sh").write_text('echo "step 1 loss 1.$1" > "$HPCKIT_RUN_DIR/model"')
    train = submit("bash train.sh {{ seed }}", "mine/train", sweep={"params.seed": [1]})
    Path("train.sh").write_text('echo "step 1 loss 0.$1" > "$HPCKIT_RUN_DIR/model"')
    with pytest.warns(hpckit.HpckitWarning, match="changed"):
        train.resume(sweep={"params.seed": [2, 3]}).wait()
    submit("cat {{ after_dir }}/model", "mine/evaluate", after_each=train)
    shutil.move("mine", "moved")
    with pytest.warns(hpckit.HpckitWarning, match=r"evaluate/1 \(follows train/1, with other code than train/0"):
        assert counts("moved/evaluate") == [[1, 2]]
    shutil.rmtree("moved/train")
    assert counts("moved/evaluate") == [[3, 0]]


@pytest.mark.exhaustive
def test_other_prepared_data_is_left_out_but_not_the_same_data_or_a_seeds_own():
    def train(seed, prepare):
        data = submit(f"{prepare} > {{{{ run_dir }}}}/data", f"data{seed}")
        keys = {"params": {"seed": seed}, "inputs": ["{{ after_dir }}/data"], "after": data}
        return submit("echo step 1 loss 1.{{ seed }}", f"train{seed}", **keys)

    first, same, other = train(1, "echo a"), train(2, r"printf 'a\n'"), train(3, "echo b")
    with pytest.warns(hpckit.HpckitWarning, match=r"train3 \(other inputs than train1"):
        assert counts([first, same, other]) == [[2, 1]]
    assert counts([train(seed, f"echo split --seed {seed}") for seed in (4, 5)]) == [[2, 0]]


def test_a_point_that_is_copied_alone_is_still_one_of_several_seeds():
    keys = {"sweep": {"params.seed": [1, 3]}, "expect": {"loss": {"value": 2, "within": 0.1}}}
    sweep = submit("echo step 1 loss {{ seed }}.0", "sweep", **keys)
    copy = hpckit.load(shutil.copytree(sweep.path / "0", "copy"))
    for run, status in ((sweep, "pass"), (sweep.points[0], "unknown"), (copy, "unknown")):
        assert [each.status for each in run.check().findings if each.id == "expectation"] == [status]
