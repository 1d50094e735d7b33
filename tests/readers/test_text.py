"""Text logs: the general reader, the shipped formats, labels, and the noise in real files."""

import hashlib
import math
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from log_files import losses, read

import hpckit
from hpckit.model.errors import HpckitWarning
from hpckit.readers import registry
from hpckit.readers.text.formats import format_files


def assert_row(row, expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step 10 loss 0.5", {"step": 10, "loss": 0.5, "split": "train", "source": "general"}),
        ("Epoch [3/10] Loss: 0.41", {"epoch": 3, "loss": 0.41}),
        ("loss=0.9", {"loss": 0.9}),
        ("Epoch [2/5], Step [40/600], Loss: 1.2e-03", {"epoch": 2, "step": 40, "loss": 0.0012}),
        (" 40%|████      | 4/10 [00:02<00:03,  1.95it/s, loss=0.31]", {"step": 4, "loss": 0.31, "steps_per_s": 1.95}),
        ("{'step': 7, 'train/loss': 1.5, 'lr': 3e-4} saved", {"step": 7, "loss": 1.5, "lr": 3e-4}),
        ("Loader: valid. Accuracy: 0.56", {"split": "val", "accuracy": 0.56}),
        ("test accuracy 91.5%", {"split": "test", "accuracy": 0.915}),
        ("Test Accuracy: 45/50", {"split": "test", "accuracy": 0.9}),
        ("Step: 55ms | Acc: 81.2% (406/500) 7/391", {"step": 7, "accuracy": 0.812, "step_time_s": 0.055}),
        ("iter 5 Loss 0.700 (0.900)", {"loss": 0.7, "loss_mean": 0.9}),
        ("it 5 avg_loss 0.9 loss 0.7", {"loss": 0.7, "loss_mean": 0.9}),
        ("step 5 loss_scale 1024 loss_weight 0.1 loss 2.5", {"loss": 2.5}),
        ("step 5 | cls_loss 0.2 | box_loss 0.3 | total loss 0.5", {"loss": 0.5, "cls_loss": 0.2}),
        ("Batch 25, Training Loss (avg over last 100): 2.44", {"step": 25, "loss": 2.44}),
        ("step 3 loss tensor(0.25, device='cuda:0')", {"step": 3, "loss": 0.25}),
        ("step 1,200 loss -3.5 | 12,345.5 tok/s", {"step": 1200, "loss": -3.5, "tokens_per_s": 12345.5}),
        ("Average loss at step 200: 3.5", {"step": 200, "loss": 3.5}),
        ("Validation loss after 3 epochs: 0.25", {"epoch": 3, "loss": 0.25, "split": "val"}),
        ("After 400 training step(s), loss is 0.5", {"step": 400, "loss": 0.5}),
        ("epoch 2 验证集损失: 0.5, 准确率: 75%", {"split": "val", "loss": 0.5, "accuracy": 0.75}),
        ("[10]\tvalid_1's logloss: 0.5", {"split": "val", "step": 10, "loss": 0.5}),
        ("Epoch7: loss 0.5", {"epoch": 7, "loss": 0.5}),
        ("step 2 Losses: box 0.25, cls 0.5, total 0.75", {"loss": 0.75}),
        ("The result with Adam is test acc: 75%", {"split": "test", "accuracy": 0.75}),
        ("Epoch 1: |    | 12/? [00:04<00:00,  3.0it/s, loss=0.5]", {"epoch": 1, "step": 12, "loss": 0.5}),
        ("Epoch: [3][50] Loss 0.5", {"epoch": 3, "step": 50}),
        ("Loss: 0.5, Total Steps: 200", {"loss": 0.5, "total_steps": 200}),
        ("7 epoch, LR 0.01, LOSS 2.5", {"epoch": 7, "loss": 2.5}),
        ("accuracy 0.75 on the test set", {"split": "test", "accuracy": 0.75}),
        ("Final test accuracy: 0.75", {"split": "test", "accuracy": 0.75}),
        ("step 4 loss/acc: 0.5/0.75", {"loss": 0.5, "accuracy": 0.75}),
        ("batch 100/118 | local loss 0.11", {"step": 100, "loss": 0.11}),
        ("step 1.5M loss 0.5 tokens 3B 2.5K tok/s", {"step": 1.5e6, "tokens": 3e9, "tokens_per_s": 2500}),
        ("epoch 2 loss 0.5 avg_batch_cost: 0.25 sec", {"loss": 0.5, "step_time_s": 0.25}),
        ("2024-03-01 12:00:01,500 - INFO - step 2 loss 1.0", {"step": 2, "timestamp": 1709294401.5}),
    ],
)
def test_the_general_reader(line, expected):
    (row,) = read(line + "\n").to_dict("records")
    assert_row(row, expected)


