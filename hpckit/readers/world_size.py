"""What a line says about the size of its job."""

import re
from dataclasses import dataclass
from typing import Literal

from hpckit.readers.rank_labels import Label

# launcher: what was started.  library: what a process group says of itself.  group: the same, but it may be a
# subgroup.  setting: an option or a count of devices, which may be no more than a default.
Witness = Literal["launcher", "library", "group", "setting"]

# A line without one of these makes no claim. RE2 must take it too.
HINT = (
    r"(?i:world.?size|ranks? ?[:=]? ?\d|nranks|nproc|ntasks|member: |processes|training on \d|device mesh"
    r"|gpu number|number of gpus|\d ranks)"
)
_N = r"(?P<size>[1-9]\d{0,6})(?![\d.]\d|\w)"
_RANK = r"(?<![a-z_])(?<!local.)(?<!node.)(?:global.)?rank\W{0,3}(?P<rank>\d{1,7})"
_WORLD = rf"(?<![a-z_])(?<!local.)(?<!parallel.)(?<!group.)(?:global.|dist_)?world.?size(?: is| of)?[\s:='\".]*?{_N}"
_PATTERNS: list[tuple[Witness, re.Pattern[str]]] = [
    (witness, re.compile(pattern, re.IGNORECASE))  # type: ignore[misc]
    for witness, pattern in (
        ("launcher", rf"\bSLURM_NTASKS\s*[:=]\s*{_N}(?P<of_tasks>)"),
        ("launcher", rf"\bdist_world_size={_N}"),
        ("launcher", rf"^\s*global_world_sizes=\[{_N}"),
        ("group", rf"NCCL INFO .*?\brank (?P<rank>\d+) nranks {_N}"),
        ("library", rf"GLOBAL_RANK: (?P<rank>\d+), MEMBER: \d+/{_N}"),
        ("library", rf"All distributed processes registered\. Starting with {_N} processes"),
        ("library", rf"\btraining on {_N} devices"),
        ("library", rf"\bProcess (?P<rank>\d+), total {_N}"),
        ("library", rf"\busing world size: {_N}"),
        ("setting", rf"(?:Namespace|Arguments|Config)\(.*?{_WORLD}"),
        ("library", rf"{_RANK}.{{0,60}}?{_WORLD}"),
        ("library", rf"{_WORLD}.{{0,60}}?{_RANK}"),
        ("library", rf"{_RANK}(?: ?/ ?| of | out of ){_N}"),
        ("setting", _WORLD),
        ("setting", rf"^\s*(?:GPU number|Number of GPUs): {_N}"),
    )
]
_HINT = re.compile(HINT)
_MESH = re.compile(r"device mesh with (?:\[[^\]]*\], \[([\d, ]+)\]|parallelism: (.*))")
_TORCHRUN = re.compile(r"(?:torchrun|torch\.distributed\.(?:run|launch))\b.*?--nproc.per.node[= ](\d{1,4})\b")
_NODES = re.compile(r"--nnodes[= ](\S+)")


@dataclass(frozen=True)
class Claim:
    witness: Witness
    size: int | None
    rank: int | None = None
    per_node: int | None = None
    of_tasks: bool = False  # counts Slurm's tasks, each of which may start several ranks
    label: Label = Label()  # noqa: RUF009 (frozen)
    line: int = 0
    text: str = ""


def read_claim(text: str) -> Claim | None:
    if not _HINT.search(text):
        return None
    if started := _TORCHRUN.search(text):
        nodes = match[1] if (match := _NODES.search(text)) else "1"
        per_node = int(started[1])
        return Claim("launcher", int(nodes) * per_node if re.fullmatch(r"\d{1,6}", nodes) else None, per_node=per_node)
    if mesh := _MESH.search(text):
        # Experts are spread over ranks that other dimensions have counted already.
        size = 1
        for degree in re.findall(r"\d{1,6}", mesh[1] or re.sub(r"\bet?p=\d+", "", mesh[2]))[:8]:
            size *= int(degree)
        return Claim("group", size or None)
    for witness, pattern in _PATTERNS:
        if match := pattern.search(text):
            found = match.groupdict()
            rank, size = int(found["rank"]) if found.get("rank") else None, int(found["size"])
            # `rank 8/8` counts from 1.
            return Claim(witness, size, rank if rank != size else None, of_tasks="of_tasks" in found)
    return None
