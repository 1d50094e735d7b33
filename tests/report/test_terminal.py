"""What reaches a terminal or a pipe: charts, lists of runs, colours, control codes and completion."""

import contextlib
import json
import math
import os
import pty
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import MadeUpRun, probed, write_lines

from hpckit.api import poller as watching
from hpckit.model.status import Status
from hpckit.report.terminal.chart import Series, draw
from hpckit.schedulers import monitor
from hpckit.schedulers.slurm import scheduler as slurm
from hpckit.store.known_runs import register_run_path
from hpckit.store.run_directory import RunDirectory

HPCKIT = [sys.executable, "-m", "hpckit"]
FALLING = [1 + 2 * 0.97**step for step in range(200)]
PLANTED = "\x1b]0;title\x07\x1b[2J\x9b1m\x1b[31mplanted é\x1b[0m\x08\x1bc"
MARGIN = 20


def in_terminal(*words, **env):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "", "LC_ALL": "C.UTF-8", **env}
    with subprocess.Popen([*HPCKIT, *words], stdout=theirs, stderr=theirs, env=environment), open(ours, "rb", 0) as end:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # how a terminal says that it is closed
            while block := end.read(4096):
                screen += block
    return screen.decode().replace("\r\n", "\n")


def failed_run(name="runs/bad"):
    log = f'Traceback (most recent call last):\n  File "t.py", line 1, in f\nValueError: {PLANTED} {"語" * 70}\n'
    return MadeUpRun(name).rank(0, probed(FALLING), exit_code=1, log=log).rank(1, probed(FALLING)).end(1)


def rows_of(values, unicode=True):
    lines = draw([Series("loss", np.arange(1.0, len(values) + 1), np.array(values, float))], 80, unicode)
    return [line[MARGIN:].ljust(59) for line in lines[:3]], lines[3:]


def test_check_and_status_draw_the_loss_and_the_throughput(cli):
    MadeUpRun().all_ranks(probed(FALLING)).end()
    Path("own.log").write_text("".join(f"step {n} loss {x:.3f} 160 samples/s\n" for n, x in enumerate(FALLING, 1)))
    for words in (("check", "run"), ("status", "run"), ("check", "own.log"), ("status", "own.log")):
        text = cli(*words).stdout
        assert re.search(
            r"^loss +2\.\d+ \S.*\n.*\n +1(\.\d+)? .{59}\nsamples/s +160 .{59}\n.*\n +step 1 +200$", text, re.M
        )
    assert cli("check", "run").stdout.splitlines()[-1].startswith("verdict: ")
    assert json.loads(cli("status", "own.log", "--json").stdout)["step"] == 200


def test_status_of_a_large_job_reads_two_hosts_and_so_counts_steps(cli):
    MadeUpRun(ranks=20).all_ranks(probed(FALLING)).end()
    assert re.search(r"^steps/s +10 ", cli("status", "run").stdout, re.M)
    assert re.search(r"^samples/s +1,600 ", cli("check", "run").stdout, re.M)


def test_one_spike_or_nan_in_a_million_steps_shows():
    losses = np.linspace(3, 1, 1_000_000) + np.random.default_rng(0).normal(0, 0.05, 1_000_000)
    losses[600_000], losses[700_000], losses[800_000], losses[900_000:] = 3, 1e9, math.inf, math.nan
    (top, middle, bottom), (_, *notes) = rows_of(losses)
    assert {column: mark for column, mark in enumerate(top) if column > 22 and mark != " "} == {
        **{35: "█", 41: "^", 47: "!"},
        **dict.fromkeys(range(53, 59), "!"),
    }
    assert bottom[47] != "!"
    assert middle[54:] == bottom[54:] == "!!!!!"
    assert [note.strip() for note in notes] == ["^ off the scale, up to 1e+09", "! NaN or Inf, first at step 800,001"]


