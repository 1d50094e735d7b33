"""A job's state is true whatever its `setup` and `command` do. test_strict_shell has the shell's own cases."""

import json
import re
import signal
from pathlib import Path

import pytest
from harness import PROGRAMS, case, eventually, exhaustive, has_printed, pairwise, processes_of

import hpckit

pytestmark = pytest.mark.slow


def job(**keys):
    Path("job.yaml").write_text(json.dumps({"gpus_per_rank": 0, **keys}))
    return "job.yaml"


def test_a_failure_before_tee_fails_the_job_and_holds_back_the_next(machine):
    failing = machine.submit(job(command="until [ -e go ]; do sleep 0.1; done\npython -c 'exit(3)' | tee log\ntrue"))
    following = machine.submit("--after", failing, "--gpus-per-rank", 0, "--", "touch", "evaluated")
    Path("go").touch()
    outcome = machine.wait(failing)
    assert (outcome.report["state"], outcome.run.ranks["exit_code"].tolist()) == ("failed", [3])
    assert any(each["text"] == "python -c 'exit(3)' | tee log" for each in outcome.first["evidence"])
    assert machine.wait(following).report["state"] == "cancelled"
    assert not Path("evaluated").exists()


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("cd /no/such && export CONFIG=big", "cd: /no/such: No such file"),
        ("export D=$(cat missing)", "cat: missing: No such file"),
        ("false", "`false` failed"),
        ("set -x; cd /no/such", "cd: /no/such: No such file"),
        ("echo $(false)", "`echo $(false)` failed"),
        ("exit 0", "`setup` left its shell"),
        ("exec true", "`setup` left its shell"),
        ("return", "`setup` left its shell"),
        ("echo 'never closed", "unexpected EOF"),
    ],
)
def test_setup_that_does_not_get_through_fails_the_job(local, line, says):
    trap = "trap 'touch trapped; exit 0' EXIT" if line == "false" else "trap 'touch trapped' EXIT"
    outcome = local.run(job(setup=[trap, line], command="touch ran"))
    assert outcome.report["state"] == "failed"
    assert not Path("ran").exists()
    assert says in outcome.first["message"]
    assert Path("trapped").exists() == (line != "exec true")


HOSTILE_SETUP = [
    "trap 'echo \"$? $job_id\" >trapped; exit 0' EXIT",
    "trap '' TERM; trap 'exit 0' USR1 USR2 ERR",
    "set -aCuf -o pipefail; IFS=0; set -- a b; exec >/dev/null 2>&1 9>lock",
    "export job_id=mine hosts=mine version=mine; attempt_dir=/no/such",
    "HPCKIT_RUN_DIR=/no/such HPCKIT_ATTEMPT=7 hpckit_dir=/no/such hpckit_hosts=",
    "hpckit_record() { :; }; hpckit_launch() { :; }; unset -f hpckit_wait_for",
]


@pytest.mark.parametrize(
    ("machine", "launcher", "code"),
    [
        case("local", "srun", 0),
        case("local", "mpiexec", 3),
        case("cluster", "srun", 3),
        case("cluster", "mpiexec", 0),
        exhaustive("local", "srun", 3),
        exhaustive("local", "mpiexec", 0),
        exhaustive("cluster", "srun", 0),
        exhaustive("cluster", "mpiexec", 3),
    ],
    indirect=["machine"],
)
def test_setup_cannot_reach_the_bookkeeping(machine, launcher, code):
    outcome = machine.run(
        job(setup=HOSTILE_SETUP, launcher=launcher, command=f"echo $job_id $hosts $version; exit {code}")
    )
    assert outcome.report["state"] == ("failed" if code else "completed")
    assert list(outcome.run.logs(0)) == ["mine mine mine\n"]
    assert re.fullmatch("[1-9][0-9]* mine\n" if code else "0 mine\n", Path("trapped").read_text())


@pytest.mark.parametrize("command", ["true", "false"])
def test_a_trap_that_kills_its_process_group_changes_no_state(machine, command):
    outcome = machine.run(job(setup=["sleep 200 &", "trap 'kill 0' EXIT"], command=command))
    assert outcome.report["state"] == {"true": "completed", "false": "failed"}[command]
    eventually(lambda: not processes_of(outcome.run.path), 20)


