"""`teardown` runs after each attempt's ranks, however they end, and the run's state takes account of it."""

import json
from pathlib import Path

import pytest
from harness import NO_FAILURE_GRACE, PROGRAMS, case, eventually, exhaustive, has_printed, pairwise

import hpckit

pytestmark = pytest.mark.slow
NOTE = 'echo "$HPCKIT_ATTEMPT $HPCKIT_EXIT_CODE ${HPCKIT_STOPPED:--}" >>noted'


def job(**keys):
    Path("job.yaml").write_text(json.dumps({"gpus_per_rank": 0, **keys}))
    return "job.yaml"


def noted():
    return Path("noted").read_text().splitlines() if Path("noted").exists() else []


@pytest.mark.parametrize(
    ("machine", "launcher", "code"),
    [
        case("local", "srun", 0),
        exhaustive("local", "mpiexec", 3),
        case("cluster", "srun", 3),
        exhaustive("local", "srun", 3),
        exhaustive("local", "per-node", 3),
        exhaustive("local", "torchrun", 3),
        exhaustive("cluster", "mpiexec", 0),
        exhaustive("cluster", "mpiexec", 3),
        exhaustive("cluster", "per-node", 0),
        exhaustive("cluster", "torchrun", 0),
    ],
    indirect=["machine"],
)
def test_it_runs_once_with_what_setup_made_and_the_exit_code_of_the_rank(machine, launcher, code):
    setup = ["mkdir out && cd out", "status=mine; keep() { cp $1 ../kept; }", "trap 'cp ../kept ../last' EXIT"]
    command = f"[ $NODE_RANK = 1 ] || {{ sleep {30 if code else 0}; exit; }}; echo result >{{{{ file }}}}; exit {code}"
    teardown = ['echo "$? $status $A"', "keep {{ file }}", "cd ..", NOTE, "exit 0"]
    keys = {"nodes": 2, "ranks_per_node": 1, "launcher": launcher, "params": {"file": "r"}, "env": {"A": "a"}}
    outcome = machine.run(job(setup=setup, command=command, teardown=teardown, **keys), env=NO_FAILURE_GRACE)
    assert outcome.report["state"] == ("failed" if code else "completed")
    assert noted() == [f"0 {code} -"]
    assert Path("last").read_text() == "result\n"
    assert [alarm["id"] for alarm in outcome.alarms] == ["rank-failed"] * bool(code)
    assert f"{code} mine a" in machine.hpckit("logs", outcome.run.path).stdout


@pytest.mark.parametrize(
    ("machine", "line"), pairwise(["cp -r missing results", "cat missing | wc -l"]), indirect=["machine"]
)
def test_its_failure_fails_the_run_and_starts_no_other_attempt(machine, line):
    outcome = machine.run(job(command="true", teardown=[line, "touch after"], max_requeues=2))
    assert (outcome.report["state"], outcome.exit_code) == ("failed", 1)
    assert [alarm["id"] for alarm in outcome.alarms] == ["teardown-failed"]
    assert outcome.first["evidence"][-1]["text"] == line
    assert not Path("after").exists()
    assert len(list(outcome.run.path.glob("attempts/*"))) == 1


@pytest.mark.parametrize(("line", "also"), [("false", ["teardown-failed"]), ("exit $HPCKIT_EXIT_CODE", [])])
def test_the_failure_of_the_ranks_comes_first(local, line, also):
    assert [alarm["id"] for alarm in local.run(job(command="false", teardown=[line])).alarms] == ["rank-failed", *also]


def test_it_does_not_run_if_setup_failed(local):
    outcome = local.run(job(setup=["false"], command="true", teardown=[NOTE]))
    assert (noted(), [alarm["id"] for alarm in outcome.alarms]) == ([], ["job-failed"])


@pytest.mark.parametrize("machine", [case("cluster"), exhaustive("local")], indirect=True)
def test_it_outlives_the_term_that_stopped_the_ranks(machine):
    teardown = ["sleep 1", "cp $HPCKIT_RUN_DIR/place0 .", NOTE]
    run = machine.submit(job(command=f"python {PROGRAMS}/counting.py waits listens", teardown=teardown))
    eventually(lambda: has_printed(run, "at step 20"))
    machine.hpckit("cancel", run)
    outcome = machine.wait(run)
    assert outcome.report["state"] == "cancelled"
    assert (eventually(noted, 10), Path("place0").read_text()) == (["0 143 cancelled"], "20")


@pytest.mark.parametrize(("machine", "command"), pairwise(["true", "false"]), indirect=["machine"])
def test_a_term_ends_it_once_it_has_started(machine, command):
    run = machine.submit(job(command=command, teardown=["set +e", NOTE, "sleep 100", "touch removed"]))
    eventually(noted)
    machine.hpckit("cancel", run)
    outcome = machine.wait(run)
    assert outcome.report["state"] in (("cancelled",) if command == "true" else ("cancelled", "failed"))
    assert outcome.statuses["teardown-failed"] == "fail"
    assert not Path("removed").exists()


@pytest.mark.parametrize(("code", "attempts"), [exhaustive(0, 2), (3, 1)])
def test_a_time_limit_in_it_repeats_the_job_unless_the_ranks_had_failed(local, code, attempts):
    teardown = [NOTE, "[ $HPCKIT_ATTEMPT = 1 ] || sleep 100"]
    outcome = local.run(job(command=f"exit {code}", teardown=teardown, max_requeues=1), "--time", "4s")
    assert noted() == [f"{attempt} {code} -" for attempt in range(attempts)]
    assert (outcome.report["state"] == "completed") == (code == 0)


def test_it_follows_every_attempt_and_its_failure_holds_back_no_requeue(local):
    command = f"[ $HPCKIT_ATTEMPT = 1 ] || python {PROGRAMS}/counting.py waits listens"
    run = local.submit(job(command=command, teardown=[NOTE, 'test -z "$HPCKIT_STOPPED"'], max_requeues=1))
    eventually(lambda: has_printed(run, "at step 20"))
    (run / "attempts/0/warning").touch()
    assert local.wait(run).report["state"] == "completed"
    assert noted() == ["0 143 time-limit", "1 0 -"]


@pytest.mark.exhaustive
def test_it_follows_a_hang_and_is_none_itself(machine):
    keys = {"hang_after": "1s", "on_hang": "cancel", "teardown": ["sleep 2", NOTE]}
    waits = {"HPCKIT_HANG_STARTUP_S": "1", "HPCKIT_HANG_STACKS_S": "0"}
    assert machine.run(job(command="sleep 100", **keys), env=waits).report["state"] == "cancelled"
    assert eventually(noted, 10) == ["0 143 hang" if machine.site == "local" else "0 143 cancelled"]
    keys["teardown"] = ["sleep 4"]
    assert machine.run(job(command="true", **keys), env=waits).report["state"] == "completed"


def test_each_point_of_a_sweep_has_its_own():
    keys = {"command": "true", "teardown": ["touch {{ name }}", "test {{ name }} = a"]}
    sweep = hpckit.submit(job(**keys, sweep={"params.name": ["a", "b c"]}), site="local").wait()
    assert [point.state for point in sweep.points] == ["completed", "failed"]
    assert Path("b c").exists()
