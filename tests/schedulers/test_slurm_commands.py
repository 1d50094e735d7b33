"""A Slurm command that fails is reported, and every one is logged. The commands here are stand-ins on PATH."""

import logging
from pathlib import Path

import pytest

import hpckit
from hpckit.model.errors import HpckitWarning
from hpckit.schedulers import SubmissionRefusedError
from hpckit.schedulers.slurm import scheduler, sinfo

JOB = {"job_id": "7", "workdir": "/runs/a"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory), prepend=":")

    def write(**scripts):
        for name, script in scripts.items():
            (directory / name).write_text(f"#!/bin/sh\n{script}\n")
            (directory / name).chmod(0o755)

    return write


def test_a_refusal_has_slurms_words_a_fix_and_the_profiles_keys(install, caplog):
    said = "sbatch: error: Batch job submission failed: Invalid account or account/partition combination specified"
    install(sbatch=f"echo '{said}' >&2; exit 1", srun="true")
    Path("mine.yaml").write_text("node: {cpus: 4}")
    with (
        caplog.at_level(logging.DEBUG, "hpckit"),
        pytest.raises(SubmissionRefusedError, match="Give --account") as caught,
    ):
        hpckit.submit(site="mine.yaml", command="true")
    assert caught.value.stderr == said
    assert "sbatch.account" in caught.value.profile_keys
    (logged,) = (message for message in caplog.messages if " sbatch --chdir=" in message)
    assert logged.endswith(f"exit status 1: {said}")


def test_a_controller_that_is_down_is_not_an_empty_queue(install):
    install(squeue="echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1", sacct="true")
    with pytest.raises(hpckit.HpckitError, match=r"`squeue` exited with status 1: .*Unable to contact"):
        scheduler.query([JOB])


def test_an_unknown_id_on_a_cluster_without_accounting_is_an_empty_answer(install):
    install(
        squeue="echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1",
        sacct="echo 'Slurm accounting storage is disabled' >&2; exit 1",
    )
    assert scheduler.query([JOB]) == {}


def test_hidden_node_details_give_a_warning(install):
    install(sinfo="echo 'cpu*|up|1:00:00|1-2|2|8|4000|1|(null)|n[1-2]'", scontrol="echo 'Access denied' >&2; exit 1")
    with pytest.warns(HpckitWarning, match="`scontrol` exited with status 1: Access denied"):
        (queue,) = sinfo.read_queues()
    assert queue.node.cpus == 8