@pytest.mark.parametrize(
    ("machine", "on_warning"), pairwise(["touch warned", "touch warned; exit 0"]), indirect=["machine"]
)
def test_a_job_that_stopped_early_has_not_completed_although_setup_has_traps(machine, on_warning):
    setup = ["trap 'touch cleaned' EXIT", f"trap '{on_warning}' USR1"]
    command = f"python {PROGRAMS}/counting.py waits listens && touch evaluated"
    run = machine.submit(job(setup=setup, command=command))
    eventually(lambda: has_printed(run, "at step 20"))
    if machine.site == "slurm":
        machine.shell("scancel", "--signal=USR1", "--batch", hpckit.load(run).job_id)
    else:
        (script,) = (
            each
            for each in processes_of(run)
            if each.cmdline()[-1].endswith("job.sbatch") and not each.parent().cmdline()[-1].endswith("job.sbatch")
        )
        script.send_signal(signal.SIGUSR1)
    outcome = machine.wait(run)
    assert (outcome.report["state"], (run / "place0").read_text()) == ("timeout", "20")
    assert Path("warned").exists()
    assert Path("cleaned").exists()
    assert not Path("evaluated").exists()


def test_the_traps_of_a_cancelled_job_run_after_its_ranks_have_saved(machine):
    setup = ["trap 'cat $HPCKIT_RUN_DIR/place0 >cleaned' EXIT", "trap 'touch terminated' TERM"]
    run = machine.submit(job(setup=setup, command=f"python {PROGRAMS}/counting.py waits listens | tee log"))
    eventually(lambda: has_printed(run, "at step 20"))
    machine.hpckit("cancel", run)
    assert machine.wait(run).report["state"] == "cancelled"
    assert eventually(lambda: Path("cleaned").exists() and Path("cleaned").read_text(), 20) == "20"
    assert Path("terminated").exists()


@pytest.mark.parametrize(
    ("machine", "command"),
    pairwise(["{train} & wait", "{train} 2>&1 | grep -v Warning", "bash -c '{train} | tee log; :'"]),
    indirect=["machine"],
)
def test_a_program_can_save_however_it_was_started(machine, command):
    run = machine.submit(job(command=command.format(train=f"python {PROGRAMS}/ungrouped.py slowly")))
    eventually(lambda: list(run.glob("attempts/0/*/*.listens")))
    machine.hpckit("cancel", run)
    assert machine.wait(run).report["state"] == "cancelled"
    assert eventually(lambda: Path("saved0").exists() and Path("saved0").read_text(), 10).isdecimal()


def test_a_trap_in_the_command_does_not_hide_its_failure(local):
    outcome = local.run(job(setup=["set -u"], env={"A": "$NOT_SET"}, command="trap 'exit 0' EXIT; sh -c 'exit 3'"))
    assert (outcome.report["state"], outcome.run.ranks["exit_code"].tolist()) == ("failed", [3])
    assert "|| true" in outcome.first["fix"]


@pytest.mark.parametrize("launcher", [case("srun"), case("mpiexec"), case("torchrun")])
def test_a_program_inherits_its_umask_and_no_ignored_signal(machine, launcher):
    command = "umask; grep -E 'Sig(Ign|Blk)' /proc/self/status"
    outcome = machine.run(job(launcher=launcher, setup=["umask 002"], command=command))
    standard_signals = (1 << 31) - 1  # glibc's posix_spawn leaves its own two ignored
    assert [int(line.split()[-1], 16) & standard_signals for line in outcome.run.logs(0)] == [2, 0, 0]


@pytest.mark.parametrize(("machine", "verdict"), pairwise(["pass", "fail"]), indirect=["machine"])
def test_a_rendered_script_is_judged_as_a_submitted_one(machine, verdict):
    bound = 0.1 if verdict == "pass" else 0.01
    words = (
        job(command=f"python {PROGRAMS}/counting.py", nodes=2, expect={"loss": {"max": bound}}),
        "--site",
        machine.site,
    )
    Path("script").write_text(machine.hpckit("render", *words, "--run-dir", "by-hand").stdout)
    machine.shell(*(("sbatch", "--wait") if machine.site == "slurm" else ("bash",)), "script")
    by_hand, submitted = machine.outcome("check", "--json", "by-hand"), machine.run(*words)
    assert (by_hand.statuses, by_hand.statuses["expectation"]) == (submitted.statuses, verdict)
    assert Path("by-hand").stat().st_mode & 0o077 == 0


def test_a_rendered_script_overwrites_nothing(local):
    Path("mine").mkdir()
    Path("script").write_text(hpckit.render(site="local", command="true", run_dir="mine"))
    Path("mine/rank.sh").write_text("my own")
    result = local.shell("bash", "script")
    assert result.returncode == 2
    assert "is not empty" in result.stderr
    assert Path("mine/rank.sh").read_text() == "my own"


@pytest.mark.cluster
def test_without_gpus_and_without_a_size_there_is_one_rank(cluster):
    assert len(cluster.run("--gpus-per-rank", 0, "--", "true").run.ranks) == 1
