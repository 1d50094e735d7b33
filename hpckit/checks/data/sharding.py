"""Checks that each replica trains on different data."""

import math

from hpckit.checks.peers import Peers, find_peers, group_by
from hpckit.model.finding import Finding, FindingStatus, by_severity
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "sharding"
_IN_A_ROW = 3
_SAMPLER = "give the DataLoader a DistributedSampler, or have each rank take its own part of the data"
_FRAMEWORK = (
    "use DistributedDataParallel and a DistributedSampler; on CPUs, the Hugging Face Trainer needs use_cpu=True "
    "and Accelerate cpu=True (or ACCELERATE_USE_CPU=true), or they ignore the process group"
)
_WHAT = {
    "loader": "read the same batches",
    "model": "gave their model the same batches",
    "loss": "had exactly the same losses",
}

Series = dict[int, float]


def check(data: RunData) -> list[Finding]:
    judged = [finding for peers in find_peers(data) if not peers.model and (finding := _judge(data, peers))]
    return by_severity(judged)[:1]


def _judge(data: RunData, peers: Peers) -> Finding | None:
    series = {kind: _series(data, peers.ranks, kind) for kind in _WHAT}
    seen = [kind for kind in _WHAT if all(len(each) >= _IN_A_ROW for each in series[kind])]
    repeats = {kind: found for kind in seen if (found := _repeats(peers.ranks, series[kind]))}
    if not repeats:
        return _distinct(peers, {kind: series[kind] for kind in seen if kind != "loss"})
    status = _severity(peers, set(repeats), set(seen))
    if status is None:
        return None
    kind, (step, ranks) = next(iter(repeats.items()))
    steps = range(step, step + _IN_A_ROW)
    also = " and had the same losses" if kind != "loss" and "loss" in repeats else ""
    who = name_ranks(rank_numbers(ranks))
    message = f"{who} {_WHAT[kind]}{also} in steps {steps[0]}-{steps[-1]}, so they repeat one another's work"
    shown = "{:.9g}" if kind == "loss" else "{:08x}"
    evidence = [
        rank.evidence(
            f"{'losses' if kind == 'loss' else 'batches'} " + " ".join(shown.format(of[each]) for each in steps)
        )
        for rank, of in zip(ranks[:2], _series(data, ranks[:2], kind), strict=True)
    ]
    lacks_ddp = peers.model is None and ranks[0].last(ev.ProcessGroup) and not ranks[0].training.fsdp
    return Finding(ID, status, message, rank_numbers(ranks), evidence, _FRAMEWORK if lacks_ddp else _SAMPLER)


def _series(data: RunData, ranks: list[Process], kind: str) -> list[Series]:
    """Return each rank's first losses or batch fingerprints by step."""
    if kind == "loss":
        losses = data.first_steps(ranks, "loss")
        of_ranks = (zip(losses.index.tolist(), values, strict=True) for values in losses.to_numpy().T.tolist())
        return [{step: loss for step, loss in pairs if math.isfinite(loss)} for pairs in of_ranks]
    batches = (rank.events(ev.Batch, last_program=True) for rank in ranks)
    return [
        {event.step: getattr(event, kind) for event in events if getattr(event, kind) is not None} for events in batches
    ]


def _repeats(ranks: list[Process], series: list[Series]) -> tuple[int, list[Process]] | None:
    """Find the first step from which some ranks have the same values for several steps, although those vary."""
    for step in sorted(series[0]):
        spans = [tuple(each.get(step + offset) for offset in range(_IN_A_ROW)) for each in series]
        varying = [
            (rank, span) for rank, span in zip(ranks, spans, strict=True) if None not in span and len(set(span)) > 1
        ]
        if alike := [rank for group in group_by(varying, lambda pair: pair[1]) if len(group) > 1 for rank, _ in group]:
            return step, alike
    return None


def _severity(peers: Peers, repeated: set[str], seen: set[str]) -> FindingStatus | None:
    """Return how certain the fault is, or None where the repeats may be intended."""
    if repeated == {"loss"} and seen != {"loss"}:
        return None  # the data differ; the program averages its loss before backward
    if peers.model is not None:
        # What went into the model settles it, as a program may cut up what its loader gave.
        sure = ("model" in repeated and repeated != {"model"}) or ("loader" in repeated and "model" not in seen)
        return "fail" if sure else "warn"
    if "loss" not in repeated:
        return None  # they may each take a slice of the batch
    by_step = list(peers.fingerprints().values())
    plain_fsdp = all(rank.training.fsdp for rank in peers.ranks)
    if not plain_fsdp and any(sample.sharded for samples in by_step for sample in samples):
        return None  # tensor parallelism gives every rank the same batch and loss
    if plain_fsdp or peers.certain:
        return "warn" if repeated == {"loss"} else "fail"
    if any(len({sample.digest for sample in samples}) > 1 for samples in by_step):
        return None
    return "fail" if repeated != {"loss"} and peers.collectives_per_step() < 0.5 else "warn"


def _distinct(peers: Peers, batches: dict[str, list[Series]]) -> Finding | None:
    if not batches:
        return None
    if any(len({tuple(each.values()) for each in series}) == len(series) for series in batches.values()):
        return Finding(ID, "pass", f"{name_ranks(rank_numbers(peers.ranks))} each train on different batches")
    message = "ranks train on the same batch in every step, as a benchmark on synthetic data does"
    return Finding(ID, "unknown", message, fix="run on the real data")