def test_a_stall_shows_in_the_throughput():
    seconds = np.full(10_000, 0.1)
    seconds[5000] = 600
    top = draw([Series("steps/s", np.arange(10_000.0), 1 / seconds, seconds=seconds)], 80, True)[0][MARGIN:]
    assert top == "█" * 29 + " " + "█" * 29


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.floats(), min_size=3, max_size=150), st.integers(50, 100))
def test_any_numbers_can_be_drawn_in_ascii(values, width):
    lines = draw([Series("loss", np.arange(len(values), dtype=float), np.array(values))], width, False)
    assert all(line.isascii() for line in lines)
    assert [len(lines[2]), len(lines[3])] == [width - 1] * 2
    assert ("!" in lines[0]) == (not all(map(math.isfinite, values)))


@pytest.mark.slow
def test_a_terminal_gets_80_columns_and_no_planted_codes():
    failed_run()
    MadeUpRun(f"runs/{'long-' * 9}name").all_ranks(probed(FALLING)).end()
    for words in (("check", "bad"), ("status", "--all"), ("status", "bad", "--watch")):
        screen = re.sub(r"\x1b\[[\d;]*m|\x1b\[\?25[lh]|\x1b\[(2K|1A)", "", in_terminal(*words)).replace("\r", "\n")
        assert all(line.isprintable() and len(line) + line.count("語") <= 80 for line in screen.split("\n")), screen
        assert "failed" in screen
    assert "\x1b[1;31mfail" in in_terminal("check", "bad")
    assert "ValueError: 1m\x1b[31mplanted é\x1b[0mc 語" in in_terminal("logs", "bad")


@pytest.mark.slow
def test_no_color_and_a_locale_without_utf8():
    failed_run()
    Path("job.sh").write_text("#!/bin/bash\necho\n#SBATCH --nodes=2\n")
    for words in (("check", "bad"), ("logs", "bad"), ("lint", "job.sh")):
        assert "\x1b" not in in_terminal(*words, NO_COLOR="1")
    assert "####" in in_terminal("status", "bad", LC_ALL="C")
    screen = in_terminal("check", "bad", PYTHONIOENCODING="ascii")
    assert screen.isascii()
    assert "planted ?" in screen
    assert "####" in screen


def test_a_table_in_a_pipe_is_plain_and_unwrapped(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    name = f"[bold]:smile:{'long name ' * 20}end"
    MadeUpRun(f"runs/{name}", ranks=1).all_ranks(probed(FALLING)).end()
    MadeUpRun("runs/語", ranks=2).all_ranks(probed(FALLING)).end()
    for words in (("status", "--all", "runs"), ("scale", "runs")):
        header, *rows = cli(*words).stdout.split("\n")[:3]
        (long,), (wide,) = ([row for row in rows if row.startswith(start)] for start in (name, "語"))
        assert long.index("completed") == header.lower().index("state")
        assert wide.index("completed") == header.lower().index("state") - 1, "語 fills two cells"


@pytest.mark.slow
def test_a_narrow_window_drops_columns_and_keeps_the_name():
    MadeUpRun(f"runs/{'x' * 25}").all_ranks(probed(FALLING)).end()
    header, row = in_terminal("status", "--all", "runs", COLUMNS="42", NO_COLOR="1").splitlines()
    assert header.split() == ["RUN", "STATE", "STEP"]
    assert row.split() == ["x" * 25, "completed", "200"]


def test_a_pipe_gets_no_codes_but_logs_as_they_are(cli):
    failed_run(f"runs/bad{PLANTED}")
    for words in (("check",), ("status",), ("status", "--all"), ("wait",), ("check", PLANTED)):
        assert all(line.isprintable() for line in cli(*words).output.split("\n"))
    assert PLANTED in cli("logs", "--rank", 0).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("words", "code"), [("check", 1), ("check --json", 1), ("wait", 1), ("status -a", 0)])
def test_a_closed_pipe_leaves_the_exit_status_alone(words, code):
    failed_run()
    reader, writer = os.pipe()
    os.close(reader)
    errors = writer if words == "wait" else subprocess.PIPE
    result = subprocess.run([*HPCKIT, *words.split()], stdout=writer, stderr=errors)
    os.close(writer)
    assert (result.returncode, result.stderr or b"") == (code, b"")


