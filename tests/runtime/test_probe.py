"""Inside a rank: `hpckit.log`, what is kept of the environment, and that the probe does no harm."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tools
from harness import PROGRAMS

from hpckit.runtime.adapters.torch.samples import SampleCounter

pytestmark = pytest.mark.slow
LOGGER = "import hpckit\nfor step in range(1, 4): hpckit.log(step, loss=1 / step)"


def test_log(local):
    Path("hpckit").mkdir()  # as when a clone lies beside the program
    program = (
        "import hpckit, os, multiprocessing\n"
        "hpckit.log(step=10, split='validation', epoch=1, accuracy=0.91, f1=True, note='text', rank=5)\n"
        "hpckit.log(split='tuning', loss=1); hpckit.log(step=10, loss=float('nan'), note='again')\n"
        "child = multiprocessing.get_context('fork').Process(target=hpckit.log, args=(11,), kwargs={'loss': 2})\n"
        "child.start(); child.join()"
    )
    outcome = local.run("--ranks", 9, "--", "python", "-c", program)  # enough ranks for rows to be buffered
    rows = outcome.run.metrics.query("rank == 8").sort_values("timestamp")
    assert rows[["source", "split", "step"]].to_numpy().tolist() == [
        ["api", "val", 10],
        ["api", "train", 10],
        ["api", "train", 11],
    ]
    assert rows.iloc[0][["epoch", "accuracy", "f1"]].tolist() == [1, 0.91, 1]
    assert [line.split()[1] for line in outcome.run.logs(8)] == ["'note'", "'rank'", "split"]


@pytest.mark.parametrize(("ranks", "at_once"), [(8, True), (10_000, False)])
def test_a_large_job_holds_back_routine_events_but_no_exception(ranks, at_once):
    program = (
        "import os; from hpckit.runtime.recorder import recorder\n"
        "written = lambda: open(recorder.events_file(os.getpid())).read()\n"
        "recorder.event('weights'); print('\"weights\"' in written())\n"
        "recorder.event('exception'); print(written().index('\"weights\"') < written().index('\"exception\"'))"
    )
    env = {**os.environ, "HPCKIT_RECORD": "rank0", "WORLD_SIZE": str(ranks)}
    result = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert result.stdout.split() == [str(at_once), "True"], result.stderr


def test_another_sitecustomize_still_runs_and_the_path_is_as_without_us(local):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("THEIRS = True")
    program = "import json, sitecustomize, sys; print(json.dumps({'ran': sitecustomize.THEIRS, 'path': sys.path}))"
    outcome = local.run("--set", "env.PYTHONPATH=site", "--", "python", "-c", program)
    assert outcome.printed(0) == [json.loads(local.shell("python", "-c", program, env={"PYTHONPATH": "site"}).stdout)]


def test_no_secret_reaches_the_run_directory(local):
    secrets = {
        **{"HF_TOKEN": "hunter2-a", "DATABASE": "hunter2-b", "NCCL_AUTH_KEY": "hunter2-c"},
        **{"NCCL_PROXY": "http://me:hunter2-d@proxy", "FI_OPTIONS": "token=hunter2-a"},
    }
    env = {**secrets, "NCCL_DEBUG": "WARN", "LOADEDMODULES": "cuda/12:gcc"}
    run = local.run("--set", "env.WANDB_API_KEY=$HF_TOKEN", "--", "python", "-c", LOGGER, env=env).run
    everything = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert b"hunter2" not in everything
    assert b'"NCCL_DEBUG":"WARN"' in everything
    assert b'"modules":["cuda/12","gcc"]' in everything


def test_python_38_works_and_is_noticed_beside_another(local):
    python38 = tools.python("3.8")
    command = f"command=if [[ $RANK == 1 ]]; then p={python38}; else p=python; fi; $p -c {{{{ code }}}}"
    # The hooks on torch are imported only with torch, which this Python lacks.
    code = f"{LOGGER}\nimport _hpckit_runtime.adapters.torch.probe"
    outcome = local.run("--ranks", 3, "--set", command, "--set", f"params.code={code}")
    assert (outcome.report["state"], len(outcome.run.metrics)) == ("completed", 9)
    assert (outcome.first["id"], outcome.first["ranks"]) == ("environment", [1])
    assert outcome.run.ranks["python"][1].startswith("3.8.")


@pytest.mark.parametrize("where", ["/dev/full", "/nowhere/to/write"])
def test_a_full_or_unwritable_disk_does_not_end_the_program(local, where):
    divert = f"pid=$BASHPID; ln -s {where} $HPCKIT_RECORD.$pid.metrics.jsonl"
    command = f"({divert}; exec python -c {{{{ code }}}}) && rm $HPCKIT_RECORD.*.metrics.jsonl"
    run = local.submit("--set", f"command={command}", "--set", f"params.code={LOGGER}")
    outcome = local.wait(run)
    assert (outcome.report["state"], list(outcome.run.logs(0)), len(outcome.run.metrics)) == ("completed", [], 0)


def test_a_torch_that_it_does_not_know(local):
    Path("torch.py").write_text("__version__ = '9.0'")
    outcome = local.run("--", "python", "-c", "import torch; print(torch.__version__)")
    assert (outcome.report["verdict"], list(outcome.run.logs(0))) == ("unknown", ["9.0\n"])
    assert "an error of its own" in outcome.finding("loss-curve")["fix"]


@pytest.mark.torch
def test_a_bug_in_every_hook_changes_nothing(local):
    program = (
        "import runpy, sys, torch\n"
        "if sys.argv.pop() == 'broken':\n"
        "    from _hpckit_runtime import recorder; from _hpckit_runtime.adapters.torch import readings, samples\n"
        "    readings.Readings.mark = readings.Readings.scalar = samples.SampleCounter.touch = None\n"
        "    recorder.Recorder.event = None\n"
        f"runpy.run_path('{PROGRAMS / 'ddp.py'}', run_name='__main__')"
    )
    broken, sound = (local.run("--", "python", "-c", program, how) for how in ("broken", "sound"))
    assert (broken.report["state"], list(broken.run.logs(0))) == ("completed", list(sound.run.logs(0)))
    assert (len(broken.run.curve), len(sound.run.curve)) == (0, 320)


@pytest.mark.torch
def test_init_works_without_a_launcher(local):
    program = "import hpckit, torch; print(hpckit.init(), hpckit.init(), torch.distributed.get_world_size())"
    result = local.shell(local.python, "-c", program, env={"CUDA_VISIBLE_DEVICES": "", "PATH": os.defpath})
    assert result.stdout.split()[-3:] == ["cpu", "cpu", "1"]


class StandInIterator:
    _dataset, _dataset_kind, _num_workers = (), 1, 0


def test_samples_are_counted_across_the_end_of_an_epoch():
    counter, counted = SampleCounter(SimpleNamespace(is_in_use=False)), []
    for _ in range(3):
        one_pass = StandInIterator()
        for _ in range(4):
            counter.touch(one_pass).waiting.append((16, [], None))
            counted.append(counter.take(1).samples)
        counter.touch(one_pass).exhausted = True
    assert counted == [16] * 12
