"""Reads and checks a job for its row of the `runs` table, on which summaries and filters build too."""

from typing import TYPE_CHECKING

from hpckit.api.control import UNREADABLE
from hpckit.api.handle import JobHandle
from hpckit.model.finding import Finding, verdict
from hpckit.report.isolation import isolated
from hpckit.schedulers.slurm.scheduler import accounted_state
from hpckit.store.files import Record

if TYPE_CHECKING:
    from hpckit.tables.runs import Row


def rows_of(job: JobHandle) -> list["Row"]:
    """Return a job's row of the `runs` table, filled as far as its files allow; for accounting, several rows."""
    from hpckit.tables.runs import Row, accounting_rows, add_results, run_facts, run_settings

    row, verdicts = Row({"run": job.name, "verdict": "unknown", **job.facts()}), job.verdicts()
    given = ("run", "state", *job.facts())

    def work_out(findings: list[Finding]) -> Record:
        row.findings, row.facts["verdict"] = findings, verdict(findings)
        add_results(row, verdicts.data, accounted_state)
        facts = {name: value for name, value in row.facts.items() if name not in given}
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in facts.items()}
        return {"facts": plain, "metrics": dict(row.metrics)}

    with isolated(job.name, "its row is incomplete"):
        for run in job.runs:  # existing logs have none
            row.facts["state"] = None if run.status is UNREADABLE else job.state
            row.settings = run_settings(run.directory)
            if not verdicts.has("row"):
                row.facts |= run_facts(run.directory)
        if not job.runs and (logs := verdicts.data.logs) and (rows := accounting_rows(logs, accounted_state)):
            return rows
        row.findings, found = verdicts.with_findings("row", work_out)
        row.facts, row.metrics = row.facts | found["facts"], dict(found["metrics"])
        if verdicts.is_one_of_many:
            row.facts["job_id"] = job.job_id
    return [row]
