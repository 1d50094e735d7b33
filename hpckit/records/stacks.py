"""The ranks' stacks at one moment, and what they say about who waits for whom."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from hpckit.model.stack import Frame, StackGroup
from hpckit.records.processes import Process, rank_numbers
from hpckit.store.files import Record

_TRACEBACK_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n(?:    (.*))?', re.MULTILINE)
_C10D = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
_GRADIENTS = "DDP's all_reduce of the gradients"
_DDP_SET_UP = re.compile(r"_rebuild_buckets|_verify_params_across_processes")


@dataclass(frozen=True)
class Position:
    """Where one rank stood. Without frames, it did not say."""

    process: Process
    frames: tuple[Frame, ...] = ()
    waiting_in: str | None = None
    step: int | None = None
    sequence: int | None = None  # collectives that it has entered in the default group
    idle_s: float | None = None
    handling: str | None = None  # an exception on its way up
    exited: bool = False


def answer(process: Process, request: str | None) -> Record:
    """A rank's stack for `request`; with None, its latest."""
    stacks = (event for event in reversed(process.events("stack")) if request in (None, event.get("request")))
    return next(stacks, {})


def position(process: Process, stack: Record) -> Position:
    if not stack:
        return Position(process, exited=process.exit_code is not None and not process.terminated)
    frames = tuple(Frame(*frame) for frame in stack["frames"])
    # The probe tells computing from waiting within backward only in the steps that it times.
    untimed = _GRADIENTS if stack.get("timed") is False and frames and _in_backward(frames[-1:]) else None
    waiting_in = _collective(frames, stack.get("waiting_in") or untimed)
    return Position(
        process,
        frames,
        waiting_in,
        stack.get("step"),
        stack.get("sequence"),
        stack.get("idle_s"),
        stack.get("handling"),
    )


def position_when_it_raised(process: Process, complaint: str) -> Position:
    """For a rank that failed while it waited."""
    if operation := re.search(r"OpType=(\w+)", complaint):  # NCCL's watchdog aborts the process, with no traceback
        return Position(process, waiting_in=operation[1].lower())
    found = _TRACEBACK_FRAME.findall(process.exception.get("traceback", "").rpartition("Traceback (most")[2])
    frames = tuple(Frame(file, int(line), name, text) for file, line, name, text in found if name != "observed")
    return Position(process, frames, _collective(frames, _GRADIENTS if _in_backward(frames) else "a collective"))


def _in_backward(frames: tuple[Frame, ...]) -> bool:
    return any(frame.file.endswith(("torch/autograd/__init__.py", "torch/autograd/graph.py")) for frame in frames)


def ranks_behind(positions: list[Position]) -> list[Position]:
    """Those that the others wait for; none if that cannot be told."""
    waiting = [each for each in positions if each.waiting_in]
    failing = [each for each in waiting if each.handling]
    if 0 < len(failing) < len(waiting):
        return failing
    if not waiting or len(waiting) < len(positions):
        return [each for each in positions if not each.waiting_in] if waiting else []
    sequences = {each.sequence for each in positions}
    if None not in sequences and len(sequences) > 1 and len({each.waiting_in for each in positions}) == 1:
        return [each for each in positions if each.sequence == min(filter(None, sequences), default=0)]
    # All wait, but not for the same thing: a clear minority has gone astray.
    (usual, count), *_ = Counter(each.waiting_in for each in positions).most_common()
    if count <= len(positions) / 2:  # in a tie, those that have left the training loop
        usual = next((each.waiting_in for each in positions if each.waiting_in in (_GRADIENTS, "broadcast")), None)
    return [each for each in positions if each.waiting_in != usual] if usual else []


def group_stacks(positions: Iterable[Position]) -> list[StackGroup]:
    """Equal stacks as one, those of ranks that wait last."""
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
    """The function of torch.distributed that the program called, else what the probe noted."""
    if called := next((frame.function for frame in frames if frame.file.endswith(_C10D)), None):
        return called
    if frames and _DDP_SET_UP.search(frames[-1].text):
        return "DDP's set-up"
    if noted == "a collective" and any("distributed/pipelining" in frame.file for frame in frames):
        return "the pipeline's send or recv"
    return noted
