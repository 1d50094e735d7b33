"""The topology of one attempt: which ranks hold parts of one model, and which hold replicas of it.

It comes from the job file, else from what the probe recorded. For a run of an earlier release it is derived.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from hpckit.model.mesh import AXES, SAME_BATCH_AXES, Axis, Group, groups_in_mesh
from hpckit.model.plan import Plan
from hpckit.records import events as ev
from hpckit.records.processes import Process

_BATCHES_COMPARED = 3
_WRAPPED_AXES: tuple[Axis, ...] = ("data", "shard")


@dataclass(frozen=True)
class Place:
    """One rank's place among the others."""

    groups: Mapping[Axis, Group] = field(default_factory=dict)  # on each axis that has more than one rank
    stage: int | None = None
    is_known: bool = True  # false if its weights may be split in a way that the axes do not explain
    is_wrapped: bool = False  # a library averages its gradients over its data and shard groups
    input_dim: int | None = None  # along which the ranks of its tensor group each give a part of the input

    def index(self, axis: Axis) -> int:
        return self.groups[axis].place if axis in self.groups else 0

    @property
    def same_batch_axes(self) -> list[Axis]:
        """The axes along which ranks work on the same samples as this one."""
        splits_batch = self.input_dim == 0
        return [axis for axis in SAME_BATCH_AXES if axis in self.groups and not (axis == "tensor" and splits_batch)]


