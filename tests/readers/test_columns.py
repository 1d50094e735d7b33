"""The layouts, times and names of CSV and JSON tables."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from log_files import losses, read

from hpckit.model.errors import HpckitWarning
from hpckit.readers.columns import names_to_keep
from hpckit.readers.registry import read_files

NOON = 1709294400  # of 2024-03-01, UTC


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-01 12:00:00", "2024-03-01T13:00:00.000+01:00", "2024-03-01T12:00:00Z", "2024/03/01 12:00"),
        *("45352.5", str(NOON), f"{NOON}000"),
    ],
)
def test_the_forms_of_a_timestamp(cell):
    assert list(read(f"timestamp,step,loss\n{cell},1,0.5\n", "log.csv")["timestamp"]) == [NOON]
    record = json.dumps({"timestamp": cell, "step": 1, "loss": 0.5}) + "\n"
    assert list(read(record * 2, "log.jsonl")["timestamp"]) == [NOON] * 2


@pytest.mark.parametrize("cells", [("03/01/2024 12:00", "03/01/2024 12:01"), ("45000", "46000")])
def test_an_unclear_time_is_missing(cells):
    with pytest.warns(HpckitWarning, match="not clear which time"):
        metrics = read("timestamp,loss\n" + "".join(f"{cell},0.5\n" for cell in cells), "log.csv")
    assert metrics["timestamp"].isna().all()


EXPORT = f"Wall time,Step,Value\n{NOON}.5,10,0.5\n{NOON}.75,20,0.25\n"


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("run-.-tag-Loss_train.csv", "train"),
        ("run-a_validation-tag-epoch_loss.csv", "val"),
        ("val_loss (1).csv", "val"),
    ],
)
def test_tensorboards_export_is_named_by_its_file(name, split):
    metrics = read(EXPORT, name)
    assert losses(metrics, split) == [0.5, 0.25]
    assert list(metrics["step"]) == [10, 20]


def test_an_export_without_a_name_is_not_taken_for_a_loss():
    with pytest.warns(HpckitWarning, match="does not say what its values are"):
        metrics = read(EXPORT, "version_0.csv")
    assert list(metrics["value"]) == [0.5, 0.25]
    assert not losses(metrics)


@settings(max_examples=15, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    values=st.lists(st.floats(0.01, 9), min_size=1, max_size=4),
    titles=st.sampled_from(["step,name,value", "Step,Metric,Value", "step,tag,value"]),
    by_name=st.booleans(),
)
def test_a_long_table_reads_like_a_wide_one(values, titles, by_name):
    cells = [
        (at, name, each * k) for at, each in enumerate(values) for name, k in (("loss", 1), ("lr", 2), ("val/f1", 3))
    ]
    lines = [",".join(map(str, each)) for each in sorted(cells, key=lambda cell: cell[by_name])]
    long = read("\n".join([titles, *lines]), "log.csv")
    wide = "".join(f"{at},{each},{each * 2},{each * 3}\n" for at, each in enumerate(values))
    assert long.equals(read("step,loss,lr,val/f1\n" + wide, "log.csv"))


@pytest.mark.parametrize(
    ("name", "beside", "split"),
    [
        ("val.csv", None, "val"),
        ("test.csv", "train.csv", "test"),
        ("test.csv", None, "train"),
        ("eval_every_100.csv", None, "train"),
        ("Loss_val/log.csv", "Loss_train", "val"),
        ("eval/log.csv", None, "train"),
    ],
)
def test_a_path_may_name_the_split(name, beside, split):
    if beside:
        Path(beside).touch()
    assert losses(read("step,loss\n1,0.5\n", name), split) == [0.5]
    assert losses(read("step 1 loss 0.5\n", name), split) == [0.5]


def test_cells_with_a_suffix_a_total_or_nan():
    Path("log.csv").write_text("step,loss,f1,acc\n0.5,0.5,0.5,1/4\n1.5K,0.25,nan,3/4\n")
    rows = read_files([Path("log.csv")])[0].rows
    assert list(rows["step"]) == [0.5, 1500]
    assert list(rows["accuracy"]) == [0.25, 0.75]
    assert (rows["_step_rounding"][1], rows["_nan_f1"][1]) == (100, 1)


def test_an_accuracy_for_each_class_is_kept():
    per_class = {f"accuracy_of_class_{each}": each / 1000 for each in range(1000)}
    records = [*({"step": step, "loss": 0.5} for step in range(200)), {"step": 200, **per_class}, {"top1": 0.75}]
    metrics = read("".join(json.dumps(record) + "\n" for record in records), "log.jsonl")
    assert metrics[list(per_class)].max().to_dict() == per_class
    assert metrics["accuracy"].max() == 0.75


def test_only_names_with_a_step_in_them_are_limited():
    per_class = [{"step": 0, f"acc_{each}": 0.5} for each in range(1000)]
    rows = [*({"step": step, f"loss_{step}": 0.5} for step in range(1, 10_000)), *per_class, {"top1": 0.5}]
    with pytest.warns(HpckitWarning, match="Keep the step out"):
        kept = names_to_keep(rows)
    assert {"top1", *(f"acc_{each}" for each in range(1000))} <= set(kept)
    assert len(kept) <= 1501


def test_any_column_of_splits_says_each_rows_split():
    metrics = read("step,type,loss\n0,val,0.75\n1,train_step,0.5\n", "log.csv")
    assert (losses(metrics), losses(metrics, "val")) == ([0.5], [0.75])


@pytest.mark.parametrize(("first", "split"), [("train_loss", "val"), ("loss", "train")])
def test_a_score_after_a_validation_loss(first, split):
    metrics = read(f"epoch,{first},val_loss,accuracy\n1,0.5,0.75,0.25\n", "log.csv")
    assert list(metrics.dropna(subset="accuracy")["split"]) == [split]


def test_a_detectors_results():
    titles = "   epoch,  train/box_loss,metrics/mAP_0.5:0.95,  val/box_loss"
    metrics = read(f"{titles}\n       0,     0.5,    0.25,   0.75\n", "results.csv")
    assert (losses(metrics), losses(metrics, "val")) == ([0.5], [0.75])
    assert list(metrics.dropna(subset="metrics_map_0_5_0_95")["split"]) == ["val"]


def rows_of(text, name="log.csv", only=None):
    Path(name).write_text(text)
    return read_files([Path(name)], only)[0].rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch,model,loss\n1,vit,2\n1,cnn,4\n2,vit,1\n2,cnn,3\n", [0, 1, 0, 1]),
        ("seed,epoch,loss\n7,1,2\n7,2,1\n3,1,4\n3,2,3\n", [0, 0, 1, 1]),
        ("run_id,epoch,loss\na,1,4\na,2,3\nb,3,2\nb,4,1\n", []),
        ("name,epoch,loss\na,1,4\nb,1,3\nc,2,2\n", []),
    ],
    ids=["models", "seeds", "a resumed run", "a name for each row"],
)
def test_several_experiments_in_one_table(text, expected):
    assert list(rows_of(text, only=frozenset({"epoch", "loss"})).get("_experiment", [])) == expected


@pytest.mark.parametrize(
    ("text", "reported"),
    [
        ("step,loss,val_loss\n1,2,nan\n2,1.5,0.5\n3,1,nan\n", 0),
        ("step,loss,val_loss\n1,2,nan\n2,1.5,nan\n2,nan,0.5\n3,1.2,nan\n4,1,nan\n4,nan,0.4\n", 0),
        ("step,loss,val_loss\n1,2,0.5\n2,1.5,0.5\n3,nan,nan\n", 2),
        ("step,loss\n1,2\n2,nan\n3,1.5\n4,1\n", 1),
    ],
    ids=["between numbers", "in the other split's rows", "diverged", "an overflow"],
)
def test_nan_as_filler_is_missing(text, reported):
    assert (rows_of(text).column("_nan_loss") == 1).sum() == reported


@pytest.mark.parametrize("text", ["epoch,loss,val_kappa\n1,0.5,0.25\n", "epoch 1 loss 0.5 val_kappa 0.25\n"])
def test_a_sample_keeps_every_held_out_column(text):
    assert rows_of(text, only=frozenset({"loss"}))["kappa"][-1] == 0.25


@pytest.mark.parametrize("cell", ["0.5", "0.5%"])
def test_a_title_in_percent(cell):
    assert read(f"epoch,val_acc (%)\n1,{cell}\n", "log.csv")["accuracy"][0] == 0.005


@pytest.mark.parametrize(
    ("document", "train", "val"),
    [
        ({"val_loss": 0.75, "aux_loss": 0.1}, [], [0.75]),
        ({"loss": [0.5, 0.25], "val_loss": [0.75], "layers": [8]}, [0.5, 0.25], [0.75]),
        ([{"training": True, "loss": 0.5}, {"training": False, "loss": 0.75}], [0.5], [0.75]),
    ],
    ids=["final results", "lists of different lengths", "a flag"],
)
def test_more_json_documents(document, train, val):
    metrics = read(json.dumps(document), "log.json")
    assert (losses(metrics), losses(metrics, "val")) == (train, val)