@pytest.mark.parametrize(
    "line",
    [
        "loss_scale: 65536.0",
        "kd_loss_weight = 0.5",
        "Namespace(lr=0.1, aux_loss=0.4, epochs=10)",
        "    aux_loss: 0.4",
        "--val_loss_every = 1000",
        "rank 0 losses: [0.9, 0.8, 0.7]",
        "Best loss so far 0.12",
        "Best model at epoch 5, loss 0.12",
        "Saving the model with loss 0.12",
        "Map: 100%|██| 900/900 [00:01<00:00, 850.5 examples/s]",
        "wandb:   train/loss 0.31",
        "Reducing loss scale to 32768.0",
        '  File "loss.py", line 12, in forward',
    ],
)
def test_what_is_no_loss(line):
    assert losses(read(f"{line}\nstep 1 loss 0.5\nstep 2 loss 0.4\n")) == [0.5, 0.4]
    with pytest.warns(HpckitWarning, match="1 line, but none that gives a loss"):
        assert read(line + "\n").empty


FORMATS = {
    "darknet": (" 12: 80.5, 95.25 avg loss, 0.001 rate, 2.5 seconds, 768 images", {"step": 12, "loss": 80.5}),
    "espnet": (
        "INFO: 3epoch:train:11-20batch: iter_time=0.01, loss_ctc=60.5, loss=40.25, acc=0.5, train_time=0.2",
        {"epoch": 3, "step": 20, "loss": 40.25, "step_time_s": 0.2},
    ),
    "informer": ("Epoch: 2, Steps: 300 | Train Loss: 0.5", {"epoch": 2, "loss": 0.5}),
    "tf-estimator": (
        "Saving dict for global step 200: accuracy = 0.75, global_step = 200, loss = 0.5",
        {"step": 200, "loss": 0.5, "split": "val"},
    ),
    "lerobot": (
        "INFO train.py:20 step:2K smpl:16K ep:40 epch:0.75 loss:0.21 grdn:3.5",
        {"step": 2000, "epoch": 0.75, "loss": 0.21, "episodes": 40, "samples_seen": 16000},
    ),
    "lingua": (
        "step: 30  acc: 0  loss:  7.25  grad: 1.50e+00  wps: 2.00e+04  iter:  0.4  data: 0.001",
        {"step": 30, "loss": 7.25, "tokens_per_s": 2e4, "step_time_s": 0.4},
    ),
    "opennmt": (
        "Step 50/  900; acc:   0.75; ppl: 403.43; xent: 6.00; lr: 0.00010; 800/900 tok/s;   12 sec",
        {"step": 50, "loss": 6, "accuracy": 0.0075, "global_tokens_per_s": 900},
    ),
    "deepspeed": (
        "[timer.py:1:stop] epoch=0/micro_step=20/global_step=10, RunningAvgSamplesPerSec=90.5, CurrSamplesPerSec=92.0",
        {"step": 10, "global_samples_per_s": 92},
    ),
    "fairseq": (
        '[train_inner][INFO] - {"epoch": 2, "update": 1.5, "loss": "3.5", "wps": "900", "num_updates": "40"}',
        {"step": 40, "loss": 3.5, "global_words_per_s": 900},
    ),
    "hf-trainer": ("{'loss': 1.25, 'learning_rate': 2e-05, 'epoch': 0.5}", {"loss": 1.25, "epoch": 0.5, "lr": 2e-5}),
    "horovod-benchmark": ("Iter #2: 310.5 img/sec per GPU", {"step": 2, "samples_per_s": 310.5}),
    "keras": (
        "Epoch 2/3\n1/9 [>....] - ETA: 1s - loss: 0.9\b\b\r9/9 [=====] - 1s 5ms/step - loss: 0.6 - accuracy: 0.75",
        {"epoch": 2, "loss": 0.6, "accuracy": 0.75},
    ),
    "lightning": (
        "Epoch 0: 10%|█ | 2/20 [00:01<00:09, 2it/s, v_num=1, loss=0.9, train_loss_step=0.8]\r"
        "Epoch 0: 10%|█ | 2/20 [00:01<00:09, 2it/s, v_num=1, loss=0.8, train_loss_step=0.7]",
        {"step": 2, "loss": 0.7, "loss_mean": 0.8},
    ),
    "llm.c": ("s:4 trl:9.5 lr:0.001 norm:2.0", {"step": 4, "loss": 9.5, "grad_norm": 2}),
    "megatron": (
        " iteration   3/  50 | consumed samples:  96 | elapsed time per iteration (ms): 500.0 | lm loss: 9.1E+00 |"
        " loss scale: 4096.0 |",
        {"step": 3, "loss": 9.1, "step_time_s": 0.5},
    ),
    "metriclogger": (
        "Epoch: [1]  [ 20/300]  eta: 0:01:10  loss: 2.5 (2.9)  time: 0.25  data: 0.01",
        {"epoch": 1, "step": 20, "loss": 2.5, "loss_mean": 2.9},
    ),
    "mllog": (
        ':::MLLOG {"time_ms": 1700000000000, "key": "train_loss", "value": 0.5, "metadata": {"step_num": 8}}',
        {"step": 8, "loss": 0.5, "timestamp": 1.7e9},
    ),
    "mmengine": (
        "03/01 10:00:00 - mmengine - INFO - Iter(train) [ 50/900]  lr: 1.0e-02  time: 0.4  loss: 0.7  aux.loss_ce: 0.2",
        {"step": 50, "loss": 0.7},
    ),
    "modded-nanogpt": ("step:3/100 train_loss:7.5 train_time:900ms step_avg:nanms", {"step": 3, "loss": 7.5}),
    "nanogpt": ("iter 10: loss 3.25, time 20.00ms, mfu 9.00%", {"step": 10, "loss": 3.25, "step_time_s": 0.02}),
    "nccl-tests": (
        "#  size  count  type  redop  root  time\n  1024  256  float  sum  -1  20.5  0.05  0.09  0  20.1  0.05  0.1  0",
        {"size_bytes": 1024, "busbw_gb_per_s": 0.09, "in_place_time_us": 20.1},
    ),
    "osu-bandwidth": ("# Size      Bandwidth (MB/s)\n64     410.25", {"size_bytes": 64, "bandwidth_mb_per_s": 410.25}),
    "osu-latency": ("# Size      Latency (us)\n64     1.25", {"size_bytes": 64, "latency_us": 1.25}),
    "pytorch-cifar10": ("[1,  2000] loss: 2.137", {"epoch": 1, "step": 2000, "loss": 2.137}),
    "pytorch-imagenet": (
        "Epoch: [0][ 11/500]\tTime  0.3 ( 0.4)\tLoss 6.5e+00 (6.9e+00)\tAcc@1   0.50 (  0.25)",
        {"step": 11, "loss": 6.5, "accuracy": 0.005},
    ),
    "pytorch-mnist": ("Train Epoch: 2 [640/60000 (1%)]\tLoss: 0.25", {"epoch": 2, "loss": 0.25, "epoch_samples": 640}),
    "timm": (
        "Train: 4 [  50/900 (  6%)]  Loss: 3.50 (3.70)  Time: 0.250s, 2048.00/s  (0.300s, 1700.00/s)  LR: 1.000e-02",
        {"epoch": 4, "step": 50, "loss": 3.5, "global_samples_per_s": 2048},
    ),
    "torchtitan": (
        "\x1b[31mstep:  2  \x1b[32mloss:  8.5  \x1b[33mmemory: 10.00GiB(12.50%)  tps: 4,100  mfu: N/A\x1b[39m",
        {"step": 2, "loss": 8.5, "tokens_per_s": 4100},
    ),
}


