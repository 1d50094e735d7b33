"""Each rule of docs/metrics.md on a small input, and the inputs that are too ambiguous for a number."""

from pathlib import Path

import numpy as np
import pytest
from made_up import MadeUpRun, logged, probed

import hpckit
from hpckit.tables.run_data import RunData

pytestmark = pytest.mark.slow


def run_of(*ranks, **keys):
    made = MadeUpRun(ranks=len(ranks), **keys)
    for rank, rows in enumerate(ranks):
        made.rank(rank, rows)
    return made.end()


def unnumbered(split="train", **metrics):
    return {"source": "api", "split": split, "timestamp": 1.9e9, **metrics}


def final(run):
    return hpckit.runs(run).iloc[0].dropna().to_dict()


def text(content, name="job.out"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content)
    return hpckit.load(name)


def lines(steps, offset=0):
    return "".join(f"step {step} loss {9 / step**0.5 + offset:.4f}\n" for step in steps)


TRAINING = [logged(step, loss=1 / step) for step in (100, 200, 300)]
STEPS = {
    "late": ([1, 2, 4, 3, 5, 6], [1, 2, 3, 4, 5, 6]),
    "late, at the start and the end": ([2, 1, 3, 4, 6, 5], [1, 2, 3, 4, 5, 6]),
    "shuffled": ([30, 10, 60, 20, 50, 45], [10, 20, 30, 45, 50, 60]),
    "sorted as text": (sorted(range(1, 25), key=str), list(range(1, 25))),
    "newest first": ([4, 3, 2, 1], [1, 2, 3, 4]),
    "one again, later": ([1, 2, 3, 4, 2, 5, 6], [1, 2, 3, 4, 5, 6]),
    "rolled back, and reporting other steps": ([10, 20, 30, 40, 25, 35, 45], [10, 20, 25, 35, 45]),
    "fractions": ([0.5, 1, 1.5], [0.5, 1, 1.5]),
}


@pytest.mark.parametrize("form", ["api", "text", "csv"])
@pytest.mark.parametrize("name", STEPS)
def test_the_order_of_steps(name, form):
    written, expected = STEPS[name]
    if form == "api":
        run = run_of([logged(step, loss=1 / step) for step in written])
    elif form == "text":
        run = text("".join(f"step {step} loss {1 / step}\n" for step in written))
    else:
        run = text("step,loss\n" + "".join(f"{step},{1 / step}\n" for step in written), "job.csv")
    assert run.curve["step"].tolist() == expected
    assert run.curve["loss"].tolist() == pytest.approx([1 / step for step in expected])
    assert final(run)["steps"] == expected[-1]


def test_a_report_without_a_step_is_not_among_the_steps():
    run = run_of([*TRAINING, unnumbered(loss=7.0)])
    assert run.curve["step"].tolist() == [100, 200, 300]
    assert len(run.metrics) == 4


def test_an_epochs_mean_at_its_last_step_does_not_replace_that_step():
    rows = []
    for epoch in range(2):
        rows += [logged(3 * epoch + step, epoch=epoch, loss=0.5) for step in (1, 2, 3)]
        rows.append(logged(3 * epoch + 3, epoch=epoch, loss=9.0))
    assert run_of(rows).curve["loss"].tolist() == [0.5] * 6


def in_epochs(summary, step_of=lambda step, epoch: {"step": step}, steps=range(1, 21)):
    """Four epochs of five steps with a loss of 1, each followed by a summary."""
    rows = []
    for step in range(1, 21):
        epoch = (step - 1) // 5
        rows += [unnumbered(loss=1.0) | step_of(step, epoch)] * (step in steps)
        rows += [unnumbered(loss=9.0) | summary(step, epoch)] * (step % 5 == 0)
    return rows


def both(step, epoch):
    return {"step": step, "epoch": epoch}


SUMMARIES = {
    "with the epoch as its step": in_epochs(lambda step, epoch: {"step": epoch}),
    "with the epoch, from 1, as its step": in_epochs(lambda step, epoch: {"step": epoch + 1}),
    "at the last step": in_epochs(lambda step, epoch: {"step": step}),
    "at the next step": in_epochs(lambda step, epoch: both(step + 1, epoch), both),
    "at the next step, and alone in giving the epoch": in_epochs(lambda step, epoch: both(step + 1, epoch)),
    "between the steps that are reported": in_epochs(both, both, range(2, 21, 2)),
}


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_is_not_in_the_curve(name):
    rows = SUMMARIES[name]
    curve = run_of(rows).curve
    assert curve["step"].tolist() == [row["step"] for row in rows if row["loss"] == 1]
    assert (curve["loss"] == 1).all()


