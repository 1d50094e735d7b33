"""Tables inside a text log."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from log_files import losses, read

from hpckit.model.errors import HpckitWarning

DETECTOR_EPOCH = (
    "\n      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size\n"
    "\r        {0}/2      2.41G        9.5        9.5         31        640:  50%|█ | 1/2 [00:01<00:01,  1.0it/s]"
    "\r        {0}/2      2.41G        1.{0}        2.{0}         27        640: 100%|██| 2/2 [00:02<00:00,  1.0it/s]"
    "\r        {0}/2      2.41G        1.{0}        2.{0}         27        640: 100% ━━━━ 2/2 1.0it/s 2.0s\n"
    "    Class     Images  Instances      Box(P          R      mAP50  mAP50-95): 100%|█| 1/1 [00:01<00:00,  1.0it/s]\n"
    "      all         40         90        0.5       0.25        0.{0}      0.125\n"
    "      cat         20         30        0.9        0.9        0.9        0.9\n"
)


def test_a_detectors_table_gives_a_row_for_each_epoch_and_split():
    with pytest.warns(HpckitWarning, match="'box_loss' is used"):
        metrics = read(DETECTOR_EPOCH.format(1) + DETECTOR_EPOCH.format(2))
    assert list(metrics["split"]) == ["train", "val"] * 2
    assert list(metrics["epoch"]) == [1, 1, 2, 2]
    assert losses(metrics) == [1.1, 1.2]
    assert list(metrics["map50"].dropna()) == [0.1, 0.2]


def test_an_older_detectors_short_titles():
    with pytest.warns(HpckitWarning, match="'box_loss' is used"):
        metrics = read(
            "  Epoch   gpu_mem    box    obj    cls\n   0/9      3.1G    0.5    0.3    0.2\n"
            "  Class   Images    mAP@.5  mAP@.5:.95\n    all      128      0.75        0.25\n"
        )
    assert losses(metrics) == [0.5]
    assert metrics[["split", "map_5_95"]].to_numpy().tolist()[1] == ["val", 0.25]


def test_an_empty_cell_moves_no_other():
    metrics = read("epoch   loss    val_loss   lr\n1       0.5                0.1\n2       0.25    0.75       0.1\n")
    assert (losses(metrics), losses(metrics, "val")) == ([0.5, 0.25], [0.75])


@pytest.mark.parametrize("line", ["Computing the loss of each epoch", "epoch finished with high loss"])
def test_a_sentence_is_no_header(line):
    assert losses(read(f"step 1 loss 0.5\n{line}\n{' 1.5' * len(line.split())}\n")) == [0.5]


def test_a_table_with_a_line_for_each_name():
    table = (
        "| eval/ | |\n|   mean_reward | {0}.5 |\n| time/ | |\n|   total_timesteps | {0}00 |\n"
        "| train/ | |\n|   entropy_loss | -{0}.5 |\n|   loss | 0.{0} |\n"
    )
    metrics = read("".join(table.format(each) for each in (1, 2, 3)))
    assert losses(metrics) == [0.1, 0.2, 0.3]
    assert list(metrics.dropna(subset="loss")["step"]) == [100, 200, 300]
    assert set(metrics.dropna(subset="mean_reward")["split"]) == {"val"}


@settings(max_examples=10, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    titles=st.permutations(["Epoch", "Train Loss", "val_loss", "lr"]),
    values=st.lists(st.floats(-1e6, 1e6, allow_subnormal=False), min_size=1, max_size=5),
    gap=st.sampled_from(["  ", "\t", " | "]),
    prefix=st.sampled_from(["", "2024-03-01 12:00:00,123 - INFO - "]),
    justify=st.sampled_from([str.ljust, str.rjust]),
)
def test_any_layout_gives_the_numbers_back(titles, values, gap, prefix, justify):
    rows = [{"Epoch": at, "Train Loss": each, "val_loss": each / 2, "lr": 0.1} for at, each in enumerate(values)]
    cells = [titles, *([str(row[title]) for title in titles] for row in rows)]
    lines = [prefix + gap.join(justify(cell, 12) for cell in row) + "\n" for row in cells]
    metrics = read("starting\n" * 30 + "".join(lines))
    assert (losses(metrics), losses(metrics, "val")) == (values, [each / 2 for each in values])
