"""CSV, JSON, TensorBoard events and Slurm's records."""

import json
from pathlib import Path

import pandas as pd
import pytest
from log_files import losses, read

import hpckit
from hpckit.model.errors import HpckitWarning
from hpckit.readers.splits import split_of_path

CSV = "epoch,train_loss,val_loss,val_acc\n1,0.5,0.75,61.5\n2,0.25,,\n1200,0.125,0.375,80\n"
SAVED_AGAIN = {
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "tabs in UTF-16": CSV.replace(",", "\t").encode("utf-16"),
    "a mark and CRLF": b"\xef\xbb\xbf" + CSV.replace("\n", "\r\n").encode(),
    "titles and empty rows": "sep=,\nResults of March,,,\n,,,\n" + CSV + ",,,\n\n",
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "spaces": CSV.replace(",", ", "),
    "thousands and percent": CSV.replace("1200", '"1,200"').replace("61.5", "61.5%").replace("80", "80%"),
    "short rows": CSV.replace(",,\n", "\n"),
    "the header again, and a sum": CSV.replace("2,0.25", CSV.split()[0] + "\n2,0.25") + "Total,0.875,,\n",
}


def test_a_csv_row_gives_one_for_each_split():
    metrics = read(CSV, "log.csv")
    assert list(metrics["split"]) == ["train", "val", "train", "train", "val"]
    assert losses(metrics) == [0.5, 0.25, 0.125]
    assert list(metrics["accuracy"].dropna()) == [0.615, 0.8]


@pytest.mark.parametrize("kind", SAVED_AGAIN)
def test_a_csv_saved_by_a_spreadsheet(kind):
    pd.testing.assert_frame_equal(read(SAVED_AGAIN[kind], "log.csv"), read(CSV, "log.csv"))


def test_with_decimal_commas_a_point_separates_thousands():
    metrics = read("step;loss;lr\n500;0,25;1.500\n1.000;1,2145;0.5\n1.000.000;1.231,5;0.5\n", "log.csv")
    assert metrics[["step", "loss", "lr"]].to_numpy().tolist() == [
        [500, 0.25, 1.5],
        [1e3, 1.2145, 0.5],
        [1e6, 1231.5, 0.5],
    ]


def test_an_ambiguous_comma_is_refused():
    with pytest.raises(hpckit.HpckitError, match="1,234 could be a fraction"):
        read("step\tloss\n1\t1,234\n", "log.tsv")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("step,loss\n1,0.5\n2,#DIV/0!\n3,n/a\n4,0.25\n", "'#DIV/0!' in column 'loss'"),
        ("step,loss,samples_per_s\n1,0.5,12 k\n4,0.25,13 k\n", "'12 k' in column 'samples_per_s'"),
        ("step,loss\n1,0.5\n2,0,4\n4,0.25\n", "more cells than the header"),
        ('{"loss": 0.5}\n{"loss": 0.4,}\n{"loss": 0.25}\n', "log.txt:2: this line"),
    ],
    ids=["an error cell", "a unit", "a long row", "invalid JSON"],
)
def test_skipped_data_gives_a_warning(text, problem):
    with pytest.warns(HpckitWarning, match=problem):
        assert losses(read(text, "log.txt")) == [0.5, 0.25]


def test_json_lines_with_an_incomplete_line_nesting_and_a_phase():
    records = [
        {"step": 1, "phase": "train", "metrics": {"loss": "0.5"}},
        {"step": 1, "phase": "valid", "metrics": {"loss": 1}},
    ]
    metrics = read("".join(json.dumps(record) + "\n" for record in records * 2) + '{"step": 2, "pha', "log.jsonl")
    assert losses(metrics) == [0.5, 0.5]
    assert losses(metrics, "val") == [1, 1]


