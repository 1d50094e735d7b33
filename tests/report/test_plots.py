"""What the plots hold, and how runs show themselves."""

import io
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_up import MadeUpRun, logged, probed
from matplotlib.figure import Figure

import hpckit
from hpckit.report.downsampling import envelope, extremes

pytestmark = pytest.mark.slow
FALLING = [2 * 0.97**step + 0.1 for step in range(60)]
AWKWARD = r"_$\frac{a$ <b>"


def trained(name="run", scale=1, ranks=2, seconds=0.1, **keys):
    return MadeUpRun(name, ranks, **keys).all_ranks(probed([loss * scale for loss in FALLING], seconds)).end()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def dots(ax, marker="o"):
    return [tuple(point) for line in ax.lines if line.get_marker() == marker for point in line.get_xydata()]


def drawn(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text := io.StringIO(), format="svg")
    return text.getvalue()


def test_the_loss_with_its_spread_validation_and_restart():
    """The second attempt counts from 1 again, and repeats the losses of step 31 on."""
    made = MadeUpRun()
    for losses, checked, exit_code in ((FALLING[:40], (20, 35), 1), (FALLING[30:], (5, 30), 0)):
        for rank, offset in enumerate((-0.05, 0.05)):
            held_out = [logged(step, "val", loss=step + rank, _probe_step=step) for step in checked]
            made.rank(rank, [*probed([loss + offset for loss in losses]), *held_out], exit_code=exit_code)
        run = made.end(exit_code)
    ax = run.plot("loss")
    assert legend(ax) == ["training", "range over ranks", "validation", "restart"]
    assert ax.lines[0].get_xydata() == pytest.approx(np.c_[1:61, FALLING])
    band = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1]
    assert (band.max() - band.min()).tolist() == pytest.approx([0.1] * 60)
    assert dots(ax) == [(20, 20.5), (35, 5.5), (60, 30.5)]
    assert ax.lines[-1].get_xdata()[0] == 31


def test_printed_validation_stands_where_it_was_printed():
    lines = []
    for epoch in range(3):
        lines += [f"Epoch: [{epoch}][{step}/50]\tLoss {3 - epoch:.4e} ({3 - epoch:.4e})" for step in range(10, 51, 10)]
        lines += [f"Test: [{batch}/2]\tLoss {9.0:.4e} ({batch + 3 - epoch:.4e})" for batch in (1, 2)]
    Path("job.log").write_text("\n".join(lines) + "\n")
    assert dots(hpckit.load("job.log").plot("loss"), "s") == [(50, 5), (100, 4), (150, 3)]


def test_validation_that_is_printed_by_epoch_beside_the_probe_has_its_own_axis():
    log = "".join(f"epoch {epoch} val_loss {1 / epoch}\n" for epoch in (1, 2, 4))
    loss, validation, _ = MadeUpRun().all_ranks(probed(FALLING), log=log).end().plot().axes[:3]
    assert (dots(loss), validation.get_xlabel(), dots(validation)) == ([], "epoch", [(1, 1), (2, 0.5), (4, 0.25)])


def test_checkpoints_evaluated_afterwards_keep_their_steps():
    held_out = [logged(step, "val", accuracy=step / 100, _probe_step=60) for step in (20, 40)]
    assert dots(MadeUpRun().all_ranks([*probed(FALLING), *held_out]).end().plot("validation")) == [(20, 0.2), (40, 0.4)]


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("finite", [[], [1.0], [1.0, 1e30, 1e308]])
def test_a_loss_that_is_nan_or_inf_is_marked(bad, finite):
    figure = MadeUpRun(ranks=1).all_ranks(probed([*finite, bad, bad])).end().plot()
    assert f"NaN or Inf, first at {len(finite) + 1}" in drawn(figure)


