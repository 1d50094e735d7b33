"""Finds the ranks that should hold the same weights and do the same amount of work."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.tables.run_data import RunData

Item = TypeVar("Item")
MAX_ELEMENTS_OF_METRICS = 16  # a larger collective carries gradients or activations


@dataclass(frozen=True)
class Peers:
    ranks: list[Process]
    certain: bool  # DDP or the job file makes them replicas; else that is a guess from their shapes
    model: int | None = None  # which of each rank's DDP models they share; None for the optimizer's weights

    def weights(self, process: Process) -> dict[int, ev.Fingerprint]:
        """Return a rank's fingerprints, by the step that they follow."""
        events = process.events(ev.Weights, last_program=True)
        if self.model is None:
            return {event.step: event.optimizer for event in events if event.optimizer}
        return {event.step: event.models[self.model] for event in events if len(event.models) > self.model}

    def fingerprints(self) -> dict[int, list[ev.Fingerprint]]:
        """Return each rank's fingerprint, for the steps at which all have one."""
        by_rank = [self.weights(rank) for rank in self.ranks]
        steps = sorted(set.intersection(*map(set, by_rank)))
        return {step: [of_rank[step] for of_rank in by_rank] for step in steps}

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


def stage_of(data: RunData, process: Process) -> int | None:
    """Find a rank's pipeline stage in the job's stage map, else from torch.distributed.pipelining."""
    declared = [stage for stage, ranks in enumerate(data.plan.stages if data.plan else []) if process.rank in ranks]
    stages = declared or process.pipeline_stages
    return stages[0] if stages else None


def workload(data: RunData, process: Process) -> Hashable:
    """Return a key that is equal for ranks of the same stage whose trained parameters have the same shapes."""
    weights = process.last(ev.Weights)
    return stage_of(data, process), weights.optimizer.shapes if weights and weights.optimizer else None


def find_peers(data: RunData) -> list[Peers]:
    """Find the groups of two or more replicas. Processes in separate worlds have none: `world-size` reports that."""
    ranks = [rank for rank in data.ranks if rank.last(ev.Weights) and (rank.library_world_size or 0) > 1]
    found = []
    for model in range(max((len(rank.ddp_models) for rank in ranks), default=0)):
        members = [(rank, rank.ddp_models[model]) for rank in ranks if len(rank.ddp_models) > model]
        for group in group_by(members, lambda member: (member[1].group, member[1].shapes)):
            found.append(Peers([rank for rank, _ in group], True, model))
    covered = {id(rank) for peers in found if len(peers.ranks) > 1 for rank in peers.ranks}
    found += _without_ddp(data, [rank for rank in ranks if id(rank) not in covered])
    return [peers for peers in found if len(peers.ranks) > 1]


def _without_ddp(data: RunData, ranks: list[Process]) -> list[Peers]:
    plan = data.plan
    if plan and plan.stages:
        return [Peers(group, True) for group in group_by(ranks, lambda rank: stage_of(data, rank))]
    if plan and plan.data_parallel:
        return [Peers(ranks, True)] if plan.data_parallel == plan.world_size else []
    return [Peers(group, False) for group in group_by(ranks, lambda rank: workload(data, rank))]