def queued(name, job_id, interval_s):
    directory = RunDirectory(MadeUpRun(f"runs/{name}").path)
    directory.write(directory.submission_file, scheduler="slurm", job_id=job_id)
    directory.write(directory.plan_file, **directory.plan.to_record() | {"poll_interval_s": interval_s})
    return directory


def test_watching_asks_once_for_all_and_keeps_to_the_strictest_site(cli, monkeypatch):
    clock, questions = [1000.0], []
    queued("a", "1", 10), queued("b", "2", 60)

    def sleep(seconds):
        clock[0] += 7
        if clock[0] == 1021:
            queued("late", "3", 10)

    def query(jobs):
        questions.append((clock[0] - 1000, sorted(job["job_id"] for job in jobs)))
        status = Status("pending", "Priority") if len(questions) < 3 else Status("cancelled", "CANCELLED")
        return {job["job_id"]: status for job in jobs}

    for module in (watching, monitor):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep, time=time.time))
    monkeypatch.setattr(slurm, "query", query)
    lines = cli("status", "--all", "--watch").stdout.splitlines()
    assert questions == [(0, ["1", "2"]), (63, ["1", "2", "3"]), (126, ["1", "2", "3"])]
    told = [line.split()[2::2] for line in lines if line.startswith("late")]
    assert told == [["pending"], ["pending", "Priority"], ["cancelled"]]


def test_the_list_has_the_newest_and_all_that_still_run(cli, monkeypatch):
    assert (cli("status", "--all").stdout, cli("status", "--all", "nowhere").exit_code) == ("", 2)
    monkeypatch.setattr(slurm, "query", lambda jobs: {"7": Status("pending", "Resources")})
    queued("oldest", "7", 10)
    for number in range(22):
        run = MadeUpRun(f"runs/r{number}", ranks=1).all_ranks(probed([2, 0.5]))
        write_lines(run.path / "attempts/0/batch.jsonl", [{"event": "end", "exit_code": 0}])
    Path("runs/r5/run.json").write_text('{"format": 99}')
    result = cli("status", "--all")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert lines[1][:2] == ["r21", "completed"]
    assert lines[1][-2:] == ["2", "0.5"]
    assert lines[-2][-1] == "Resources"
    assert len(lines) == 23, "a header, the twenty newest, the queued one, and the count of the rest"
    assert lines[-1][:3] == ["and", "1", "older"]
    assert "format 99" in result.stderr
    assert len(json.loads(cli("status", "--all", "runs", "--json").stdout)["runs"]) == 21


@pytest.mark.slow
def test_completion_in_bash_without_heavy_imports():
    MadeUpRun("runs/first"), register_run_path(MadeUpRun("elsewhere/fifth").path), MadeUpRun("runs/fi $(x)")
    Path("digest.yaml").touch()
    script = """eval "$(_HPCKIT_COMPLETE=bash_source hpckit)"; compopt() { echo "files"; }
        for line; do read -ra COMP_WORDS <<< "hpckit $line"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
            PYTHONPROFILEIMPORTTIME=1 _hpckit_completion hpckit; [ -z "$COMPREPLY" ] || echo "${COMPREPLY[@]}"; done"""
    lines = {
        "run --site perl": "perlmutter",
        "run --set a = b --site = perl": "perlmutter",
        "run digits dig": "files",
        "site show lum": "lumi",
        "submit dig": "digits digest.yaml",
        "cancel fi": "fifth first",
        "run --after fir": "first",
        "check runs/f": "files",
        "run -- dig": "files",
    }
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", script, "-", *lines], capture_output=True, text=True, env=environment)
    assert result.stdout.splitlines() == list(lines.values())
    assert {"click", "pydantic", "pandas", "rich"} & set(result.stderr.split()) == {"click"}