def test_a_second_stage_that_goes_on_at_the_same_loss_is_no_restart():
    losses = [9, 5, 3, 2, 1.9, 1.8]
    with pytest.warns(hpckit.HpckitWarning, match="anew on line 5 .* joins 2 stages"):
        curve = text("".join(f"epoch {at % 4 + 1} loss {loss}\n" for at, loss in enumerate(losses))).curve
    assert curve["loss"].tolist() == losses


def test_an_early_epoch_that_is_done_again_is_a_restart():
    places = [(epoch, step) for epoch in (1, 2, 2, *range(3, 30)) for step in (0, 10, 20)]
    content = "".join(f"epoch {epoch} step {step}/25 loss {9 / at:.3f}\n" for at, (epoch, step) in enumerate(places, 1))
    assert text(content).curve["step"].tolist() == [25 * epoch + step for epoch in range(29) for step in (0, 10, 20)]


def test_a_value_from_before_a_start_from_scratch_is_not_final():
    assert "val.accuracy" not in final(text(lines(range(1, 21)) + "step 20 val_acc 0.9\n" + lines(range(1, 6))))


def test_a_step_under_another_name():
    assert run_of([unnumbered(global_step=step, loss=1.0) for step in (10, 20)]).curve["step"].tolist() == [10, 20]


def test_the_status_has_the_mean_over_the_ranks():
    status = run_of(probed([5.0, 1.0, 7.0], samples=10), probed([5.0, 0.8], samples=90)).status()
    assert status.step == 2
    assert status.loss == pytest.approx(0.82)


def test_epochs_of_unequal_length_leave_no_gap():
    rows = [logged(step, epoch=epoch, loss=1.0) for epoch, length in enumerate((3, 5, 4)) for step in range(length)]
    assert run_of(rows).curve["step"].tolist() == list(range(12))


def test_a_counter_within_an_epoch_between_the_summaries_of_epochs():
    content = "".join(
        f"batch 100/118 | loss 0.1{epoch}\nepoch {epoch} | loss 0.9 | val acc 0.9\n" for epoch in (1, 2, 3)
    )
    curve = text(content).curve
    assert curve["step"].tolist() == [100, 218, 336]
    assert curve["loss"].tolist() == [0.11, 0.12, 0.13]


def test_a_step_that_never_changes_is_none():
    with pytest.warns(hpckit.HpckitWarning, match="40 losses at only 1 step"):
        assert len(text("".join(f"step 0 loss {1 / at}\n" for at in range(1, 41))).curve) == 40


def test_reports_that_share_an_epoch_all_count():
    assert len(text("".join(f"epoch {min(at, 6)} loss {1 / at}\n" for at in range(1, 10))).curve) == 9


def test_an_epoch_that_goes_back_is_a_restart_although_there_is_no_step():
    epochs = [0.5, 1.0, 1.5, 2.0, 2.5, 1.5, 2.0, 2.5, 3.0]
    run = text("".join(f"{{'loss': {1 / epoch}, 'epoch': {epoch}}}\n" for epoch in epochs))
    assert run.metrics["attempt"].tolist() == [0] * 5 + [1] * 4
    assert run.curve["loss"].tolist() == pytest.approx([2 / report for report in range(1, 7)])


def test_a_rank_counts_once_in_a_step():
    run = run_of([logged(step, loss=1.0) for step in (1, 2, 2, 3)], [logged(step, loss=3.0) for step in (1, 2, 3)])
    assert run.curve["loss"].tolist() == [2, 2, 2]


def test_micro_batches_are_averaged_and_their_samples_added():
    rows = [logged(step, loss=loss, samples=size) for step in (1, 2) for loss, size in ((1.0, 30), (5.0, 10))]
    curve = run_of(rows).curve
    assert curve["loss"].tolist() == [2, 2]
    assert curve["samples"].tolist() == [40, 80]


@pytest.mark.parametrize(("split", "name"), [("train", "accuracy"), ("val", "val.accuracy")])
def test_ranks_are_weighted_by_their_samples(split, name):
    run = run_of([logged(1, split, accuracy=1.0, samples=10)], [logged(1, split, accuracy=0.8, samples=90)])
    assert final(run)[name] == pytest.approx(0.82)


def test_the_probes_loss_is_weighted():
    assert run_of(probed([1.0], samples=10), probed([0.8], samples=90)).curve["loss"].tolist() == pytest.approx([0.82])


def test_the_nan_of_a_rank_without_samples_does_not_count():
    run = run_of([logged(1, "val", loss=float("nan"), samples=0)], [logged(1, "val", loss=0.8, samples=90)])
    assert final(run)["val.loss"] == 0.8


