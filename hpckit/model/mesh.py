"""The axes along which a job's ranks are laid out."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

Axis = Literal["pipeline", "data", "shard", "expert", "context", "tensor"]
AXES: tuple[Axis, ...] = get_args(Axis)
SAME_BATCH_AXES: tuple[Axis, ...] = ("pipeline", "context", "tensor")


class Group(NamedTuple):
    """The ranks that differ along one axis alone, as one of them sees it."""

    lowest: int  # rank, which with `size` tells it from the other groups on the axis
    size: int
    place: int  # of this rank in it, from 0


def groups_in_mesh(mesh: Mapping[Axis, int], rank: int) -> dict[Axis, Group]:
    """Find a rank's groups. Ranks fill the mesh as they do torch's DeviceMesh: neighbours differ on its last axis."""
    groups, stride = {}, 1
    for axis, size in reversed(list(mesh.items())):
        place = rank // stride % size
        if size > 1:
            groups[axis] = Group(rank - place * stride, size, place)
        stride *= size
    return groups
