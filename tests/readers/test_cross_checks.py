"""A log that is probably misread gives a warning, and its look-alike that is read right gives none."""

from pathlib import Path

import pytest
from log_files import losses, read

import hpckit


def lines(template, count=6):
    return "".join(template.format(n=n, loss=f"0.{99 - n}") + "\n" for n in range(1, count + 1))


TRAINING = lines("epoch {n} loss {loss}")
VALIDATED = lines("epoch {n} loss {loss}\nepoch {n} val acc 0.5{n}")
# The words of the warning, a log that gives it, and a similar one that does not.
DOUBTS = {
    "6 lines that name a loss but were not understood, such as line 7": (
        TRAINING + lines("{loss} mean loss"),
        TRAINING + lines("the loss improved to about {loss}, so saving"),
    ),
    "may be a counter": (lines("loss {n}.0"), lines("loss {n}.{n}")),
    "60 losses at only 2 steps": (
        lines("step 1 loss {loss}", 30) + lines("step 2 loss {loss}", 30),
        lines("step 1 loss {loss}", 8) + lines("step 2 loss {loss}", 8),
    ),
    "in another form from line 7": (
        TRAINING + lines("step {n} loss {loss}"),
        lines("step {n} loss {loss}\nepoch {n} loss {loss}"),
    ),
    "names no split for the accuracy on line 7": (TRAINING + "accuracy: 0.9\n", TRAINING + "Testing\naccuracy: 0.9\n"),
    "final val.accuracy only because of a heading": (
        VALIDATED + "Evaluating\naccuracy: 0.9\n",
        VALIDATED + "Evaluating\naccuracy: 0.56\n",
    ),
}


@pytest.mark.parametrize("words", DOUBTS)
def test_a_probable_misreading_warns_and_its_look_alike_does_not(words):
    doubtful, plain = DOUBTS[words]
    with pytest.warns(UserWarning, match=words):
        read(doubtful)
    assert len(read(plain, "plain.out"))  # a warning would be an error


def test_the_scores_of_several_models_give_no_final_value():
    Path("job.out").write_text(TRAINING + "Test results\nforest | acc=0.71\nboosting | acc=0.75\n")
    with pytest.warns(UserWarning, match="accurac") as caught:
        table = hpckit.runs("job.out")
    assert "several accuracies under one heading from line 8" in str(caught[0].message)
    assert "test.accuracy" not in table


def test_numbers_named_only_by_their_split_are_losses_if_they_fall():
    with pytest.warns(UserWarning, match="taken for losses"):
        metrics = read(lines("Epoch {n} | Train: {loss} | Val: 1.{n}", 3))
    assert (losses(metrics), losses(metrics, "val")) == ([0.98, 0.97, 0.96], [1.1, 1.2, 1.3])
    with pytest.warns(UserWarning, match="none that gives a loss"):
        assert read(lines("Epoch {n} | Train: 0.{n} | Val: 0.{n}"), "rising.out").empty


def test_text_in_another_encoding_is_named_as_the_cause():
    with pytest.warns(UserWarning, match="not UTF-8"):
        read(lines("损失 {loss}").encode("gbk"))