@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize("step_of", [lambda index: index, lambda index: 300, None], ids=["counted", "one step", "none"])
def test_every_validation_batch_of_every_rank_counts(step_of, trains):
    def batches(count, accuracy):
        rows = [
            unnumbered("val", accuracy=accuracy) | ({"step": step_of(at)} if step_of else {}) for at in range(count)
        ]
        return [*(TRAINING if trains else ()), *rows]

    assert final(run_of(batches(2, 0.9), batches(3, 0.1)))["val.accuracy"] == pytest.approx(0.42)


EVALUATIONS = {
    "one for each step, with no training reported": [
        logged(at, "val", accuracy=x) for at, x in enumerate((0.2, 0.9, 0.7))
    ],
    "checkpoints, after the training": [
        *TRAINING,
        *(logged(at, "val", accuracy=x) for at, x in ((100, 0.2), (200, 0.9), (300, 0.7))),
    ],
    "the last one late": [logged(at, "val", accuracy=x) for at, x in ((100, 0.2), (300, 0.7), (200, 0.9))],
    "the last one again": [*TRAINING, logged(300, "val", accuracy=0.2), logged(300, "val", accuracy=0.7)],
    "a last one with no step": [*TRAINING, logged(300, "val", accuracy=0.2), unnumbered("val", accuracy=0.7)],
    "no step, between training steps": [
        row for at in (1, 2, 3) for row in (logged(at, loss=1), unnumbered("val", accuracy=0.7 if at == 3 else at / 3))
    ],
    "batches, and then their mean": [
        *TRAINING,
        *(logged(at, "val", accuracy=at % 2) for at in range(5)),
        unnumbered("val", accuracy=0.7),
    ],
    "counted batches, and then their mean": [
        *TRAINING,
        *(logged(at, "val", accuracy=at % 2) for at in range(3)),
        logged(300, "val", accuracy=0.7),
    ],
    "counted batches, after training that is logged by epoch": [
        row
        for epoch in (0, 1)
        for row in (logged(epoch, loss=1), *(logged(at, "val", accuracy=0.6 + at % 2 / 5) for at in range(4)))
    ],
    "the mean so far": [
        *TRAINING,
        *(logged(at, "val", accuracy=0.7 + (-1) ** at * (19 - at) / 70 / (at + 1), samples=8) for at in range(20)),
    ],
}


@pytest.mark.parametrize("name", EVALUATIONS)
def test_the_last_evaluation_is_the_final_value(name):
    assert final(run_of(EVALUATIONS[name]))["val.accuracy"] == pytest.approx(0.7)


def test_the_mean_of_an_evaluation_in_a_column_of_its_own():
    rows = ["0,49,0.9,,", "0,99,0.8,,", ",0,,0.5,", ",1,,0.9,", ",2,,0.6,", "0,99,,,0.7"]
    run = text("epoch,step,train_loss_step,val_loss_step,val_loss_epoch\n" + "\n".join(rows), "metrics.csv")
    assert final(run)["val.loss"] == 0.7


def test_a_history_of_evaluations_after_that_of_the_training():
    run = text('{"train_loss": [6, 5, 4, 3, 2, 1], "val_acc": [0.5, 0.9, 0.7]}', "history.json")
    assert final(run)["val.accuracy"] == 0.7


def test_an_evaluation_that_only_some_ranks_finished_is_not_final():
    first = [logged(100, loss=1), logged(100, "val", accuracy=0.5), logged(200, loss=1)]
    made = MadeUpRun().rank(0, [*first, logged(200, "val", accuracy=0.9)]).rank(1, first, exit_code=1)
    assert final(made.end(1))["val.accuracy"] == 0.5


def test_the_value_that_one_rank_adds_at_the_end_is_the_jobs():
    def own(accuracy):
        return [row for at in (1, 2, 3) for row in (logged(at, loss=1), logged(at, "val", accuracy=accuracy))]

    assert final(run_of([*own(0.9), logged(3, "val", accuracy=0.75)], own(0.7)))["val.accuracy"] == 0.75


def test_an_evaluation_that_a_crash_cut_short_is_not_final():
    rows = [logged(100, loss=1), *(logged(at, "val", accuracy=0.5, samples=8) for at in range(3))]
    rows += [logged(200, loss=1), logged(0, "val", accuracy=0.9, samples=8)]
    assert final(MadeUpRun().all_ranks(rows, exit_code=1).end(1))["val.accuracy"] == 0.5


