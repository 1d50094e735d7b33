"""Which reader takes a file: compression, encodings, plug-ins, and the reason when none gives metrics."""

import bz2
import gzip
import logging
import lzma
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from log_files import losses, read

import hpckit
from hpckit.model.errors import HpckitWarning
from hpckit.readers import registry

LOG = "".join(f"step {step} loss {step}.5\n" for step in range(1, 4))
LOSSES = [1.5, 2.5, 3.5]
compressions = pytest.mark.parametrize("module", [gzip, lzma, bz2], ids=["gzip", "xz", "bzip2"])


@compressions
def test_a_compressed_log(module):
    assert losses(read(module.compress(LOG.encode()))) == LOSSES


@compressions
def test_a_truncated_archive_gives_its_start_and_one_warning(module):
    with pytest.warns(HpckitWarning, match="truncated or damaged") as warnings:
        metrics = read(module.compress(LOG.encode()) + module.compress(b"done\n")[:-12])
    assert losses(metrics) == LOSSES
    assert len(warnings) == 1


def test_compressed_logs_in_a_directory_keep_their_ranks():
    Path("logs").mkdir()
    Path("logs/7_0_log.out.xz").write_bytes(lzma.compress(LOG.encode()))
    Path("logs/7_1_log.out.bz2").write_bytes(bz2.compress(LOG.encode()))
    assert list(hpckit.load("logs").metrics["rank"]) == [0, 0, 0, 1, 1, 1]


def test_another_archive_is_refused():
    with pytest.raises(hpckit.HpckitError, match="is a zstd archive"):
        read(b"\x28\xb5\x2f\xfd\0")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_byte_order_mark_is_refused(encoding):
    with pytest.warns(HpckitWarning, match="UTF-16 with a byte-order mark"):
        assert read(LOG.encode(encoding)).empty


@pytest.mark.parametrize("text", ["\0" * 100_000 + LOG, LOG.replace("\n", "\0\n")], ids=["a hole", "terminators"])
def test_nul_bytes_do_not_make_a_log_binary(text):
    assert losses(read(text)) == LOSSES


SKIPPED = {
    "empty": b" \n",
    "binary": bytes(range(256)),
    "slurm-records": b"JobID|State\n7|FAILED\n",
    "stage-map": b'{"stage_to_rank_map": {"0": [0]}}',
    "invalid-stage-map": b'{"stage_to_rank_map": 1}',
    "no-metric-columns": b'{"lr": 0.1}',
    "no-metric-lines": b"hello\n",
}


@pytest.mark.parametrize("reason", SKIPPED)
def test_a_file_without_metrics_has_a_reason_code(reason):
    Path("file").write_bytes(SKIPPED[reason])
    assert registry.read_files([Path("file")])[0].skipped.reason == reason


def test_json_lines_that_hold_messages_go_to_the_text_reader():
    assert losses(read("".join(f'{{"message": "{line}"}}\n' for line in LOG.splitlines()))) == LOSSES


def test_the_reader_and_the_format_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "hpckit"):
        read("iter 10: loss 3.25, time 20.00ms\n")
    assert "job.out: read by the text reader: 1 row, format nanogpt" in caplog.messages


@pytest.fixture
def install(monkeypatch):
    def install(read, sniff=lambda path, head: True, name="solver"):
        monkeypatch.setattr(registry, "load_plugins", lambda group: [(name, SimpleNamespace(sniff=sniff, read=read))])

    return install


def fail(*_):
    raise KeyError("oops")


def fail_late(path):
    yield {"step": 1, "loss": 9.0}
    fail()


class TestPlugins:
    def test_rows_become_metrics(self, install):
        rows = [{"step": 1, "loss": np.float32(0.5)}, {"step": 1, "split": "val", "loss": 0.75}, {"step": 2, "loss": 1}]
        install(lambda path: rows, sniff=lambda path, head: head.startswith(b"\1\2"))
        metrics = read(b"\1\2\3")
        assert set(metrics["source"]) == {"solver"}
        assert losses(metrics) == [0.5, 1]
        assert losses(metrics, "val") == [0.75]

    def test_any_name_is_a_metric(self, install):
        install(lambda path: [{"step": 1, "residual": 0.125}])
        assert list(read("x")["residual"]) == [0.125]

    def test_a_nan_loss_is_not_a_missing_one(self, install):
        install(lambda path: [{"step": 1, "loss": 0.5}, {"step": 2, "lr": 0.1}, {"step": 3, "loss": math.nan}])
        read("x")
        assert list(hpckit.load("job.out").curve["step"]) == [1, 3]

    @pytest.mark.parametrize("takes_it", [False, True], ids=["declines", "gives no rows"])
    def test_built_in_readers_get_the_other_files(self, install, takes_it):
        install(lambda path: [], sniff=lambda path, head: takes_it)
        assert losses(read(LOG)) == LOSSES

    @pytest.mark.parametrize(
        ("parts", "problem"),
        [
            pytest.param({"sniff": fail, "read": list}, "'solver' failed on job.out.*KeyError", id="sniff raises"),
            pytest.param({"read": fail_late}, "'solver' failed on job.out.*KeyError", id="read raises"),
            pytest.param({"read": lambda path: ["loss"]}, "one dict for each row", id="not dicts"),
            pytest.param({"read": lambda path: [{"loss": 9}], "name": "csv"}, "built-in source", id="a taken name"),
        ],
    )
    def test_a_broken_one_costs_only_a_warning(self, install, parts, problem):
        install(**parts)
        with pytest.warns(HpckitWarning, match=problem):
            assert losses(read(LOG)) == LOSSES
