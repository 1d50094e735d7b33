"""Tests a site profile with a short real job."""

from collections.abc import Mapping
from typing import Any

from hpckit.api.run import Run, read_run
from hpckit.api.sites import resolve_site
from hpckit.api.submission import PathLike, draft, submit_draft
from hpckit.model.errors import HpckitError
from hpckit.model.site import Queue, Site
from hpckit.report.check_result import CheckResult
from hpckit.schedulers import SubmissionRefusedError

_JOB = {
    "name": "doctor",
    "command": "python=$(type -P python || type -P python3) || exit 0\n"
    '"$python" {{ run_dir }}/runtime/doctor/examine.py',
    "probe": "false",
    "notify": "true",  # the guard's Python runs it at the end, which tests that Python
}
_TIME_S = 10 * 60


def start(site_reference: PathLike | None, run_dir: PathLike | None, keys: Mapping[str, Any], here: bool) -> Run:
    """Submit the test job. A refusal says which keys of the profile to look at."""
    if fixed := [key for key in keys if key.partition(".")[0] in (*_JOB, "sweep")]:
        raise HpckitError(f"the doctor's job is its own, so `{fixed[0]}` cannot be set. Leave it out.")
    site = resolve_site(site_reference)
    limit_s = max((queue.max_time or _TIME_S for queue in _queues(site, keys)), default=_TIME_S)
    defaults: dict[str, object] = {
        "time": min(_TIME_S, limit_s) // 60,
        "launcher": site.launcher.replace("per-node", "srun"),
    }
    if not here and "ranks" not in keys:
        defaults["nodes"] = _nodes(site, keys)
    if keys.get("launcher") == "per-node":
        raise HpckitError("the doctor's job does not start its own ranks. Use launcher srun, torchrun or mpiexec.")
    job = draft(None, [], site, run_dir, defaults | dict(keys) | _JOB, here)
    try:
        return submit_draft(job)
    except SubmissionRefusedError as error:
        raise HpckitError(f"{error}\nIn the profile, look at {error.profile_keys}.") from error


def judge(run: Run) -> CheckResult:
    from hpckit import doctor

    return CheckResult(doctor.judge(read_run(run)))


def _queues(site: Site, keys: Mapping[str, Any]) -> list[Queue]:
    """Return the queues that the test job could go to."""
    chosen = keys.get("partition") or keys.get("sbatch.partition") or site.sbatch.get("partition")
    return [queue for queue in site.queues if (queue.partition == chosen if chosen else queue.automatic)]


def _nodes(site: Site, keys: Mapping[str, Any]) -> int:
    """Return two nodes, the fewest that test the network, unless the site has only one."""
    if site.one_machine:
        return 1 if site.node.gpus else 2
    return min(2, max((queue.max_nodes or 2 for queue in _queues(site, keys)), default=2))
