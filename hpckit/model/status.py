"""Where a run stands."""

from dataclasses import dataclass
from typing import Literal

State = Literal["pending", "running", "completed", "failed", "timeout", "cancelled"]
StatusCode = Literal["out-of-reach", "dependency", "node-failure", "out-of-memory", "preempted"]
ENDED_STATES = ("completed", "failed", "timeout", "cancelled")


@dataclass(frozen=True)
class Status:
    state: State
    reason: str = ""  # for people: why it waits, or the scheduler's own word for how it ended
    code: StatusCode | None = None  # for code, which never reads `reason`

    @property
    def ended(self) -> bool:
        return self.state in ENDED_STATES


# By the reason that an attempt gives for having been stopped, if no other follows it.
STOPPED = {
    "time-limit": Status("timeout", "TIMEOUT"),
    "cancelled": Status("cancelled", "CANCELLED"),
    "preempted": Status("cancelled", "PREEMPTED"),
    "requeued": Status("cancelled", "it was requeued without max_requeues"),
    "hang": Status("cancelled", "it hung"),
    "signal": Status("cancelled", "its ranks were told to stop"),
}


@dataclass(frozen=True)
class AttemptSummary:
    attempt: int
    job_id: str | None
    started: float | None
    ended: float | None
    why: str | None  # None while it runs


@dataclass(frozen=True)
class Progress:
    """The latest training step of one rank, and the job's recent rate."""

    step: int | None = None
    loss: float | None = None
    global_samples_per_s: float | None = None
    steps_per_s: float | None = None