@pytest.mark.parametrize(
    "document",
    [
        {"log_history": [{"loss": 0.5}, {"loss": 0.25}, {"eval_loss": 2.0}, {"train_loss": 0.4, "train_runtime": 9}]},
        [{"loss": 0.5, "val_loss": 2.0}, {"loss": 0.25}],
        {"loss": [0.5, 0.25], "val_loss": [None, 2.0]},
    ],
    ids=["trainer_state", "records", "columns"],
)
def test_json_documents(document):
    metrics = read(json.dumps(document, indent=1), "history.json")
    assert losses(metrics) == [0.5, 0.25]
    assert losses(metrics, "val") == [2.0]


EVENTS = Path(__file__).with_name("events")


@pytest.mark.parametrize("name", ["simple_value", "tensor"])
class TestTensorBoard:
    def test_a_file_from_a_real_writer(self, name):
        metrics = hpckit.load(EVENTS / f"{name}.tfevents").metrics
        assert losses(metrics) == [1, 0.5, 0.25]
        assert losses(metrics, "test") == [0.75]
        assert list(metrics["step"]) == [0, 1, 300, 300]
        assert (metrics["timestamp"] > 1.7e9).all()

    def test_a_last_record_that_is_still_being_written(self, name):
        metrics = read((EVENTS / f"{name}.tfevents").read_bytes()[:-10])
        assert list(metrics["loss"]) == [1, 0.5, 0.25]

    def test_a_directory_gives_its_split_only_to_a_file_that_names_none(self, name):
        assert split_of_path(Path(f"validation/events.out.tfevents.{name}")) == "val"
        metrics = read((EVENTS / f"{name}.tfevents").read_bytes(), "validation/events.out.tfevents.1")
        assert losses(metrics, "test") == [0.75]

    def test_damage_is_reported(self, name):
        with pytest.warns(HpckitWarning, match="is damaged"):
            assert losses(read((EVENTS / f"{name}.tfevents").read_bytes() + b"\xff" * 20)) == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"", "is empty"),
        (bytes(range(256)) * 9, "is not text"),
        (b'{\n"lr": 0.1,\n"loss": 2\n}', "no values of a loss"),
    ],
    ids=["empty", "binary", "a configuration"],
)
def test_a_file_with_nothing_says_why(content, why):
    with pytest.warns(HpckitWarning, match=why):
        assert read(content).empty
    assert why in next(each.message for each in hpckit.load("job.out").check().findings if each.id == "loss-curve")


def test_slurms_records_are_the_runs_table(cli):
    Path("sacct.txt").write_text(
        "JobID|State|ExitCode|Elapsed|NNodes\n7|FAILED|3:0|00:01:40|2\n7.0|CANCELLED|0:15|00:01:00|2\n"
    )
    rows = json.loads(cli("collect", "sacct.txt", "--json").stdout)
    assert [(row["job_id"], row["state"], row["exit_code"], row["elapsed_s"], row["nodes"]) for row in rows] == [
        ("7", "failed", 3, 100, 2),
        ("7.0", "cancelled", 0, 60, 2),
    ]
    assert hpckit.load("sacct.txt").state == "failed"
    assert cli("check", "sacct.txt").exit_code == 1


@pytest.mark.parametrize("state", [{"current": ["TIMEOUT"], "reason": "None"}, {"current": "TIMEOUT"}])
def test_saccts_json_of_old_and_new_slurm(state):
    Path("sacct.json").write_text(json.dumps({"jobs": [{"job_id": 41, "name": "train", "state": state}]}, indent=2))
    assert hpckit.runs("sacct.json")[["job_id", "state"]].to_numpy().tolist() == [["41", "timeout"]]


SLURM_RECORDS = {
    "sacct in columns": "JobID   State    Elapsed\n----- ------- ----------\n41    TIMEOUT   00:01:40\n",
    "scontrol": "JobId=41 JobName=train\n   JobState=TIMEOUT Reason=TimeLimit\n   RunTime=00:01:40\n",
}


@pytest.mark.parametrize("kind", SLURM_RECORDS)
def test_other_layouts_of_slurms_records(kind):
    Path("job.txt").write_text(SLURM_RECORDS[kind])
    assert hpckit.runs("job.txt")[["job_id", "state", "elapsed_s"]].to_numpy().tolist() == [["41", "timeout", 100]]
