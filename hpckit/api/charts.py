"""The loss and the rate that `check` and `status` draw."""

from hpckit.api.logged_run import LoggedRun
from hpckit.api.run import Run
from hpckit.api.sweep import Sweep
from hpckit.checks import run_checks
from hpckit.checks.foreign import check_logs
from hpckit.model.finding import CheckResult
from hpckit.model.status import Status
from hpckit.report.series import Series, series_of
from hpckit.tables.run_data import RunData

_MAX_HOSTS = 8


def check_with_series(run: Run) -> tuple[CheckResult, list[Series]]:
    """`run.check()`, without reading the files a second time. A sweep has too many curves to draw."""
    if isinstance(run, Sweep):
        return run.check(), []
    if isinstance(run, LoggedRun):
        logs = run._sampled()
        return check_logs(logs), series_of(logs)
    observed = run._observe(sampled=True)
    return run_checks(observed), series_of(observed)


def quick_series(run: Run, status: Status) -> list[Series]:
    """Of a large job, from the ranks of two hosts. Does not ask the scheduler."""
    if isinstance(run, Sweep):
        return []
    attempt = run._directory.latest_attempt()
    large = attempt is not None and len(attempt.hosts()) > _MAX_HOSTS
    return series_of(RunData(run._directory, status, sampled=True, few=large))