@pytest.mark.parametrize("name", sorted(format_files()))
def test_every_shipped_format(name):
    text, expected = FORMATS[name]
    (row,) = read(text + "\n").to_dict("records")
    assert_row(row, {"source": name, **expected})


def test_rows_of_bare_numbers_mean_what_their_header_says():
    metrics = read("8 7.5\n# Size Latency (us)\n1 2.5\n# Size Bandwidth (MB/s)\n1 3.5\n")
    assert metrics[["latency_us", "bandwidth_mb_per_s"]].fillna(0).to_numpy().tolist() == [[2.5, 0], [0, 3.5]]


def test_a_users_format_is_found_and_beats_a_shipped_one():
    Path("log_formats").mkdir()
    Path("log_formats/solver.yaml").write_text("lines:\n  - match: '^k={step} J={loss}'\n")
    Path("log_formats/llm.c.yaml").write_text("lines:\n  - match: '^s:{step} trl:{accuracy}'\n    split: val\n")
    prose = "".join(f"word {'x' * length}\n" for length in range(150))  # enough shapes for the prefilter
    metrics = read(f"{prose}k=1 J=0.5\nk=2 J=0.25\ns:2 trl:0.75\n")
    assert losses(metrics) == [0.5, 0.25]
    assert list(metrics["source"]) == ["solver", "solver", "llm.c"]
    assert metrics["accuracy"].iloc[-1] == 0.75


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [("[{step}", "not a regular expression"), ("rank 0 {loss}", "the number 0"), ("{loss} {loss}", "twice")],
)
def test_a_mistake_in_a_format_is_named(cli, pattern, problem):
    Path("log_formats").mkdir()
    Path("log_formats/mine.yaml").write_text(f"lines:\n  - match: '{pattern}'\n")
    Path("job.out").write_text("loss 0.5\n")
    result = cli("collect", "job.out")
    assert result.exit_code == 2
    assert "mine.yaml:2" in result.stderr
    assert problem in result.stderr


