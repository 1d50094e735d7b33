"""How the attempts of a run become one curve, however the program counts."""

import pytest
from made_up import MadeUpRun, finding, logged

pytestmark = pytest.mark.slow
COUNTS = {
    "through": lambda step, first: {"step": step},
    "anew in each attempt": lambda step, first: {"step": step - first},
    "anew in each epoch": lambda step, first: {"step": (step - 1) % 50 + 1, "epoch": (step - 1) // 50},
}


def run_of(attempts, count, every=1, noise=0):
    """Each attempt is the step that it went on from, and the last that it took."""
    made = MadeUpRun(ranks=1)
    for number, (first, last) in enumerate(attempts):
        steps = [step for step in range(first + 1, last + 1) if (step - 1) % every == 0]
        rows = [logged(step, loss=10 / step**0.5 + noise * number) | COUNTS[count](step, first) for step in steps]
        run = made.rank(0, rows).end()
    return run


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("attempts", [[(0, 120), (120, 200)], [(0, 120), (100, 170), (150, 200)]], ids=str)
def test_each_step_counts_once(attempts, count):
    run = run_of(attempts, count)
    assert run.curve["step"].tolist() == list(range(1, 201))
    assert run.curve["loss"].tolist() == pytest.approx([10 / step**0.5 for step in range(1, 201)])
    assert finding(run, "restart").status == "pass"


def test_a_new_counter_that_is_logged_only_now_and_then():
    run = run_of([(0, 103), (103, 200)], "anew in each attempt", every=10)
    assert run.curve["loss"].tolist() == pytest.approx([10 / step**0.5 for step in range(1, 201, 10)])


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("count", COUNTS)
def test_a_start_from_scratch_warns(count, noise):
    run = run_of([(0, 120), (0, 200)], count, noise=noise)
    assert (len(run.curve), finding(run, "restart").status) == (200, "warn")
