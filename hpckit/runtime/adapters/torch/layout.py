"""What a library's adapter says about how it has spread a model over the ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable, NamedTuple, Tuple

Group = Any  # a process group, or its global ranks; None for no group
Ranks = Tuple[int, ...]


class Layout(NamedTuple):
    """The ranks of a `data` or `shard` group get different batches. Those of a `tensor`, `context` or `pipeline` group
    work on the same ones. An `expert` group says nothing about the batches."""

    library: str
    axes: Mapping[str, Group]  # this rank's group on each axis
    models: Sequence[Any]  # the modules that the library manages
    replicated: Callable[[Any], Mapping[str, Group]]  # for one of their parameters: where it must be equal, by axis
    is_wrapped: Callable[[Any], bool] = lambda parameter: True  # false if nothing averages its gradient
    input_dim: int | None = None  # the dimension along which the ranks of a tensor group each give a part of the input
    is_complete: bool = True  # false if a parameter is also split in a way that no axis explains
    # For a layer and its parameter, if that is only assumed to be equal on the tensor group: see `events.Part`.
    doubt: Callable[[Any, Any], str | None] = lambda module, parameter: None


def ranks_of(torch: Any, group: Group) -> Ranks:
    if isinstance(group, (list, tuple, range)):
        return tuple(group)
    return () if group is None else tuple(torch.distributed.get_process_group_ranks(group))
