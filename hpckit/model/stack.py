"""Python stacks of ranks, as `hpckit stacks` and the `hang` finding show them."""

import re
from dataclasses import dataclass

from hpckit.model.text import name_ranks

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
