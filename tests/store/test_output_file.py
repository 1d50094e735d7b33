"""What `-o` may write, and what it must leave alone."""

import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from made_up import MadeUpRun, probed

import hpckit

LOG = "".join(f"step {step} loss {2 / step:.4f}\n" for step in range(1, 201))


@pytest.fixture(autouse=True)
def _logs(_own_directory):
    Path("logs").mkdir()
    Path("logs/train.log").write_text(LOG)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, said, *words):
    before, result = files(), cli(*words)
    assert (result.exit_code, said in result.stderr, files() == before) == (2, True, True), result.output


def in_a_process(*words, **options):
    return subprocess.run([sys.executable, "-m", "hpckit", *words], stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("command", ["collect", "report"])
@pytest.mark.parametrize("source", ["logs/train.log", "logs", "logs/*.log", "soft", "hard"])
def test_an_input_is_never_overwritten(cli, command, source):
    Path("soft").symlink_to("logs/train.log")
    os.link("logs/train.log", "hard")
    for target in ("logs/train.log", "logs/../logs/train.log", "soft", "hard"):
        assert_refused(cli, "is one of the files to be read", command, source, "-o", target)


def test_a_table_that_is_an_input_is_never_overwritten(cli):
    Path("logs/metrics.csv").write_text("step,loss\n1,2\n")
    assert_refused(cli, "to be read", "collect", "logs", "-o", "logs/metrics.csv")
    cli("collect", "logs", "-o", "all.csv")
    assert_refused(cli, "to be read", "collect", "all.csv", "logs", "-o", "all.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.py", "print(1)\n"),
        ("__init__.py", ""),
        ("slurm-1.out", ""),
        ("config.json", '{"lr": 1}'),
        ("records.json", '[{"run": "a", "loss": 1}]'),
        ("results.csv", "run,step,loss\na,1,2\n"),
        ("data.parquet", "PAR1 and no more"),
        ("index.html", "<!doctype html><p>mine"),
    ],
)
def test_a_file_that_hpckit_did_not_write_is_never_overwritten(cli, name, text):
    Path(name).write_text(text)
    for more in ((), ("--format", "json")):
        assert_refused(cli, "is not a table that hpckit wrote", "collect", "logs", "-o", name, *more)
    assert_refused(cli, "error: ", "report", "logs", "-o", name)


def test_the_names_of_a_runs_files_are_reserved(cli):
    MadeUpRun().all_ranks(probed([2, 1])).end()
    for name in ("run/run.json", "run/plan.json", "run/outcome.json", "run/attempts/0/x.csv", "logs/run.json"):
        assert_refused(cli, "reserved for a run's own files", "collect", "run", "-o", name)
    assert cli("collect", "run", "-o", "run/metrics.json").exit_code == 0


@pytest.mark.parametrize("name", ["all.csv", "all.json", "all.parquet", "all.txt"])
@pytest.mark.parametrize("source", ["logs", "logs/*"])
def test_an_earlier_table_is_replaced_and_not_read(cli, source, name):
    for table in ("runs", "ranks", "curve", "metrics"):
        assert cli("collect", source, "--table", table, "-o", f"logs/{name}").exit_code == 0
    first = files()
    assert cli("collect", source, "-o", f"logs/{name}").output == ""
    assert files() == first
    assert len(hpckit.load(source).metrics) == 200


def test_a_table_is_read_if_it_is_named_or_alone(cli):
    Path("tables").mkdir()
    cli("collect", "logs", "-o", "tables/all.csv")
    assert len(hpckit.load("tables").metrics) == len(hpckit.load("tables/all.csv").metrics) == 200
    assert "count twice" in cli("check", "tables/all.csv", "logs").stderr


@pytest.mark.slow
def test_a_report_replaces_a_report_and_no_table(cli):
    assert [cli("report", "logs/*", "-o", "logs/page.html").exit_code for _ in range(2)] == [0, 0]
    assert_refused(cli, "is not a table", "collect", "logs", "-o", "logs/page.html")
    cli("collect", "logs", "-o", "table")
    assert_refused(cli, "is not a report", "report", "logs", "-o", "table")


def test_a_link_and_the_mode_are_kept(cli):
    Path("link.csv").symlink_to("real.csv")
    cli("collect", "logs", "--table", "curve", "-o", "link.csv")
    Path("real.csv").chmod(0o640)
    cli("collect", "logs", "-o", "link.csv")
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(os.stat("real.csv").st_mode) == 0o640
    assert Path("real.csv").read_text() == cli("collect", "logs").stdout
    assert sorted(os.listdir()) == ["link.csv", "logs", "real.csv"]
    Path("real.csv").chmod(0o444)
    assert_refused(cli, "is read-only", "collect", "logs", "-o", "link.csv")


def test_a_write_that_fails_leaves_the_earlier_table(cli):
    cli("collect", "logs", "--table", "runs", "-o", "all.csv")
    before = files()
    result = in_a_process(
        "collect", "logs", "-o", "all.csv", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert result.returncode == 2
    assert "left as it is" in result.stderr
    assert files() == before


def test_a_pipe_a_device_and_a_descriptor_are_written_to(cli):
    table = cli("collect", "logs", "--table", "runs").stdout
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        cli("collect", "logs", "--table", "runs", "-o", "pipe")
        assert pipe.read() == table
        assert Path("pipe").is_fifo()
    assert cli("collect", "logs", "-o", os.devnull).exit_code == 0
    assert Path(os.devnull).is_char_device()
    Path("notes.txt").write_text("before\n")
    with open("notes.txt", "a") as notes:
        in_a_process("collect", "logs", "--table", "runs", "-o", "/dev/stdout", stdout=notes)
    assert Path("notes.txt").read_text() == "before\n" + table


def test_site_detect_replaces_nothing(cli, monkeypatch):
    monkeypatch.setattr("hpckit.api.sites.detect_profile", lambda: "scheduler: slurm\n")
    assert cli("site", "detect", "-o", "new/ours.yaml").exit_code == 0
    assert_refused(cli, "may hold your changes", "site", "detect", "-o", "new/ours.yaml")
    assert cli("site", "detect", "-o", "-").stdout == Path("new/ours.yaml").read_text()


def test_a_table_that_was_edited_is_never_overwritten(cli):
    assert cli("collect", "logs", "-o", "all.csv").exit_code == 0
    Path("all.csv").write_text(Path("all.csv").read_text().replace("\n", ",notes\n", 1))
    assert_refused(cli, "has been edited", "collect", "logs", "-o", "all.csv")