class Topology:
    def __init__(self, ranks: list[Process], plan: Plan | None) -> None:
        self.ranks, self._plan = ranks, plan
        stages = {rank: stage for stage, members in enumerate(plan.stages if plan else []) for rank in members}
        derived = _derived_groups(ranks)
        self._places = {id(rank): _place(rank, plan, stages, derived.get(id(rank), {})) for rank in ranks}

    def place(self, process: Process) -> Place:
        return self._places.get(id(process)) or Place()

    def stage(self, process: Process) -> int | None:
        return self.place(process).stage

    @property
    def is_known(self) -> bool:
        return all(place.is_known for place in self._places.values())

    @property
    def has_hidden_axis(self) -> bool:
        """Whether several groups of replicas work together, and neither the probe nor the job file says how."""
        is_declared = self._plan and (self._plan.data_parallel or self._plan.stages)
        return not (self.is_known or is_declared) and "data" in self.sizes and len(self.groups(*AXES)) > 1

    @property
    def is_recorded(self) -> bool:
        """False for the runs of earlier releases."""
        return any(rank.last(ev.Topology) for rank in self.ranks)

    @cached_property
    def sizes(self) -> dict[Axis, int]:
        """The size of each axis that has more than one rank."""
        places = self._places.values()
        sizes = {axis: max((of.groups[axis].size for of in places if axis in of.groups), default=1) for axis in AXES}
        sizes["pipeline"] = max(sizes["pipeline"], len({place.stage for place in places} - {None}))
        return {axis: size for axis, size in sizes.items() if size > 1}

    @property
    def libraries(self) -> list[str]:
        recorded = (event.libraries for rank in self.ranks if (event := rank.last(ev.Topology)))
        return list(dict.fromkeys(name for names in recorded for name in names))

    @property
    def description(self) -> str:
        """Name the axes and the libraries behind them, as in `shard 4 x tensor 2 (FSDP2, tensor parallelism)`."""
        axes = " x ".join(f"{axis} {size:,}" for axis, size in self.sizes.items())
        if not self.is_known:
            return f"{axes}, and shards whose layout is unknown" if axes else "shards whose layout is unknown"
        return f"{axes} ({', '.join(self.libraries)})" if axes and self.libraries else axes

    @property
    def shares_batches(self) -> bool:
        """Whether some ranks are known to work on the same samples."""
        return any(place.same_batch_axes for place in self._places.values())

    @cached_property
    def replicas(self) -> int | None:
        """How many different batches the job trains on in a step. None if nothing says that ranks share theirs."""
        first = next((rank for rank in self.ranks if self.place(rank).same_batch_axes), None)
        if self._plan and self._plan.data_parallel and (self._plan.stages or first is None):
            return self._plan.data_parallel
        if first is None:
            return None
        place = self.place(first)
        together = math.prod(place.groups[axis].size for axis in place.same_batch_axes)
        return max((first.library_world_size or first.world_size or len(self.ranks)) // together, 1)

    def groups(self, *axes: Axis) -> list[list[Process]]:
        """Join the ranks that share a group on any of these axes. A rank that shares none is a group by itself."""
        return self._join({id(rank): axes for rank in self.ranks})

    def leader(self, process: Process) -> Process:
        """Return the first of the ranks that hold one stage of one model with this one, or replicas of it."""
        return self._leaders.get(id(process), process)

    @cached_property
    def _leaders(self) -> dict[int, Process]:
        groups = self.groups("data", "shard", "tensor", "context", "expert")
        return {id(rank): group[0] for group in groups for rank in group}

    def sample_shares(self) -> list[float]:
        """Return a factor for each rank's samples, such that they add up to the job's."""
        plan, entering = self._plan, {id(rank) for rank in self.ranks if self.stage(rank) == 0}
        if self.shares_batches:
            counted = {id(rank) for rank in self._one_rank_per_replica()}
        elif plan and plan.data_parallel and not entering:
            counted = {id(rank) for rank in self.ranks if rank.last(ev.Batch)} or set(self._places)
            return [plan.data_parallel / len(counted) * (id(rank) in counted) for rank in self.ranks]
        else:
            streams = {id(rank) for rank in self._one_rank_per_stream(self.ranks)}
            counted = (streams & entering) or entering or streams
        return [float(id(rank) in counted) for rank in self.ranks]

    def _one_rank_per_replica(self) -> list[Process]:
        """Pick ranks that see their replica's batches. Those of a context group may each read their own, and swap."""
        chosen: list[Process] = []
        for group in self._join({id(rank): self.place(rank).same_batch_axes for rank in self.ranks}):
            first = min(group, key=lambda rank: (not rank.last(ev.Batch), self.stage(rank) or 0))
            beside = [rank for rank in group if self._differ_in_context_alone(first, rank)]
            chosen += {_stream(rank) or _stream(first): rank for rank in reversed(beside)}.values()
        is_wrapped = any(self.place(rank).is_wrapped for rank in chosen)
        return chosen if is_wrapped else self._one_rank_per_stream(chosen)

    def _differ_in_context_alone(self, one: Process, other: Process) -> bool:
        first, second = self.place(one), self.place(other)
        return first.stage == second.stage and first.index("tensor") == second.index("tensor")

    def _one_rank_per_stream(self, ranks: list[Process]) -> list[Process]:
        """Take ranks that read the same batches for parts of one model, unless a library makes them replicas."""
        streams: dict[Hashable, Process] = {}
        for rank in ranks:
            place = self.place(rank)
            replica = (place.index("data"), place.index("shard")) if place.is_wrapped else None
            streams.setdefault((replica, _stream(rank) or id(rank)), rank)
        return list(streams.values())

    def _join(self, axes: Mapping[int, Iterable[Axis]]) -> list[list[Process]]:
        """Find the connected ranks, given the axes to follow from each. Only `pipeline` leads to another stage."""
        parents: dict[Hashable, Hashable] = {}

        def root(node: Hashable) -> Hashable:
            while parents.setdefault(node, node) != node:
                parents[node] = parents[parents[node]]
                node = parents[node]
            return node

        for rank in self.ranks:
            place = self.place(rank)
            for axis in axes[id(rank)]:
                if group := place.groups.get(axis):
                    stage = None if axis == "pipeline" else place.stage
                    parents[root(id(rank))] = root((axis, group.lowest, group.size, stage))
        joined: dict[Hashable, list[Process]] = {}
        for rank in self.ranks:
            joined.setdefault(root(id(rank)), []).append(rank)
        return list(joined.values())


def topology_of(ranks: list[Process], plan: Plan | None) -> Topology:
    """Find the topology of the ranks of one attempt."""
    return Topology(ranks, plan)


def topologies(processes: list[Process], plan: Plan | None) -> list[Topology]:
    """Find the topology of each attempt."""
    attempts: dict[int, list[Process]] = {}
    for process in processes:
        attempts.setdefault(process.attempt, []).append(process)
    return [Topology(ranks, plan) for ranks in attempts.values()]


def sample_shares(processes: list[Process], plan: Plan | None) -> list[float]:
    """Return a factor for each process's samples, such that those of one attempt add up to the job's."""
    of_attempts = (zip(each.ranks, each.sample_shares(), strict=True) for each in topologies(processes, plan))
    shares = {id(rank): share for pairs in of_attempts for rank, share in pairs}
    return [shares[id(process)] for process in processes]


def _stream(rank: Process) -> tuple[int | None, ...] | None:
    """Identify the batches that a rank's DataLoader gives. None if they were not seen to vary."""
    batches = tuple(event.loader for event in rank.events(ev.Batch)[:_BATCHES_COMPARED])
    return batches if len(set(batches) - {None}) > 1 else None


def _place(rank: Process, plan: Plan | None, stages: Mapping[int, int], derived: dict[Axis, Group]) -> Place:
    recorded = rank.last(ev.Topology)
    axes = recorded.axes if recorded else {}
    # A DDP model is not among the recorded ones if the optimizer holds only copies of its parameters.
    found = derived | {axis: Group(*axes[axis]) for axis in AXES if axis in axes}
    declared = groups_in_mesh(plan.mesh, rank.rank) if plan and rank.is_rank and rank.rank is not None else {}
    is_wrapped = "data" in found or "shard" in found
    groups = found
    if declared:  # but only a library knows whether it shards over its data-parallel ranks
        groups = {axis: group for axis, group in declared.items() if not (is_wrapped and axis in _WRAPPED_AXES)}
        groups |= {axis: found[axis] for axis in _WRAPPED_AXES if axis in found}
    stage = stages.get(-1 if rank.rank is None else rank.rank, next(iter(rank.pipeline_stages), None))
    if stage is None and "pipeline" in groups:
        stage = groups["pipeline"].place
    weights = rank.last(ev.Weights)
    has_shards = rank.training.may_shard or bool(weights and weights.optimizer and weights.optimizer.sharded)
    is_explained = bool(found.keys() - {"pipeline"}) or bool(recorded and recorded.by_adapter)
    is_known = bool(declared) or ((is_explained or not has_shards) and (not recorded or recorded.complete))
    return Place(groups, stage, is_known, is_wrapped, recorded.input_dim if recorded else None)


def _derived_groups(ranks: list[Process]) -> dict[int, dict[Axis, Group]]:
    """Find groups from DDP's fingerprints, and from what earlier releases recorded of FSDP2. By the ranks' ids."""
    found: dict[int, dict[Axis, Group]] = {}
    members: Counter[tuple[int, int]] = Counter()
    for rank in sorted(ranks, key=lambda each: each.library_rank or 0):
        whole_world = (0, rank.library_world_size or 0) if rank.training.fsdp else (0, 0)
        group = rank.ddp_models[0].group if rank.ddp_models else whole_world
        if group[1] > 1:
            found[id(rank)] = {"data" if rank.ddp_models else "shard": Group(*group, members[group])}
            members[group] += 1
    return found