def test_a_million_steps_keep_their_spikes():
    losses = np.random.default_rng(0).uniform(1, 2, 1_000_000)
    losses[[123_456, 777_777]] = 9, 0.2
    rows = "".join(f'{{"source":"probe","step":{step},"loss":{loss:.3f}}}\n' for step, loss in enumerate(losses, 1))
    run = MadeUpRun(ranks=1).rank(0, probed([])).end()
    next(run.path.glob("attempts/0/*/*.metrics.jsonl")).write_text(rows)
    points = run.plot("loss").lines[0].get_xydata().tolist()
    assert len(points) < 1500
    assert [point for point in points if not 1 <= point[1] <= 2] == [[123_457, 9], [777_778, 0.2]]


def test_downsampling_keeps_ends_gaps_and_the_whole_band():
    x, y = np.arange(10_000.0), np.ones(10_000)
    y[4000:5000], y[7001] = np.nan, 5
    thin_x, thin_y = extremes(x, y)
    assert (thin_x[0], thin_x[-1], np.nanmax(thin_y)) == (0, 9999, 5)
    assert 4000 <= thin_x[np.isnan(thin_y)].min() < thin_x[np.isnan(thin_y)].max() < 5000
    _, low, high = envelope(x, -y, y)
    assert (np.nanmin(low), np.nanmax(high)) == (-5, 5)


def test_throughput_shows_a_drop():
    rows = [row | {"step_time_s": 0.4} if row["step"] > 40 else row for row in probed(FALLING)]
    ax = MadeUpRun().all_ranks(rows).end().plot("throughput")
    assert (ax.get_ylabel(), ax.get_ylim()[0]) == ("samples/s", 0)
    assert ax.lines[0].get_ydata().tolist() == pytest.approx([160] * 40 + [40] * 20)


