"""Asks the topology which ranks should hold the same weights, read different data, or do the same work."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from hpckit.model.finding import Finding
from hpckit.model.mesh import Axis
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

Item = TypeVar("Item")
Fingerprints = dict[int, list[ev.Fingerprint]]  # each rank's, by step
MAX_ELEMENTS_OF_METRICS = 16  # a larger collective carries gradients or activations


@dataclass(frozen=True)
class Peers:
    ranks: list[Process]
    certain: bool  # a library or the job file makes them replicas; else that is a guess from their shapes
    model: int | None = None  # which of each rank's DDP models they share
    part: ev.Part | None = None  # or which parameters; with neither, those of the optimizer

    @property
    def name(self) -> str:
        return name_ranks(rank_numbers(self.ranks))

    @property
    def sketched(self) -> ev.Sketched | None:
        """The names of the model and of the parameters that they share, if those were recorded."""
        topology = self.ranks[0].last(ev.Topology)
        if self.model is None or topology is None:
            return self.part
        return topology.ddp_models[self.model] if len(topology.ddp_models) > self.model else None

    def weights(self, process: Process) -> dict[int, ev.Fingerprint]:
        """Return a rank's fingerprints, by the step that they follow."""
        events = process.events(ev.Weights, last_program=True)
        if self.part:
            return {event.step: part for event in events for part in event.parts if part.key == self.part.key}
        if self.model is None:
            return {event.step: event.optimizer for event in events if event.optimizer}
        return {event.step: event.models[self.model] for event in events if len(event.models) > self.model}

    def fingerprints(self) -> Fingerprints:
        """Return each rank's fingerprint, for the steps at which all have one."""
        by_rank = [self.weights(rank) for rank in self.ranks]
        steps = sorted(set.intersection(*map(set, by_rank)))
        return {step: [of_rank[step] for of_rank in by_rank] for step in steps}

    def end_equal(self) -> bool:
        """Whether their weights were equal when they were last compared, after at least one update."""
        later = list(self.fingerprints().values())[1:]
        return bool(later) and len({sample.digest for sample in later[-1]}) == 1

    def share_gradients(self) -> bool:
        """Whether they started from equal weights, and exchange more than a few numbers in each step."""
        start, traffic = self.fingerprints().get(0, []), self.ranks[0].last(ev.Traffic)
        largest = (traffic.largest_elements if traffic else None) or 0
        return len({sample.digest for sample in start}) == 1 and largest > MAX_ELEMENTS_OF_METRICS

    def collectives_per_step(self) -> float:
        """Count them from the first step on, which leaves out those of the set-up. Infinite if not known."""
        events = [event for event in self.ranks[0].events(ev.Weights, last_program=True) if event.step >= 1]
        group = self.ranks[0].last(ev.ProcessGroup)
        are_counted = group and group.backend in ("gloo", "nccl", "undefined")
        if len(events) < 2 or events[-1].step == events[0].step or not (are_counted or events[-1].collectives):
            return float("inf")
        return (events[-1].collectives - events[0].collectives) / (events[-1].step - events[0].step)


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def odd_ones_out(items: list[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    """Return the items that differ from the majority; all, if there is none."""
    ((usual, count),) = Counter(map(key, items)).most_common(1)
    return [item for item in items if key(item) != usual] if count > len(items) / 2 else items


def for_all_groups(findings: list[Finding]) -> Finding:
    """Merge what was found alike in several groups of a mesh, in the words of the first."""
    first, ranks = findings[0], sorted({rank for finding in findings for rank in finding.ranks})
    others = len({finding.message for finding in findings}) - 1
    likewise = f" (likewise in {counted(others, 'more group')})" if others else ""
    return replace(first, message=first.message + likewise, ranks=ranks)


def stage_of(data: RunData, process: Process) -> int | None:
    return data.topology.stage(process)


def workload(data: RunData, process: Process) -> Hashable:
    """Return a key that is equal for ranks of the same stage of the same model, whichever shard of it they hold."""
    weights = (process if process.ddp_models else data.topology.leader(process)).last(ev.Weights)
    return stage_of(data, process), weights.optimizer.shapes if weights and weights.optimizer else None


def find_peers(data: RunData) -> list[Peers]:
    """Find the groups of two or more ranks that should have equal weights in a DDP model, or in the optimizer."""
    ranks, found = _joined(data), []
    for model in range(max((len(rank.ddp_models) for rank in ranks), default=0)):
        members = [(rank, rank.ddp_models[model]) for rank in ranks if len(rank.ddp_models) > model]
        for group in group_by(members, lambda member: (member[1].group, member[1].shapes)):
            found.append(Peers([rank for rank, _ in group], True, model))
    covered = {id(rank) for peers in found if len(peers.ranks) > 1 for rank in peers.ranks}
    found += _counterparts(data, [rank for rank in ranks if id(rank) not in covered])
    return [peers for peers in found if len(peers.ranks) > 1]


def part_peers(data: RunData) -> list[Peers]:
    """Find each set of parameters that two or more ranks should hold copies of, apart from those of `find_peers`."""
    is_overridden = data.plan and data.plan.mesh and "tensor" not in data.topology.sizes
    left_out = (None, "tensor") if is_overridden else (None,)
    replicated = [(rank, part) for rank in _joined(data) for part in _parts(rank) if part.axis not in left_out]
    found = [_of_part(members, True) for members in group_by(replicated, lambda pair: pair[1].key)]
    for peers in data_parallel_peers(data):
        if data.topology.place(peers.ranks[0]).is_wrapped or peers.end_equal():
            unwrapped = [(rank, part) for rank in peers.ranks for part in _parts(rank) if not part.axis]
            is_declared = bool(data.plan and data.plan.data_parallel)
            for members in group_by(unwrapped, lambda pair: pair[1].key):
                # torch's own checkpoints, too, take the plain tensors of a sharded model for copies.
                is_beside_shards = "shard" in data.topology.sizes and not members[0][1].whole_model
                found.append(_of_part(members, is_declared or is_beside_shards))
    return [peers for peers in found if len(peers.ranks) > 1]


def data_parallel_peers(data: RunData) -> list[Peers]:
    """Find the groups of two or more ranks that train the same parameters, each on its own data."""
    topology, joined, found = data.topology, set(map(id, _joined(data))), []
    splits_batch = any(topology.place(rank).input_dim == 0 for rank in data.ranks)
    axes: tuple[Axis, ...] = ("data", "shard", "tensor") if splits_batch else ("data", "shard")
    is_declared = bool(data.plan and data.plan.mesh)
    for members in topology.groups(*axes, "expert") if is_declared else topology.groups(*axes):
        for ranks in group_by(members, lambda rank: topology.place(rank).index("context")):
            if len(ranks := [rank for rank in ranks if id(rank) in joined]) > 1:
                found.append(Peers(ranks, True, 0 if all(rank.ddp_models for rank in ranks) else None))
    covered = {id(rank) for peers in found for rank in peers.ranks}
    others = (peers for peers in find_peers(data) if peers.model is None and id(peers.ranks[0]) not in covered)
    for peers in others:
        for ranks in group_by(peers.ranks, lambda rank: topology.place(rank).index("context")):
            found += [Peers(ranks, peers.certain)] if len(ranks) > 1 else []
    return found


def _joined(data: RunData) -> list[Process]:
    """List the ranks whose weights were seen. Processes in separate worlds have no peers: `world-size` reports that."""
    return [rank for rank in data.ranks if rank.last(ev.Weights) and (rank.library_world_size or 0) > 1]


def _parts(rank: Process) -> list[ev.Part]:
    topology = rank.last(ev.Topology)
    return topology.parts if topology else []


def _of_part(members: list[tuple[Process, ev.Part]], certain: bool) -> Peers:
    return Peers([rank for rank, _ in members], certain, part=members[0][1])


def _counterparts(data: RunData, ranks: list[Process]) -> list[Peers]:
    """Group the ranks that hold the same shard of the same stage, and whose gradients no library averages."""
    plan, topology = data.plan, data.topology

    def shard(rank: Process) -> Hashable:
        place = topology.place(rank)
        replica = place.index("data") if place.is_wrapped else None
        return place.stage, place.index("shard"), place.index("tensor"), place.index("expert"), replica

    if plan and (plan.stages or plan.mesh):
        return [Peers(group, True) for group in group_by(ranks, shard)]
    if plan and plan.data_parallel:
        explains_the_rest = plan.data_parallel == (topology.replicas if topology.shares_batches else plan.world_size)
        return [Peers(group, True) for group in group_by(ranks, shard)] if explains_the_rest else []
    return [Peers(group, False) for group in group_by(ranks, lambda rank: (shard(rank), workload(data, rank)))]
