"""A program gives the same output, files and exit code with and without hpckit, and its run is judged rightly."""

import json
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import odd_programs
import pytest
import tools
from harness import PROGRAMS, exhaustive

import hpckit
from hpckit.launch.record import wrap
from hpckit.store.run_directory import RunDirectory

pytestmark = pytest.mark.slow


def execute(directory, files, command, run_dir=None, **variables):
    """What can be seen of a command from outside. With `run_dir` it runs as under `hpckit record`."""
    shutil.rmtree(directory, ignore_errors=True)
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    env = dict(os.environ)
    if run_dir:
        words, env = wrap(RunDirectory(run_dir), [], "none")
        command = [*words[:2], "env", "--", *command]
    env |= {"RANK": "0", "WORLD_SIZE": "1", "PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": "1", **variables}
    result = subprocess.run(command, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=200)
    left = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    return {"code": result.returncode, "stdout": result.stdout.decode(), "stderr": result.stderr.decode(), **left}


def alarms(run):
    return [finding.id for finding in run.check().findings if finding.status in ("warn", "fail")]


@pytest.fixture(scope="module", params=["ours", "3.8", exhaustive("3.13")])
def outcomes(request, job_bin, tmp_path_factory):
    """Of all programs under one Python, several at a time, since many of them wait."""
    ours = request.param == "ours"
    python = job_bin / "python" if ours else tools.python(request.param)
    version = sys.version_info[:2] if ours else tuple(map(int, request.param.split(".")))

    def both(program, root):
        words = root / "work", program.files, [python, *program.flags, "main.py"]
        large = {"WORLD_SIZE": "", "NNODES": "16"} if program.buffered else {}  # with no other rank to wait for
        return execute(*words, **large), execute(*words, root / "run", **large), root / "run"

    with ThreadPoolExecutor(4) as pool:
        return {
            name: pool.submit(both, program, tmp_path_factory.mktemp("odd"))
            for name, program in odd_programs.PROGRAMS.items()
            if version >= program.since
        }


@pytest.mark.parametrize("name", odd_programs.PROGRAMS)
def test_an_odd_program(outcomes, name):
    program = odd_programs.PROGRAMS[name]
    if name not in outcomes:
        pytest.skip("this Python shows the wrapper in tracebacks")
    plain, recorded, run_dir = outcomes[name].result()
    assert plain["code"] == program.exit_code, plain["stderr"]
    assert recorded == plain
    run = hpckit.load(run_dir)
    assert tuple(sorted(run.metrics["step"])) == program.steps
    assert alarms(run) == (["python-exception"] if program.raises else [])
    assert run.state == ("failed" if program.exit_code else "completed")
    assert not any('"probe_error"' in path.read_text() for path in run_dir.rglob("*.events.jsonl"))


@pytest.mark.torch
def test_odd_uses_of_torch(job_bin, tmp_path):
    files = {"main.py": (PROGRAMS / "odd_torch.py").read_text()}
    words = tmp_path / "work", files, [job_bin / "python", "main.py"]
    plain, recorded = execute(*words), execute(*words, tmp_path / "run")
    results = [
        {said["case"]: said["result"] for said in map(json.loads, each["stdout"].splitlines())}
        for each in (plain, recorded)
    ]
    assert plain["code"] == 0, plain
    assert "raised" not in plain["stdout"]
    assert results[1] == results[0]
    assert recorded["stderr"] == plain["stderr"]
    assert recorded == plain
    run = hpckit.load(tmp_path / "run")
    assert run.metrics["loss"].tolist() == pytest.approx(results[0]["losses"])
    assert (run.state, alarms(run)) == ("completed", [])


@pytest.mark.parametrize("probe", ["0", "1"])
@pytest.mark.parametrize(
    ("ending", "raised"),
    [
        ("sys.excepthook = lambda *error: None; 1 / 0", True),
        ("sys.exit(3)", False),
        ("sys.excepthook(ValueError, ValueError(), None)", False),
    ],
)
def test_exit_handlers_can_ask_whether_the_program_raised(tmp_path, ending, raised, probe):
    asks = (
        "import atexit, sys; from _hpckit_runtime import exits; atexit.register(lambda: print(exits.raised_uncaught()))"
    )
    files = {"main.py": f"{asks}\n{ending}"}
    seen = execute(tmp_path / "work", files, [sys.executable, "-m", "main"], tmp_path / "run", HPCKIT_PROBE=probe)
    assert seen["stdout"] == f"{raised}\n"


def test_a_successor_has_records_of_its_own(job_bin, tmp_path):
    files = odd_programs.PROGRAMS["os.execv"].files
    execute(tmp_path / "work", files, [job_bin / "python", "main.py"], tmp_path / "run")
    assert [len(path.read_text().splitlines()) for path in Path("run").rglob("*.metrics.jsonl")] == [1, 1]


def test_a_cleared_environment_is_recorded_as_it_was(job_bin, tmp_path):
    files = odd_programs.Program("os.environ.clear(); os.chdir('/'); log(1)").files
    execute(tmp_path / "work", files, [job_bin / "python", "main.py"], tmp_path / "run", OMP_NUM_THREADS="3")
    (events,) = Path("run").rglob("*.events.jsonl")
    assert '"OMP_NUM_THREADS":"3"' in events.read_text()


@pytest.mark.parametrize(("umask", "share", "mode"), [("000", "", 0o600), ("077", "group", 0o640)])
def test_the_umask_does_not_decide_who_can_use_the_probes_files(job_bin, tmp_path, umask, share, mode):
    command = ["sh", "-c", f"umask {umask}; {job_bin}/python main.py"]
    execute(tmp_path / "work", odd_programs.Program("log(1)").files, command, tmp_path / "run", HPCKIT_SHARE=share)
    assert [stat.S_IMODE(path.stat().st_mode) for path in Path("run").rglob("*.*.jsonl")] == [mode, mode]
    assert {path.stat().st_mode & 0o022 for path in Path("run").rglob("__pycache__")} == {0}


def test_a_function_that_clears_its_environment_and_umask_still_has_a_private_result():
    def function():
        os.environ.clear()
        os.umask(0)
        return 7

    run = hpckit.submit(function, site="local", ranks=1, time="2m").wait()
    assert run.results() == [7]
    assert [stat.S_IMODE(path.stat().st_mode) for path in run.path.rglob("*.result.pkl")] == [0o600]
