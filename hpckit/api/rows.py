"""Reads and checks a job for its row of the `runs` table, on which summaries and filters build too."""

from typing import TYPE_CHECKING

from hpckit.api.control import UNREADABLE
from hpckit.api.handle import JobHandle
from hpckit.model.finding import verdict
from hpckit.report.isolation import isolated
from hpckit.schedulers.slurm.scheduler import accounted_state

if TYPE_CHECKING:
    from hpckit.tables.runs import Row


def rows_of(job: JobHandle) -> list["Row"]:
    """Return a job's row of the `runs` table, filled as far as its files allow; for accounting, several rows."""
    from hpckit.checks.runner import run_checks
    from hpckit.tables.runs import Row, accounting_rows, add_results, run_facts, run_settings

    row = Row({"run": job.name, "verdict": "unknown", **job.facts()})
    with isolated(job.name, "its row is incomplete"):
        for run in job.runs:  # existing logs have none
            row.facts["state"] = None if run.status is UNREADABLE else job.state
            row.settings = run_settings(run.directory)
            row.facts |= run_facts(run.directory)
        data = job.read(sampled=True)
        if data.logs and (rows := accounting_rows(data.logs, accounted_state)):
            return rows
        row.findings = run_checks(data)
        row.facts["verdict"] = verdict(row.findings)
        add_results(row, data, accounted_state)
    return [row]
