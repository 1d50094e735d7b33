"""Reads where each rank was at one moment, and in which collective it waited."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.native_stacks import native_stack
from hpckit.records.processes import Process, rank_numbers
from hpckit.runtime.stacks import ANY_COLLECTIVE, GRADIENT_ALL_REDUCE, NCCL_COLLECTIVE

BARRIER = "barrier"
DEFAULT_GROUP = "0"  # torch's name for it

_TRACEBACK_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n(?:    (.*))?', re.MULTILINE)
_C10D = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
_PROBE = re.compile(r"/runtime/(guard|stand_ins)\.py\b")  # its wrappers show in tracebacks before Python 3.11
_DDP_SET_UP = re.compile(r"_rebuild_buckets|_verify_params_across_processes")
_DEVICE_WAIT = re.compile(r"\.(item|cpu|tolist|numpy)\(\)|synchronize\(")
_WATCHDOG = re.compile(r"SeqNum=(\d{1,18}), OpType=(\w+)(?:, NumelIn=(\d{1,18}))?")
_GROUP_NAME = re.compile(r"PG GUID (\w+)|\[PG (?!ID )(\w+)")
_POINT_TO_POINT = ("send", "recv", "coalesced")  # NCCL may number these apart from the collectives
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
        return f"{self.place(self.file.rpartition('-packages/')[2])}: {self.text}".removesuffix(": ")

    def place(self, file: str) -> str:
        """Say where it is, calling its file `file`. A program that was compiled without `-g` has no lines."""
        return (
            f"{file}:{self.line} in {self.function}" if self.line else f"{self.function} {file and f'({file})'}".strip()
        )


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
    obstacle: str | None = None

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
        elif self.obstacle:
            parts.append(f"no native stack, as {self.obstacle}")
        elif not self.frames:
            parts.append(
                "exited" if self.exited else "no answer (not Python, stopped, or in native code that holds the GIL)"
            )
        return ", ".join(parts)

    def own_frames(self) -> list[Frame]:
        """Return the frames in the user's code, or all frames if there are none."""
        return [frame for frame in self.frames if not is_library(frame.file)] or self.frames


@dataclass(frozen=True)
class NcclTimeout:
    """The operation for which NCCL's watchdog ended a rank."""

    group: str | None
    number: int | None
    operation: str
    elements: int | None  # only where they must be equal on all ranks


@dataclass(frozen=True)
class Position:
    """Where one rank was. It has no frames if the rank recorded no stack."""

    process: Process
    frames: tuple[Frame, ...] = ()
    waiting_in: str | None = None
    step: int | None = None
    idle_s: float | None = None
    handling: str | None = None  # an exception that is propagating
    exited: bool = False
    groups: tuple[ev.GroupProgress, ...] = ()
    is_queued: bool = False  # its GPU waits in `waiting_in`, and its host has gone on
    flight_recorder: bool = False  # that would be known
    timeout: NcclTimeout | None = None
    obstacle: str | None = None  # why it is not known whether an MPI rank waits

    @property
    def may_wait_for_device(self) -> bool:
        """Whether it stands at a line that reads from the device."""
        return bool(self.frames and _DEVICE_WAIT.search(self.frames[-1].text))

    @property
    def may_be_barrier(self) -> bool:
        """Whether it left only the watchdog's line, in which a barrier is an all-reduce of one element."""
        return bool(self.timeout and not self.frames and self.timeout.elements == 1)


def name_collective(group: str | None, number: int) -> str:
    return NCCL_COLLECTIVE.format(number) + ("" if group in (None, DEFAULT_GROUP) else f" of process group {group}")


def recorded_stack(process: Process, request: str | None) -> ev.Stack | None:
    """Return a rank's stack for `request`; with None, its latest."""
    stacks = [event for event in process.events(ev.Stack) if request in (None, event.request)]
    return stacks[-1] if stacks else None


def position(process: Process, stack: ev.Stack | None) -> Position:
    """Return a rank's position from a stack that it recorded."""
    if stack is None:
        return Position(process, exited=process.exit_code is not None and not process.terminated)
    frames = tuple(Frame(file, line or 0, name, text) for file, line, name, text in stack.frames)
    noted = stack.waiting_in
    is_unfinished = bool(noted and noted.startswith(NCCL_COLLECTIVE.format("")))
    # The probe tells computing from waiting within backward only in the steps that it times. Under NCCL, DDP does not
    # hold the host there.
    if not noted and not stack.timed and _in_backward(frames[-1:]) and "nccl" not in (process.backend or ""):
        noted = GRADIENT_ALL_REDUCE
    waiting_in = _collective(frames, noted)
    groups = stack.groups
    if groups is None:  # an earlier release counted only in the default group
        groups = [] if stack.sequence is None else [ev.GroupProgress(DEFAULT_GROUP, 0, stack.sequence)]
    return Position(
        *(process, frames, waiting_in, stack.step, stack.idle_s, stack.handling),
        groups=tuple(groups),
        is_queued=is_unfinished and waiting_in == noted,
        flight_recorder=stack.flight_recorder or is_unfinished,
    )


def positions_for(ranks: list[Process], request: str | None) -> list[Position]:
    """Return the ranks' positions for a request, or with None their latest, from Python's stacks and native ones."""
    positions = [position(rank, recorded_stack(rank, request)) for rank in ranks]
    natives = [native_stack(rank.record, request) if rank.owns_log else None for rank in ranks]
    for index, (own, native) in enumerate(zip(positions, natives, strict=True) if any(natives) else ()):
        if native is None:
            positions[index] = (
                own if own.exited or own.frames else replace(own, obstacle="its node did not answer in time")
            )
        elif not own.waiting_in:
            frames = own.frames or tuple(Frame(*frame, "") for frame in native.frames)
            positions[index] = replace(
                own, frames=frames, waiting_in=native.waiting_in, obstacle=native.obstacle, exited=False
            )
    return positions


def position_at_nccl_timeout(process: Process, error_lines: list[str]) -> Position | None:
    """Return the position of a rank whose log has a line of NCCL's watchdog, which aborts with no traceback."""
    found = [match for line in error_lines if (match := _WATCHDOG.search(line))]
    if not found:
        return None
    first, operation = found[0], found[0][2].lower()
    names = (_GROUP_NAME.search(match.string) for match in found if match[0] == first[0])
    group = next((name[1] or name[2] for name in names if name), None)
    number = None if operation in _POINT_TO_POINT else int(first[1])
    elements = int(first[3]) if first[3] and operation in ("allreduce", "broadcast") else None
    timeout = NcclTimeout(group, number, operation, elements)
    if number is None or operation == BARRIER:
        return Position(process, waiting_in=operation, timeout=timeout)
    earlier = position(process, recorded_stack(process, None))
    if not any(each.entered >= number for each in earlier.groups if group in (None, each.name)):
        earlier = Position(process)  # its last stack is from another pause
    if earlier.waiting_in and not earlier.is_queued:
        return replace(earlier, timeout=timeout)
    return replace(earlier, waiting_in=name_collective(group, number), is_queued=True, timeout=timeout)


def position_when_it_raised(process: Process) -> Position:
    """Return the position of a rank that failed while it waited."""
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
        groups.setdefault((each.frames, each.waiting_in, each.handling, each.exited, each.obstacle), []).append(each)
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
            obstacle=group[0].obstacle,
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
    if any("wait_tensor" in frame.text for frame in frames[-2:]):  # DTensor's, which only timed steps note
        return noted or ANY_COLLECTIVE
    if noted == ANY_COLLECTIVE and any("distributed/pipelining" in frame.file for frame in frames):
        return "the pipeline's send or recv"
    return noted