def test_validation_and_an_epochs_mean_stay_out_of_the_curve():
    epoch = "Epoch {0}/2\nstep 1 loss {0}.9\nstep 2 loss {0}.8\nValidating...\nstep 1 loss {0}.1\nstep 2 loss {0}.2\n"
    metrics = read("".join(epoch.format(each) + f"Epoch {each} mean train loss {each}.85\n" for each in (1, 2)))
    assert losses(metrics) == [1.9, 1.8, 2.9, 2.8]
    assert losses(metrics, "val") == [1.1, 1.2, 2.1, 2.2]
    assert list(metrics["loss_mean"].dropna()) == [1.85, 2.85]
    assert list(hpckit.load("job.out").curve["step"]) == [1, 2, 3, 4]


def test_training_goes_on_unannounced_after_an_evaluation():
    metrics = read("step 1 loss 0.9\nEvaluating\nloss 0.85\nstep 2 loss 0.8\nEvaluating\nstep 3 loss 0.7\n")
    assert losses(metrics) == [0.9, 0.8, 0.7]
    assert losses(metrics, "val") == [0.85]


def test_the_trainers_steps_come_from_its_bar():
    bar = "\r 5%|▌ | {0}/100 [00:05<01:00,  2.00it/s]"
    line = "{{'loss': {1}, 'epoch': 0.1}}\n"
    metrics = read((bar + line).format(10, 0.9) + (bar + "\r    \r" + line).format(20, 0.8))
    assert list(metrics["step"]) == [10, 20]
    assert losses(metrics) == [0.9, 0.8]


@pytest.mark.parametrize(
    ("prefix", "column"),
    [
        ("{}: ", "rank"),
        ("[1,{}]<stdout>:", "rank"),
        ("[{}] ", "rank"),
        ("[rank{}]: ", "rank"),
        ("rank {} ", "rank"),
        ("[rank{}] ", "rank"),
        ("[default{}]:", "local_rank"),
        ("[rank{}]:", "local_rank"),
    ],
)
def test_ranks_from_prefixes(prefix, column):
    metrics = read(
        "".join(f"{prefix.format(rank)}step {step} loss {rank}.5\n" for step in (1, 2, 3) for rank in (1, 0))
    )
    assert list(metrics[column]) == [1, 0] * 3
    assert column == "rank" or metrics["rank"].isna().all()
    assert list(hpckit.load("job.out").curve["loss"]) == [1.0] * 3


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("812_3_log.out", "rank"),
        ("out/1/rank.3/stdout", "rank"),
        ("train_rank3.log", "rank"),
        ("none_x/attempt_0/3/stdout.log", "local_rank"),
    ],
)
def test_ranks_from_file_names(name, column):
    metrics = read("step 1 loss 0.5\n", name)
    assert list(metrics[column]) == [3]
    assert column == "rank" or metrics["rank"].isna().all()


