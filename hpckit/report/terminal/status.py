"""Where a run stands, as a line, a few lines, or JSON."""

import math
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hpckit.model.plan import Plan
from hpckit.model.status import AttemptSummary, Progress, Status
from hpckit.model.text import counted, printable
from hpckit.model.units import format_rate, format_time


@dataclass(frozen=True)
class Overview:
    path: Path
    short_path: str
    plan: Plan | None
    job_id: str | None
    attempt: int | None
    status: Status
    progress: Progress
    history: Sequence[AttemptSummary] = ()
    git: Mapping[str, Any] | None = None
    created: float | None = None

    def command(self, name: str) -> str:
        """An hpckit command on this run, ready to paste."""
        return f"hpckit {name} {shlex.quote(self.short_path)}"

    def heading(self) -> str:
        job, plan = f"job {self.job_id}" if self.job_id else "no job", self.plan
        if plan is None:
            return printable(f"{self.short_path}: {job}")
        size = f"{counted(plan.nodes, 'node')} x {counted(plan.ranks_per_node, 'rank')}"
        return printable(f"{self.short_path}: {job} on {plan.site}, {size}")

    def line(self) -> str:
        progress, status = self.progress, self.status
        parts = [
            f"{status.state} ({status.reason})" if status.reason.lower() not in ("", status.state) else status.state
        ]
        if self.attempt:
            parts.append(f"attempt {self.attempt}")
        if progress.step is not None:
            parts.append(f"step {progress.step:,}")
        if progress.loss is not None:
            parts.append(f"loss {progress.loss:.4g}")
        if not status.ended and progress.global_samples_per_s:
            parts.append(format_rate(progress.global_samples_per_s, "samples"))
        elif not status.ended and progress.steps_per_s:
            parts.append(format_rate(progress.steps_per_s, "steps"))
        return "  ".join(parts)

    def remark(self) -> str:
        """What matters more than its figures, in a list of runs."""
        status = self.status
        telling = not status.ended or self.progress.step is None
        return status.reason if telling and status.reason.lower() != status.state else ""

    def report(self) -> str:
        """With the history, if there is more to it than the state says."""
        told = len(self.history) > 1 or self.status.state == "pending"
        return "\n".join(
            map(printable, [self.heading(), self.line(), *map(_attempt_line, self.history if told else ())])
        )

    def to_dict(self) -> dict[str, Any]:
        progress = {
            name: value if value is None or math.isfinite(value) else None
            for name, value in asdict(self.progress).items()
        }
        return {
            "run": self.path.name,
            "run_dir": str(self.path),
            "job_id": self.job_id,
            "state": self.status.state,
            "reason": self.status.reason or None,
            "attempt": self.attempt,
            **{name: getattr(self.plan, name, None) for name in ("site", "nodes", "world_size")},
            **progress,
            "attempts": list(map(asdict, self.history)),
            "git": self.git,
        }


def _attempt_line(attempt: AttemptSummary) -> str:
    parts = [f"  attempt {attempt.attempt}", f"job {attempt.job_id}"]
    if attempt.started:
        parts.append(time.strftime("%Y-%m-%d %H:%M", time.localtime(attempt.started)))
    if attempt.started and attempt.ended:
        parts.append(f"ran {format_time(max(int(attempt.ended - attempt.started), 1))}")
    return "  ".join([*parts, attempt.why or "running"])
