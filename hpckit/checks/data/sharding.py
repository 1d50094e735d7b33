"""Checks that each replica trains on different data."""

import math

from hpckit.checks.data.observations import least_assuring, name_loader
from hpckit.checks.data.whole_dataset import overlapping_part, ranks_with_one_dataset, unsharded_epoch
from hpckit.checks.no_evidence import no_evidence
from hpckit.checks.peers import Peers, find_peers, group_by, stage_of
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "sharding"
_IN_A_ROW = 3
_FRAMEWORK = (
    "use DistributedDataParallel and a DistributedSampler; on CPUs, the Hugging Face Trainer needs use_cpu=True "
    "and Accelerate cpu=True (or ACCELERATE_USE_CPU=true), or they ignore the process group"
)
_WHAT = {
    "loader": "read the same batches",
    "model": "gave their model the same batches",
    "loss": "had exactly the same losses",
}
_NEEDS_MESH = Finding(
    ID,
    "unknown",
    "the ranks may hold parts of one model, and it is not known which of them should train on different data",
    fix="if none should, set `data_parallel: 1`; for a pipeline, set `stages`; else add `sharding` to skip_checks",
)

Series = dict[int, float]


def check(data: RunData) -> list[Finding]:
    groups = [peers for peers in find_peers(data) if not peers.model]
    if not groups and _has_hidden_replicas(data):
        return [_NEEDS_MESH]
    return least_assuring(finding for peers in groups if (finding := _judge(data, peers)))


def _has_hidden_replicas(data: RunData) -> bool:
    """Whether there are replicas, or may be, although nothing says which ranks they are."""
    joined = [rank for rank in data.ranks if rank.trained and (rank.library_world_size or 0) > 1]
    if len(joined) < 2 or (data.plan and data.plan.stages):
        return False
    declared = data.plan.data_parallel if data.plan else None
    return declared > 1 if declared else any(rank.training.may_shard for rank in joined)


def _judge(data: RunData, peers: Peers) -> Finding | None:
    series = {kind: _series(data, peers.ranks, kind) for kind in _WHAT}
    seen = [kind for kind in _WHAT if all(len(each) >= _IN_A_ROW for each in series[kind])]
    repeats = {kind: found for kind in seen if (found := _repeats(peers.ranks, series[kind]))}
    batches = {kind: series[kind] for kind in seen if kind != "loss"}
    if batches and set(repeats) <= {"loss"}:  # a program may average its loss before backward
        return _distinct(peers, batches)
    if not seen and stage_of(data, peers.ranks[0]):
        return None  # a later stage of a pipeline gets its inputs from the one before
    if not seen:
        return no_evidence(ID, f"fewer than {_IN_A_ROW} batches or losses of each rank were seen", data)
    if (peers.model is None or not batches) and "loss" in seen and "loss" not in repeats:
        return _by_losses(peers, series["loss"])
    status = _severity(peers, set(repeats), set(seen))
    return _same_batches(data, peers, status, repeats) if status else _NEEDS_MESH


def _same_batches(
    data: RunData, peers: Peers, status: FindingStatus, repeats: dict[str, tuple[int, list[Process]]]
) -> Finding:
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
    return Finding(ID, status, message, rank_numbers(ranks), evidence, _FRAMEWORK if lacks_ddp else _fix(ranks))


def _fix(ranks: list[Process]) -> str:
    """Name the cause, if the loader was seen."""
    epoch = next(iter(ranks[0].epochs), None)
    if epoch is None and any(batch.loader for batch in ranks[0].events(ev.Batch)):
        return "give the DataLoader a DistributedSampler, or have each rank take its own part of the data"
    if epoch is None:
        return "have each rank take its own part of the data, or add its rank to the seed that draws the batches"
    if epoch.iterable:
        return f"in the __iter__ of {epoch.dataset}, yield only this rank's share, by dist.get_rank()"
    if epoch.shards or "DistributedSampler" in epoch.samplers:
        return f"give the sampler of {name_loader(epoch)} the global rank and the world size, or leave both out"
    return f"give {name_loader(epoch)} a DistributedSampler"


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
    """Return how certain the fault is, or None where the ranks may hold parts of one model."""
    if peers.model is not None:
        # What went into the model settles it, as a program may cut up what its loader gave.
        sure = ("model" in repeated and repeated != {"model"}) or ("loader" in repeated and "model" not in seen)
        return "fail" if sure else "warn"
    if "loss" not in repeated:
        return None  # stages of a pipeline, of which only the last has a loss
    by_step = list(peers.fingerprints().values())
    plain_fsdp = all(rank.training.fsdp for rank in peers.ranks)
    if not plain_fsdp and any(sample.sharded for samples in by_step for sample in samples):
        return None  # tensor parallelism gives every rank the same batch and loss
    if plain_fsdp or peers.certain:
        return "warn" if repeated == {"loss"} else "fail"
    if any(len({sample.digest for sample in samples}) > 1 for samples in by_step):
        return None
    return "fail" if repeated != {"loss"} and peers.collectives_per_step() < 0.5 else "warn"


def _are_distinct(series: list[Series]) -> bool:
    return len({tuple(each.values()) for each in series}) == len(series)


def _distinct(peers: Peers, batches: dict[str, list[Series]]) -> Finding:
    if not any(map(_are_distinct, batches.values())):
        message = "ranks train on the same batch in every step, as a benchmark on synthetic data does"
        return Finding(ID, "unknown", message, fix="run on the real data")
    # Without the loader's batches among them, each rank cuts its own slice from those.
    if "loader" in batches and (alike := ranks_with_one_dataset(peers.ranks)):
        return _whole_dataset(alike)
    if sizes := overlapping_part(peers.ranks):
        message = (
            f"each rank reads its own subset of {sizes[0]:,} from {sizes[1]:,} samples; "
            "those overlap, unless the ranks loaded different data"
        )
        fix = "give random_split a generator with one seed on all ranks, and the DataLoader a DistributedSampler"
        return Finding(ID, "unknown", message, fix=fix + if_meant(ID))
    return Finding(ID, "pass", f"{name_ranks(rank_numbers(peers.ranks))} each train on different batches")


def _whole_dataset(alike: list[Process]) -> Finding:
    epoch, ranks = unsharded_epoch(alike[0]), rank_numbers(alike)
    order = " in their own order" if epoch and epoch.shuffles else ""
    message = (
        f"{name_ranks(ranks)} each read the whole dataset{order}, so an epoch trains on every sample {len(alike)} times"
    )
    evidence = [rank.evidence(f"draws from all of {epoch.dataset}") for rank in alike[:2] if epoch]
    return Finding(ID, "warn", message, ranks, evidence, _fix(alike) + if_meant(ID), "whole-dataset")


def _by_losses(peers: Peers, losses: list[Series]) -> Finding:
    """Judge ranks without DDP, whose model's inputs are not seen: equal weights and equal data give equal losses."""
    samples = peers.fingerprints().values()
    are_equal = all(len({each.digest for each in step}) == 1 and not step[0].sharded for step in samples)
    is_one_model = peers.certain or are_equal or all(rank.training.fsdp for rank in peers.ranks)
    if not is_one_model or not _are_distinct(losses):
        return _NEEDS_MESH
    return Finding(ID, "pass", f"{name_ranks(rank_numbers(peers.ranks))} get different losses from one model")
