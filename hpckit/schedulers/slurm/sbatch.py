"""Hands a run's script to Slurm through submitit, which adds nothing to it."""

import contextlib
import io
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from hpckit.model.errors import HpckitError
from hpckit.schedulers import OutOfReachError, SubmissionRefusedError, UnansweredError
from hpckit.schedulers.commands import log_command
from hpckit.schedulers.slurm.commands import refusal, require
from hpckit.schedulers.slurm.environment import sbatch_variables, unwanted_variables

_ASSOCIATIONS = "`sacctmgr show assoc user=$USER` lists them."
_NO_SUCH_NODE = "No node has what the job asks for. Compare `hpckit render` with `sinfo -o '%P %c %m %G %f'`."
# What sbatch printed, the fix, and the keys of a site profile that could be the cause. The first match counts.
_REFUSALS = (
    (
        r"invalid account|account.*required|specify.*account",
        f"Give --account one of yours; {_ASSOCIATIONS}",
        "`sbatch.account` or `account_suffix`",
    ),
    (r"partition", "Give --partition one that takes this job; `sinfo -s` lists them.", "`queues`"),
    (r"invalid qos", f"Use `--set sbatch.qos=...` with one of yours; {_ASSOCIATIONS}", "`queues`"),
    (r"policy|time limit", "Ask for less time or fewer nodes, or use a QOS that allows this job.", "`queues`"),
    (
        r"unrecognized option|is ambiguous|requires an argument",
        "Correct it under `sbatch:`; see `man sbatch`.",
        "`sbatch`",
    ),
    (r"generic resource|gres|gpu", _NO_SUCH_NODE, "`gpu_request`, `typed_gpus` or `node.gpus`"),
    (r"feature", _NO_SUCH_NODE, "`sbatch.constraint`"),
    (r"memory", _NO_SUCH_NODE, "`node.memory` or `default_memory`"),
    (r"node configuration|node count|processors|cpu count", _NO_SUCH_NODE, "`node`"),
    (r"temporarily un", "The cluster's queue is full. Try again later, or with fewer points.", "`sbatch`"),
    (
        r"unable to contact|timed out",
        "The controller does not answer. Try again once `scontrol ping` says UP.",
        "`sbatch`",
    ),
    (r"", "`hpckit render` with the same arguments shows what was asked for.", "`sbatch`"),
)
# The request went out, and no answer to it came back.
_UNANSWERED = re.compile(
    r"timed? ?out|(send|receive|shutdown) failure|zero bytes|unexpected (message|missing)|connection reset|broken pipe",
    re.IGNORECASE,
)


class _ScriptExecutor(submitit.SlurmExecutor):
    def __init__(self, folder: str, command: list[str]) -> None:
        super().__init__(folder)
        self._command = command

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        return ""  # sbatch gets the run's own file, so that `scontrol show job` points at it

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return self._command


def submit_script(
    script: Path,
    directives: Iterable[str],
    lasting: Mapping[str, str],
    options: Sequence[str],
    arguments: Sequence[str] = (),
) -> str:
    """The job id. `lasting` options go as variables, which the job hands on to one that it submits to continue it."""
    require("sbatch")
    require("srun")
    unset = [word for name in unwanted_variables(directives, queued=True) for word in ("-u", name)]
    variables = [f"{sbatch_variables(option)[0]}={value}" for option, value in lasting.items()]
    command = ["env", *unset, *variables, "sbatch", f"--chdir={script.parent}", *options, str(script), *arguments]
    # submitit reads `%j` in its folder's path as a pattern, and prints what it is about to raise.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        try:
            job_id = str(_ScriptExecutor(folder, command)._submit_command("").job_id)
        except (FailedJobError, FailedSubmissionError) as failure:
            log_command(command, f"exit status {getattr(failure.__cause__, 'returncode', 0)}", str(failure))
            error = _explain(str(failure))
            # Only Slurm's own refusal is sure. sbatch may also have been killed, or be a site's wrapper.
            unsure = isinstance(failure, FailedSubmissionError) or not str(failure).strip()
            raise (UnansweredError(error) if unsure or _UNANSWERED.search(str(failure)) else error) from failure
    log_command(command, "exit status 0")
    return job_id


def _explain(stderr: str) -> HpckitError:
    error = refusal("sbatch", stderr)
    if isinstance(error, OutOfReachError):
        return error
    _, fix, profile_keys = next(row for row in _REFUSALS if re.search(row[0], stderr, re.IGNORECASE))
    quoted = "\n".join(f"  {line}" for line in str(error).splitlines())
    return SubmissionRefusedError(f"Slurm refused the job:\n{quoted}\n{fix}", stderr, profile_keys)
