"""Runs as a cell's last line, and as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpckit.api.logged_run import LoggedRun
from hpckit.api.run import Run
from hpckit.model.showing import render_html
from hpckit.model.text import printable
from hpckit.report.check_result import CheckResult

if TYPE_CHECKING:
    from hpckit.report.html.tables import Table

_MAX_ROWS = 30


def run_as_text(run: Run, result: CheckResult) -> str:
    about = _about_logs(run) if isinstance(run, LoggedRun) else run._overview().report().split("\n")
    return "\n".join([*map(printable, about), repr(result)])


def run_as_html(run: Run, result: CheckResult) -> str:
    if isinstance(run, LoggedRun):
        about, live = _about_logs(run), False
    else:
        overview = run._overview()
        about, live = [overview.heading(), overview.line()], not overview.status.ended
    table = _table(run.points) if isinstance(run.points, RunList) else None
    return render_html(
        "html/run.html.j2", findings=result.findings, verdict=result.verdict, about=about, live=live, table=table
    )


def _about_logs(run: LoggedRun) -> list[str]:
    return [f"{run.short_path}: logs" + (f" of job {run.job_id}" if run.job_id else ""), *filter(None, [run.state])]


class RunList(list[Run]):
    """A list that shows as a table."""

    def __str__(self) -> str:
        return _table(self).as_text()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        table = _table(self)
        return {"text/plain": table.as_text(), "text/html": render_html("html/runs.html.j2", table=table)}


def _table(runs: Sequence[Run]) -> "Table":
    from hpckit.api.choosing import subjects_of
    from hpckit.report.digests import digests_of
    from hpckit.report.html.tables import runs_table

    return runs_table(digests_of(subjects_of(list(runs[:_MAX_ROWS]))), len(runs))