def test_samples_in_a_call_of_their_own_weight_an_evaluation():
    ranks = ([logged(1, "val", accuracy=x), logged(1, "val", samples=size)] for x, size in ((1.0, 10), (0.8, 90)))
    assert final(run_of(*ranks))["val.accuracy"] == pytest.approx(0.82)


AMBIGUOUS = {
    "several values": [
        row for at in (1, 2) for row in (logged(at, loss=1), *(logged(at, "val", accuracy=x) for x in (0.3, 0.8)))
    ],
    "several experiments": [logged(1, "val", accuracy=0.5 + fold / 10, fold=fold) for fold in range(3)],
    "may be the batches": [unnumbered("val", accuracy=value) for value in (0.5, 0.9, 0.7)],
    "or several evaluations": [*TRAINING, *(logged(at, "val", accuracy=x) for at, x in enumerate((0.5, 0.9, 0.7)))],
    "only some batches": [*TRAINING, *(logged(at, "val", accuracy=0.5, samples=8) for at in (0, 10, 20))],
    "neither plainly fractions nor percent": [logged(1, "val", accuracy=412)],
}


@pytest.mark.parametrize("reason", AMBIGUOUS)
def test_ambiguous_reports_give_a_reason_and_no_number(reason):
    run = run_of(AMBIGUOUS[reason])
    with pytest.warns(hpckit.HpckitWarning, match=f"val.accuracy has no final value: .*{reason}"):
        assert "val.accuracy" not in final(run)


@pytest.mark.parametrize(
    "name", ["train_loss", "train/loss", "Loss/train", "Loss", "total_loss", "avg_loss", "mse_loss"]
)
def test_the_names_of_a_training_loss(name):
    run = run_of([logged(step, **{name: 1 / step, "val_loss": 2 / step}) for step in (1, 2)])
    assert run.curve["loss"].tolist() == [1, 0.5]
    assert final(run)["val.loss"] == 1


def test_a_logged_part_of_the_loss_does_not_replace_the_probes():
    assert run_of([*probed([2.0]), logged(1, kl_loss=0.1)]).curve["loss"].tolist() == [2]


def test_samples_weight_the_split_that_a_name_gives():
    run = run_of([logged(1, val_accuracy=1.0, samples=10)], [logged(1, val_accuracy=0.8, samples=90)])
    assert final(run)["val.accuracy"] == pytest.approx(0.82)
    assert run.metrics["split"].tolist() == ["val", "val"]


def test_no_logged_name_is_lost():
    values = {"loss": 1, "train_loss": 2, "max_val": 3, "eval_every": 4, "val/step": 5, "test/bleu": 6, "top1": 70}
    found = final(run_of([logged(1, **values)]))
    expected = values | {"test.bleu": values.pop("test/bleu"), "accuracy": 0.7}
    assert {name: found.get(name) for name in expected if name != "test/bleu"} == {
        name: value for name, value in expected.items() if name != "test/bleu"
    }


def test_an_expectation_may_use_the_name_that_was_logged():
    run = run_of([logged(1, loss=1, val_loss=0.5)], expect={"val_loss": {"max": 0.6}, "val.loss": {"max": 0.4}})
    assert sorted(each.status for each in run.check().findings if each.id == "expectation") == ["fail", "pass"]


@pytest.mark.parametrize("form", ["api", "text"])
@pytest.mark.parametrize(
    ("numbers", "accuracy"),
    [
        ({"val_acc1": 0.8, "val_acc5": 3.9}, 0.008),
        ({"val_acc": 0.8, "train_acc": 1.2}, 0.008),
        ({"val_acc": 0.8, "train_acc": 85}, 0.8),
        ({"val_acc": 0.8}, 0.8),
    ],
    ids=str,
)
def test_percent_or_fraction(numbers, accuracy, form):
    line = "step 1 loss 2 " + " ".join(f"{name} {value}" for name, value in numbers.items())
    run = run_of([logged(1, loss=2, **numbers)]) if form == "api" else text(line + "\n")
    assert final(run)["val.accuracy"] == pytest.approx(accuracy)


def test_printed_scores_are_final_values_beside_a_recorded_loss():
    run = MadeUpRun().all_ranks(probed([2.0, 1.0]), log="epoch 1 val_loss 0.2 val_f1 0.6 lr 0.1 workers 4\n").end()
    found = final(run)
    assert (found["loss"], found["val.loss"], found["val.f1"]) == (1, 0.2, 0.6)
    assert not [name for name in found if "workers" in name]


def jobs_of(files):
    for name, content in files.items():
        text(content, name)
    return {job.name: job.curve["step"].tolist() for job in RunData.jobs_of_logs("all", list(map(Path, files)))}


