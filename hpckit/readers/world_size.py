"""Finds the world size that a log line states."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from hpckit.readers.rank_labels import Label

# launcher: the number of processes that were started
# library:  the size that the process group reports
# group:    the size of a group that may be a subgroup
# setting:  an option or a device count, which may be only a default
ClaimSource = Literal["launcher", "library", "group", "setting"]

# A line that does not match this states no world size. It must also be valid for RE2.
PREFILTER = (
    r"(?i:world.?size|ranks? ?[:=]? ?\d|nranks|nproc|ntasks|member: |processes|training on \d|device mesh"
    r"|number of gpus|\d ranks)"
)
_SIZE = r"(?P<size>[1-9]\d{0,6})(?![\d.]\d|\w)"
_RANK = r"(?<![a-z_])(?<!local.)(?<!node.)(?:global.)?rank\W{0,3}(?P<rank>\d{1,7})"
_WORLD = rf"(?<![a-z_])(?<!local.)(?<!parallel.)(?<!group.)(?:global.|dist_)?world.?size(?: is| of)?[\s:='\".]*?{_SIZE}"
_PATTERNS: list[tuple[ClaimSource, str]] = [
    ("launcher", rf"\bSLURM_NTASKS\s*[:=]\s*{_SIZE}(?P<of_tasks>)"),
    ("launcher", rf"\bdist_world_size={_SIZE}"),
    ("launcher", rf"^\s*global_world_sizes=\[{_SIZE}"),
    ("group", rf"NCCL INFO .*?\brank (?P<rank>\d+) nranks {_SIZE}"),
    ("library", rf"GLOBAL_RANK: (?P<rank>\d+), MEMBER: \d+/{_SIZE}"),
    ("library", rf"All distributed processes registered\. Starting with {_SIZE} processes"),
    ("library", rf"\btraining on {_SIZE} devices"),
    ("library", rf"\bProcess (?P<rank>\d+), total {_SIZE}"),
    ("library", rf"\busing world size: {_SIZE}"),
    ("setting", rf"(?:Namespace|Arguments|Config)\(.*?{_WORLD}"),
    ("library", rf"{_RANK}.{{0,60}}?{_WORLD}"),
    ("library", rf"{_WORLD}.{{0,60}}?{_RANK}"),
    ("library", rf"{_RANK}(?: ?/ ?| of | out of ){_SIZE}"),
    ("setting", _WORLD),
    ("setting", rf"^\s*Number of GPUs: {_SIZE}"),  # Horovod's benchmarks
]
_PREFILTER = re.compile(PREFILTER)
_MESH = re.compile(r"device mesh with (?:\[[^\]]*\], \[([\d, ]+)\]|parallelism: (.*))")
_TORCHRUN = re.compile(r"(?:torchrun|torch\.distributed\.(?:run|launch))\b.*?--nproc.per.node[= ](\d{1,4})\b")
_NODES = re.compile(r"--nnodes[= ](\S+)")


@dataclass(frozen=True)
class Claim:
    """A statement of the world size, and where it was made."""

    witness: ClaimSource
    size: int | None
    rank: int | None = None
    per_node: int | None = None
    of_tasks: bool = False  # counts Slurm's tasks, each of which may start several ranks
    label: Label = Label()  # noqa: RUF009 (frozen)
    line: int = 0
    text: str = ""


def read_claim(text: str) -> Claim | None:
    """Parse the world size that a line states, if any."""
    if not _PREFILTER.search(text):
        return None
    if started := _TORCHRUN.search(text):
        nodes = match[1] if (match := _NODES.search(text)) else "1"
        per_node = int(started[1])
        return Claim("launcher", int(nodes) * per_node if re.fullmatch(r"\d{1,6}", nodes) else None, per_node=per_node)
    if mesh := _MESH.search(text):
        # Expert parallelism reuses ranks that the other dimensions already count.
        degrees = re.findall(r"\d{1,6}", mesh[1] or re.sub(r"\bet?p=\d+", "", mesh[2]))
        return Claim("group", math.prod(map(int, degrees[:8])) or None)
    for source, pattern in _PATTERNS:
        if match := re.search(pattern, text, re.IGNORECASE):
            found = match.groupdict()
            rank, size = int(found["rank"]) if found.get("rank") else None, int(found["size"])
            # `rank 8/8` counts from 1.
            return Claim(source, size, rank if rank != size else None, of_tasks="of_tasks" in found)
    return None
