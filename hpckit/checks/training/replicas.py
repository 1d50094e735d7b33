"""Checks that the replicas of a model keep equal weights."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from hpckit.checks.no_evidence import no_evidence, not_recorded
from hpckit.checks.peers import (
    MAX_ELEMENTS_OF_METRICS,
    Fingerprints,
    Peers,
    find_peers,
    for_all_groups,
    group_by,
    part_peers,
    stage_of,
)
from hpckit.checks.training.drift import ID as ID
from hpckit.checks.training.drift import Drift, replicated_part_differs, unwrapped_part_differs, whole_model_differs
from hpckit.checks.training.observed import is_from_earlier_release
from hpckit.model.finding import Finding, by_severity
from hpckit.records import events as ev
from hpckit.tables.run_data import RunData

_ROUNDING = 0.01  # of the distance that the weights have moved: different processors round differently
_DECLARE = (
    "declare the layout with `mesh`, or pipeline stages with `stages`; else verify them, and add `replicas` to "
    "skip_checks"
)
_ARE_SHARDS = "are shards, and which of them should be equal is not known"
_UNDER_JOIN = Finding(
    ID,
    "unknown",
    "the ranks take uneven numbers of steps under DDP's join, so their weights cannot be compared",
    fix="give every rank the same number of batches",
)
_MAX_PROBLEMS = 3


def check(data: RunData) -> list[Finding]:
    judged = [(peers, _judge(data, peers)) for peers in find_peers(data)]
    judged += [(peers, _judge_part(data, peers, peers.part)) for peers in part_peers(data) if peers.part]
    alike = group_by(((peers, found) for peers, found in judged if found), lambda pair: _subject(data, *pair))
    findings = by_severity(for_all_groups([finding for _, finding in group]) for group in alike)
    if problems := [finding for finding in findings if finding.status != "pass"]:
        return problems[:_MAX_PROBLEMS]
    has_ddp = any(peers.model is not None for peers, _ in judged)
    if data.topology.has_hidden_axis or not (data.topology.is_known or has_ddp):
        joined = [rank for rank in data.ranks if rank.trained and (rank.library_world_size or 0) > 1]
        is_one_replica = data.plan and (data.plan.data_parallel == 1 or data.plan.stages)
        if len(joined) > 1 and not is_one_replica:
            return [_not_compared(Peers(joined, False), _ARE_SHARDS) if data.topology.is_recorded else not_recorded(ID)]
    message = "; ".join(finding.message for finding in findings[:_MAX_PROBLEMS])
    return [Finding(ID, "pass", message)] if findings else []


def _subject(data: RunData, peers: Peers, finding: Finding) -> Hashable:
    """Return a key that is equal where the same was found of the same parameters in several groups of a mesh."""
    if peers.part:
        return finding.status, finding.reason, peers.part.model, peers.part.axis
    if finding.status == "pass":
        return finding.status
    return finding.status, finding.fix, peers.model, stage_of(data, peers.ranks[0])


def _judge(data: RunData, peers: Peers) -> Finding | None:
    by_step = peers.fingerprints()
    samples = [sample for of_step in by_step.values() for sample in of_step]
    if peers.model is None and not all(data.topology.place(rank).is_known for rank in peers.ranks):
        return _not_compared(peers, _ARE_SHARDS)
    if len(by_step) < 2:
        return _not_seen(data, peers)
    apart = _steps_apart(by_step)
    if not apart:
        return Finding(ID, "pass", f"weights are equal on {peers.name} up to step {max(by_step)}, the last compared")
    if any(isinstance(sample, ev.DdpFingerprint) and sample.joins for sample in samples):
        return _UNDER_JOIN
    drift = Drift.of(peers, by_step, apart)
    if not peers.certain and drift.equal_at is None and not _no_gradient_traffic(data, peers):
        return _not_compared(peers, "differ from the start, but the ranks exchange enough to be parts of one model")
    return whole_model_differs(data, drift)


def _judge_part(data: RunData, peers: Peers, part: ev.Part) -> Finding | None:
    by_step = peers.fingerprints()
    if len(by_step) < 2:
        return _not_seen(data, peers) if part.axis else None
    histories = zip(*by_step.values(), strict=True)
    if not part.axis and any(len({sample.digest for sample in history}) == 1 for history in histories):
        return None  # not every rank trains it, as with a teacher, or a classifier for rank 0's evaluation
    apart = _steps_apart(by_step)
    if not apart:
        message = f"the replicated weights of {part.model} are equal on {peers.name} up to step {max(by_step)}"
        return Finding(ID, "pass", message)
    if any(model.joins for model in peers.ranks[0].ddp_models):
        return _UNDER_JOIN
    drift = Drift.of(peers, by_step, apart)
    return replicated_part_differs(data, drift, part) if part.axis else unwrapped_part_differs(data, drift, part)


def _not_seen(data: RunData, peers: Peers) -> Finding:
    missing = f"the weights of {peers.name} were not seen after an update"
    return replace(no_evidence(ID, missing, data), fix="train for at least two steps")


def _not_compared(peers: Peers, why: str) -> Finding:
    if is_from_earlier_release(peers.ranks):
        return not_recorded(ID)
    return Finding(ID, "unknown", f"the weights of {peers.name} {why}", fix=_DECLARE)


def _steps_apart(by_step: Fingerprints) -> dict[int, list[int]]:
    """Find the steps at which the ranks differ by more than rounding explains, and at which places of the sketch."""
    apart: dict[int, list[int]] = {}
    start, moved = None, 0.0
    for step, samples in by_step.items():
        if len({len(sample.sketch) for sample in samples}) > 1:
            apart[step] = []
            continue
        sketches = np.array([sample.sketch for sample in samples], dtype=float)
        if start is None or start.shape != sketches.shape:
            start, moved = sketches, 0.0
        moved = np.fmax(moved, np.abs(sketches - start).max(axis=0))
        beyond_rounding = np.ptp(sketches, axis=0) > _ROUNDING * moved + 1e-6 * np.abs(sketches).max(axis=0)
        differs = beyond_rounding | (np.isnan(sketches).any(axis=0) != np.isnan(sketches).all(axis=0))
        if differs.any():
            apart[step] = np.flatnonzero(differs).tolist()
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
