"""Which ranks should hold the same weights and do the same amount of work."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from hpckit.records.processes import Process
from hpckit.store.files import Record
from hpckit.tables.run_data import RunData

Item = TypeVar("Item")


@dataclass(frozen=True)
class Peers:
    ranks: list[Process]
    known_from: str  # what makes them replicas; empty if that is only a guess, from their shapes
    model: int | None = None  # which of each rank's DDP models they share; None for the optimizer's weights

    def weights(self, process: Process) -> dict[int, Record]:
        """That rank's fingerprints, by the step that they follow."""
        found = {}
        for event in process.events("weights", last_program=True):
            models = event.get("models", [])
            sample = event.get("optimizer") if self.model is None else next(iter(models[self.model :]), None)
            if sample:
                found[event["step"]] = sample
        return found

    def collectives_per_step(self) -> float:
        """After the first step, which the set-up's collectives precede."""
        events = [event for event in self.ranks[0].events("weights", last_program=True) if event["step"] >= 1]
        counts = self.ranks[0].last("group").get("backend") in ("gloo", "nccl", "undefined")
        if len(events) < 2 or not (counts or events[-1].get("collectives")):
            return float("inf")
        return float((events[-1]["collectives"] - events[0]["collectives"]) / (events[-1]["step"] - events[0]["step"]))


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def odd_ones_out(items: list[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    """Those that differ from the majority; all, if there is none."""
    ((usual, count),) = Counter(map(key, items)).most_common(1)
    return [item for item in items if key(item) != usual] if count > len(items) / 2 else items


def stage_of(observed: RunData, process: Process) -> int | None:
    """From the job's stage map, else from torch.distributed.pipelining."""
    declared = observed.plan.stages if observed.plan else []
    stages = (stage for stage, ranks in enumerate(declared) if process.rank in ranks)
    return next(stages, next(iter(process.last("pipeline").get("stages", [])), None))


def find_peers(observed: RunData) -> list[Peers]:
    """Groups of two or more. Processes in worlds of their own have none: `world-size` says so."""
    ranks = [rank for rank in observed.ranks if rank.last("weights") and (rank.library_world_size or 0) > 1]
    found = []
    for model in range(max((len(_models(rank)) for rank in ranks), default=0)):
        members = [(rank, _models(rank)[model]) for rank in ranks if len(_models(rank)) > model]
        for group in group_by(members, lambda member: (*member[1]["group"], member[1]["shapes"])):
            found.append(Peers([rank for rank, _ in group], "a DDP group", model))
    covered = {id(rank) for peers in found if len(peers.ranks) > 1 for rank in peers.ranks}
    found += _without_ddp(observed, [rank for rank in ranks if id(rank) not in covered])
    return [peers for peers in found if len(peers.ranks) > 1]


def _models(process: Process) -> list[Record]:
    return list(process.last("weights").get("models", []))


def _without_ddp(observed: RunData, ranks: list[Process]) -> list[Peers]:
    plan = observed.plan
    if plan and plan.stages:
        return [Peers(group, "one stage") for group in group_by(ranks, lambda rank: stage_of(observed, rank))]
    if plan and plan.data_parallel:
        return [Peers(ranks, "declared data-parallel")] if plan.data_parallel == plan.world_size else []

    def kind(rank: Process) -> Hashable:
        return stage_of(observed, rank), (rank.last("weights").get("optimizer") or {}).get("shapes")

    return [Peers(group, "") for group in group_by(ranks, kind)]