FIRST, AGAIN, RESUMED = range(1, 21), range(1, 11), range(16, 31)
JOBS = {
    "unrelated": ({"slurm-12.out": FIRST, "slurm-15.out": AGAIN}, {"slurm-12.out": FIRST, "slurm-15.out": AGAIN}),
    "resumed": ({"slurm-12.out": FIRST, "slurm-15.out": RESUMED}, {"all": range(1, 31)}),
    "resumed after a try": ({"slurm-9.out": FIRST, "slurm-10.out": (), "slurm-11.out": RESUMED}, {"all": range(1, 31)}),
    "resumed from another job": (
        {"slurm-12.out": FIRST, "slurm-15.out": range(500, 510)},
        {"slurm-12.out": FIRST, "slurm-15.out": range(500, 510)},
    ),
    "reporting less often": (
        {"slurm-12.out": FIRST, "slurm-15.out": (10, 20, 30)},
        {"slurm-12.out": FIRST, "slurm-15.out": (10, 20, 30)},
    ),
    "tasks of an array": (
        {"slurm-8_0.out": FIRST, "slurm-8_1.out": AGAIN},
        {"slurm-8_0.out": FIRST, "slurm-8_1.out": AGAIN},
    ),
    "named jobs": ({"a-70012.out": FIRST, "b_70015.out": AGAIN}, {"a-70012.out": FIRST, "b_70015.out": AGAIN}),
    "directories": ({"a/train.log": FIRST, "b/train.log": AGAIN}, {"a": FIRST, "b": AGAIN}),
    "directories in directories": (
        {"a/1/train.log": FIRST, "a/2/train.log": AGAIN, "b/train.log": AGAIN},
        {"a/1": FIRST, "a/2": AGAIN, "b": AGAIN},
    ),
    "directories of ranks": ({"0/rank0.log": FIRST, "1/rank1.log": FIRST}, {"all": FIRST}),
    "any two files, resumed": ({"later.log": RESUMED, "sooner.log": FIRST}, {"all": range(1, 31)}),
}


@pytest.mark.parametrize("name", JOBS)
def test_which_files_are_one_job(name):
    files, expected = JOBS[name]
    found = jobs_of({file: "started\n" + lines(steps) for file, steps in files.items()})
    assert found == {job: list(steps) for job, steps in expected.items()}


def test_a_resumed_job_goes_with_the_one_whose_loss_it_has():
    files = {"slurm-1.out": lines(FIRST), "slurm-2.out": lines(FIRST, 20), "slurm-3.out": lines(RESUMED)}
    assert jobs_of(files) == {"slurm-1.out": list(range(1, 31)), "slurm-2.out": list(FIRST)}


def test_a_job_that_gives_only_fractions_of_epochs_is_continued():
    def trainer(tenths):
        return "".join(f"{{'loss': {9 / tenth}, 'epoch': {tenth / 10}}}\n" for tenth in tenths)

    assert jobs_of({"slurm-1.out": trainer(range(1, 8)), "slurm-2.out": trainer(range(6, 12))}) == {
        "all": [*range(1, 12)]
    }


def test_each_job_gets_its_own_state_from_saved_accounting():
    text(lines(FIRST), "logs/slurm-12.out")
    text(lines(AGAIN), "logs/slurm-15.out")
    text("JobID|State|ExitCode\n12|TIMEOUT|0:0\n15|COMPLETED|0:0\n", "logs/sacct.txt")
    table = hpckit.runs("logs")
    assert table[["state", "steps"]].to_numpy().tolist() == [["timeout", 20], ["completed", 10]]
    assert [verdict == "fail" for verdict in table["verdict"]] == [True, False]
    assert [point.state for point in hpckit.load("logs").points] == ["timeout", "completed"]


def test_the_mean_of_files_without_ranks_says_so():
    text(lines(FIRST), "a.log")
    text(lines(FIRST, 2), "b.log")
    with pytest.warns(hpckit.HpckitWarning, match="the curve is their mean"):
        assert hpckit.load("a.log", "b.log").curve["loss"][0] == 10


def test_reports_with_one_rounded_step_all_count():
    true_steps = np.arange(100, 3300, 100)
    printed = [f"{step}" if step < 1000 else f"{int(step / 1000 + 0.5)}K" for step in true_steps]
    with pytest.warns(hpckit.HpckitWarning, match="estimates"):
        curve = text("".join(f"step:{step} loss:{9 / (at + 1):.4f}\n" for at, step in enumerate(printed))).curve
    assert curve["step"].tolist() == true_steps.tolist()
