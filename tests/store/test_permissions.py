"""A run is private to its owner. With `share: group`, nothing becomes more readable than its original."""

import json
import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import PROGRAMS, eventually

import hpckit

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root")]
OTHER = 54321
TOKEN = "tok" + "-of-the-owner"
COLLEAGUE, STRANGER = {"group": os.getgid()}, {"group": OTHER}


def is_in_use(directory):
    return any(directory in " ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))


@pytest.fixture(autouse=True, params=[0o000, 0o077], ids=["umask 000", "umask 077"])
def _open_directory(request, monkeypatch, _own_directory):
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        monkeypatch.chdir(directory)
        Path("runs").mkdir()
        usual = os.umask(request.param)
        yield
        os.umask(usual)
        os.chdir("/")
        # A local job's supervisor writes its last file just after the run is seen to end.
        eventually(lambda: not is_in_use(directory))


def write(name, text, mode=0o644):
    Path(name).write_text(text)
    Path(name).chmod(mode)


def shell_as(who, *command):
    result = subprocess.run(command, user=OTHER, extra_groups=[], capture_output=True, text=True, **who)
    return result.stdout.splitlines()


def cli_as(who, cli, *words):
    """In a fork, since this Python's own files may be closed to that user."""
    cli(*words)  # for its imports
    with tempfile.TemporaryFile() as answer:
        if (child := os.fork()) == 0:
            try:
                os.setgroups([])
                os.setgid(who["group"])
                os.setuid(OTHER)
                result = cli(*words)
                pickle.dump((result.exit_code, result.stdout, result.stderr), answer)
                answer.flush()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        answer.seek(0)
        return pickle.load(answer)


def submit(mode=0o600, **keys):
    job = {"command": f"python {PROGRAMS}/counting.py", "env": {"MINE": TOKEN}, "expect": {"loss": {"max": 0.01}}}
    write("job.yaml", json.dumps(job | keys), mode)
    return hpckit.submit("job.yaml", site="local").wait()


def test_by_default_nobody_else_can_read_a_run(cli):
    run = submit(0o644)
    assert shell_as(COLLEAGUE, "find", run.path, "-readable") == []
    exit_code, _, said = cli_as(COLLEAGUE, cli, "check", run.path)
    assert exit_code == 2
    assert "private to user root" in said
    assert "run.json" not in said


@pytest.mark.parametrize("sweep", [{}, {"sweep": {"params.n": [TOKEN]}}])
def test_a_shared_run_keeps_what_came_from_a_private_job_file(cli, sweep):
    with pytest.warns(hpckit.HpckitWarning, match="the group cannot read .*job.yaml"):
        run = submit(share="group", **sweep)
    assert shell_as(COLLEAGUE, "grep", "-Rl", TOKEN, run.path) == []
    assert shell_as(COLLEAGUE, "find", run.path, "-writable") == []
    assert shell_as(STRANGER, "find", run.path, "-readable") == []
    findings = json.loads(cli_as(COLLEAGUE, cli, "check", "--json", run.points[0].path)[1])["findings"]
    assert {finding["id"]: finding["status"] for finding in findings}["expectation"] == "fail"
    assert "at step 20" in cli_as(COLLEAGUE, cli, "logs", run.points[0].path)[1]


def test_a_profile_shares_a_run_whose_job_file_is_open(cli):
    write("team.yaml", "extends: local\nshare: group\n")
    write("job.yaml", json.dumps({"command": f"python {PROGRAMS}/counting.py", "params": {"lr": 0.1}}))
    run = hpckit.submit("job.yaml", site="team.yaml").wait()
    words = ("collect", run.path, "--table", "runs")
    assert cli_as(COLLEAGUE, cli, *words) == (0, cli(*words).stdout, "")
    assert shell_as(COLLEAGUE, "find", run.path / "job.yaml", run.path / "job.sbatch", "!", "-readable") == []


def test_a_shared_snapshot_and_function_keep_their_private_parts():
    Path("private").mkdir()
    Path("private").chmod(0o700)
    for name, mode in (("private/.env", 0o644), ("key.txt", 0o600), ("open.txt", 0o644)):
        write(name, TOKEN, mode)
    run = hpckit.submit(lambda secret=TOKEN: len(secret), site="local", snapshot=True, share="group")
    assert run.results() == [len(TOKEN)]
    assert shell_as(COLLEAGUE, "grep", "-rl", TOKEN, run.path) == [str(run.path / "code/open.txt")]


def test_a_table_of_runs_names_those_that_it_cannot_read(cli):
    shared, private = submit(0o644, share="group"), submit()
    Path("runs").chmod(0o755)
    _, table, said = cli_as(COLLEAGUE, cli, "collect", "runs", "--table", "runs")
    assert shared.name in table
    assert private.name not in table
    assert private.name in said


@pytest.mark.parametrize(
    "spoil", ["chown -R 54321 .", "chmod g+w .", "chmod o+w attempts/0", "chmod 666 attempts/0/*/*.pkl"]
)
def test_results_that_another_user_could_have_written_are_not_unpickled(spoil):
    run = hpckit.submit(lambda: 7, site="local")
    assert run.results() == [7]
    subprocess.run(spoil, shell=True, cwd=run.path, check=True)
    with pytest.raises(hpckit.HpckitError, match=r"trust=True"):
        run.results()
    assert run.results(trust=True) == [7]


@pytest.mark.parametrize(("share", "readable"), [("none", False), ("group", True)])
def test_a_recorded_run(local, share, readable):
    local.hpckit("record", "--run-dir", "run", "--share", share, "--", "echo", TOKEN)
    assert bool(shell_as(COLLEAGUE, "grep", "-rl", TOKEN, "run")) == readable


def test_the_caches_are_private(monkeypatch):
    import pandas as pd

    from hpckit.tables import cache

    for name, value in (("MIN_FILES", 0), ("MIN_BYTES", 0)):
        monkeypatch.setattr(cache, name, value)
    monkeypatch.setenv("HPCKIT_CACHE", os.getcwd())
    monkeypatch.setenv("XDG_STATE_HOME", os.getcwd())
    cache.cached("key", [], lambda: (pd.DataFrame({"loss": [1.0]}), []))
    hpckit.submit(site="local", command="true", run_dir="elsewhere").wait()
    assert len(list(Path().glob("*.arrow"))) == 1
    assert Path("hpckit/runs.jsonl").exists()
    assert shell_as(COLLEAGUE, "find", "-type", "f", "-readable") == []