@pytest.mark.parametrize("slow", [None, 77])
def test_only_a_straggler_stands_out_on_the_map(slow):
    made = MadeUpRun(ranks=200)
    for rank in range(200):
        made.rank(rank, [row | {"own_time_s": 0.09 if rank == slow else 0.03} for row in probed(FALLING[:30])])
    ax = made.end().plot("ranks")
    (image,) = ax.images
    dark = np.flatnonzero(image.to_rgba(image.get_array())[:, :, :3].mean(axis=(1, 2)) < 0.5)
    assert dark.tolist() == ([77 * 48 // 200] if slow else [])
    assert legend(ax) == ["slow: rank 77 on host38"] if slow else ax.get_legend() is None
    assert ax.get_yticklabels()[0].get_text() == "host0 · 0"


def test_a_rank_that_turns_slow_is_named_and_mapped_from_that_step():
    """The probe times each of the first 64 steps, and then every seventh."""
    made = MadeUpRun(ranks=3)
    for rank in range(3):
        rows = probed([1.0] * 300)
        for row in (row for row in rows if row["step"] <= 64 or row["step"] % 7 == 0):
            row["own_time_s"] = 0.09 if rank == 2 and row["step"] > 150 else 0.03
        made.rank(rank, rows)
    ax = made.end().plot("ranks")
    slow = ax.images[0].get_array()[2] > 60
    assert legend(ax) == ["slow: rank 2 on host1"]
    assert slow.argmax() / len(slow) * 300 == pytest.approx(150, abs=14)


def test_from_a_filtered_table_to_curves_and_plots():
    for number, lr in enumerate(("0.001", "0.01", "0.1")):
        trained(f"runs/{number}", scale=3 - number, params={"lr": lr, "seed": 1})
    MadeUpRun("runs/3", params={"lr": "1", "seed": 1}).all_ranks(probed(FALLING[:5]), exit_code=1).end(1)
    table = hpckit.runs("runs/")
    chosen = table[table["params.lr"].between(0.005, 0.5)].sort_values("loss")
    curves = hpckit.curves(chosen)
    assert curves.groupby(["run", "params.lr"], sort=False).size().to_dict() == {("2", 0.1): 60, ("1", 0.01): 60}
    assert curves.dtypes.to_dict() == hpckit.curves(table[:0]).dtypes.to_dict()
    assert not (curves.dtypes == "object").any()
    for same in (chosen["run_dir"], chosen.set_index("run_dir"), [hpckit.load("runs/2"), "runs/1"]):
        assert hpckit.curves(same)["loss"].equals(curves["loss"])
    assert len(hpckit.curves(table.iloc[0])) == 60

    assert legend(hpckit.plot(chosen, "loss")) == ["lr=0.1", "lr=0.01"]
    ax = hpckit.plot(table, "sweep", by="lr")
    assert dots(ax) == list(zip(table["params.lr"][:3], table["loss"][:3], strict=True))
    assert ([x for x, _ in dots(ax, "x")], ax.get_xscale()) == ([1], "log")


def test_a_named_metric_is_drawn_in_place_of_the_training_loss():
    runs = []
    for lr in (1, 2):
        held_out = [logged(step, "val", loss=step * lr, accuracy=0.5, _probe_step=step) for step in (20, 40)]
        runs.append(MadeUpRun(f"lr{lr}", params={"lr": lr}).all_ranks([*probed(FALLING), *held_out]).end())
    expected = [[[20, 20], [40, 40]], [[20, 40], [40, 80]]]
    for ax in (hpckit.plot(runs, "loss", metric="val.loss"), hpckit.plot(runs, metric="val.loss").axes[0]):
        assert (ax.get_ylabel(), [line.get_xydata().tolist() for line in ax.lines]) == ("val.loss", expected)
    for ax in (runs[0].plot(metric="val.loss").axes[0], runs[0].plot("validation", metric="loss")):
        assert [line.get_xydata().tolist() for line in ax.lines] == expected[:1]
    assert legend(runs[0].plot("loss", by="lr")) == ["lr=1"]
    with pytest.warns(hpckit.HpckitWarning, match="such as plain, which have no 'val.loss'"):
        hpckit.plot([*runs, trained("plain")], "loss", metric="val.loss")


def test_long_names_that_differ_in_the_middle_differ_in_the_legend():
    runs = [trained(f"{'a' * 30}-{middle}-{'z' * 30}") for middle in ("one", "two")]
    first, second = legend(hpckit.plot(runs, "loss"))
    assert ("-one-" in first, "-two-" in second, len(first) <= 40) == (True, True, True)


def test_unrelated_runs_get_no_plot_by_a_parameter_that_has_one_value():
    assert len(hpckit.plot([trained("a", params={"lr": 1}), trained("b")]).axes) == 1
    assert len(hpckit.plot(["a", "b", trained("c", params={"lr": 2})]).axes) == 2


def test_scaling_against_the_ideal():
    runs = [trained(f"on{ranks}", ranks=ranks, seconds=seconds) for ranks, seconds in ((1, 0.1), (2, 0.1), (4, 0.2))]
    ax = hpckit.plot(runs).axes[1]
    assert ax.lines[0].get_xydata().tolist() == [[1, 1], [2, 2], [4, 4]]
    assert np.array(dots(ax)) == pytest.approx(np.array([(1, 1), (2, 2), (4, 2)]))
    assert [text.get_text() for text in ax.texts] == ["100%", "50%"]


@pytest.mark.parametrize(
    ("then", "last"), [(3, "they separate at step 31"), (np.nan, "they separate at step 31"), (1, "tolerance")]
)
def test_a_comparison_with_its_band_and_first_difference(then, last):
    losses = [*FALLING[:30], *(loss * then for loss in FALLING[30:])]
    comparison = hpckit.compare(trained("a"), MadeUpRun("$b$").all_ranks(probed(losses)).end())
    ax = comparison.plot()
    assert (legend(ax)[:2], legend(ax)[-1], ax.get_xlabel()) == (["A: a", "B: $b$"], last, "step")
    assert ax.lines[1].get_ydata() == pytest.approx(losses, nan_ok=True)
    if len(table := comparison.table):
        heights = ax.collections[0].get_paths()[0].vertices[:, 1]
        assert (heights.min(), heights.max()) == (table["low"].min(), table["high"].max())
    outcome = "identical" if then == 1 else "different from step 31"
    assert str(comparison).split("\n")[:2] == ["A is a, B is $b$", f"curves: {outcome}"]


def test_a_comparison_of_other_batches_is_drawn_by_samples():
    halves = MadeUpRun("b").all_ranks(probed(np.repeat(FALLING, 2).tolist(), samples=4)).end()
    ax = hpckit.compare(trained("a"), halves).plot()
    assert (ax.get_xlabel(), [line.get_xdata()[-1] for line in ax.lines[:2]]) == ("samples seen", [960, 960])
    with pytest.raises(hpckit.HpckitError, match="no training loss was found in B"):
        hpckit.compare("a", MadeUpRun("idle").all_ranks().end()).plot()


def test_names_are_not_typeset_as_formulas():
    runs = [trained(f"$a^{number}$ $\\x$", params={"_note": f"{AWKWARD}{number}"}) for number in range(2)]
    assert ">$a^0$ $\\x$<" in drawn(runs[0].plot())
    text = drawn(hpckit.plot(runs))
    assert r">_note=_$\frac{a$ &lt;b&gt;1<" in text
    assert r">_$\frac{a$ &lt;b&gt;1<" in text


def test_plots_go_on_the_given_axes():
    left, right = Figure().subplots(1, 2)
    assert trained().plot(ax=left) is left
    assert (len(left.lines), len(right.lines)) == (1, 0)


def test_matplotlib_waits_for_a_plot_and_is_left_as_it_was():
    trained()
    program = """
import sys, hpckit
run = hpckit.load("run")
run.wait(), run._repr_mimebundle_(), hpckit.curves(run)
assert "matplotlib" not in sys.modules
import matplotlib
from hpckit.api.selection import Selection
matplotlib.rcParams["lines.linewidth"] = 7
before = dict(dict.items(matplotlib.rcParams))
assert run.plot()._repr_png_()[0].startswith(b"\\x89PNG") and "<svg" in Selection(["run"]).report()
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        ("a", {"kind": "los"}, "Did you mean 'loss'"),
        ("a", {"kind": "validation"}, "needs an accuracy"),
        ("idle", {}, "needs a training loss"),
        (["a", "b"], {"kind": "ranks"}, "shows one run"),
        (["a", "b"], {"kind": "scaling"}, "two sizes"),
        (["a", "b"], {"by": "lrr"}, "Did you mean 'lr'"),
        (["a", "b"], {"metric": "los"}, "Did you mean 'loss'"),
        ("a", {"by": "lrr"}, "Did you mean 'lr'"),
        ("a", {"metric": "val.loss"}, "no metric 'val.loss'"),
        ("a", {"kind": "throughput", "metric": "loss"}, "takes no `metric`"),
        (["a", "b"], {"kind": "scaling", "by": "lr"}, "takes no `by`"),
        (["a", "b"], {"by": ["lr", "seed"]}, "takes one name"),
        ("a", {"ax": Figure()}, "one matplotlib Axes"),
        ([], {}, "no run was chosen"),
        ([3], {}, "3 is not a run"),
        (pd.DataFrame({"loss": [1]}), {}, "names no runs"),
    ],
)
def test_what_cannot_be_drawn_is_explained(runs, options, words):
    trained("a", params={"lr": 1}), trained("b", params={"lr": 2}), MadeUpRun("idle").all_ranks().end()
    with pytest.raises(hpckit.HpckitError, match=words):
        hpckit.plot(runs, **options)


def test_runs_and_verdicts_as_text():
    log = "Traceback (most recent call last):\nValueError: \x1b[2Jno <data>\n"
    run = MadeUpRun("a\x1b[2J").rank(0, probed(FALLING)).rank(1, probed(FALLING), exit_code=1, log=log).end(1)
    assert repr([run]).startswith("[<hpckit.Run a: failed  step 60  loss 0.43")
    assert re.fullmatch(
        r"fail     python-exception: rank 1 .*ValueError: no <data>\n +fix: .*verdict: fail",
        repr(run.check()),
        re.DOTALL,
    )
    assert str(run).startswith("a: no job on local, 1 node x 2 ranks\nfailed")
    assert str(run).endswith(repr(run.check()))
    Path("job.log").write_text("".join(f"step {step} loss {loss}\n" for step, loss in enumerate(FALLING)))
    assert str(hpckit.load("job.log")).startswith("job.log: logs\npass     loss-curve: fell")
