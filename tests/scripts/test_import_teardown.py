"""What follows the launch does in the imported job what it did in the script. The two are run side by side."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import eventually, exhaustive

import hpckit

TRAIN = '#!/bin/sh\ntouch started\n[ "$ENDING" != stopped ] || exec sleep 100\n[ "$ENDING" = completed ] || exit 3\n'
SCRIPTS = {
    "plain": "OUT=kept\nsrun ./train\nfalse\ntouch $OUT",
    "set -e": "set -euo pipefail\nsrun ./train\ncd /no/such && touch moved\nrm -r checkpoints\ntouch x$UNSET\ntouch y",
    "status": "srun ./train\nstatus=$?\ntouch code$status\n[ $status -eq 0 ] || exit $status\nrm -r checkpoints",
    "&&": "cd . && srun ./train && rm -r checkpoints || touch failed\ntouch always",
    "sourced": "source strict.sh\nsrun ./train\nrm -r checkpoints",
    "harmless": "source harmless.sh\nsrun ./train\nrm -r checkpoints",
    "|| exit": "srun ./train || exit 1\nrm -r checkpoints",
    "|| true": "set -e\nsrun ./train || true\ntouch always\nfalse\ntouch never",
    "if": "if ! srun ./train; then\n  touch failed\nelse\n  rm -r checkpoints\nfi",
    "set +e": "set -e\nset +e\nsrun ./train\ncode=$?\nset -e\ntouch code$code",
    "tee": "set -o errexit\nsrun ./train | tee /dev/null\ntouch code${PIPESTATUS[0]}",
    "pipefail": "set -eo pipefail\nsrun ./train 2>&1 | tee /dev/null\nrm -r checkpoints",
    "wait pid": "set -e\nsrun ./train &\npid=$!\nwait $pid\nrm -r checkpoints",
    "wait": "set -e\nsrun ./train &\nwait\ntouch code$?",
    "exec": "exec srun ./train\nrm -r checkpoints",
    "exit": "srun ./train\nexit\nrm -r checkpoints",
    "main": 'clean() { rm -r "$D"; }\nmain() { set -e; D=checkpoints; srun ./train; clean; }\nmain\ntouch last',
    "own variable": "OUT=outer\nOUT=inner srun ./train\ntouch $OUT",
    "required": "false\ntest -e missing && srun ./train && rm -r checkpoints",
    "trap": "trap 'touch $NAME' EXIT\nNAME=trapped\nsrun ./train\ntouch last",
    "trap cleared": "set -e\ntrap 'rm -r checkpoints' EXIT TERM\nsrun ./train\ntrap - EXIT",
    "trap reads": "set -e\ntrap 'touch $STATE' EXIT\nSTATE=early\nsrun ./train\nSTATE=late",
    "late set -e": "false\nset -x -e\nN=$(ls missing | wc -l)\nsrun ./train\ntouch count$N",
    "set -e in a line": "cd .; set -u -o errexit\nfalse\nsrun ./train\nrm -r checkpoints",
    "set +e in a branch": "set -e\nif true; then set +e; fi\nsrun ./train\ntouch always",
    "unnamed reads": "IFS=,\nLIST=a,b\nNAME=LIST\nsrun ./train\ntouch ${!NAME}",
    "filter": "set -o pipefail\nsrun ./train\necho no | grep yes | cat || exit 0\nrm -r checkpoints",
}
IN_MAKE_TEST = {
    *(("plain", "failed"), ("plain", "stopped"), ("set -e", "completed"), ("set -e", "failed")),
    *(("status", "failed"), ("&&", "failed"), ("sourced", "failed")),
    *(("trap cleared", "completed"), ("late set -e", "completed"), ("unnamed reads", "completed")),
}


def prepare(directory):
    (directory / "checkpoints").mkdir(parents=True)
    files = {"train": TRAIN, "srun": '#!/bin/sh\nexec "$@"\n', "strict.sh": "set -e\n", "harmless.sh": ":\n"}
    for name, text in files.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (name, ending) if (name, ending) in IN_MAKE_TEST else exhaustive(name, ending)
        for name in SCRIPTS
        for ending in ("completed", "failed", "stopped")
        if ending != "stopped" or name not in ("required", "set -e in a line")
    ],
)
def test_the_job_leaves_the_files_that_the_script_leaves(imported, tmp_path, monkeypatch, name, ending):
    imported(SCRIPTS[name])
    old, new = prepare(tmp_path / "old"), prepare(tmp_path / "new")
    monkeypatch.setenv("ENDING", ending)
    environment = {**os.environ, "PATH": f"{old}:{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "../old.sh"], cwd=old, env=environment, start_new_session=True) as script:
        run = hpckit.submit("job.yaml", site="local", workdir=new, probe=False)
        if ending == "stopped":
            eventually(lambda: (old / "started").exists() and (new / "started").exists())
            os.killpg(script.pid, signal.SIGTERM)
            run.cancel()
    run.wait()
    assert sorted(os.listdir(new)) == sorted(os.listdir(old))
    assert (run.state == "completed") == (ending == "completed" and script.returncode == 0)


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.exhaustive
def test_a_preemption_by_slurm_spares_the_checkpoints_of_both(imported, cluster, tmp_path):
    imported("#SBATCH -N 1 --no-requeue\nsrun ./train\nrm -r checkpoints")
    old, new = prepare(tmp_path / "old"), prepare(tmp_path / "new")
    stopped = {"ENDING": "stopped"}
    cluster.shell("sbatch", "--nodelist=node3", "--mem=100", "--output=/dev/null", "../old.sh", cwd=old, env=stopped)
    keys = ("--set", "sbatch.nodelist=node4", "--set", f"workdir={new}")
    run = cluster.submit("job.yaml", *keys, env=stopped)
    eventually(lambda: (old / "started").exists() and (new / "started").exists())
    cluster.shell("srun", "--partition=urgent", "--nodelist=node[3-4]", "--exclusive", "--time=1", "true")
    outcome = cluster.wait(run)
    assert outcome.first["id"] == "preempted"
    assert (run / "attempts/0/teardown.log").exists()
    assert sorted(os.listdir(new)) == sorted(os.listdir(old))
    assert (new / "checkpoints").exists()


@pytest.mark.slow
def test_a_variable_that_this_site_lacks_removes_nothing_else(imported):
    Path("scratch/others").mkdir(parents=True)
    before = "WORK=scratch/$SLURM_JOB_ID\ncd scratch\ncd $SLURM_SUBMIT_DIR"
    imported(f"{before}\nsrun ls\ntouch $SLURM_SUBMIT_DIR/kept\nrm -r $WORK")
    run = hpckit.submit("job.yaml", site="local").wait()
    assert Path("kept").exists()
    assert "scratch\n" in run.logs(0)
    assert (run.state, os.listdir("scratch")) == ("failed", ["others"])


def test_a_routine_copy_needs_no_check(imported):
    job, text = imported("#SBATCH -N 1\nsrun ./a\ncp -r $TMPDIR/out $HOME/results")
    assert job["teardown"][-1] == "cp -r $TMPDIR/out $HOME/results"
    assert "CHECK" not in text


@pytest.mark.parametrize("ending", ["", "wait", "conda deactivate\nexit 0"])
def test_a_script_that_only_ends_has_no_teardown(imported, ending):
    assert "teardown" not in imported(f"srun ./a\n{ending}")[0]


@pytest.mark.parametrize(
    "launch",
    [
        "for n in 1 2; do srun ./a $n || exit; done",
        "if [ -d x ]; then srun ./a; cp out /keep || exit; fi",
        "go() { srun ./a || return; }; go",
        "srun ./a | grep -q done",
        "eval 'srun ./a || exit'",
        "srun ./a & sleep 60",
    ],
)
def test_a_line_whose_condition_cannot_be_kept_is_left_out_with_a_check(imported, launch):
    job, text = imported(f"{launch}\nrm -rf checkpoints")
    assert "teardown" not in job
    assert re.search("CHECK line 3: left out.*\n# +rm -rf checkpoints", text)


@pytest.mark.parametrize(
    "script",
    [
        "srun ./a | tee log\ngrep -q done log && rm -r x",
        "srun ./a\nsbatch $0",
        "cp a b & srun ./a\nwait",
        "srun -o log ./a\ncp log /keep",
        "cd x\nout=$(srun ./a)\n./b",
        "cd x\n[ -e done ] && exit 0\nsrun ./a",
        "cd x\nexec >log\nsrun ./a",
        "cd x\nsrun bash -c './a; cp out /keep'",
        "cd x\napptainer run --app a b.sif",
        "cd x\napptainer -c my.conf exec b.sif ./a",
        "cd x\nmpirun -n 1 -tune ./a input",
    ],
)
def test_a_line_that_means_something_else_in_a_job_gets_a_check(imported, script):
    assert "CHECK line 3" in imported(script)[1]


def test_braces_that_a_here_document_cannot_hold_get_a_check(imported):
    assert "CHECK: hpckit refuses" in imported("srun ./a\ncat <<E\n{{ a }}\nE")[1]
