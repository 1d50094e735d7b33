"""Bars, counters, small tables and JSON histories as programs really write them."""

import json

import pytest
from log_files import losses, read

import hpckit


@pytest.mark.parametrize(
    ("line", "epoch", "step"),
    [
        ("[3, 50/ 400] cost 0.5", 3, 50),
        ("[3 :   50] cost 0.5", 3, 50),
        ("fold[1/5] epoch[3/9] step 50 loss 0.5", 3, 50),
        ("fold 1/5 epoch 3 loss 0.5", 3, None),
        ("E  3/500 | Loss:0.5", 3, None),
        ("E300/500 | Loss:0.5", 300, None),
        ("2022-03-31/23:08:07 epoch 3 loss 0.5", 3, None),
        ("[50/400] running loss of epoch 3 is : 0.5", 3, 50),
        ("Epoch: 3\n[==== 50/50 ===>]  Step: 1s194ms | Tot: 45s885ms | Loss: 0.5", 3, 50),
        ("epoch: 3, iteration: 2, step: 50\n[Train] loss: 0.5", 3, 50),
        ("[Evaluating] 3/3 [==========] 11.3s/stepIter: 50, Epoch: 3, Train Loss: 0.5", 3, 50),
        ("epoch,step,tr_loss\n3\t50\t0.5", 3, 50),
    ],
)
def test_the_position_of_a_loss(line, epoch, step):
    (row,) = read(line + "\n").to_dict("records")
    assert (row["split"], row["loss"], row["epoch"], row["step"]) == ("train", 0.5, epoch, step)


def test_a_bar_that_shows_an_epochs_loss_counts_once_an_epoch():
    shown = ["", ", train_loss=0.9", ", train_loss=0.7", ", train_loss=0.7", ", train_loss=0.5"]
    bar = "Epoch {}:  50%|##| {}/4 [00:01<00:01, 2.0it/s, v_num=1{}]\r"
    draws = [bar.format(epoch, step, shown[epoch + (step == 4)]) for epoch in range(4) for step in range(5)]
    assert losses(read("".join(draws))) == [0.9, 0.7, 0.7, 0.5]


@pytest.mark.parametrize("total", [5, 9])
def test_a_bar_whose_counter_lags_keeps_the_loss_of_every_step(total):
    draws = [(0, 9), (1, 9), (1, 8), (1, 7), (3, 7), (3, 6), (3, 5), (5, 5)]
    metrics = read("".join(f"50%|##| {step}/{total} [00:01<00:01, 2it/s, loss=0.{loss}]\r" for step, loss in draws))
    assert (list(metrics["step"]), losses(metrics)) == ([0, 1, 2, 3, 4], [0.9, 0.8, 0.7, 0.6, 0.5])


def test_losses_written_after_the_finished_bar_get_its_steps():
    text = "100%|##| 70/70 [00:10<00:00, 7.0it/s]\n"
    text += "".join(f"{{'loss': 0.5, 'epoch': {step / 35:.2f}}}\n" for step in (20, 40, 60))
    read(text + "{'train_runtime': 10.0, 'train_loss': 0.5, 'epoch': 2.0}\n")
    assert list(hpckit.load("job.out").curve["step"]) == [20, 40, 60]


def test_a_table_with_a_column_for_each_split():
    metrics = read("METRIC   | TRAIN | VALIDATION\n------\nLoss     | 0.5   | 0.6\nF1 Score | 0.8   | 0.7\n")
    assert (losses(metrics), losses(metrics, "val")) == ([0.5], [0.6])
    assert list(metrics["f1_score"].dropna()) == [0.8, 0.7]


def test_a_unit_that_stands_apart_is_no_cell():
    assert losses(read("Epoch    Train Loss   Time\n1        0.5          0.55    s\n")) == [0.5]


@pytest.mark.parametrize("heading", ["Test set evaluation", "FINAL TEST\nValidating: 100%|#| 9/9 [00:01<00:00, 9it/s]"])
def test_the_evaluation_of_a_test_is_the_tests(heading):
    metrics = read(f"epoch 1 loss 0.5\n{heading}\nAccuracy: 0.8\n")
    assert list(metrics["split"]) == ["train", "test"]


@pytest.mark.parametrize(
    "closing",
    [
        "Test results:\n  Loss: 0.3\n  Accuracy: 0.8",
        "- test data:\n   - loss -> 0.3\n   - acc  -> 0.8",
        "Evaluation on the test dataset\nloss 0.3 acc 0.8",
        "Test loss of the best model: 0.3\nTest accuracy with best model: 0.8",
    ],
)
def test_the_results_after_the_training(closing):
    read(f"epoch 1 loss 0.5\nepoch 2 loss 0.4\n{closing}\n")
    assert list(hpckit.runs("job.out").loc[0, ["test.loss", "test.accuracy"]]) == [0.3, 0.8]


def test_an_evaluation_below_the_heading_of_the_final_test():
    with pytest.warns(UserWarning, match="names validation on line 4"):
        metrics = read("epoch 1 loss 0.5\neval_loss 0.6\nEvaluating on the test set\neval_loss 0.7\n")
    assert (losses(metrics, "val"), losses(metrics, "test")) == ([0.6], [0.7])
    every_epoch = read("epoch 1 loss 0.5\nTesting\nval_loss 0.6\nepoch 2 loss 0.4\nTesting\nval_loss 0.7\n", "each.out")
    assert losses(every_epoch, "val") == [0.6, 0.7]


def test_a_mean_beside_its_sum_is_the_loss_in_every_split():
    line = "Epoch {0} - Train Loss: {0}0.0 - Avg Train Loss: 0.{0} - Val Loss: {0}.0 - Avg Val Loss: 0.{0}\n"
    metrics = read(line.format(5) + line.format(6))
    assert losses(metrics) == losses(metrics, "val") == [0.5, 0.6]
    assert list(metrics["total_loss"]) == [50, 5, 60, 6]


@pytest.mark.parametrize(
    "history",
    [
        {"train_loss": [0.5, 0.4], "val_loss": [0.7, 0.6], "val_metrics": [{"mae": 2}, {"mae": 1}]},
        {"train": [{"loss": 0.5}, {"loss": 0.4}], "val": [{"loss": 0.7}, {"loss": 0.6}]},
    ],
)
def test_every_list_of_a_json_history_is_read(history):
    metrics = read(json.dumps(history), "history.json")
    assert (losses(metrics), losses(metrics, "val")) == ([0.5, 0.4], [0.7, 0.6])
