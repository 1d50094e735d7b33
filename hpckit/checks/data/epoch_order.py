"""Checks that a sampler which shuffles gives each epoch another order."""

from itertools import combinations

from hpckit.checks.data.observations import begin_alike, have_same_samples, name_loader
from hpckit.checks.peers import group_by
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding
from hpckit.model.text import name_ranks
from hpckit.records.data_events import Epoch
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "epoch-order"
_MIN_SIZE = 8  # fewer samples can fall into the same order by chance
_MIN_SINGLE_BATCHES = 3  # fewer passes of one batch are peeks


def check(data: RunData) -> list[Finding]:
    shuffled = [(rank, epochs) for rank in data.ranks for epochs in _shuffled_epochs(rank)]
    if not shuffled:
        return []
    alike = [(rank, epochs) for rank, epochs in shuffled if _have_one_order(epochs)]
    if repeating := [(rank, epochs) for rank, epochs in alike if _repeat_samples(epochs)]:
        return [_repeated(repeating)]
    if alike:
        message = f"{name_loader(alike[0][1][0])} draws the same indices in each epoch, but gets other data for them"
        fix = "nothing is wrong if the dataset reshuffles itself; else call sampler.set_epoch(epoch) before each epoch"
        return [Finding(ID, "unknown", message, fix=fix)]
    return [Finding(ID, "pass", f"the order changes within the first {len(shuffled[0][1])} epochs")]


def _shuffled_epochs(rank: Process) -> list[list[Epoch]]:
    """Group by dataset the epochs whose order should differ."""
    found = []
    of_several_batches = (epoch for epoch in rank.epochs if epoch.length != 1 and epoch.shuffles is not False)
    for epochs in group_by(of_several_batches, lambda epoch: (epoch.dataset, epoch.size)):
        longer = [epoch for epoch in epochs if len(epoch.order) > 1]
        compared = longer or (epochs if len(epochs) >= _MIN_SINGLE_BATCHES else [])
        is_meant_to = epochs[0].shuffles or len({epoch.epoch for epoch in epochs}) == 1
        if len({epoch.step for epoch in compared}) > 1 and is_meant_to and (epochs[0].size or _MIN_SIZE) >= _MIN_SIZE:
            found.append(compared)
    return found


def _have_one_order(epochs: list[Epoch]) -> bool:
    return all(begin_alike(epochs[0].order, epoch.order) for epoch in epochs)


def _repeat_samples(epochs: list[Epoch]) -> bool:
    pairs = (pair for pair in combinations(epochs, 2) if pair[0].step != pair[1].step)
    return any(have_same_samples(*pair) is not False for pair in pairs)


def _repeated(repeating: list[tuple[Process, list[Epoch]]]) -> Finding:
    rank, epochs = repeating[0]
    ranks, first = rank_numbers([rank for rank, _ in repeating]), epochs[0]
    steps = sorted({epoch.step for epoch in epochs})
    message = (
        f"{name_loader(first)} shuffles, but gave {name_ranks(ranks)} the same order "
        f"in the epochs that began at steps {', '.join(f'{step:,}' for step in steps)}"
    )
    if first.epoch is not None and len({epoch.epoch for epoch in epochs}) == 1:
        message += f": its sampler's epoch stays {first.epoch}"
        fix = "call sampler.set_epoch(epoch) before each epoch"
    else:
        fix = "seed the sampler's generator once, or with a seed that depends on the epoch"
    evidence = [
        rank.evidence(f"{epoch.samplers[-1]} from step {epoch.step}: " + " ".join(f"{n:08x}" for n in epoch.order[:3]))
        for epoch in epochs[:2]
        if epoch.samplers
    ]
    return Finding(ID, "warn", message, ranks, evidence, fix + if_meant(ID))
