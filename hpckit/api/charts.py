"""The loss and the rate that `check` and `status` draw."""

from hpckit.api.logged_run import LoggedRun
from hpckit.api.run import Run
from hpckit.api.sweep import Sweep
from hpckit.checks.runner import run_checks
from hpckit.model.status import Status
from hpckit.report.check_result import CheckResult
from hpckit.report.series import Series, series_of
from hpckit.tables.run_data import RunData

_MAX_HOSTS = 8


def check_with_series(run: Run) -> tuple[CheckResult, list[Series]]:
    """`run.check()`, without reading the files a second time. A sweep has too many curves to draw."""
    if isinstance(run, Sweep):
        return run.check(), []
    data = run._sampled() if isinstance(run, LoggedRun) else run._observe(sampled=True)
    return CheckResult(run_checks(data)), series_of(data)


def quick_series(run: Run, status: Status) -> list[Series]:
    """Of a large job, from the ranks of two hosts. Does not ask the scheduler."""
    if isinstance(run, Sweep):
        return []
    attempt = run._directory.latest_attempt()
    large = attempt is not None and len(attempt.hosts()) > _MAX_HOSTS
    return series_of(RunData.of_run(run._directory, status, sampled=True, two_hosts=large))
