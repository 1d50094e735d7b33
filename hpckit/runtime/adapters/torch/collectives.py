"""Measures how long a rank waits for the others, and knows what it waits in.

Collectives make all step times equal, so only what is left of a step without the waiting shows a slow rank.
"""

from __future__ import annotations

import json
import math
import re
import sys
from typing import Any, Callable

from ... import stacks
from ...guard import guarded, observe
from ...recorder import recorder
from .readings import Readings
from .untraced import untraced

_MAX_WAITS_IN_A_STEP = 4096
_STEPS_ALL_TIMED = 64
# Up to each step, the interval: a prime, which keeps out of step with logging and validation.
_TIMED_EVERY = ((780, 7), (1860, 13), (math.inf, 31))
_PEER_ERROR = re.compile(r"gloo|nccl|timed out|peer|connection", re.IGNORECASE)


class WaitClock:
    def __init__(self, torch: Any, readings: Readings) -> None:
        self._torch = torch
        self._readings = readings
        self._waits: list[tuple[Any, Any]] = []
        self._since: Any = None
        self._waiting_in: str | None = None
        self._complete = self._with_ddp = False
        self.timing = True
        self.due = 0  # `take` need not be called before this step, unless the steps are timed
        self._loss_hook: Any = None
        self._on_first_gradient = untraced(self._queue_mark)
        self._on_last_gradient = untraced(lambda: self._begin(stacks.GRADIENT_ALL_REDUCE))

    def hook(self) -> None:
        dist = self._torch.distributed
        if dist.is_available():
            stacks.details.append(guarded(self._describe))
            # Not all_reduce and the like themselves, which torch.compile knows by identity. They all end in wait().
            for owner, name, label in (
                (dist.Work, "wait", stacks.ANY_COLLECTIVE),
                (dist, "_broadcast_coalesced", "broadcast"),
            ):
                observe(owner, name, untraced(self._beginning(label)), untraced(self._end))
            self._complete = True

    def backward_starts(self, output: Any) -> None:
        """Time DDP's wait, in its callback at the end of backward, by queuing a callback that runs just before it."""
        self._with_ddp = True
        compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
        if type(output) is self._torch.Tensor and output.requires_grad and not compiled:
            self._loss_hook = output.register_hook(self._on_first_gradient)
        else:
            self.skip_step()

    def skip_step(self) -> None:
        """Give this step no compute time, as it has a wait that cannot be timed."""
        if self.timing:
            self._waits.append((None, None))

    def backward_ends(self, result: object) -> None:
        if self._loss_hook is not None:
            self._loss_hook.remove()
            self._loss_hook = None
        if self._waiting_in is not None or isinstance(result, Exception):
            self._end(result)

    def _end(self, result: object, *args: Any, **kwargs: Any) -> None:
        # The program may swallow this error, and exit as if the fault were its own.
        if isinstance(result, Exception) and _PEER_ERROR.search(str(result)):
            recorder.event("collective_error", error=str(result).strip().partition("\n")[0][:1000])
            stacks.request_stacks("failure")
        if self._waiting_in is not None and self.timing and len(self._waits) < _MAX_WAITS_IN_A_STEP:
            self._waits.append((self._since, self._readings.mark()))
        self._waiting_in = None

    def take(self) -> list[tuple[Any, Any]] | None:
        """Return the start and end of each wait in the step that has ended, or None if some were not timed."""
        waits = None
        if self.timing:
            waits, self._waits = self._waits, []
        step = recorder.step
        interval = next(interval for last, interval in _TIMED_EVERY if step < last)
        self.timing, self.due = step < _STEPS_ALL_TIMED or step % interval == 0, step + interval - step % interval
        return waits if self._complete and waits is not None and len(waits) < _MAX_WAITS_IN_A_STEP else None

    def _beginning(self, label: str) -> Callable[..., None]:
        return lambda *args, **kwargs: self._begin(label)

    def _begin(self, label: str) -> None:
        if self._waiting_in is None:
            self._since, self._waiting_in = self._readings.mark() if self.timing else None, label

    def _queue_mark(self, gradient: Any) -> None:
        self._torch.autograd.Variable._execution_engine.queue_callback(self._on_last_gradient)

    def _describe(self) -> dict[str, Any]:
        """Say what the rank waits in. This runs in the background thread, so it makes no CUDA call."""
        dist = self._torch.distributed
        if not dist.is_initialized():
            return {}
        waiting_in = self._waiting_in
        if waiting_in is None and self._readings.gpu is not None:
            # On a GPU the host runs ahead of the collective, and blocks somewhere else.
            waiting_in = guarded(_unfinished_nccl_collective)(self._torch)
        return {
            "waiting_in": waiting_in,
            "timed": self.timing or not self._with_ddp,
            "sequence": guarded(_sequence_number)(dist.group.WORLD),
        }


@guarded
def count_collectives(torch: Any) -> int:
    """Count the collectives so far in all of this rank's groups."""
    dist = torch.distributed
    if not (dist.is_available() and dist.is_initialized()):
        return 0
    return sum(map(_sequence_number, list(dist.distributed_c10d._world.pg_map)))


@guarded
def largest_collective(torch: Any, count: int) -> int | None:
    """Return the most elements in any of the last `count` collectives, if the flight recorder has them all."""
    c10d = torch._C._distributed_c10d
    dumps = [getattr(c10d, name) for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json") if hasattr(c10d, name)]
    entries = [entry for dump in dumps if count for entry in json.loads(dump()).get("entries", [])]
    if len(entries) < count:
        return None
    entries.sort(key=lambda entry: int(entry["time_created_ns"]))
    return max((math.prod(shape) for entry in entries[-count:] for shape in entry["input_sizes"]), default=0)


def _sequence_number(group: Any) -> int:
    return int(group._get_sequence_number_for_group())


def _unfinished_nccl_collective(torch: Any) -> str | None:
    """Find one in the flight recorder's counters. Asking it for its entries would query CUDA events."""
    status = json.loads(torch._C._distributed_c10d._dump_nccl_trace_json(includeCollectives=False))
    for group in status.get("pg_status", {}).values():
        enqueued, completed = (int(group[f"last_{state}_collective"]) for state in ("enqueued", "completed"))
        if enqueued > completed:
            return f"NCCL collective number {max(completed, 0) + 1}"
    return None
