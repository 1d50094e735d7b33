"""Checks that a DataLoader's workers do not repeat one another."""

from hpckit.checks.data.observations import name_loader
from hpckit.model.finding import Finding
from hpckit.model.text import name_ranks
from hpckit.records.data_events import Epoch
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "duplicate-batches"
_SPLIT_STREAM = "in the dataset's __iter__, yield only this worker's share, by torch.utils.data.get_worker_info()"
_SEED_WORKERS = "each worker gets a copy of the dataset's random generator: seed it anew in a worker_init_fn"


def check(data: RunData) -> list[Finding]:
    with_workers = [(rank, epoch) for rank in data.ranks for epoch in rank.epochs if epoch.workers > 1]
    if not with_workers:
        return []
    if repeating := [(rank, epoch) for rank, epoch in with_workers if epoch.workers_repeat]:
        return [_repeated(repeating)]
    first = with_workers[0][1]
    judged = {(epoch.dataset, epoch.size) for _, epoch in with_workers if epoch.workers_repeat is False}
    if unsure := [epoch for _, epoch in with_workers if (epoch.dataset, epoch.size) not in judged]:
        message = f"{name_loader(unsure[0])} gave too few batches of differing tensors to compare its workers"
        return [Finding(ID, "unknown", message, fix="train on real data, for two batches from each worker or more")]
    if streams := [epoch for _, epoch in with_workers if epoch.iterable]:
        message = (
            f"the workers of {name_loader(streams[0])} begin with different batches, "
            "but so would workers that each shuffle the whole stream"
        )
        return [Finding(ID, "unknown", message, fix=f"unless it does already: {_SPLIT_STREAM}")]
    return [Finding(ID, "pass", f"the {first.workers} workers of {name_loader(first)} give different batches")]


def _repeated(repeating: list[tuple[Process, Epoch]]) -> Finding:
    rank, epoch = repeating[0]
    ranks = rank_numbers([rank for rank, _ in repeating])
    message = (
        f"the {epoch.workers} workers of {name_loader(epoch)} give the same batches, "
        f"so each comes {epoch.workers} times on {name_ranks(ranks)}, from step {epoch.step:,} on"
    )
    labels = " ".join(f"{tensors[-1]:08x}" for tensors in epoch.tensors if tensors)
    evidence = [rank.evidence(f"batches of {epoch.dataset} {labels}")]
    return Finding(ID, "warn", message, ranks, evidence, _SPLIT_STREAM if epoch.iterable else _SEED_WORKERS)
