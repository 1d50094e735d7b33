"""Checks that the replicas of a model keep equal weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpckit.checks.no_evidence import no_evidence, not_recorded
from hpckit.checks.peers import MAX_ELEMENTS_OF_METRICS, Peers, find_peers, odd_ones_out, stage_of
from hpckit.checks.training.drift_causes import find_drift_cause
from hpckit.checks.training.observed import is_from_earlier_release
from hpckit.model.finding import Evidence, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "replicas"
_ROUNDING = 0.01  # of the distance that the weights have moved: different processors round differently
_WRAP = (
    "wrap the model in DistributedDataParallel, and call the wrapper; if the ranks are meant to differ, skip this check"
)
_BY_HAND = (
    "broadcast the weights at the start and average the gradients in every step (in Horovod: broadcast_parameters "
    "and DistributedOptimizer); if the ranks are meant to differ, skip this check"
)
_USE_DDP = (
    "call the DDP wrapper and not the module inside it, leave no_sync() for the last backward of each step, "
    "and give every rank the same learning rate"
)


def check(data: RunData) -> list[Finding]:
    groups = find_peers(data)
    judged = [finding for peers in groups if (finding := _judge(data, peers))]
    problems = [finding for finding in judged if finding.status != "pass"]
    return sorted(problems, key=lambda finding: ("fail", "warn", "unknown").index(finding.status))[:3] or judged[:1]


def _judge(data: RunData, peers: Peers) -> Finding | None:
    by_step = peers.fingerprints()
    samples = [sample for of_step in by_step.values() for sample in of_step]
    if peers.model is None and all(rank.training.fsdp for rank in peers.ranks):
        return None  # each has a shard of its own
    if peers.model is None and _may_be_shards(peers, samples):
        return _not_compared(peers, "are shards, and which of them should be equal is not known")
    if len(by_step) < 2:
        missing = f"the weights of {name_ranks(rank_numbers(peers.ranks))} were not seen after an update"
        return replace(no_evidence(ID, missing, data), fix="train for at least two steps")
    apart = _steps_apart(by_step)
    if not apart:
        message = (
            f"weights are equal on {name_ranks(rank_numbers(peers.ranks))} up to step {max(by_step)}, the last compared"
        )
        return Finding(ID, "pass", message)
    if any(isinstance(sample, ev.DdpFingerprint) and sample.joins for sample in samples):
        message = "the ranks take uneven numbers of steps under DDP's join, so their weights cannot be compared"
        return Finding(ID, "unknown", message, fix="give every rank the same number of batches")
    first = next(step for step, of_step in by_step.items() if len({sample.digest for sample in of_step}) > 1)
    if not peers.certain and first == min(by_step) and not _no_gradient_traffic(data, peers):
        return _not_compared(peers, "differ from the start, but the ranks exchange enough to be parts of one model")
    return _drift(data, peers, by_step, first, apart[0])


def _not_compared(peers: Peers, why: str) -> Finding:
    if is_from_earlier_release(peers.ranks):
        return not_recorded(ID)
    fix = "if they are pipeline stages, list them under `stages`; else verify them, and add `replicas` to skip_checks"
    return Finding(ID, "unknown", f"the weights of {name_ranks(rank_numbers(peers.ranks))} {why}", fix=fix)


def _may_be_shards(peers: Peers, samples: list[ev.Fingerprint]) -> bool:
    return any(sample.sharded for sample in samples) or any(rank.training.may_shard for rank in peers.ranks)


def _steps_apart(by_step: dict[int, list[ev.Fingerprint]]) -> list[int]:
    """Find the steps at which the ranks differ by more than rounding explains."""
    apart, start, moved = [], None, 0.0
    for step, samples in by_step.items():
        if len({len(sample.sketch) for sample in samples}) > 1:
            apart.append(step)
            continue
        sketches = np.array([sample.sketch for sample in samples], dtype=float)
        if start is None or start.shape != sketches.shape:
            start, moved = sketches, 0.0
        moved = np.fmax(moved, np.abs(sketches - start).max(axis=0))
        beyond_rounding = np.ptp(sketches, axis=0) > _ROUNDING * moved + 1e-6 * np.abs(sketches).max(axis=0)
        if beyond_rounding.any() or np.isnan(sketches).any(axis=0).sum() != np.isnan(sketches).all(axis=0).sum():
            apart.append(step)
    return apart


def _no_gradient_traffic(data: RunData, peers: Peers) -> bool:
    """Whether these are replicas of a stage, or each have a loss and exchange too little to share one model."""
    if stage_of(data, peers.ranks[0]) is not None:
        return True
    mpi, traffic = peers.ranks[0].last(ev.MpiWorld), peers.ranks[0].last(ev.Traffic)
    if mpi and mpi.world_size > 1:  # its messages are not counted
        return peers.ranks[0].library == "Horovod"
    largest = traffic.largest_elements if traffic else None
    only_metrics = peers.collectives_per_step() < 1.5 if largest is None else largest <= MAX_ELEMENTS_OF_METRICS
    return only_metrics and bool(data.first_steps(peers.ranks, "loss").count().all())


def _drift(data: RunData, peers: Peers, by_step: dict[int, list[ev.Fingerprint]], first: int, clear: int) -> Finding:
    pairs = list(zip(peers.ranks, by_step[clear], strict=True))
    at_fault = [rank for rank, _ in odd_ones_out(pairs, lambda pair: pair[1].digest)]
    before = max((step for step in by_step if step < first), default=None)
    course = "differ from the start" if before is None else f"were equal {_when(before)} and differ after step {first}"
    stage = stage_of(data, peers.ranks[0])
    among = name_ranks(rank_numbers(peers.ranks)) + ("" if stage is None else f" (stage {stage})")
    message = f"the weights of {among} {course}"
    if len(at_fault) < len(pairs):
        message += f", on {name_ranks(rank_numbers(at_fault))} alone"
    fix, reason = _USE_DDP, ""
    is_averaged = peers.model is not None or peers.share_gradients()
    if is_averaged and before is not None and (cause := find_drift_cause(data, peers, before, first)):
        message, fix, reason = f"{message}: {cause.text}", cause.fix, cause.reason
    elif peers.model is None and peers.ranks[0].last(ev.ProcessGroup):
        message, fix = f"{message}: no DistributedDataParallel averages their gradients", _WRAP
    elif peers.model is None:
        fix = _BY_HAND
    sample = by_step[clear][0]
    certain = peers.certain and not (isinstance(sample, ev.DdpFingerprint) and sample.comm_hook)
    evidence = _evidence([*at_fault[:1], *(rank for rank in peers.ranks if rank is not at_fault[0])][:2], peers, clear)
    return Finding(ID, "fail" if certain else "warn", message, rank_numbers(at_fault), evidence, fix, reason)


def _when(step: int) -> str:
    return "at the start" if step == 0 else f"after {counted(step, 'step')}"


def _evidence(ranks: Sequence[Process], peers: Peers, step: int) -> list[Evidence]:
    return [rank.evidence(f"weights {peers.weights(rank)[step].digest:08x} {_when(step)}") for rank in ranks]
