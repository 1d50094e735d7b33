"""Calls sbatch through submitit, which adds nothing to the script, and reads its answer."""

import re
import sys
import tempfile
from pathlib import Path

from hpckit.model.errors import warn
from hpckit.model.text import decode, printable_lines
from hpckit.schedulers import SubmissionRefusedError, UnansweredError
from hpckit.schedulers.commands import log_command
from hpckit.schedulers.slurm.commands import require_cluster

_ACCEPTED = re.compile(r"(?m)^Submitted batch job (\d+)(?: on cluster \S+)?")
# Slurm's own lines in a refusal. A site's messages stand beside them, and may mention anything.
_REASON = re.compile(r"(?m)^sbatch: error: (?:Batch job submission failed: .*|\w+)$")
# Becomes the command in its arguments, with its output in a file. A shell would drop some variables.
_REDIRECT = """import os, sys
output = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
os.dup2(output, 1), os.dup2(output, 2)
os.execvp(sys.argv[2], sys.argv[2:])"""
_ASSOCIATIONS = "`sacctmgr show assoc user=$USER` lists them."
_NO_SUCH_NODE = "No node has what the job asks for. Compare `hpckit render` with `sinfo -o '%P %c %m %G %f'`."
_SUBMIT_LIMIT = r"(Max|Grp)Submit"  # as in AssocMaxSubmitJobLimit
_SHOW_SUBMIT_LIMITS = (
    "`sacctmgr show assoc user=$USER format=Account,QOS,MaxSubmit,GrpSubmit` and "
    "`sacctmgr show qos format=Name,MaxSubmitPU,MaxSubmitPA,GrpSubmit` show the limits."
)
_SWEEP_OVER_SUBMIT_LIMIT = (
    "The sweep is over a limit on queued jobs: each point counts as a job, whatever `max_parallel` is. Submit fewer "
    "points at a time, each part when the last has ended. Or run them all in one job: start it with `salloc`, and "
    f"there use `hpckit run --here`. {_SHOW_SUBMIT_LIMITS}"
)
# What sbatch printed, the fix, and the keys of a site profile that could be the cause. The first match counts.
_REFUSALS = (
    (
        _SUBMIT_LIMIT,
        f"You have reached a limit on queued jobs. Submit again when some of yours have ended. {_SHOW_SUBMIT_LIMITS}",
        "`queues`",
    ),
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
)
_OTHER_REFUSAL = ("", "`hpckit render` with the same arguments shows what was asked for.", "`sbatch`")
# The request went out, and no answer to it came back.
_UNANSWERED = re.compile(
    r"timed? ?out|(send|receive|shutdown) failure|zero bytes|unexpected (message|missing)|connection reset|broken pipe",
    re.IGNORECASE,
)


def call_sbatch(command: list[str], is_sweep: bool) -> str:
    """Run an sbatch command line and return the job id. Whatever else the site prints becomes a warning."""
    exit_code, said = _run(command)
    log_command(command, f"exit status {exit_code}", said)
    job_ids = _ACCEPTED.findall(said)
    if exit_code == 0 and (message := _ACCEPTED.sub("", said).strip()):
        warn(f"Slurm says:\n{_quote(message)}")
    if exit_code == 0 and job_ids:
        return str(job_ids[-1])
    require_cluster("sbatch", said)
    refusal = _explain_refusal(said, is_sweep)
    # Only Slurm's own refusal is certain. sbatch may also have been killed, or be a site's wrapper.
    if exit_code <= 0 or job_ids or not said or _UNANSWERED.search(said):
        raise UnansweredError(refusal)
    raise refusal


def _run(command: list[str]) -> tuple[int, str]:
    """Return the command's exit status and all that it printed.

    submitit is shown none of that: it drops standard error, takes any `job 12` for the id, and kills sbatch at a byte
    that is not UTF-8.
    """
    import submitit
    from submitit.core.utils import FailedJobError

    class ScriptExecutor(submitit.SlurmExecutor):
        def _make_submission_file_text(self, command: str, uid: str) -> str:
            return ""  # sbatch gets the run's own file, so that `scontrol show job` points at it

        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            return [sys.executable, "-I", "-S", "-c", _REDIRECT, str(output), *command]

        @staticmethod
        def _get_job_id_from_submission_command(string: bytes | str) -> str:
            return "0"

    with tempfile.TemporaryDirectory() as directory:  # submitit reads `%j` in its directory's path as a pattern
        output, exit_code = Path(directory, "output"), 0
        output.touch()
        try:
            ScriptExecutor(directory)._submit_command("")
        except FailedJobError as error:
            exit_code = getattr(error.__cause__, "returncode", -1)
        return exit_code, decode(output.read_bytes()).strip()


def _explain_refusal(said: str, is_sweep: bool) -> SubmissionRefusedError:
    texts = ("\n".join(_REASON.findall(said)), said)
    matches = (row for text in texts for row in _REFUSALS if re.search(row[0], text, re.IGNORECASE))
    pattern, fix, profile_keys = next(matches, _OTHER_REFUSAL)
    if is_sweep and pattern == _SUBMIT_LIMIT:
        fix = _SWEEP_OVER_SUBMIT_LIMIT
    quoted = _quote(said or "`sbatch` failed without a message.")
    return SubmissionRefusedError(f"Slurm refused the job:\n{quoted}\n{fix}", said, profile_keys)


def _quote(text: str) -> str:
    return "\n".join(f"  {line}".rstrip() for line in printable_lines(text).split("\n"))
