"""The status of many runs, for `hpckit status --all` and `--watch`, with one scheduler query for all of them."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpckit.api.control import UNREADABLE
from hpckit.api.handle import distinct_names, refresh_all
from hpckit.api.run_handles import DirectoryHandle, open_directory, unreadable_overview
from hpckit.model.activity import tracked, working
from hpckit.model.errors import HpckitError
from hpckit.model.one_pass import one_pass
from hpckit.model.status import Progress, Status
from hpckit.model.text import valid_text
from hpckit.report.isolation import isolated
from hpckit.report.overview import Overview
from hpckit.schedulers.monitor import has_surely_ended
from hpckit.store.cache import Cache, may_change_unseen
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
        self._next_query_at, self._old_runs = -math.inf, _OldRuns()

    @one_pass()
    @working("looking at runs")
    def poll(self) -> list[Overview]:
        """Return the runs, newest first. The scheduler is asked no more often than the strictest site allows.

        Of an ended run that is too old to be shown, only its state and age are given.
        """
        paths = self._find_paths()
        old = self._old_runs.find(paths) if len(paths) > _RECENT_RUNS else {}
        handles = list(
            filter(None, map(self._open, tracked([each for each in paths if each not in old], "opening runs")))
        )
        ages = {path: each.created or 0 for path, each in old.items()}
        for handle in handles if len(paths) > _RECENT_RUNS else ():
            with contextlib.suppress(OSError):
                ages[handle.path] = handle.directory.created
        newest = sorted(ages, key=lambda path: (ages[path], path), reverse=True)[:_RECENT_RUNS]
        handles += filter(None, (self._open(path) for path in newest if old.pop(path, None)))
        overviews = old | {path: overview for path, (_, overview) in self._ended.items()}
        live = [handle for handle in handles if handle.path not in self._ended]
        may_ask = time.monotonic() >= self._next_query_at
        refresh_all(live, may_ask)
        if may_ask:
            waiting = (run for handle in live for run in handle.runs if not run.status.ended)
            self._next_query_at = time.monotonic() + max((run.monitor.poll_interval_s for run in waiting), default=0)
        for handle in live:
            with isolated(handle.name, "its status is not known"):
                if handle.path in ages and handle.path not in newest and handle.status.ended:
                    overviews[handle.path] = self._old_runs.add(handle, ages[handle.path])
                else:
                    overviews[handle.path] = self._overview(handle)
        self._old_runs.save()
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


class _OldRuns:
    """The ended runs that are too old to be listed. They are cached, so that each costs two looks at its directory."""

    def __init__(self) -> None:
        self._cache, self._version = Cache(os.getcwd()), "1"
        self._known: dict[str, list[Any]] = {}  # by path: the marks, the state and the time of creation
        self._marks: dict[Path, list[int]] = {}
        self._is_saved = True

    def find(self, paths: Sequence[Path]) -> dict[Path, Overview]:
        known = self._known or self._cache.load_json("ended", self._version) or {}
        self._marks = {path: _marks(path) for path in paths}
        self._known = {
            str(path): each for path in paths if (each := known.get(str(path))) and each[0] == self._marks[path]
        }
        return {
            path: _outline(path, Status(each[1]), each[2]) for path in paths if (each := self._known.get(str(path)))
        }

    def add(self, handle: DirectoryHandle, created: float) -> Overview:
        marks = self._marks[handle.path]
        if marks and not handle.is_group and has_surely_ended(handle.directory):
            self._known[str(handle.path)], self._is_saved = [marks, handle.state, created], False
        return _outline(handle.path, handle.status, created)

    def save(self) -> None:
        if not self._is_saved:
            self._cache.store_json("ended", self._version, self._known)
            self._is_saved = True


def _marks(path: Path) -> list[int]:
    """Return times of which one changes when a run is submitted again, or another attempt begins; [] if not known."""
    with contextlib.suppress(OSError):
        marks = [os.stat(each).st_ctime_ns for each in (path, f"{path}/attempts")]
        return [] if any(map(may_change_unseen, marks)) else marks
    return []


def _outline(path: Path, status: Status, created: float) -> Overview:
    return Overview(valid_text(path.name), path, str(path), None, None, None, status, Progress(), created=created)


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
