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
from hpckit.schedulers import OutOfReachError, UnansweredError
from hpckit.schedulers.slurm.commands import refusal, require
from hpckit.schedulers.slurm.environment import sbatch_variables, unwanted_variables

_FIXES = {
    r"invalid account|account.*required|specify.*account": (
        "Give --account one of yours; `sacctmgr show assoc user=$USER` lists them."
    ),
    r"partition": "Give --partition one that takes this job; `sinfo -s` lists them.",
    r"invalid qos": "Use `--set sbatch.qos=...` with one of yours; `sacctmgr show assoc user=$USER` lists them.",
    r"policy|time limit": "Ask for less time or fewer nodes, or use a QOS that allows this job.",
    r"node configuration|generic resource|feature|memory specification|node count|processors|cpu count": (
        "No node has what the job asks for. Compare `hpckit render` with `sinfo -o '%P %c %m %G %f'`."
    ),
    r"unrecognized option|is ambiguous|requires an argument": "Correct it under `sbatch:`; `man sbatch` lists them.",
    r"temporarily un": "The cluster holds as many jobs as it can. Try again later, or with fewer points.",
    r"unable to contact|timed out": "The controller does not answer. Try again once `scontrol ping` says UP.",
}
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
            return str(_ScriptExecutor(folder, command)._submit_command("").job_id)
        except (FailedJobError, FailedSubmissionError) as failure:
            error = _explain(str(failure))
            # Only Slurm's own refusal is sure. sbatch may also have been killed, or be a site's wrapper.
            unsure = isinstance(failure, FailedSubmissionError) or not str(failure).strip()
            raise (UnansweredError(error) if unsure or _UNANSWERED.search(str(failure)) else error) from failure


def _explain(stderr: str) -> HpckitError:
    error = refusal("sbatch", stderr)
    if isinstance(error, OutOfReachError):
        return error
    fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, stderr, re.IGNORECASE))
    fix = next(fixes, "`hpckit render` with the same arguments shows what was asked for.")
    quoted = "\n".join(f"  {line}" for line in str(error).splitlines())
    return HpckitError(f"Slurm refused the job:\n{quoted}\n{fix}")
