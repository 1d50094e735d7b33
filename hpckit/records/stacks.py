"""Reads where each rank was at one moment, and in which collective it waited."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.runtime.stacks import ANY_COLLECTIVE, GRADIENT_ALL_REDUCE

_TRACEBACK_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n(?:    (.*))?', re.MULTILINE)
_C10D = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
_PROBE = re.compile(r"/runtime/(guard|stand_ins)\.py\b")  # its wrappers show in tracebacks before Python 3.11
_DDP_SET_UP = re.compile(r"_rebuild_buckets|_verify_params_across_processes")
_LIBRARY_FILE = re.compile(r"-packages/|/lib/python3|/runtime/|<frozen |^<string>")


def is_library(file: str) -> bool:
    return bool(_LIBRARY_FILE.search(file))


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        return f"{self.file.rpartition('-packages/')[2]}:{self.line} in {self.function}: {self.text}".removesuffix(": ")


@dataclass(frozen=True)
class StackGroup:
    """Ranks whose main threads have the same stack. The innermost frame is last."""

    ranks: list[int]
    hosts: list[str]
    step: int | None
    idle_s: float | None
    waiting_in: str | None
    handling: str | None
    exited: bool
    frames: list[Frame]

    def heading(self) -> str:
        """Describe in one line which ranks these are, and what they are doing."""
        hosts = ", ".join(self.hosts[:3]) + (", ..." if len(self.hosts) > 3 else "")
        parts = [f"{name_ranks(self.ranks) if self.ranks else 'the program'} on {hosts}"]
        if self.step:
            parts.append(f"after step {self.step}")
        if self.idle_s and self.idle_s >= 2:
            parts.append(f"no progress for {self.idle_s:.0f} s")
        if self.handling:
            parts.append(f"handling {self.handling}")
        if self.waiting_in:
            parts.append(f"waiting in {self.waiting_in}")
        elif not self.frames:
            parts.append(
                "exited" if self.exited else "no answer (not Python, stopped, or in native code that holds the GIL)"
            )
        return ", ".join(parts)

    def own_frames(self) -> list[Frame]:
        """Return the frames in the user's code, or all frames if there are none."""
        return [frame for frame in self.frames if not is_library(frame.file)] or self.frames


@dataclass(frozen=True)
class Position:
    """Where one rank was. It has no frames if the rank recorded no stack."""

    process: Process
    frames: tuple[Frame, ...] = ()
    waiting_in: str | None = None
    step: int | None = None
    sequence: int | None = None  # collectives that it has entered in the default group
    idle_s: float | None = None
    handling: str | None = None  # an exception that is propagating
    exited: bool = False


def recorded_stack(process: Process, request: str | None) -> ev.Stack | None:
    """Return a rank's stack for `request`; with None, its latest."""
    stacks = [event for event in process.events(ev.Stack) if request in (None, event.request)]
    return stacks[-1] if stacks else None


def position(process: Process, stack: ev.Stack | None) -> Position:
    """Return a rank's position from a stack that it recorded."""
    if stack is None:
        return Position(process, exited=process.exit_code is not None and not process.terminated)
    frames = tuple(Frame(file, line or 0, name, text) for file, line, name, text in stack.frames)
    waiting_in = stack.waiting_in
    # The probe tells computing from waiting within backward only in the steps that it times.
    if not waiting_in and not stack.timed and _in_backward(frames[-1:]):
        waiting_in = GRADIENT_ALL_REDUCE
    waiting_in = _collective(frames, waiting_in)
    return Position(process, frames, waiting_in, stack.step, stack.sequence, stack.idle_s, stack.handling)


def position_when_it_raised(process: Process, error_text: str) -> Position:
    """Return the position of a rank that failed while it waited."""
    if operation := re.search(r"OpType=(\w+)", error_text):  # NCCL's watchdog aborts the process, with no traceback
        return Position(process, waiting_in=operation[1].lower())
    traceback = process.exception.traceback if process.exception else ""
    found = _TRACEBACK_FRAME.findall(traceback.rpartition("Traceback (most")[2])
    frames = tuple(Frame(file, int(line), name, text) for file, line, name, text in found if not _PROBE.search(file))
    waiting_in = GRADIENT_ALL_REDUCE if _in_backward(frames) else ANY_COLLECTIVE
    return Position(process, frames, _collective(frames, waiting_in))


def _in_backward(frames: tuple[Frame, ...]) -> bool:
    return any(frame.file.endswith(("torch/autograd/__init__.py", "torch/autograd/graph.py")) for frame in frames)


def group_stacks(positions: Iterable[Position]) -> list[StackGroup]:
    """Group equal stacks, with the ranks that wait last."""
    groups: dict[tuple[object, ...], list[Position]] = {}
    for each in positions:
        groups.setdefault((each.frames, each.waiting_in, each.handling, each.exited), []).append(each)
    found = [
        StackGroup(
            ranks=rank_numbers([each.process for each in group]),
            hosts=sorted({each.process.host for each in group}),
            step=min((each.step for each in group if each.step is not None), default=None),
            idle_s=min((each.idle_s for each in group if each.idle_s is not None), default=None),
            waiting_in=group[0].waiting_in,
            handling=group[0].handling,
            exited=group[0].exited,
            frames=list(group[0].frames),
        )
        for group in groups.values()
    ]
    return sorted(found, key=lambda group: (group.waiting_in is not None, len(group.ranks)))


def _collective(frames: tuple[Frame, ...], noted: str | None) -> str | None:
    """Name the function of torch.distributed that the program called, else what the probe noted."""
    if called := next((frame.function for frame in frames if frame.file.endswith(_C10D)), None):
        return called
    if frames and _DDP_SET_UP.search(frames[-1].text):
        return "DDP's set-up"
    if noted == ANY_COLLECTIVE and any("distributed/pipelining" in frame.file for frame in frames):
        return "the pipeline's send or recv"
    return noted
