"""Keeps a run of several ranks from passing unless it was shown that they train one model together."""

from dataclasses import replace

from hpckit.checks import world_size
from hpckit.checks.data import sharding
from hpckit.checks.no_evidence import no_evidence
from hpckit.checks.peers import group_by, stage_of
from hpckit.checks.training import replicas
from hpckit.model.finding import NOT_RECORDED, UNVERIFIED, Finding
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.metrics import reported
from hpckit.tables.run_data import RunData

_COMPARED = {replicas.ID: "weights", sharding.ID: "batches"}


def mark_unverified(check: str, findings: list[Finding], data: RunData) -> list[Finding]:
    """Return a check's findings, with the reason UNVERIFIED on each `unknown` that rules out `pass`."""
    is_essential = check == world_size.ID or check in _COMPARED
    if not is_essential or not data.records or (data.world_size or len(data.ranks)) < 2:
        return findings
    if not findings and (unseen := _unseen_replicas(data)):
        findings = [_not_seen(check, unseen, data)]
    return [
        replace(each, reason=UNVERIFIED) if each.status == "unknown" and each.reason != NOT_RECORDED else each
        for each in findings
    ]


def _unseen_replicas(data: RunData) -> list[Process]:
    """Find the ranks of a training job that may be replicas, and whose weights the probe never saw."""
    stages = group_by(data.ranks, lambda rank: stage_of(data, rank))
    unseen = [rank for ranks in stages if len(ranks) > 1 for rank in ranks if not rank.last(ev.Weights)]
    if not unseen:
        return []
    trains = any(rank.trained or rank.last(ev.Backward) for rank in data.ranks) or reported(data.curve, "loss").any()
    return unseen if trains else []


def _not_seen(check: str, ranks: list[Process], data: RunData) -> Finding:
    who = name_ranks(rank_numbers(ranks)) or "the ranks"
    finding = no_evidence(check, f"the job trains, but the {_COMPARED[check]} of {who} were not seen", data)
    if data.state != "completed" or (data.plan and not data.plan.probe):
        return finding
    fix = "hpckit compares only ranks that step a torch optimizer, with the probe loaded"
    if ranks[0].last(ev.JaxWorld):
        fix = "the probe does not see JAX's arrays"
    fix += "; if you have verified them yourself, add `replicas` and `sharding` to skip_checks"
    return replace(finding, fix=fix)
