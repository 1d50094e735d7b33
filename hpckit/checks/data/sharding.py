"""Checks that each replica trains on different data, and the ranks that share a layer on the same."""

from hpckit.checks.data.observations import least_assuring, name_loader
from hpckit.checks.data.split_model import ID as ID
from hpckit.checks.data.split_model import (
    Series,
    first_series,
    judge_pipeline,
    judge_tensor_group,
    sampler_advice,
    tensor_groups,
)
from hpckit.checks.data.whole_dataset import overlapping_part, ranks_with_one_dataset, unsharded_epoch
from hpckit.checks.no_evidence import no_evidence, not_recorded
from hpckit.checks.peers import Peers, data_parallel_peers, for_all_groups, group_by, stage_of
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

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
    fix="if none should, set `data_parallel: 1`; else declare the layout with `mesh` or `stages`, or add `sharding` to "
    "skip_checks",
)


def check(data: RunData) -> list[Finding]:
    groups, topology = [peers for peers in data_parallel_peers(data) if not _may_share(data, peers)], data.topology
    by_axis = (
        [_judge(data, peers) for peers in groups] if groups else [_hidden_replicas(data)],
        [_NEEDS_MESH] if topology.has_hidden_axis else [judge_tensor_group(data, each) for each in tensor_groups(data)],
        [judge_pipeline(data, ranks) for ranks in topology.groups("pipeline") if len(ranks) > 1],
    )
    findings = [_for_all_groups(found) for judged in by_axis if (found := [each for each in judged if each])]
    if findings and all(finding.status == "pass" for finding in findings):
        return [Finding(ID, "pass", "; ".join(finding.message for finding in findings))]
    # Groups that mix their batches may look like replicas that repeat one another, too.
    return least_assuring(sorted(findings, key=lambda finding: finding.reason != "split-group"))


def _for_all_groups(findings: list[Finding]) -> Finding:
    """Let the worst finding stand for the groups of one axis."""
    (worst,) = least_assuring(findings)
    return for_all_groups([each for each in findings if (each.status, each.fix) == (worst.status, worst.fix)])


def _may_share(data: RunData, peers: Peers) -> bool:
    """Whether the job has fewer replicas than ranks that shard one model, so that some must have the same batches."""
    plan = data.plan
    declared = plan.data_parallel if plan and not (plan.stages or plan.mesh) else None
    return peers.model is None and len(peers.ranks) > (declared or len(peers.ranks))


def _hidden_replicas(data: RunData) -> Finding | None:
    """Say so if there are replicas, or may be, although nothing says which ranks they are."""
    joined = [rank for rank in data.ranks if rank.trained and (rank.library_world_size or 0) > 1]
    if len(joined) < 2 or (data.plan and data.plan.stages):
        return None
    if data.topology.is_known or (data.plan and data.plan.data_parallel):
        return _NEEDS_MESH if (data.topology.replicas or 1) > 1 else None
    return _NEEDS_MESH if data.topology.is_recorded or joined[0].training.may_shard else not_recorded(ID)


def _judge(data: RunData, peers: Peers) -> Finding | None:
    series = {kind: first_series(data, peers.ranks, kind) for kind in _WHAT}
    seen = [kind for kind in _WHAT if all(len(each) >= _IN_A_ROW for each in series[kind])]
    repeats = {kind: found for kind in seen if (found := _repeats(peers.ranks, series[kind]))}
    batches = {kind: series[kind] for kind in seen if kind != "loss"}
    if batches and set(repeats) <= {"loss"}:  # a program may average its loss before backward
        return _distinct(data, peers, batches)
    if not seen and stage_of(data, peers.ranks[0]):
        return None  # a later stage of a pipeline gets its inputs from the one before
    if not seen:
        return no_evidence(ID, f"fewer than {_IN_A_ROW} batches or losses of each rank were seen", data)
    sees_inputs = peers.model is not None or (peers.certain and "model" in seen)
    if not (sees_inputs and batches) and "loss" in seen and "loss" not in repeats:
        return _by_losses(data, peers, series["loss"])
    status = _severity(set(repeats), set(seen)) if sees_inputs else _severity_by_weights(data, peers, set(repeats))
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
        for rank, of in zip(ranks[:2], first_series(data, ranks[:2], kind), strict=True)
    ]
    lacks_ddp = ranks[0].last(ev.ProcessGroup) and not data.topology.place(ranks[0]).groups.keys() - {"pipeline"}
    return Finding(ID, status, message, rank_numbers(ranks), evidence, _FRAMEWORK if lacks_ddp else _fix(data, ranks))


