"""Checks that ranks with the same work take about the same number of steps."""

from hpckit.checks import world_size
from hpckit.checks.peers import group_by, workload
from hpckit.checks.records import cut_short
from hpckit.model.finding import Finding, by_severity
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "uneven-steps"
_MIN_SHARE = 0.75  # of the steps of the rank that took most
_MIN_MISSING_STEPS = 5
_FIX = (
    "give every rank equally many batches, and let all ranks stop together; "
    "if their work is meant to differ, add `uneven-steps` to skip_checks"
)


def check(data: RunData) -> list[Finding]:
    are_independent = data.plan and world_size.ID in data.plan.skip_checks
    if data.state != "completed" or (data.world_size or 0) < 2 or are_independent:
        return []
    incomplete = {id(rank) for rank, _ in cut_short(data)}  # `records` reports those
    last_steps = zip(data.ranks, data.last_steps(data.ranks), strict=True)
    counts = [(rank, int(step)) for rank, step in last_steps if step and id(rank) not in incomplete]
    groups = group_by(counts, lambda pair: workload(data, pair[0]))
    return by_severity(_judge(group) for group in groups if len(group) > 1)[:1]


def _judge(counts: list[tuple[Process, int]]) -> Finding:
    busiest, most = max(counts, key=lambda pair: pair[1])
    idlest, fewest = min(counts, key=lambda pair: pair[1])
    behind = [pair for pair in counts if pair[1] < _MIN_SHARE * most and most - pair[1] >= _MIN_MISSING_STEPS]
    if not behind:
        who = name_ranks(rank_numbers([rank for rank, _ in counts]))
        return Finding(ID, "pass", f"{who} each took {_span(fewest, most)}")
    ranks = rank_numbers([rank for rank, _ in behind])
    taken = _span(fewest, max(steps for _, steps in behind))
    message = f"{name_ranks(ranks)} took {taken}, while rank {busiest.rank} took {most:,}"
    evidence = [idlest.evidence(counted(fewest, "step")), busiest.evidence(counted(most, "step"))]
    return Finding(ID, "warn", message, ranks, evidence, _FIX)


def _span(fewest: int, most: int) -> str:
    return counted(most, "step") if fewest == most else f"{fewest:,} to {most:,} steps"
