"""One contract for every launcher, with and without Slurm: what reaches the program, and how a job ends."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from harness import NO_FAILURE_GRACE, ONE_BY_TWO, PROGRAMS, TWO_BY_TWO, case, eventually, pairwise, processes_of

import hpckit

pytestmark = pytest.mark.slow
AWKWARD = [
    *("two words", "", "it's", '"', "$(touch ran)", "`touch ran`", "; touch ran", "$HOME", "$$", "${local_rank}"),
    *("{{ lr }}", "{{{", "{% x %}", "%j", "one\ntwo", "\r\n", "COMMAND", "\nCOMMAND\n", "\\", "*", "~", "#", "!", "--"),
    *("--nodes", ":", "größe", "3.10", "007", "1e-4", "null", "\n#SBATCH --nodes=3"),
]
LAUNCHERS = ("srun", "torchrun", "mpiexec", "per-node")
VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK")


@pytest.fixture(scope="module", params=[case(launcher) for launcher in LAUNCHERS])
def launcher(request):
    if request.param == "mpiexec":
        request.getfixturevalue("cluster")
    return request.param


@pytest.fixture(scope="module")
def shown(machine, launcher, tmp_path_factory):
    """A finished run of show.py, which prints its arguments and environment. The tests only read it."""
    directory = tmp_path_factory.mktemp("project") / "a b%j:ü$x'"
    directory.mkdir()
    params = {f"p{index}": word for index, word in enumerate(AWKWARD)}
    job = {
        "name": 'it\'s #1 "%j" \\',
        "command": f"{machine.job_bin / 'python'} {PROGRAMS / 'show.py'} $NODE_RANK "
        + " ".join(f"{{{{ {name} }}}}" for name in params),
        "params": params,
        "setup": ["export FROM_SETUP=yes", "export PYTHONPATH=/elsewhere"],
        "env": {"MIXED": "$FROM_SETUP/$(touch ran) `x` {{ p4 }}"},
    }
    (directory / "job.yaml").write_text(json.dumps(job))
    words = [*AWKWARD, os.fsdecode(b"\xff")]
    env = {"RANK": "9", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}  # torchrun has to come from the command's Python
    return machine.run("job.yaml", *TWO_BY_TWO, "--launcher", launcher, "--", *words, cwd=directory, env=env)


def test_words_and_parameters_arrive_as_typed(shown):
    for rank in range(4):
        (said,) = shown.printed(rank)
        assert said["args"] == [str(rank // 2), *AWKWARD, *AWKWARD, "\udcff"]
        assert said["env"]["MIXED"] == "yes/$(touch ran) `x` $(touch ran)"
        assert said["cwd"] == str(shown.run.path.parent.parent)
    assert not list(shown.run.path.parent.parent.rglob("ran"))


def test_each_process_gets_its_variables(shown, launcher):
    environments = [shown.printed(rank)[0]["env"] for rank in range(4)]
    for rank, env in enumerate(environments):
        if launcher == "per-node":
            assert [env.get(name) for name in VARIABLES] == [None, None, None, None, str(rank // 2)]
            assert (env["NNODES"], env["NPROC_PER_NODE"]) == ("2", "2")
        else:
            assert [int(env[name]) for name in VARIABLES] == [rank, 4, rank % 2, 2, rank // 2]
        assert (env["HPCKIT_RUN_DIR"], env["HPCKIT_ATTEMPT"]) == (str(shown.run.path), "0")
        assert env["PYTHONPATH"].endswith(":/elsewhere")
        assert env["HPCKIT_INSIDE"], "the probe attached, in spite of the colon in the path"
    assert len({(env["MASTER_ADDR"], env["MASTER_PORT"]) for env in environments}) == 1


def test_hostname_is_that_of_the_ranks_own_node(shown):
    for node, host in shown.run.ranks[["node_rank", "host"]].to_numpy():
        assert shown.printed(2 * node)[0]["env"].get("HOSTNAME", host) == host  # unless exported, bash sets it


def test_a_program_that_trains_nothing_raises_no_alarm(shown):
    assert shown.exit_code == 0
    assert shown.report["verdict"] == "unknown"
    assert shown.alarms == []


@pytest.mark.cluster
def test_ranks_see_all_gpus_of_their_node_unless_bound(cluster):
    for bind, expected in (("none", ["0,1"] * 4), ("true", ["0", "1"] * 2)):
        outcome = cluster.run(*TWO_BY_TWO, "--set", f"gpu_bind={bind}", "--", "true")
        assert outcome.run.ranks["devices"].tolist() == expected


@pytest.mark.cluster
def test_a_profiles_gpu_order_and_a_jobs_devices_survive_srun(cluster):
    Path("reversed.yaml").write_text("node: {gpus: 4, cpus: 8, gpu_order: [3, 2, 1, 0]}")
    for options, devices in (((), "3,2,1,0"), (("--set", "env.CUDA_VISIBLE_DEVICES=1"), "1")):
        outcome = cluster.run("--site", "reversed.yaml", *options, "--", "true")
        assert outcome.run.ranks["devices"].tolist() == [devices] * 4
    assert (outcome.first["id"], outcome.first["ranks"]) == ("placement", [0, 1, 2, 3])


@pytest.mark.parametrize(("machine", "launcher"), pairwise(LAUNCHERS, first="cluster"), indirect=True)
def test_one_failing_rank_ends_the_job(machine, launcher):
    command = (
        "command=if [[ $NODE_RANK$LOCAL_RANK == 1 || $RANK == 3 ]]; then echo oops; exit 5; fi; sleep 3600 & sleep 3600"
    )
    outcome = machine.run(*TWO_BY_TWO, "--launcher", launcher, "--set", command, env=NO_FAILURE_GRACE)
    assert (outcome.report["state"], outcome.first["id"]) == ("failed", "rank-failed")
    assert outcome.first["ranks"] == ([] if launcher == "per-node" else [3])
    assert outcome.first["evidence"][0]["text"] == "oops"
    assert outcome.run.ranks["exit_code"].iloc[-1] == 5
    if machine.site == "local":  # on the test cluster, Slurm itself loses track of orphans
        eventually(lambda: not processes_of(outcome.run.path))


@pytest.mark.parametrize(
    ("options", "cause", "words"),
    [
        (("--", "no-such-program"), "bad-command", "no-such-program: command not found"),
        (("--", "python", "missing.py"), "bad-command", "can't open file"),
        (("--", "python", "-c", "import missing"), "env-not-loaded", "No module named 'missing'"),
        (("--", "python", "-c", "def"), "python-exception", "SyntaxError"),
        (("--", "python", "-I", "-c", "1 / 0"), "python-exception", "ZeroDivisionError"),
        (("--", "python", "-c", "import ctypes; ctypes.string_at(0)"), "segfault", "native code"),
        (("--set", "setup=source nowhere/activate", "--", "true"), "env-not-loaded", "nowhere/activate: No such file"),
    ],
    ids=["no program", "no script", "no module", "syntax error", "isolated Python", "segfault", "bad setup"],
)
def test_first_minute_failures_are_named(local, options, cause, words):
    outcome = local.run(*options)
    assert outcome.exit_code == 1
    assert outcome.report["state"] == "failed"
    assert outcome.first["id"] == cause
    assert words in outcome.first["message"]
    assert outcome.first["fix"]


def test_a_missing_torchrun_is_named(machine):
    outcome = machine.run(*ONE_BY_TWO, "--launcher", "torchrun", "--set", "env.PATH=/usr/bin:/bin", "--", "true")
    assert outcome.first["id"] == "env-not-loaded"
    assert "torchrun: not found" in outcome.first["message"]
    eventually(lambda: not processes_of(outcome.run.path))


def test_a_flood_of_sigterms_damages_no_record(local):
    flood = "trap '' TERM; (for _ in {1..20000}; do kill -TERM 0; done) & sleep 0.01"
    outcome = local.run("--ranks", 1, "--", "bash", "-c", flood)
    assert "records" not in outcome.statuses
    assert outcome.run.ranks["ended"].notna().tolist() == [True]


def test_what_a_job_started_in_the_background_ends_with_it(machine):
    setup = "setup=sleep 3600 & set -euo pipefail; export SHELLOPTS"
    outcome = machine.run("--set", setup, "--set", "command=sleep 3600 & echo hi")
    assert (outcome.report["state"], outcome.alarms) == ("completed", [])
    eventually(lambda: not processes_of(outcome.run.path))


def test_an_exception_in_a_subprocess_is_not_blamed(local):
    program = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import missing'], capture_output=True)"
    assert local.run("--", "python", "-c", program).alarms == []
    assert local.run("--", "python", "-c", program + "; sys.exit(3)").first["id"] == "rank-failed"


def test_a_thread_does_not_keep_a_failed_rank_alive(local):
    outcome = local.run(
        "--", "python", "-c", "import threading; threading.Thread(target=threading.Event().wait).start(); 1 / 0"
    )
    assert outcome.report["state"] == "failed"
    assert outcome.first["id"] == "python-exception"
    assert outcome.run.ranks["exit_code"][0] == 1


def test_an_exception_behind_a_pipe_is_not_missed(local):
    outcome = local.run("--set", "command=python -c '1 / 0' | cat")
    assert (outcome.report["state"], outcome.first["id"]) == ("failed", "python-exception")


def test_a_rendered_script_works_on_its_own(machine):
    script = machine.hpckit(
        "render", "--site", machine.site, *TWO_BY_TWO, "--run-dir", "by hand", "--", "echo", "hello"
    ).stdout
    assert list(Path().iterdir()) == []
    Path("saved.sbatch").write_text(script)
    for _ in range(2):
        started = machine.shell(*(("sbatch", "--wait") if machine.site == "slurm" else ("bash",)), "saved.sbatch")
        assert started.returncode == 0, started.stderr
    run = hpckit.load("by hand")
    assert (run.state, list(run.logs(3))) == ("completed", ["hello\n"])
    assert run.ranks["attempt"].tolist() == [0] * 4 + [1] * 4


def test_the_script_that_runs_is_the_one_rendered(machine):
    options = (*TWO_BY_TWO, "--run-dir", "back\\slash %j", "--", "true")
    script = machine.hpckit("render", "--site", machine.site, *options).stdout
    run = machine.submit(*options, env={"SBATCH_TIMELIMIT": "1", "SBATCH_PARTITION": "short"})
    assert machine.wait(run).report["state"] == "completed"
    assert (run / "job.sbatch").read_text() == script
    if machine.site == "slurm":
        job_id = hpckit.load(run).job_id
        assert machine.shell("scontrol", "write", "batch_script", job_id, "-").stdout == script
        assert machine.shell("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%P %l").stdout == "debug 30:00\n"


def test_a_port_that_is_taken_is_skipped(cli):
    Path("job.sh").write_text(
        cli("render", "--site", "local", "--run-dir", "run", "--set", "command=echo $MASTER_PORT").stdout
    )
    with socket.create_server(("127.0.0.1", 28765)):
        subprocess.run(["bash", "job.sh"], env={**os.environ, "HPCKIT_LOCAL_JOB": "8765"}, check=True)
    (port,) = hpckit.load("run").logs(0)
    assert int(port) in set(range(20000, 29000)) - {28765}


@pytest.mark.cluster
def test_two_jobs_that_share_a_node_can_both_listen_on_their_ports(cluster):
    program = """if True:
        import glob, os, socket, time
        with socket.create_server(("", int(os.environ["MASTER_PORT"]))):
            open(f"listening-{os.environ['MASTER_PORT']}", "w").close()
            while len(glob.glob("listening-*")) < 2:
                time.sleep(0.05)
    """
    options = ("--ranks", 1, "--time", 1, "--set", "sbatch.nodelist=node3", "--", "python", "-c", program)
    runs = [cluster.submit(*options) for _ in range(2)]
    assert [cluster.wait(run).report["state"] for run in runs] == ["completed", "completed"]


def test_local_nodes_share_out_the_machines_gpus(local):
    Path("nvidia-smi").write_text("#!/bin/sh\nfor i in 0 1 2 3 4; do echo GPU $i: made up; done\n")
    Path("nvidia-smi").chmod(0o755)
    env = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "4,3,2,1"}
    assert local.run("--nodes", 2, "--", "true", env=env).run.ranks["devices"].tolist() == ["4,3", "4,3", "2,1", "2,1"]
    assert local.run("--set", "gpu_bind=true", "--", "true", env=env).run.ranks["devices"].tolist() == list("4321")
    too_many = local.run("--ranks", 5, "--", "true", env=env)
    assert "runs on the CPU" in too_many.stderr
    assert too_many.run.ranks["devices"].isna().all()
