"""`resume --sweep` adds the missing points to a sweep."""

import shutil
import stat
from pathlib import Path

import pytest
from harness import exhaustive

import hpckit
from hpckit.api import prerequisites
from hpckit.store.sweep_directory import open_run

pytestmark = pytest.mark.slow
SAY = "echo {{ lr }} {{ seed }} $WORLD_SIZE"


def submit(**keys):
    return hpckit.submit(site="local", max_parallel=4, **{"command": SAY, **keys}).wait()


def printed(sweep):
    return {point.path.name: "".join(point.logs(0)).strip() for point in hpckit.load(sweep.path).points}


@pytest.mark.parametrize("machine", ["local", exhaustive("cluster")], indirect=True)
def test_only_the_missing_points_are_added_and_the_first_keep_their_names(machine):
    size = 5 if machine.site == "local" else 1  # past ten points, names would get wider
    grid = ("--sweep", "params.lr=0.1,1e-3", "--sweep", f"params.seed={','.join(map(str, range(size)))}")
    sweep = machine.run("--gpus-per-rank", 0, "--set", f"command={SAY}", "--set", "max_parallel=4", *grid).run
    before = printed(sweep)
    assert machine.hpckit("resume", sweep.path, "--sweep", "params.seed=0,9,9").returncode == 0
    assert machine.wait(sweep.path).report["state"] == "completed"
    assert printed(sweep) == before | {str(2 * size): "0.1 9 1", str(2 * size + 1): "1e-3 9 1"}
    assert set(hpckit.runs(sweep.path)["attempts"]) == {1}
    again = machine.hpckit("resume", sweep.path, "--sweep", "params.seed=9", "--sweep", "params.lr=0.001")
    assert (again.returncode, "nothing to add" in again.stderr) == (2, True)


@pytest.mark.exhaustive
def test_a_key_that_was_not_swept_becomes_one_and_the_snapshot_still_runs():
    Path("say.sh").write_text('echo "$@"')
    sweep = submit(
        command=SAY.replace("echo", "bash say.sh"), params={"seed": 1}, sweep={"params.lr": [1]}, snapshot=True
    )
    Path("say.sh").write_text("echo edited")
    sweep.resume(sweep={"params.seed": [1, 2], "ranks": [1, 2]}).wait()
    assert list(printed(sweep).values()) == ["1 1 1", "1 1 2", "1 2 1", "1 2 2"]
    assert open_run(sweep.path).points[0].values == {"params.lr": "1", "params.seed": "1", "ranks": "1"}
    assert "records" not in [finding.id for finding in sweep.check().findings]


@pytest.mark.exhaustive
def test_a_later_stage_follows_the_points_that_were_added():
    train = submit(sweep={"params.lr": [1], "params.seed": [1]})
    evaluate = submit(command="basename {{ after_dir }}", after_each=train.path)
    with pytest.raises(hpckit.HpckitError, match="Add it there first"):
        evaluate.resume(sweep={"params.seed": [2]})
    train.resume(sweep={"params.seed": [2]})
    assert printed(evaluate.resume(sweep={"params.seed": [2]}).wait()) == {"0": "0", "1": "1"}


def test_a_refusal_changes_nothing_and_private_files_stay_private(cli, monkeypatch):
    def refuse(*arguments):
        raise hpckit.HpckitError("refused")

    def files():
        found = (
            path for path in sweep.path.rglob("*") if path.is_file() and {".cache", "attempts"}.isdisjoint(path.parts)
        )
        return {path: (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) for path in found}

    sweep = submit(sweep={"params.lr": [1], "params.seed": [1]})
    sweep.path.chmod(0o750)
    before = files()
    assert "Did you mean 'params.seed'" in cli("resume", sweep.path, "--sweep", "params.sed=2").stderr
    assert "is a single run" in cli("resume", sweep.path / "0", "--sweep", "params.seed=2").stderr
    assert "moved or copied" in cli("resume", shutil.copytree(sweep.path, "copy"), "--sweep", "params.seed=2").stderr
    monkeypatch.setattr(prerequisites, "submit_runs", refuse)
    assert cli("resume", sweep.path, "--sweep", "params.seed=2").exit_code == 2
    assert files() == before
