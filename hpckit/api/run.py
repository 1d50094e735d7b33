"""A run, live or ended."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpckit.api.stacks import ask_for_stacks
from hpckit.model.errors import HpckitError
from hpckit.model.stack import StackGroup
from hpckit.model.status import Progress, State, Status
from hpckit.model.text import printable
from hpckit.records.history import read_history
from hpckit.records.log_stream import LogReader, labelled_logs
from hpckit.records.run_records import RunRecords
from hpckit.report.check_result import CheckResult
from hpckit.report.html.cell import cell_progress
from hpckit.report.terminal.status import Overview
from hpckit.schedulers import CANCEL_WAIT_S, NotItsJobError, get_scheduler
from hpckit.schedulers.monitor import Monitor
from hpckit.store.files import stat_regular_file
from hpckit.store.records import read_events
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.progress import read_progress

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hpckit.tables.run_data import RunData

_LATE_FILES_S = 30


class Run:
    """A view of a run directory; get one from `hpckit.submit` or `hpckit.load`.

    Each table is read afresh when it is asked for, so those of a running job grow.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._monitor = Monitor(directory)
        self._earlier_steps: dict[tuple[int, int], int] = {}

    def __repr__(self) -> str:
        """One line, which asks nothing of the scheduler: a list may hold a thousand."""
        return f"<hpckit.Run {printable(f'{self.name}: {self._last_known()}')}>"

    def __str__(self) -> str:
        from hpckit.api.displays import run_as_text

        return run_as_text(self, self.check())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from hpckit.api.displays import run_as_html, run_as_text

        result = self.check()
        return {"text/plain": run_as_text(self, result), "text/html": run_as_html(self, result)}

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self._directory.name

    @property
    def path(self) -> Path:
        return self._directory.path

    @property
    def job_id(self) -> str | None:
        return self._directory.scheduler_job().get("job_id")

    @property
    def state(self) -> State | None:
        """None only for log files, which do not say."""
        return self._monitor.status().state

    @property
    def metrics(self) -> "pd.DataFrame":
        """One row for each report by one rank from one source."""
        from hpckit.tables.cache import cached
        from hpckit.tables.run_data import RunData

        paths = [file for attempt in self._directory.attempts() for file in attempt.rank_files()]
        files = list(map(os.fspath, [*paths, *filter(stat_regular_file, [self._directory.plan_source])]))
        return cached(
            os.fspath(self.path),
            files,
            lambda: (RunData.of_run(self._directory, self._monitor.last_known()).metrics, []),
        )

    @property
    def curve(self) -> "pd.DataFrame":
        """One row for each training step of the whole job."""
        from hpckit.tables.metrics import public

        return public(self._observe().curve)

    @property
    def ranks(self) -> "pd.DataFrame":
        """One row for each process."""
        return self._observe().rank_table

    @property
    def points(self) -> list["Run"]:
        """A sweep's runs, in order. A plain run is its own only point."""
        return [self]

    def results(self, trust: bool = False) -> list[Any]:
        """Wait, and give what the job's function returned on each rank, or raise the first error that it raised.

        This unpickles, and so runs code from the run directory. A run that another user owns or can write to is
        refused, unless `trust` is true.
        """
        from hpckit.api.results import read_results, require_function

        require_function(self._directory)
        self.wait()
        return read_results(RunRecords(self._directory, self._monitor.status()), trust)

    def check(self) -> CheckResult:
        """The findings and their verdict; for a live run, those so far."""
        from hpckit.checks.runner import run_checks

        return CheckResult(run_checks(self._observe(sampled=True)))

    def plot(
        self, kind: str | None = None, *, by: str | None = None, metric: str = "loss", ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """A figure of all that there is to draw, or the axes of one `kind` of plot. See `hpckit.plot`."""
        from hpckit.api.plotting import plot

        return plot(self, kind, by=by, metric=metric, ax=ax)

    def wait(self, timeout_s: float | None = None) -> "Run":
        """Return when the run has ended, failed or not. TimeoutError and an interrupt leave the job running.

        In a notebook, the cell shows the progress.
        """
        started = time.monotonic()
        with cell_progress(self._overview) as show:
            for status in self._watch():
                show(status)
                if not status.ended and timeout_s is not None and time.monotonic() - started >= timeout_s:
                    raise TimeoutError(f"{self.name} is still {status.state} after {timeout_s:g} s")
        return self

    def cancel(self) -> None:
        """Stop the job. A run that has ended stays as it is."""
        if self._monitor.status().ended:
            return
        self._require_own_job()
        jobs = self._directory.scheduler_jobs()
        if not jobs:
            raise HpckitError(f"{self.name} has no job that hpckit started. Stop it where it was started.")
        supervised = jobs[0].get("run_dir")  # by a local supervisor: this run, or its sweep
        if supervised in (None, str(self.path)):
            get_scheduler(jobs[0]["scheduler"]).cancel(jobs)
        if supervised:
            self._directory.save_outcome(Status("cancelled"))  # which is how a sweep's supervisor learns of it
        if supervised != str(self.path) and (attempt := self._directory.current_attempt()):
            _wait_until(lambda: "end" in attempt.batch_events(), CANCEL_WAIT_S)
        if not self._monitor.status().ended:
            self._directory.save_outcome(Status("cancelled", "CANCELLED"))

    def resume(self, time: str | int | None = None, force: bool = False) -> "Run":
        """Start the next attempt of an ended run, and return at once. `time` is a new limit, as in a job file.

        A run that has completed is refused, as its program would overwrite its results, unless `force` is true.
        """
        from hpckit.api.resumption import resume

        resume(self._directory, self._monitor.status(), time, force)
        self._monitor = Monitor(self._directory)
        return self

    def stacks(self) -> list[StackGroup]:
        """Ask a live job where each rank's Python stands, and group equal stacks. Takes a few seconds at most."""
        return ask_for_stacks(self._directory, self._monitor.status())

    def logs(self, rank: int | None = None, follow: bool = False, attempt: int | None = None) -> Iterator[str]:
        """The lines of one rank's log as they are, or of all logs with labels. `follow` goes on until the run ends."""
        plan, reader, labels = self._directory.plan, LogReader(), {}
        if rank is not None and plan and not 0 <= rank < plan.world_size:
            raise HpckitError(f"{self.name} has no rank {rank}. Give one from 0 to {plan.world_size - 1}.")
        chosen = next((each for each in self._directory.attempts() if each.number == attempt), None)
        if attempt is not None and chosen is None:
            raise HpckitError(f"{self.name} has no attempt {attempt}. `hpckit status` lists them, counted from 0.")
        for finished in (status.ended for status in self._watch()) if follow else [True]:
            labels = labelled_logs(self._directory, rank, chosen or self._directory.latest_attempt())
            for path, label in labels.items():
                for line in reader.new_lines(path, finished):
                    yield line if rank is not None else f"[{label}] " + line.removesuffix("\n") + "\n"
        if rank is not None and not labels and self._monitor.status().ended:
            raise HpckitError(f"rank {rank} of {self.name} never started. Leave out the rank to see the job's own log.")

    def _require_own_job(self) -> None:
        for point in self.points:
            if isinstance(problem := point._monitor.out_of_reach, NotItsJobError):
                raise HpckitError(f"{self.name} was left as it is: {problem}")

    def _observe(self, sampled: bool = False) -> "RunData":
        from hpckit.tables.run_data import RunData

        return RunData.of_run(self._directory, self._monitor.status(), sampled)

    def _last_known(self) -> str:
        return self._overview(self._monitor.last_known()).line()

    def _overview(self, status: Status | None = None) -> Overview:
        attempt = self._directory.latest_attempt()
        status = status or self._monitor.status()
        hang = attempt.watchdog_events()[-1:] if attempt and status.state == "running" else []
        if hang and hang[0].get("event") == "hang":
            status = Status("running", "hangs; see `hpckit stacks`")
        return Overview(
            path=self.path,
            short_path=self._directory.short_path,
            plan=self._directory.plan,
            job_id=self.job_id,
            attempt=attempt.number if attempt else None,
            status=status,
            progress=self._progress(attempt.number if attempt else 0, status),
            history=read_history(self._directory, status),
            git=self._directory.git,
            created=self._directory.created,
        )

    def _progress(self, attempt: int, status: Status) -> Progress:
        """With the step that `curve` gives it, although a later attempt may count from 1 again."""
        progress = read_progress(self._directory)
        if not attempt or progress.step is None:
            return progress
        key = (attempt, progress.step.bit_length())  # the curve is costly, and its first steps settle the matter
        if key not in self._earlier_steps:
            from hpckit.tables.run_data import RunData

            curve = RunData.of_run(self._directory, status, sampled=True, two_hosts=True).curve
            shifts = curve.loc[curve["_attempt"] == attempt, "_shift"]
            self._earlier_steps[key] = int(shifts.iloc[-1]) if len(shifts) else 0
        return replace(progress, step=progress.step + self._earlier_steps[key])

    def _watch(self) -> Iterator[Status]:
        """The status, again and again, until the run has ended and its files are all there."""
        started, waited = time.monotonic(), False
        while not (status := self._monitor.status()).ended:
            if self._monitor.out_of_reach:
                raise HpckitError(f"{self.name} has not ended, and cannot be followed: {self._monitor.out_of_reach}")
            yield status
            waited = True
            time.sleep(min(0.1 + (time.monotonic() - started) / 100, 2))
        if waited and status.state == "completed":
            _wait_until(self._all_ranks_ended, _LATE_FILES_S)  # NFS shows other nodes' files late
        yield status

    def _all_ranks_ended(self) -> bool:
        attempt, plan = self._directory.latest_attempt(), self._directory.plan
        ended = ["end" in read_events(files.record) for files in attempt.wrappers()] if attempt else []
        return all(ended) and (plan is None or len(ended) >= plan.wrappers)


def _wait_until(condition: Callable[[], bool], longest_s: float) -> None:
    deadline = time.monotonic() + longest_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
