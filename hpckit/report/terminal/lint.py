"""Prints lint findings as a compiler does: each starts with FILE:LINE, which editors can jump to."""

import os
import sys
from typing import TYPE_CHECKING

import click

from hpckit.model.finding import Finding

if TYPE_CHECKING:
    from hpckit.report.check_result import CheckResult

_COLOURS = {"fail": "red", "warn": "yellow"}
_MAX_LENGTH = 400


def print_lint_findings(result: "CheckResult") -> None:
    lines = [*(line for finding in result.findings for line in _lines(finding)), f"verdict: {result.verdict}"]
    text = "\n".join(lines).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def _lines(finding: Finding) -> list[str]:
    place = "".join(f"{each.file}:{each.line}: " for each in finding.evidence[:1])
    status = click.style(finding.status, fg=_COLOURS.get(finding.status), bold=True)
    return [
        f"{_escaped(place)}{status} {finding.id}: {_escaped(finding.message)}",
        *(f"{each.line:>7} | {_escaped(each.text)}" for each in finding.evidence),
        *([f"    fix: {_escaped(finding.fix)}"] if finding.fix else []),
    ]


def _escaped(text: str) -> str:
    """Escape control codes and invisible characters, which may be the very mistake, and cut a long text."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:_MAX_LENGTH].replace("\t", " "))
    return shown + "..." if len(text) > _MAX_LENGTH else shown
