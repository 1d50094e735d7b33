"""Many runs, a line each."""

import time
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from hpckit.report.terminal.console import Terminal
from hpckit.report.terminal.status import Overview

_STYLES = {"failed": "red", "timeout": "red", "cancelled": "yellow", "completed": "green", "running": "bold"}
_FIGURES = ("STEP", "LOSS", "RATE")
_DISPENSABLE = ("AGE", "RATE", "JOB", "LOSS", "STEP")  # in a narrow window, in this order


def run_lines(overviews: Sequence[Overview], terminal: Terminal) -> list[Text]:
    """A run's name is never cut, since it is what the next command takes."""
    rows = [{name: terminal.safe(text) for name, text in _cells(each).items()} for each in overviews]
    rows.insert(0, {name: name for name in rows[0]})
    widths = {name: max(cell_len(row[name]) for row in rows) for name in rows[0]}
    for name in _DISPENSABLE:
        if sum(widths.values()) + 2 * (len(widths) - 1) > terminal.line_width:
            del widths[name]
    lines = []
    for row, remark in zip(rows, ["", *(each.remark() for each in overviews)], strict=True):
        names = [name for name in widths if not (remark and name in _FIGURES)]
        line = Text("  ").join(_aligned(name, row[name], widths[name]) for name in names)
        if remark and (room := terminal.line_width - line.cell_len - 2) > 3:
            remark = terminal.safe(remark)
            line.append("  " + (remark if len(remark) <= room else remark[: room - 3] + "..."))
        line.rstrip()
        lines.append(line)
    lines[0].stylize("dim")
    return lines


def _aligned(name: str, text: str, width: int) -> Text:
    gap = " " * (width - cell_len(text))
    padded = gap + text if name in (*_FIGURES, "AGE") else text + gap
    return Text.assemble((padded, _STYLES.get(text, "") if name == "STATE" else ""))


def _cells(overview: Overview) -> dict[str, str]:
    progress = overview.progress
    rate = None if overview.status.ended else progress.global_samples_per_s
    return {
        "RUN": overview.short_path.removeprefix("runs/"),
        "JOB": overview.job_id or "",
        "STATE": overview.status.state,
        "AGE": _age(overview.created),
        "STEP": "" if progress.step is None else f"{progress.step:,}",
        "LOSS": "" if progress.loss is None else f"{progress.loss:.3g}",
        "RATE": "" if not rate else f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.3g}/s",
    }


def _age(created: float | None) -> str:
    minutes = max(time.time() - created, 0) / 60 if created else None
    if minutes is None:
        return ""
    return (
        f"{minutes:.0f}m" if minutes < 100 else f"{minutes / 60:.0f}h" if minutes < 2880 else f"{minutes / 1440:.0f}d"
    )
