"""Finds replicas that each draw from all of one dataset, so that their batches differ but their epochs do not."""

from itertools import groupby

from hpckit.records.data_events import DrawnSamples, Epoch
from hpckit.records.processes import Process

_MIN_SAMPLES, _MIN_LABELS = 3, 24
_MAX_PERIOD = 16


def ranks_with_one_dataset(ranks: list[Process]) -> list[Process]:
    """Return the first rank and those that were seen to draw the same samples; none if there are no such others."""
    first, *others = ranks
    signs = (_have_same_files, _streamed_same_labels, _drew_same_samples)
    alike = [rank for rank in others if any(sign(first, rank) for sign in signs)]
    return [first, *alike] if alike else []


def overlapping_part(ranks: list[Process]) -> tuple[int, int] | None:
    """Return the size of the ranks' own subsets and of their whole, if they differ but are too large to be shards."""
    parts = [epoch.part for epoch in map(unsharded_epoch, ranks) if epoch and epoch.part]
    if len(parts) < len(ranks) or len(set(parts)) < 2 or len({whole for _, _, whole in parts}) > 1:
        return None
    (_, size, whole), total = parts[0], sum(size for _, size, _ in parts)
    return (size, whole) if total > whole + len(ranks) else None  # equal shares may be padded


def unsharded_epoch(rank: Process) -> Epoch | None:
    return next((epoch for epoch in rank.epochs if epoch.iterable or (epoch.once_each and not epoch.shards)), None)


def _have_same_files(*ranks: Process) -> bool:
    files = {epoch.files if epoch and epoch.size else None for epoch in map(unsharded_epoch, ranks)}
    return len(files) == 1 and None not in files


def _streamed_same_labels(*ranks: Process) -> bool:
    labels = {rank.epochs[0].labels if rank.epochs else None for rank in ranks}
    return len(labels) == 1 and None not in labels


def _drawn(rank: Process) -> dict[int, list[int]]:
    event = rank.last(DrawnSamples)
    return dict(zip(event.indices, event.tensors, strict=False)) if event else {}


def _drew_same_samples(first: Process, second: Process) -> bool:
    """Whether the indices that both drew gave the same samples, as they would not in data that is split by rank."""
    ours, theirs = _drawn(first), _drawn(second)
    common = sorted(ours.keys() & theirs.keys())
    our_columns, their_columns = (zip(*(drawn[each] for each in common), strict=False) for drawn in (ours, theirs))
    columns = [(one, other) for one, other in zip(our_columns, their_columns, strict=False) if len(set(one)) > 1]
    equal = [one for one, other in columns if one == other]
    if len(equal) == len(columns):
        return bool(equal) and len(common) >= _MIN_SAMPLES
    # Random augmentation leaves only the labels equal.
    return len(common) >= _MIN_LABELS and any(_are_irregular(common, labels) for labels in equal)


def _are_irregular(indices: list[int], labels: tuple[int, ...]) -> bool:
    """Whether labels are neither sorted nor counted off in turn. Such labels would agree between different shards."""
    are_sorted = sum(1 for _ in groupby(labels)) == len(set(labels))
    places = ([index % period for index in indices] for period in range(2, max(_MAX_PERIOD, len(set(labels))) + 1))
    are_periodic = any(len(set(zip(each, labels, strict=True))) == len(set(each)) for each in places)
    return not are_sorted and not are_periodic
