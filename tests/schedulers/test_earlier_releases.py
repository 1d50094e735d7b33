"""Runs that earlier releases wrote keep their meaning, and can be resumed."""

import json
import stat

import pytest
from made_up import MadeUpRun

import hpckit
from hpckit.model.search_path import PACKAGE
from hpckit.model.status import STOPPED, Status
from hpckit.store.run_directory import RunDirectory


@pytest.mark.parametrize(
    ("state", "reason", "code"),
    [
        ("completed", "", None),
        ("failed", "FAILED, NonZeroExitCode", "exit-code"),
        ("failed", "NODE_FAIL, NodeDown", "node-failure"),
        ("failed", "OUT_OF_MEMORY", "out-of-memory"),
        ("timeout", "", "time-limit"),
        ("cancelled", "CANCELLED by 0", "cancelled"),
        ("cancelled", "CANCELLED, DependencyNeverSatisfied", "dependency"),
        ("cancelled", "the run that it waited for did not complete", "dependency"),
        ("cancelled", "PREEMPTED", "preempted"),
        ("cancelled", "it was requeued without max_requeues", "requeued"),
        ("cancelled", "it hung", "hang"),
        ("cancelled", "its ranks were told to stop", "signal"),
    ],
)
def test_an_outcome_without_a_code_gets_one(tmp_path, state, reason, code):
    RunDirectory.write(tmp_path / "outcome.json", state=state, reason=reason)
    assert RunDirectory(tmp_path).outcome() == Status(state, reason, code)


def test_a_stored_code_does_not_depend_on_its_reason(tmp_path):
    reworded = Status("cancelled", "any other words", STOPPED["hang"].code)
    RunDirectory(tmp_path).save_outcome(reworded)
    assert RunDirectory(tmp_path).outcome() == reworded


def test_a_plan_with_quoted_shell_is_read_as_values():
    run = RunDirectory(MadeUpRun().path)
    quoted = {
        "command": 'train --note "${HPCKIT_VALUE_note}" --lr="${HPCKIT_POINT_lr}" "$HOME"',
        "env": {"NOTE": "'it'\"'\"'s'", "CACHE": '"$SCRATCH/hf"', "OUT": '"${HPCKIT_POINT_run_dir}"/out'},
        "params": {"note": "a b", "lr": "0.1"},
        "shell_values": {"HPCKIT_VALUE_note": "a b"},
        "point_variables": {"HPCKIT_POINT_lr": "lr", "HPCKIT_POINT_run_dir": "run_dir"},
        "container": {"runtime": "apptainer", "arguments": ["exec", "a.sif"], "entry": [], "env": {}},
    }
    run.plan_file.write_text(json.dumps(run.read(run.plan_file) | quoted))
    assert run.plan.fill(run.plan.command) == 'train --note a b --lr=0.1 "$HOME"'
    assert run.plan.env == {"NOTE": "it's", "CACHE": "$SCRATCH/hf", "OUT": "{{ run_dir }}/out"}
    assert run.plan.container.runtime == "apptainer"


@pytest.mark.slow
@pytest.mark.parametrize(
    "old",
    [f"{PACKAGE}/schedulers/local_tasks.py", "'/another venv/hpckit/schedulers/local_tasks.py'"],
    ids=["in place", "moved"],
)
def test_a_local_script_that_names_the_old_task_runner_is_resumed(old):
    run = hpckit.submit(site="local", command="test -e go", ranks=1).wait()
    script = run.path / "job.sbatch"
    script.write_text(script.read_text().replace(f"{run.path}/runtime/local_tasks.py", old))
    assert old in script.read_text()
    (run.path.parents[1] / "go").touch()
    assert run.resume().wait().state == "completed"
    assert stat.S_IMODE(script.stat().st_mode) == 0o600
