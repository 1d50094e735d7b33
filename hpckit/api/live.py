"""The findings of a run while a client waits for it. The client that submitted it stands in for a missing guard."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

from hpckit.api.run_handles import DirectoryHandle, RunHandle
from hpckit.model.finding import Finding
from hpckit.records.guard_log import GuardLog
from hpckit.store.attempt import Attempt
from hpckit.tables.progress import read_progress

if TYPE_CHECKING:
    from hpckit.guard.watch import Guard, Watch

_BUSY_SHARE = 0.05  # of one core, as a login node is shared
_MAX_WATCHED = 8  # runs that the client checks by itself at one time; each takes memory
_log = logging.getLogger(__name__)


@dataclass
class _Followed:
    """One attempt that is running."""

    attempt: Attempt
    since: float = field(default_factory=time.monotonic)
    watch: "Watch | None" = None
    guard: "Guard | None" = None


class LiveFindings:
    """Finds each alarm of a run or a sweep once. It takes them from the guard, and checks by itself without one."""

    def __init__(self, handle: DirectoryHandle, shows: bool = True) -> None:
        """Without `shows`, it only stands in."""
        self._handle, self._shows = handle, shows
        self._followed: dict[str, _Followed] = {}
        self._shown: set[tuple[str, str, str]] = set()
        self._due_at = -math.inf

    @property
    def _jobs(self) -> Sequence[RunHandle]:
        return cast(Sequence[RunHandle], self._handle.jobs)

    def new_alarms(self) -> list[Finding]:
        """Return the alarms that have appeared since the last call, by the statuses of the handle's last refresh."""
        started = time.process_time()
        if time.monotonic() < self._due_at or not (self._shows or self._handle.submitted_here):
            return []
        running = [job for job in self._jobs if job.state == "running"]
        self._followed = {job.name: self._followed[job.name] for job in running if job.name in self._followed}
        found = []
        for job in running:
            try:
                found += [self._labelled(job, each) for each in self._alarms(job) if self._is_new(job, each)]
            except Exception:  # the wait must go on, and the final check reports what cannot be read
                _log.debug("following %s raised", job.name, exc_info=True)
        stands_in = any(each.guard for each in self._followed.values())  # then the guard keeps its own budget
        self._due_at = time.monotonic() + max(0 if stands_in else (time.process_time() - started) / _BUSY_SHARE, 0.5)
        return found

    def _alarms(self, job: RunHandle) -> list[Finding]:
        attempt = job.directory.latest_attempt()
        if attempt is None:
            return []
        if job.name not in self._followed or self._followed[job.name].attempt != attempt:
            self._followed[job.name] = _Followed(attempt)
        followed, log = self._followed[job.name], GuardLog(attempt)
        if log.is_guarded:
            followed.watch = None
        elif log.last("missing") and self._handle.submitted_here:
            self._stand_in(job, followed)
        elif self._shows:
            return [*log.alarms, *self._own_alarms(job, followed)]
        return log.alarms

    def _stand_in(self, job: RunHandle, followed: _Followed) -> None:
        from hpckit.guard.watch import Guard, Watch

        if followed.guard is None:
            followed.guard = Guard(followed.watch or Watch(job.directory, followed.attempt), job.check_record)
            followed.attempt.add_guard_event("stand_in")
        if followed.guard.is_due():
            followed.guard.check()

    def _own_alarms(self, job: RunHandle, followed: _Followed) -> list[Finding]:
        """Check a run whose guard has yet to start, or that has none."""
        from hpckit.guard.alarms import alarms_in
        from hpckit.guard.watch import Watch, min_interval_s

        now = time.monotonic()
        if followed.watch is None:
            has_room = sum(each.watch is not None for each in self._followed.values()) < _MAX_WATCHED
            if not has_room or now - followed.since < min_interval_s() / 2 or read_progress(job.directory).is_empty:
                return []
            followed.watch = Watch(job.directory, followed.attempt)
        if now - followed.watch.checked_at >= min_interval_s():
            followed.watch.check()
        return alarms_in(followed.watch.findings)

    def _is_new(self, job: RunHandle, alarm: Finding) -> bool:
        key = job.name, alarm.id, alarm.status
        is_new = key not in self._shown
        self._shown.add(key)
        return is_new

    def _labelled(self, job: RunHandle, alarm: Finding) -> Finding:
        return replace(alarm, message=f"point {job.path.name}: {alarm.message}") if self._handle.is_group else alarm

    def notify_of_end(self) -> None:
        """Send the `notify` of each ended run whose own job could not. Only the client that submitted it does."""
        plan = self._handle.directory.plan
        if not (self._handle.submitted_here and plan and plan.notify):
            return
        from hpckit.guard.notify import notify

        for job in self._jobs:
            attempt = job.directory.current_attempt()
            if job.status.ended and attempt and _lacks_last_notify(job, GuardLog(attempt)):
                try:
                    notify(attempt, "end", job.check_record())
                except Exception:
                    _log.debug("notifying of %s raised", job.name, exc_info=True)


def _lacks_last_notify(job: RunHandle, log: GuardLog) -> bool:
    has_failed = log.attempt.batch_events().get("notify_ended", {}).get("exit_code") or log.last("missing")
    return not log.has_notified_of_end and bool(has_failed or job.status.code == "node-failure")