def test_a_local_rank_is_global_on_a_single_node():
    start = "torchrun --standalone --nproc_per_node=2 train.py\n"
    assert list(read(start + "[default1]:step 1 loss 0.5\n")["rank"]) == [1]
    assert read(start.replace("--standalone", "--nnodes=2") + "[default1]:step 1 loss 0.5\n")["rank"].isna().all()


CLEAN = "".join(f"epoch 1 step {step} loss {1 / step:.4f}\n" for step in range(1, 30))
DIRTY = {
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "returns": CLEAN.replace("\n", "\r"),
    "colours": CLEAN.replace("loss ", "\x1b[1;32mloss\x1b[0m "),
    "invalid bytes": CLEAN.encode().replace(b"\n", b" \xff\xfe\n\0\0"),
    "two handlers": "".join(f"INFO:root:{line}\n{line}\n" for line in CLEAN.splitlines()),
    "a lost line feed": CLEAN.replace("0.5000\n", "0.5000"),
    "an enormous line": CLEAN.replace("0.5000\n", "0.5000\n" + "1" * 20_000 + "[1/" * 300_000 + "\n"),
}


@pytest.mark.parametrize("kind", DIRTY)
def test_dirty_files_read_like_clean_ones(kind):
    pd.testing.assert_frame_equal(read(DIRTY[kind]), read(CLEAN))


def test_the_size_of_a_block_changes_nothing(monkeypatch):
    text = "".join(f"{rank}: Epoch {epoch}\n{rank}: val loss {epoch}.5\n" for epoch in range(300) for rank in (0, 1))
    whole = read(text)
    monkeypatch.setattr(registry, "_BLOCK_BYTES", 500)
    pd.testing.assert_frame_equal(read(text), whole)
    assert len(whole) == 600
    assert whole["epoch"].iloc[-1] == 299


def test_lines_that_each_have_an_id_of_their_own():
    ids = [hashlib.sha256(bytes([step])).hexdigest()[:12] for step in range(200)]
    metrics = read("".join(f"step {step} | sample d{each} | loss {step}.25e-1\n" for step, each in enumerate(ids)))
    assert losses(metrics) == pytest.approx([(step + 0.25) / 10 for step in range(200)])


def test_a_constant_loss_is_not_a_duplicate():
    assert losses(read("loss 0.69\n" * 7)) == [0.69] * 7
    assert losses(read("loss 0.9\n" * 2 + "loss 0.8\n" * 4 + "loss 0.7\n" * 2)) == [0.9, 0.8, 0.8, 0.7]


def test_a_restart_is_an_attempt_and_replaces_what_it_does_again():
    metrics = read(
        "".join(f"step {step} loss {loss}\n" for step, loss in [(1, 9.0), (2, 8.0), (3, 7.5), (4, 7.0), (3, 6.0)])
    )
    assert list(metrics["attempt"]) == [0, 0, 0, 0, 1]
    assert list(hpckit.load("job.out").curve["loss"]) == [9, 8, 6]


def test_a_loss_that_is_not_finite_is_kept():
    read("step 1 loss 0.5\nstep 2 loss inf\nstep 3 loss nan\n")
    first, second, third = hpckit.load("job.out").curve["loss"]
    assert first == 0.5
    assert second == math.inf
    assert math.isnan(third)


WORDS = st.sampled_from(
    [
        *("loss", "step", "Epoch", "val", "acc", "nan", "rank", "0", "12", "-3.5", "1e999", "1,000", "2it/s", "3:"),
        *":=/()[]%|é\n\r",
    ]
)


@pytest.mark.filterwarnings("ignore:job.out names no split")
@settings(max_examples=20, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.lists(st.tuples(WORDS, st.sampled_from(["", " ", " "])), max_size=80))
def test_any_text_leaves_real_steps_readable(words):
    real = "".join(f"iter {step}: loss {step}.5, time 9.0ms\n" for step in range(1, 41))
    metrics = read(real + "".join(word + space for word, space in words))
    assert losses(metrics[metrics["source"] == "nanogpt"]) == [step + 0.5 for step in range(1, 41)]
    assert len(hpckit.load("job.out").curve) == 40