def _fix(data: RunData, ranks: list[Process]) -> str:
    """Name the cause, if the loader was seen."""
    epoch = next(iter(ranks[0].epochs), None)
    if data.topology.shares_batches:
        return f"split the data by the data-parallel rank, not the global one: {sampler_advice(data)}"
    if epoch is None and any(batch.loader for batch in ranks[0].events(ev.Batch)):
        return "give the DataLoader a DistributedSampler, or have each rank take its own part of the data"
    if epoch is None:
        return "have each rank take its own part of the data, or add its rank to the seed that draws the batches"
    if epoch.iterable:
        return f"in the __iter__ of {epoch.dataset}, yield only this rank's share, by dist.get_rank()"
    if epoch.shards or "DistributedSampler" in epoch.samplers:
        return f"give the sampler of {name_loader(epoch)} the global rank and the world size, or leave both out"
    return f"give {name_loader(epoch)} a DistributedSampler"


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


def _severity(repeated: set[str], seen: set[str]) -> FindingStatus:
    """Return how certain the fault is. What went into the model settles it: a program may cut up what it loaded."""
    sure = ("model" in repeated and repeated != {"model"}) or ("loader" in repeated and "model" not in seen)
    return "fail" if sure else "warn"


def _severity_by_weights(data: RunData, peers: Peers, repeated: set[str]) -> FindingStatus | None:
    """Return how certain the fault is where the model's inputs were not seen; None if they may share one model."""
    if "loss" not in repeated and "model" not in repeated:
        # Stages of a pipeline, of which only the last has a loss.
        return "warn" if data.topology.place(peers.ranks[0]).is_wrapped else None
    if _has_unexplained_shards(data, peers):
        return None  # tensor parallelism gives every rank the same batch and loss
    if peers.certain:
        return "warn" if repeated == {"loss"} else "fail"
    if any(len({sample.digest for sample in samples}) > 1 for samples in peers.fingerprints().values()):
        return None
    return "fail" if repeated != {"loss"} and peers.collectives_per_step() < 0.5 else "warn"


def _has_unexplained_shards(data: RunData, peers: Peers) -> bool:
    samples = (sample for of_step in peers.fingerprints().values() for sample in of_step)
    return not data.topology.place(peers.ranks[0]).is_known and any(sample.sharded for sample in samples)


def _are_distinct(series: list[Series]) -> bool:
    return len({tuple(each.values()) for each in series}) == len(series)


def _distinct(data: RunData, peers: Peers, batches: dict[str, list[Series]]) -> Finding:
    if not any(map(_are_distinct, batches.values())):
        message = "ranks train on the same batch in every step, as a benchmark on synthetic data does"
        return Finding(ID, "unknown", message, fix="run on the real data")
    # Without the loader's batches among them, each rank cuts its own slice from those.
    if "loader" in batches and (alike := ranks_with_one_dataset(peers.ranks)):
        return _whole_dataset(data, alike)
    if sizes := overlapping_part(peers.ranks):
        message = (
            f"each rank reads its own subset of {sizes[0]:,} from {sizes[1]:,} samples; "
            "those overlap, unless the ranks loaded different data"
        )
        fix = "give random_split a generator with one seed on all ranks, and the DataLoader a DistributedSampler"
        return Finding(ID, "unknown", message, fix=fix + if_meant(ID))
    return Finding(ID, "pass", f"{name_ranks(rank_numbers(peers.ranks))} each train on different batches")


def _whole_dataset(data: RunData, alike: list[Process]) -> Finding:
    epoch, ranks = unsharded_epoch(alike[0]), rank_numbers(alike)
    order = " in their own order" if epoch and epoch.shuffles else ""
    message = (
        f"{name_ranks(ranks)} each read the whole dataset{order}, so an epoch trains on every sample {len(alike)} times"
    )
    evidence = [rank.evidence(f"draws from all of {epoch.dataset}") for rank in alike[:2] if epoch]
    return Finding(ID, "warn", message, ranks, evidence, _fix(data, alike) + if_meant(ID), "whole-dataset")


def _by_losses(data: RunData, peers: Peers, losses: list[Series]) -> Finding:
    """Judge ranks whose model's inputs are not seen: equal weights and equal data give equal losses."""
    are_equal = all(len({each.digest for each in step}) == 1 for step in peers.fingerprints().values())
    is_one_model = peers.certain or (are_equal and not _has_unexplained_shards(data, peers))
    if not is_one_model or not _are_distinct(losses):
        return _NEEDS_MESH
    return Finding(ID, "pass", f"{peers.name} get different losses from one model")
