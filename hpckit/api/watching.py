"""Where many runs stand, with one question to the scheduler for all of them."""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hpckit.api.run import Run
from hpckit.api.sweep import Sweep, run_for
from hpckit.model.errors import HpckitError, warn
from hpckit.model.status import Status
from hpckit.report.terminal.status import Overview
from hpckit.schedulers.monitor import statuses
from hpckit.store.known_runs import RUNS_FOLDER, known_run_paths, runs_in
from hpckit.store.lookup import readable_runs_in
from hpckit.store.sweep_directory import open_run

_RECENT = 20
_OUT_OF_REACH = "its scheduler cannot be asked from here"


class Watch:
    """Follows the runs at the paths that `find` gives, which may be more each time."""

    def __init__(self, find: Callable[[], Sequence[Path]]) -> None:
        self._find = find
        self._runs: dict[Path, Run | None] = {}  # None for one that cannot be read
        self._ended: dict[Path, tuple[float, Overview]] = {}  # with when it was last submitted
        self._ask_at = -math.inf

    def follow(self) -> Iterator[list[Overview]]:
        """Again and again, until no run is left that could change."""
        while True:
            started = time.monotonic()
            yield (overviews := self.look())
            if all(each.status.ended or each.status.reason == _OUT_OF_REACH for each in overviews):
                return
            time.sleep(max(1, 4 * (time.monotonic() - started)))  # a login node is shared

    def look(self) -> list[Overview]:
        """The newest first. The scheduler is asked no more often than the strictest of the runs' sites allows."""
        runs = [run for path in self._find() if (run := self._open(path))]
        live = [run for run in runs if run.path not in self._ended]
        monitors = [point._monitor for run in live for point in run.points]
        may_ask = time.monotonic() >= self._ask_at
        found = iter(statuses(monitors, may_ask))
        if may_ask:
            self._ask_at = time.monotonic() + max((monitor.poll_interval_s for monitor in monitors), default=0)
        overviews = {run.path: _overview(run, list(itertools.islice(found, len(run.points)))) for run in live}
        self._ended |= {
            run.path: (run._directory.submitted, overviews[run.path])
            for run in live
            if overviews[run.path].status.ended
        }
        every = (overviews.get(run.path) or self._ended[run.path][1] for run in runs)
        return sorted(every, key=lambda overview: (overview.created or 0, overview.path), reverse=True)

    def _open(self, path: Path) -> Run | None:
        run = self._runs.get(path)
        if run and path in self._ended and self._ended[path][0] != run._directory.submitted:
            del self._ended[path], self._runs[path]
        if path not in self._runs:
            try:
                run = run_for(open_run(path))
                self._runs[path] = run if run.points else None
            except (HpckitError, OSError) as error:  # one run must not hide the others
                warn(f"passing over a run: {error}")
                self._runs[path] = None
        return self._runs[path]


def watch_all(folder: str | None) -> Watch:
    """The runs in a folder; without one, those that were started from here."""
    if folder is not None and not readable_runs_in(Path(folder)):
        raise HpckitError(f"'{folder}' is no folder of runs. With --all, give one like runs/, or nothing.")
    if folder is None and os.path.isdir(RUNS_FOLDER):
        readable_runs_in(Path(RUNS_FOLDER).absolute())  # for its warning
    return Watch(known_run_paths if folder is None else lambda: runs_in(Path(folder).absolute()))


def recent(overviews: list[Overview]) -> list[Overview]:
    """The newest, and all that have not ended."""
    return [each for index, each in enumerate(overviews) if index < _RECENT or not each.status.ended]


def _overview(run: Run, found: list[Status]) -> Overview:
    overview = run._summary(found) if isinstance(run, Sweep) else run._overview(found[0])
    if not overview.status.ended and any(point._monitor.out_of_reach for point in run.points):
        return replace(overview, status=Status(overview.status.state, _OUT_OF_REACH))
    return overview
