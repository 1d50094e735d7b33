"""`hpckit --verbose`."""

import json
import re
from pathlib import Path

import pytest
from made_up import MadeUpRun
from tokens import HEX

from hpckit.checks import runner


def test_it_names_the_reader_and_keeps_json_clean(cli):
    Path("job.out").write_text("step 1 loss 2\nstep 2 loss 1\n")
    verbose, quiet = cli("-v", "check", "--json", "job.out"), cli("check", "--json", "job.out")
    assert "debug: job.out: read by the text reader" in verbose.stderr
    assert verbose.stdout == quiet.stdout
    assert quiet.stderr == ""


@pytest.mark.usefixtures("allow_check_crashes")
@pytest.mark.parametrize("given_in", ["environment", "params"])
def test_a_crashed_check_shows_its_traceback_without_secrets_or_control_codes(cli, monkeypatch, given_in):
    def crash(data):
        raise ValueError(f"\x1b[2Jbad value {HEX}")

    if given_in == "environment":
        monkeypatch.setenv("MY_API_KEY", HEX)
    run = MadeUpRun(params={"api_key": HEX} if given_in == "params" else {}).all_ranks().end()
    monkeypatch.setattr(runner, "CHECKS", (runner.Check("broken", crash),))
    result = cli("--verbose", "check", "--json", run.path)
    assert "Traceback (most recent call last)" in result.stderr
    assert "ValueError: bad value [hidden]" in result.stderr
    assert HEX not in result.output


@pytest.mark.slow
@pytest.mark.cluster
def test_it_shows_each_scheduler_command_with_its_exit_status(cluster):
    result = cluster.hpckit(
        "--verbose", "submit", "--site", "slurm", "--json", "--set", "sbatch.hold=true", "--", "true"
    )
    status = json.loads(result.stdout)
    cancelled = cluster.hpckit("--verbose", "cancel", status["run_dir"])
    assert re.search(r"(?m)^debug: .*\bsbatch .*: exit status 0", result.stderr)
    assert re.search(rf"(?m)^debug: \S*scancel .*{status['job_id']}.*: exit status 0", cancelled.stderr)

    refused = cluster.hpckit(
        "--verbose", "submit", "--site", "slurm", "--set", "sbatch.constraint=absent", "--", "true"
    )
    assert re.search(r"(?m)^debug: .*\bsbatch .*: exit status 1: .*Invalid feature", refused.stderr)
