"""Checks that the ranks between them read the whole dataset in an epoch."""

import math
from fractions import Fraction

from hpckit.checks.data.observations import least_assuring, name_loader
from hpckit.checks.peers import group_by
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding
from hpckit.model.text import name_ranks
from hpckit.records.data_events import Epoch, EpochEnd
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "data-coverage"
_SHARD_ONCE = "shard the data in one place only"

Readers = list[tuple[Process, Epoch]]  # each rank's first epoch over one dataset


def check(data: RunData) -> list[Finding]:
    firsts = [
        (rank, epochs[0])
        for rank in data.ranks
        for epochs in group_by(rank.epochs, lambda epoch: (epoch.dataset, epoch.size))
    ]
    groups = group_by(firsts, lambda pair: (pair[1].dataset, pair[1].line, pair[1].step, _counts(pair[1])))
    return least_assuring(finding for readers in groups if (finding := _judge(data, readers)))


def _counts(epoch: Epoch) -> tuple[int, ...]:
    return tuple(count for _, count in epoch.shards)


def _judge(data: RunData, readers: Readers) -> Finding | None:
    first = readers[0][1]
    if not first.shards:
        return None
    shards, read = math.prod(_counts(first)), len({tuple(epoch.shards) for _, epoch in readers})
    silent = max((data.world_size or 0) - len({id(rank) for rank, _ in readers}), 0)  # they may read the other shards
    if read + silent < shards:
        return _unread_shards(readers, Fraction(read + silent, shards))
    if finding := _split_beforehand(readers, shards) or _unequal_seeds(readers) or _cut_by_own_sampler(readers):
        return finding
    if read < shards:
        message = f"{name_loader(first)} has {shards} shards, and only {read} were seen to be read"
        return Finding(ID, "unknown", message, fix="check again when every rank has trained on some batches")
    return Finding(ID, "pass", f"the ranks read all {shards} shards of {name_loader(first)}")


def _unread_shards(readers: Readers, share: Fraction) -> Finding:
    first = readers[0][1]
    if len(first.shards) == 1:
        cause = f"its sampler makes {first.shards[0][1]} shards, and some are read by no rank"
        fix = "give the sampler the number of replicas, and each replica its global rank" + if_meant(ID)
    else:
        cause = f"the data is sharded twice, by {' around '.join(_without_batching(first.samplers))}"
        fix = f"{_SHARD_ONCE}: Accelerate, the Trainer and Lightning do it themselves, so give them a plain DataLoader"
    return _warn(readers, str(share), cause, fix)


def _split_beforehand(readers: Readers, shards: int) -> Finding | None:
    """Find a sampler that shards a dataset which is already this rank's own part."""
    epochs = [epoch for _, epoch in readers]
    dataset = epochs[0].dataset
    # The whole may also hold the validation data.
    parts = [each.part[0] if each.part and each.part[1] < each.part[2] / shards + shards else None for each in epochs]
    if _differ_by_shard(epochs, parts):
        cause = f"the data is sharded twice, as each rank's {dataset} is already its own part"
        return _warn(readers, f"1/{shards}", cause, f"{_SHARD_ONCE}: give every rank the whole dataset")
    if _differ_by_shard(epochs, [each.names for each in epochs]):
        cause = f"each rank's {dataset} lists other samples, so it is sharded twice or was put in the rank's own order"
        fix = "give every rank the whole list, in the same order, and let the sampler alone shard it"
        return _warn(readers, "only a part", cause, fix + if_meant(ID))
    return None


def _differ_by_shard(epochs: list[Epoch], datasets: list[int | None]) -> bool:
    """Whether there are several datasets, and only one shard of each is read. Ranks of a node may share theirs."""
    read = {(dataset, tuple(epoch.shards)) for dataset, epoch in zip(datasets, epochs, strict=True)}
    return None not in datasets and len(read) == len(set(datasets)) > 1


def _unequal_seeds(readers: Readers) -> Finding | None:
    """Find shards that are cut from different shuffles of one dataset, so that they overlap."""
    first = readers[0][1]
    is_plain = first.samplers[-1:] == ["DistributedSampler"] and first.shuffles
    seeds = {(epoch.seed or 0) + (epoch.epoch or 0) for _, epoch in readers}
    if not is_plain or len(seeds) < 2 or len({tuple(epoch.shards) for _, epoch in readers}) < len(readers):
        return None
    share = 1 - (1 - 1 / len(seeds)) ** len(seeds)
    cause = "the ranks' samplers have different seeds, so their shards overlap"
    return _warn(readers, f"about {share:.0%}", cause, "give DistributedSampler the same seed and epoch on every rank")


def _cut_by_own_sampler(readers: Readers) -> Finding | None:
    """Count a whole epoch's samples, where the program's own sampler wraps one that already shards."""
    first, count = readers[0][1], len(readers)
    ends = [end for rank, epoch in readers for end in rank.events(EpochEnd) if _is_end_of(end, epoch)]
    if first.length is not None or not first.size or len(ends) != count or count < 2:
        return None
    total, batch = sum(end.samples for end in ends), ends[0].samples / ends[0].batches
    if abs(total - first.size / count) > count * batch or total + count * batch >= first.size:
        return None
    cause = f"the ranks drew {total:,} of {first.size:,} samples, by {' around '.join(first.samplers)}"
    return _warn(readers, f"1/{count}", cause, _SHARD_ONCE + if_meant(ID))


def _is_end_of(end: EpochEnd, epoch: Epoch) -> bool:
    return (end.step, end.dataset) == (epoch.step, epoch.dataset) and end.exhausted and end.batches > 0


def _without_batching(samplers: list[str]) -> list[str]:
    return [name for name in samplers if name not in ("BatchSampler", "SkipBatchSampler")]


def _warn(readers: Readers, share: str, cause: str, fix: str) -> Finding:
    ranks = rank_numbers([rank for rank, _ in readers])
    message = f"an epoch of {name_loader(readers[0][1])} on {name_ranks(ranks)} covers {share} of the data: {cause}"
    evidence = [
        rank.evidence(", then ".join(f"shard {index} of {count}" for index, count in reversed(epoch.shards)))
        for rank, epoch in readers[:2]
    ]
    return Finding(ID, "warn", message, ranks, evidence, fix)
