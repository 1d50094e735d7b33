"""A sweep, which stands wherever a run does."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hpckit.api.displays import RunList
from hpckit.api.run import Run
from hpckit.launch.sweeps import describe
from hpckit.model.errors import HpckitError
from hpckit.model.stack import StackGroup
from hpckit.model.status import Progress, State, Status
from hpckit.model.text import counted
from hpckit.report.check_result import CheckResult
from hpckit.report.terminal.sweep_status import PointOverview, SweepOverview
from hpckit.schedulers import CANCEL_WAIT_S, get_scheduler
from hpckit.schedulers.monitor import Monitor, statuses
from hpckit.store.run_directory import RunDirectory
from hpckit.store.run_secrets import shown_values
from hpckit.store.sweep_directory import Point, SweepDirectory

if TYPE_CHECKING:
    import pandas as pd

_DECIDING_FIRST: tuple[State, ...] = ("running", "pending", "failed", "timeout", "cancelled", "completed")


def run_for(directory: RunDirectory) -> Run:
    return Sweep(directory) if isinstance(directory, SweepDirectory) else Run(directory)


class Sweep(Run):
    """Its tables hold all points, told apart by `run`."""

    def __init__(self, directory: SweepDirectory) -> None:
        super().__init__(directory)
        self._sweep = directory
        self._ended: dict[int, Status] = {}

    @cached_property
    def points(self) -> list[Run]:
        return RunList(Run(point) for point in self._sweep.points)

    @property
    def state(self) -> State:
        return _overall(self._statuses()).state

    @property
    def metrics(self) -> "pd.DataFrame":
        return self._joined("metrics")

    @property
    def curve(self) -> "pd.DataFrame":
        return self._joined("curve")

    @property
    def ranks(self) -> "pd.DataFrame":
        return self._joined("ranks")

    def check(self) -> CheckResult:
        from hpckit.checks.runner import combine, run_checks
        from hpckit.tables.run_data import RunData

        pairs = zip(self._sweep.points, self._statuses(), strict=True)
        return CheckResult(
            combine({_label(point): run_checks(RunData.of_run(point, status, True)) for point, status in pairs})
        )

    def results(self, trust: bool = False) -> list[Any]:
        """For each point, its values by rank."""
        self.wait()
        return [point.results(trust) for point in self.points]

    def cancel(self) -> None:
        pairs = zip(self._sweep.points, self._statuses(), strict=True)
        live = [point for point, status in pairs if not status.ended]
        self._require_own_job()
        jobs = [job for point in live for job in point.scheduler_jobs()]
        if jobs:
            # Whole arrays, so that no task starts while another is being cancelled.
            whole = {str(job["job_id"]).partition("_")[0]: job for job in jobs}
            get_scheduler(jobs[0]["scheduler"]).cancel([job | {"job_id": job_id} for job_id, job in whole.items()])
        deadline = time.monotonic() + CANCEL_WAIT_S
        for point in live:
            attempt = point.current_attempt()
            while attempt and "end" not in attempt.batch_events() and time.monotonic() < deadline:
                time.sleep(0.2)
        for point, status in zip(live, statuses([self.points[each.number]._monitor for each in live]), strict=True):
            if not status.ended:
                point.save_outcome(Status("cancelled", "CANCELLED"))

    def resume(self, time: str | int | None = None, force: bool = False) -> "Run":
        """Repeat the points that have ended without completing; with `force`, all that have ended."""
        from hpckit.api.resumption import resume_points

        found = self._statuses()
        pairs = zip(self._sweep.points, found, strict=True)
        unfinished = [point for point, status in pairs if status.ended and (force or status.state != "completed")]
        if not unfinished:
            state = "has completed" if _overall(found).ended else "that has ended has completed"
            raise HpckitError(f"every point of {self._sweep.short_path} {state}, so there is nothing to resume.")
        resume_points(self._sweep, unfinished, time)
        self._ended.clear()
        for point in unfinished:
            self.points[point.number]._monitor = Monitor(point)
        return self

    def stacks(self) -> list[StackGroup]:
        pairs = zip(self.points, self._statuses(), strict=True)
        running = [point for point, status in pairs if status.state == "running"]
        if len(running) != 1:
            example = (running or self.points)[0]._directory.short_path
            raise HpckitError(f"{len(running)} points of this sweep are running. Name one, like {example}.")
        return running[0].stacks()

    def logs(self, rank: int | None = None, follow: bool = False, attempt: int | None = None) -> Iterator[str]:
        """One point after another, each line with its point's number."""
        self._statuses()
        for point in self.points:
            if follow or len(point._directory.attempts()) > (attempt or 0):
                yield from (f"[{point.path.name}] {line}" for line in point.logs(rank, follow, attempt))

    def _joined(self, table: str) -> "pd.DataFrame":
        from hpckit.api.loading import collect

        return collect(table, [self.path])

    def _statuses(self) -> list[Status]:
        live = [number for number in range(len(self.points)) if number not in self._ended]
        found = dict(zip(live, statuses([self.points[number]._monitor for number in live]), strict=True))
        self._ended |= {number: status for number, status in found.items() if status.ended}
        return [found.get(number) or self._ended[number] for number in range(len(self.points))]

    def _last_known(self) -> str:
        return f"a sweep of {counted(len(self._sweep.points), 'point')}"

    def _overview(self, status: Status | None = None) -> SweepOverview:
        just_submitted = status is not None and "points" not in vars(self)
        return self._summary([Status("pending")] * len(self._sweep.points) if just_submitted else self._statuses())

    def _summary(self, found: list[Status]) -> SweepOverview:
        directory = self._sweep
        points = [
            PointOverview(point.name, _label(point), shown_values(point), each)
            for point, each in zip(directory.points, found, strict=True)
        ]
        about = (self.path, directory.short_path, directory.plan, self.job_id, None, _overall(found), Progress())
        return SweepOverview(*about, git=directory.git, created=directory.created, points=points)

    def _watch(self) -> Iterator[Status]:
        while not (status := _overall(self._statuses())).ended:
            if problem := next(filter(None, (point._monitor.out_of_reach for point in self.points)), None):
                raise HpckitError(f"{self.name} has not ended, and cannot be followed: {problem}")
            yield status
            time.sleep(0.3 + (len(self.points) - len(self._ended)) / 200)
        yield status


def _overall(found: list[Status]) -> Status:
    return Status(min((status.state for status in found), key=_DECIDING_FIRST.index))


def _label(point: Point) -> str:
    return f"{point.path.name} ({describe(shown_values(point))})"
