"""The report: one HTML file that needs nothing else."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hpckit
from hpckit.checks.runner import combine
from hpckit.model.finding import SEVERITY_ORDER, Finding, by_severity
from hpckit.model.secrets import hide_secrets
from hpckit.model.showing import render_html
from hpckit.model.text import counted, name_ranks
from hpckit.model.units import format_time
from hpckit.readers.log_lines import LogTail
from hpckit.records import events as ev
from hpckit.records.processes import VERSION_NAMES
from hpckit.report.check_result import CheckResult
from hpckit.report.digests import describe, varied
from hpckit.report.html import tables
from hpckit.report.html.excerpts import Excerpt, Line, excerpts_of
from hpckit.report.plots.canvas import Panel
from hpckit.report.plots.choice import Plots
from hpckit.report.plots.svg import as_svg
from hpckit.report.subject import Subject
from hpckit.store.files import read_part
from hpckit.store.output_kinds import REPORT_MARK
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point
from hpckit.tables.run_data import RunData

_MAX_IN_FULL = 6
_MAX_ROWS = 200
_MAX_ALARMS = 12
_LONGEST_SCRIPT = 40_000

Values = dict[str, Any]


def render_page(subjects: Sequence[Subject]) -> str:
    summary, in_full = _summary(subjects) if len(subjects) > 1 else (None, list(subjects))
    runs = [_run(subject.afresh(), f"run{number}") for number, subject in enumerate(in_full)]
    page = render_html(
        "report.html.j2",
        secrets={secret for run in runs for secret in run.pop("secrets")},
        summary=summary,
        runs=runs,
        version=hpckit.__version__,
        written=tables.utc(time.time()),
    )
    # Not left to the template, which a user may replace: by this mark a later report knows that it may overwrite.
    return re.sub(r"(?i)\A(?:\s*<!doctype[^>]*>\n?)?", rf"\g<0>{REPORT_MARK}\n", page, count=1)


def _summary(subjects: Sequence[Subject]) -> tuple[Values, list[Subject]]:
    """With the runs that are shown in full: all of a few, and otherwise the gravest."""
    plots = Plots(subjects)
    digests, keys = plots.digests, varied(plots.digests)
    gravest = sorted(range(len(digests)), key=lambda index: SEVERITY_ORDER.index(digests[index].result.verdict))
    sweeps = {digest.name.rpartition("/")[0] for digest in digests}
    sweep = sweeps.pop() if len(sweeps) == 1 else ""
    labels = [
        each.name.rpartition("/")[2] + f" ({describe(each, keys)})" * bool(keys) if sweep else each.name
        for each in digests
    ]
    labels = [f"{label} #{number}" if labels.count(label) > 1 else label for number, label in enumerate(labels, 1)]
    results = dict(zip(labels, (digest.result.findings for digest in digests), strict=True))
    findings = combine(results, "point" if sweep else "run")
    study = plots.study if plots.is_study else None
    findings = by_severity([*findings, *(study[1].findings if study else ())])
    counts = Counter(digests[index].result.verdict for index in gravest)
    summary = {
        "name": sweep or counted(len(digests), "run"),
        "about": f"{counted(len(digests), 'point')}: " * bool(sweep)
        + ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()),
        "count": len(digests),
        **_verdict(CheckResult(findings)),
        "live": any(digest.state in ("pending", "running") for digest in digests),
        "figures": _figures(plots.usual(), "all"),
        "table": tables.runs_table([digests[index] for index in sorted(gravest[:_MAX_ROWS])], len(digests)),
        "scaling": tables.scaling_table(study[0]) if study else None,
    }
    alarming = [index for index in gravest if digests[index].result.verdict in ("fail", "warn")]
    in_full = gravest if len(digests) <= _MAX_IN_FULL else alarming[:_MAX_IN_FULL] or gravest[:1]
    return summary, [subjects[index] for index in in_full]


def _verdict(result: CheckResult) -> Values:
    return {"verdict": result.verdict, "findings": result.findings, "alarms": _alarms(result)}


def _alarms(result: CheckResult) -> list[Finding]:
    return [finding for finding in result.findings if finding.status in ("fail", "warn")][:_MAX_ALARMS]


def _figures(panels: list[Panel], anchor: str) -> list[Values]:
    return [{"svg": as_svg(panel, f"{anchor}-{number}"), "says": panel.says} for number, panel in enumerate(panels)]


def _run(subject: Subject, anchor: str) -> Values:
    observed, alarms = subject.observed, _alarms(subject.result)
    return {
        "name": subject.name,
        "anchor": anchor,
        "secrets": subject.secrets,
        "link": (subject.name, anchor),
        "about": " · ".join(filter(None, _about(subject))),
        **_verdict(subject.result),
        "live": subject.state in ("pending", "running"),
        "numbers": _numbers(subject),
        "figures": _figures(Plots([subject]).usual(), anchor),
        "placement": tables.placement_table(subject.ranks, set(alarms[0].ranks) if alarms else set()),
        "attempts": tables.attempts_table(observed) if observed else None,
        "evidence": [(finding, found) for finding in alarms if (found := _evidence(subject, finding))],
        "script": _script(observed.records.directory) if observed and observed.records else "",
        "environment": _environment(subject, observed) if observed else _files(subject),
    }


def _about(subject: Subject) -> list[str | None]:
    if subject.source.records:
        plan, job = subject.source.plan, subject.source.records.directory.scheduler_job().get("job_id")
        size = (
            f"{counted(plan.nodes, 'node')} x {counted(plan.ranks_per_node, 'rank')} on {plan.site}" if plan else None
        )
        return [subject.state, size, job and f"job {job}"]
    return [
        subject.state,
        f"read from {counted(len(subject.source.logs.readings if subject.source.logs else []), 'log file')}",
    ]


def _numbers(subject: Subject) -> dict[str, str]:
    curve, final, windows = subject.curve, subject.final, subject.windows
    numbers = {
        f"last {subject.unit}": tables.figure(curve["step"].max() if len(curve) else None),
        "final loss": tables.figure(final.get("loss")),
        "validation loss": tables.figure(final.get("val.loss")),
        "validation accuracy": f"{final['val.accuracy']:.1%}" if "val.accuracy" in final else "",
    }
    if windows:
        rate, _, unit = windows.format(windows.steady_rate()).partition(" ")
        numbers[unit] = rate
    if (elapsed_s := curve["elapsed_s"].max()) >= 1:
        numbers["training time"] = format_time(round(elapsed_s))
    return {name: text for name, text in numbers.items() if text}


def _folder(subject: Subject) -> Path:
    if subject.source.records:
        return subject.source.records.directory.path
    return Path(
        os.path.commonpath(
            [
                os.path.dirname(os.path.abspath(each.path))
                for each in (subject.source.logs.readings if subject.source.logs else [])
            ]
        )
    )


def _evidence(subject: Subject, finding: Finding) -> list[Excerpt]:
    """Where only the probe speaks of the root cause, the end of the log of a rank at fault is added."""
    found = excerpts_of(finding, _folder(subject), subject.secrets)
    if subject.observed and finding is subject.result.findings[0] and not any(each.place for each in found):
        for rank in [rank for rank in subject.observed.ranks if rank.rank in finding.ranks[:1]][:1]:
            if ending := hide_secrets("\n".join(LogTail(rank.log).last(12)), subject.secrets):
                lines = [Line(None, text[:500]) for text in ending.split("\n")]
                found.append(Excerpt(f"the end of {os.path.relpath(rank.log, _folder(subject))}", lines))
    return found


def _script(directory: RunDirectory) -> str:
    script = read_part(directory.script, 0, 4 * _LONGEST_SCRIPT + 1)
    if not script and isinstance(directory, Point) and directory.sweep.index:
        script = read_part(directory.variant.script, 0, 4 * _LONGEST_SCRIPT + 1)
    text = script.decode(errors="replace").rstrip()
    return text if len(text) <= _LONGEST_SCRIPT else text[:_LONGEST_SCRIPT].rpartition("\n")[0] + "\n# … (cut short)"


def _environment(subject: Subject, observed: RunData) -> dict[str, str]:
    assert observed.records
    git = observed.records.directory.git or {}
    found = {key: text for key, text in subject.settings.items() if key not in ("world_size", "nodes")}
    for name, title in VERSION_NAMES.items():
        groups = subject.ranks.dropna(subset=[name, "rank"]).groupby(name)["rank"]
        named = [f"{value} ({name_ranks(ranks)})" if len(groups) > 1 else str(value) for value, ranks in groups]
        found[title] = "; ".join(named[:4])
    said = next(filter(None, (rank.last(ev.Environment) for rank in observed.ranks)), ev.Environment())
    found |= {
        "interpreter": said.executable,
        "modules": " ".join(said.modules or ()),
        "launcher": observed.plan.launcher if observed.plan else "",
        "commit": f"{git.get('commit') or ''}{', with changes' if git.get('dirty') else ''}",
        "run directory": str(observed.records.directory.path),
        **dict(sorted((said.variables or {}).items())),
    }
    return {name: hide_secrets(str(text), subject.secrets)[:2000] for name, text in found.items() if text}


def _files(subject: Subject) -> dict[str, str]:
    readings = subject.source.logs.readings if subject.source.logs else []
    names = [os.path.relpath(each.path, _folder(subject)) for each in readings]
    formats = subject.source.printed_sources
    more = f", and {len(names) - 10:,} more" if len(names) > 10 else ""
    found = {"folder": str(_folder(subject)), "files": ", ".join(names[:10]) + more, "read as": ", ".join(formats)}
    return {name: text for name, text in found.items() if text}
