"""The status of many runs, for `hpckit status --all` and `--watch`, with one scheduler query for all of them."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hpckit.api.control import UNREADABLE
from hpckit.api.handle import distinct_names, refresh_all
from hpckit.api.run_handles import DirectoryHandle, open_directory, unreadable_overview
from hpckit.model.errors import HpckitError
from hpckit.model.status import Status
from hpckit.report.isolation import isolated
from hpckit.report.overview import Overview
from hpckit.store.known_runs import RUNS_DIRECTORY, known_run_paths, runs_in
from hpckit.store.lookup import readable_runs_in
from hpckit.store.sweep_directory import open_run

_RECENT_RUNS = 20


class RunPoller:
    """Polls the runs at the paths that `find_paths` returns, which may be more each time."""

    def __init__(self, find_paths: Callable[[], Sequence[Path]], opened: Sequence[DirectoryHandle] = ()) -> None:
        self._find_paths = find_paths
        self._handles: dict[Path, DirectoryHandle | None] = {each.path: each for each in opened}  # None if unreadable
        self._ended: dict[Path, tuple[float, Overview]] = {}  # the time of the last submission, and the final overview
        self._next_query_at = -math.inf

    def poll(self) -> list[Overview]:
        """Return the runs, newest first. The scheduler is asked no more often than the strictest site allows."""
        paths = self._find_paths()
        handles = list(filter(None, map(self._open, paths)))
        overviews = {path: overview for path, (_, overview) in self._ended.items()}
        live = [handle for handle in handles if handle.path not in self._ended]
        may_ask = time.monotonic() >= self._next_query_at
        refresh_all(live, may_ask)
        if may_ask:
            intervals_s = [run.monitor.poll_interval_s for handle in live for run in handle.runs]
            self._next_query_at = time.monotonic() + max(intervals_s, default=0)
        for handle in live:
            with isolated(handle.name, "its status is not known"):
                overviews[handle.path] = self._overview(handle)
        listed = [overviews.get(path) or unreadable_overview(path) for path in paths]
        names = distinct_names([(each.path.parent, each.name) for each in listed])
        listed = [replace(each, name=name) for each, name in zip(listed, names, strict=True)]
        return sorted(listed, key=lambda overview: (overview.created or 0, overview.path), reverse=True)

    def poll_until_ended(self) -> Iterator[list[Overview]]:
        """Poll repeatedly, until every run has ended or is out of reach."""
        while True:
            started = time.monotonic()
            overviews = self.poll()
            yield overviews
            known = [each for each in overviews if each.status.state != UNREADABLE.state]
            if all(each.status.ended or each.status.code == "out-of-reach" for each in known):
                return
            time.sleep(max(1, 4 * (time.monotonic() - started)))  # a login node is shared

    def _overview(self, handle: DirectoryHandle) -> Overview:
        overview = handle.overview()
        if overview.status.ended:
            self._ended[handle.path] = handle.directory.submitted, overview
        elif any(run.monitor.out_of_reach for run in handle.runs):
            status = Status(handle.state, "its scheduler cannot be reached from here", "out-of-reach")
            return replace(overview, status=status)
        return overview

    def _open(self, path: Path) -> DirectoryHandle | None:
        handle = self._handles.get(path)
        if handle and path in self._ended and self._ended[path][0] != handle.directory.submitted:  # it was resumed
            del self._ended[path], self._handles[path]
        if path not in self._handles:
            self._handles[path] = None
            with isolated(path.name, "it cannot be read"):
                self._handles[path] = open_directory(open_run(path))
        return self._handles[path]


def poller_for_all(directory: str | None) -> RunPoller:
    """Return a poller of the runs in `directory`, or for None of those that were started from here."""
    if directory is None:
        if os.path.isdir(RUNS_DIRECTORY):
            readable_runs_in(Path(RUNS_DIRECTORY).absolute())  # which warns of the unreadable ones
        return RunPoller(known_run_paths)
    if not readable_runs_in(Path(directory)):
        raise HpckitError(f"'{directory}' holds no runs. With --all, give a directory like runs/, or nothing.")
    return RunPoller(lambda: runs_in(Path(directory).absolute()))


def recent(overviews: list[Overview]) -> tuple[list[Overview], int]:
    """Keep the newest runs, and all that are live. Also returns their number with the older ones that are left out."""
    shown, rest = overviews[:_RECENT_RUNS], overviews[_RECENT_RUNS:]
    older = [each for each in rest if each.status is not UNREADABLE]  # whose age is not known; a warning names each
    return shown + [each for each in older if not each.status.ended], len(shown) + len(older)
