"""Findings on a terminal. What is wrong comes first and in full; all else takes a line."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from hpckit.model.finding import CHECK_ERROR, SKIPPED, Evidence, Finding
from hpckit.model.stack import StackGroup, is_library
from hpckit.model.status import State
from hpckit.model.text import printable
from hpckit.report.check_result import CheckResult
from hpckit.report.terminal.console import Terminal

if TYPE_CHECKING:
    from hpckit.report.series import Series

_STYLES = {"fail": "bold red", "warn": "bold yellow", "pass": "green", "unknown": "dim"}
_INDENT = " " * 9
_LONGEST_MESSAGE = 400
_IN_FULL = 1
_HEADLINES = ("world-size", "loss-curve", "throughput")


def print_findings(
    result: CheckResult, path: str, state: State | None, in_full: bool = False, series: Sequence["Series"] = ()
) -> None:
    """Log files have no state. `series` are drawn above the verdict."""
    terminal = Terminal()
    alarms = [finding for finding in result.findings if finding.status in ("fail", "warn")]
    fixes_shown: set[str] = set()
    # Routine passes share a line; while something is wrong, all passes do, and all unknowns.
    brief = [finding for finding in result.findings if finding not in alarms and not _own_line(finding, bool(alarms))]
    brief = [] if in_full else brief
    for finding in (finding for finding in result.findings if finding not in brief):
        _show_entry(terminal, finding.status, f"{finding.id}: {_shorten(finding.message, _LONGEST_MESSAGE)}")
        if finding in alarms[:_IN_FULL]:
            lines = _evidence_lines(finding, min(terminal.line_width, 200) - len(_INDENT))
            terminal.show(Text(_INDENT + terminal.safe(line), style="dim") for line in lines)
        if _worth_a_fix(finding, result, state) and finding.fix not in fixes_shown:
            fixes_shown.add(finding.fix)
            terminal.show(terminal.wrapped(f"fix: {finding.fix}", _INDENT, _INDENT))
    for status in ("pass", "unknown"):
        if names := ", ".join(dict.fromkeys(finding.id for finding in brief if finding.status == status)):
            _show_entry(terminal, status, names)
    if series:
        from hpckit.report.terminal.chart import draw

        terminal.show(draw(series, terminal.chart_width, terminal.has_unicode))
    label = "verdict so far: " if state in ("pending", "running") else "verdict: "
    about = f"({_shorten(path, 1000)}{f', {state}' if state else ''})"
    verdict = Text("\n".join(terminal.wrapped(f"{label}{result.verdict} {about}")))
    verdict.stylize(_STYLES[result.verdict], len(label), len(label) + len(result.verdict))
    terminal.show([verdict])


def _show_entry(terminal: Terminal, status: str, text: str) -> None:
    lines = Text(terminal.safe(text)).wrap(terminal, terminal.line_width - len(_INDENT), overflow="fold")
    body = f"\n{_INDENT}".join(line.plain.rstrip() for line in lines)
    terminal.show([Text.assemble((status.ljust(len(_INDENT)), _STYLES[status]), body)])


def _own_line(finding: Finding, alarmed: bool) -> bool:
    if finding.reason in (SKIPPED, CHECK_ERROR) or finding.id == "expectation":
        return True
    return not alarmed and (finding.id in _HEADLINES or finding.status == "unknown")


def print_stacks(groups: list[StackGroup]) -> None:
    terminal = Terminal()
    for group in groups:
        terminal.show(Text(line, style="bold") for line in terminal.wrapped(_shorten(group.heading(), 1000)))
        for frame in group.frames:
            lines = terminal.wrapped(_shorten(str(frame), 1000), "  ", "      ")
            terminal.show(Text(line, style="dim" if is_library(frame.file) else "") for line in lines)


def _worth_a_fix(finding: Finding, result: CheckResult, state: State | None) -> bool:
    """What a check lacks is beside the point while something else is wrong, or in a job that trains nothing."""
    if finding.status == "unknown" and finding.fix:
        return state in ("completed", None) and (
            result.verdict == "pass" or finding is result.findings[0] or finding.id == "expectation"
        )
    return bool(finding.fix)


def _evidence_lines(finding: Finding, width: int) -> list[str]:
    shown = finding.evidence[:4]
    places = dict.fromkeys(item.file for item in shown)
    lines = []
    for file in places:
        items = [item for item in shown if item.file == file]
        # A line number points into a log, where there is more to read. The probe's records are not for people.
        place = [_place(items[-1])] if items[-1].line or file.endswith((".log", ".out")) else []
        texts = [line for item in items for line in item.text.split("\n")]
        lines += [*place, *("  " * bool(place) + _shorten(text, width - 2) for text in texts)]
    return lines[:12]


def _place(evidence: Evidence) -> str:
    file = evidence.file.removeprefix(os.getcwd() + os.sep)
    return _shorten(f"{file}:{evidence.line}" if evidence.line else file, 1000)


def _shorten(text: str, longest: int) -> str:
    """Also keeps control codes, from a log or a name, away from the terminal."""
    text = printable(text)
    return text if cell_len(text) <= longest else set_cell_size(text, longest - 3) + "..."
