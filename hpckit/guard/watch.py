"""Checks a running attempt again and again, within a budget of CPU time."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from hpckit.checks.runner import run_checks
from hpckit.checks.training.loss_curve import NAN_ID
from hpckit.checks.trial import printed_steps
from hpckit.guard.alarms import MIN_STEPS, Countdown, Moment, alarms_in, weights_are_sound
from hpckit.guard.notify import notify
from hpckit.model.finding import Finding, VerdictSoFar
from hpckit.model.status import Status
from hpckit.model.units import wait_s
from hpckit.records.events import Training
from hpckit.records.guard_log import GuardLog
from hpckit.store.attempt import Attempt
from hpckit.store.files import stat_regular_file
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.metrics import reported
from hpckit.tables.progress import read_progress
from hpckit.tables.run_data import RunData

_MIN_INTERVAL_S = 5
_CPU_SHARE = 1 / 65  # of one core, for the checks
_MAX_CPU_SHARE = 1 / 10  # where a cancellation depends on them
_MAX_INTERVAL_S = 45  # with on_fail: the second check of what cannot clear then still comes within a minute
_LOSS_INTERVAL_S = 10
_RUNNING = Status("running")


def min_interval_s() -> float:
    return wait_s("HPCKIT_GUARD_INTERVAL_S", _MIN_INTERVAL_S)


class Watch:
    """Checks one attempt, and only reads."""

    def __init__(self, directory: RunDirectory, attempt: Attempt) -> None:
        self.directory, self.attempt = directory, attempt
        self.findings: list[Finding] = []
        self.checked_at, self.cost_s = -math.inf, 0.0
        self._data: RunData | None = None

    def check(self) -> RunData:
        """Update `findings`. The diagnosis is left out: a job that has failed ends by itself, or tries again."""
        started, is_first = time.process_time(), self.checked_at < 0
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the final check gives them
                data = self._data.updated(_RUNNING) if self._data else RunData.of_run(self.directory, _RUNNING, True)
                self._data = None  # if this fails, the next check starts afresh
                self.findings = run_checks(data, diagnosis=False)
            self._data = data
            return data
        finally:
            # The first check reads all earlier steps, and so says nothing of what the next will cost.
            self.checked_at, self.cost_s = time.monotonic(), 0 if is_first else time.process_time() - started


class Guard:
    """Checks one attempt, records its alarms, and acts on them."""

    def __init__(self, watch: Watch, report: Callable[[], dict[str, Any]]) -> None:
        """`report` returns what `hpckit check --json` would print now."""
        self.watch, self._report, self._attempt = watch, report, watch.attempt
        plan = watch.directory.plan
        self._on_fail, self._trial = (plan.on_fail, plan.trial) if plan else ([], 0)
        self._countdown = Countdown(self._on_fail)
        logs = map(GuardLog, watch.directory.attempts())
        self._known = {(each.id, each.status) for log in logs for each in log.alarms}
        self._so_far: VerdictSoFar | None = None
        self._has_asked_to_end, self._loss_was_finite, self._loss_read_at = False, True, 0.0
        self._printed: list[tuple[float, float]] = []  # in a trial: when the logs last grew, and their steps by then

    def is_due(self) -> bool:
        """Whether to check now: when the budget allows it, and sooner where a cancellation depends on it."""
        now, watch = time.monotonic(), self.watch
        waited_s = now - watch.checked_at
        deadline = self._countdown.next_deadline(watch.checked_at)
        if deadline is not None and now >= deadline:
            return True
        shortest_s, usual_s = watch.cost_s / _MAX_CPU_SHARE, watch.cost_s / _CPU_SHARE
        if self._countdown.is_counting or self._trial:
            return waited_s >= max(min_interval_s() / (5 if self._trial else 2), shortest_s)
        if self._on_fail:
            usual_s = max(min(usual_s, _MAX_INTERVAL_S), shortest_s)
        return waited_s >= max(min_interval_s(), usual_s) or self._loss_turned_nan(now)

    def check(self) -> None:
        printed_at = _last_printed_at(self._attempt) if self._trial else 0  # the logs are among the first to be read
        data = self.watch.check()
        findings, attempt = self.watch.findings, self._attempt
        alarms = alarms_in(findings)
        new = [each for each in alarms if not {(each.id, each.status), (each.id, "fail")} & self._known]
        for alarm in new:
            self._known.add((alarm.id, alarm.status))
            attempt.add_guard_event("alarm", finding=asdict(alarm))
        if (so_far := VerdictSoFar.of(findings)) != self._so_far:
            self._so_far = so_far
            attempt.add_guard_event("verdict", **asdict(so_far))
        if self._on_fail:
            self._cancel_if_due(_of_current_try(findings, data), _moment(data, self.watch.checked_at))
        if self._trial and (steps := printed_steps(data)):
            self._end_trial_if_due(steps, printed_at)
        if new and attempt.notify_script.exists():
            notify(attempt, "alarm", self._report())

    def _cancel_if_due(self, findings: list[Finding], now: Moment) -> None:
        cause = self._countdown.update(findings, now)
        if cause and not self._has_asked_to_end:
            may_save = weights_are_sound(self.watch.findings)
            self._attempt.add_guard_event("cancel", finding=asdict(cause), may_save=may_save)
            self._attempt.ask_to_end("save" if may_save else "kill")
            self._has_asked_to_end = True

    def _end_trial_if_due(self, steps: int, printed_at: float) -> None:
        """Time the steps, as printed lines seldom have a clock. That takes two checks, so the first ends no trial."""
        is_first = not self._printed
        if is_first or steps > self._printed[-1][1]:
            self._printed.append((printed_at, steps))
        if steps >= self._trial and not is_first and not self._has_asked_to_end:
            (since, before), (until, _) = self._printed[(len(self._printed) - 1) // 2], self._printed[-1]
            if until > since and steps > before:
                self._attempt.add_guard_event("pace", step_s=(until - since) / (steps - before))
            self._attempt.ask_to_end("printed")
            self._has_asked_to_end = True

    def _loss_turned_nan(self, now: float) -> bool:
        """Read the latest loss, which costs next to nothing, while the checks of a long run are far apart."""
        if not self._on_fail or now - max(self._loss_read_at, self.watch.checked_at) < _LOSS_INTERVAL_S:
            return False
        self._loss_read_at = now
        loss = read_progress(self.watch.directory).loss
        was_finite, self._loss_was_finite = self._loss_was_finite, loss is None or math.isfinite(loss)
        # The first NaN only warns, and those after it fail.
        may_get_worse = any((each.id, each.status) == (NAN_ID, "warn") for each in self.watch.findings)
        return (was_finite or may_get_worse) and not self._loss_was_finite


def _of_current_try(findings: list[Finding], data: RunData) -> list[Finding]:
    """Keep the findings about what the job is doing now, as it may have left a failure behind and tried again."""
    if not data.records or not alarms_in(findings):
        return findings
    if len(data.trainings) > 1:
        trainings = data.records.trainings
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            findings = run_checks(data.trainings[trainings.main if trainings.count > 1 else -1], diagnosis=False)
    # The ranks on record may be of two tries, which no check can compare.
    programs = {sum(bool(each.last(Training)) for each in rank.interpreters) for rank in data.ranks} - {0}
    if len(programs) > 1 or any(rank.exception or rank.exit_code for rank in data.ranks):
        return [each for each in findings if each.id == NAN_ID]
    return findings


def _moment(data: RunData, now: float) -> Moment:
    """Count the probe's steps; but the curve's where only that is NaN, as nothing can clear until it has a new loss."""
    curve, probed = data.curve, data.steps("probe")
    ends_in_nan = [not np.isfinite(each["loss"][reported(each, "loss")].tail(1)).all() for each in (curve, probed)]
    counter, steps = ("curve", curve) if probed.empty or ends_in_nan == [True, False] else ("probe", probed)
    scale = MIN_STEPS if counter == "curve" and data.step_unit == "epoch" else 1  # twenty epochs may take days
    return Moment(now, scale * float(steps["step"].max()) if len(steps) else None, counter)


def _last_printed_at(attempt: Attempt) -> float:
    states = (stat_regular_file(each.log) for host in attempt.hosts() for each in attempt.wrappers_on(host))
    return max((state.st_mtime for state in states if state), default=time.time())
