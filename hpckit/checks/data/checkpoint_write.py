"""Checks that each checkpoint file has one writer, also among the points of a sweep, and that it is whole."""

import os
import re
from dataclasses import replace

from hpckit.checks.data.observations import latest_events
from hpckit.checks.peers import group_by
from hpckit.checks.training.observed import at_line, if_meant
from hpckit.model.finding import ACROSS_POINTS, Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.checkpoints import other_savers, saved_files
from hpckit.records.data_events import CheckpointWrite
from hpckit.records.processes import Process, rank_numbers
from hpckit.store.sweep_directory import Point
from hpckit.tables.run_data import RunData

ID = "checkpoint-write"
_MIN_EMPTY_SHARE = 0.25
_ONE_WRITER = "save only where dist.get_rank() == 0, or give each rank its own file"
_GLOBAL_RANK = "save only where the global rank is 0, not the local rank: the nodes share this directory"
_GATHER = (
    "gather the weights on all ranks first, as get_model_state_dict() does with full_state_dict=True, "
    "or save every rank's shard with torch.distributed.checkpoint"
)
_OWN_DIRECTORY = "give each point a directory of its own, as with `--out {{ run_dir }}`, and run them again"
_COPIES = re.compile(r"\b(?:cp|mv|rsync|tar)\s")
_MAX_POINTS_NAMED = 5

Writes = list[tuple[Process, CheckpointWrite]]


def check(data: RunData) -> list[Finding]:
    writes = latest_events(data, CheckpointWrite)
    if not writes:
        return []
    point = data.records.directory if data.records else None
    if not isinstance(point, Point) or not (outside := _saved_outside(point)):
        return _within_the_run(data, writes)
    findings = [*_shared_with_other_points(point, outside), *_within_the_run(data, writes)]
    alarms = [finding for finding in findings if finding.status != "pass"]
    first, *others = alarms or findings
    return [replace(first, reason=ACROSS_POINTS) if first.status == "pass" else first, *others]


def _saved_outside(point: Point) -> list[CheckpointWrite]:
    own = point.plan.run_dir if point.plan else str(point.path)
    prefixes = (f"{own}/", f"{os.path.realpath(own)}/")
    return [write for write in saved_files(point) if not write.path.startswith(prefixes)]


def _shared_with_other_points(point: Point, writes: list[CheckpointWrite]) -> list[Finding]:
    for write in writes:
        if others := other_savers(point, write):
            names = ", ".join(each.path.name for each in others[:_MAX_POINTS_NAMED])
            names += ", ..." if others[_MAX_POINTS_NAMED:] else ""
            who = f"{counted(len(others), 'other point')} ({names})"
            message = f"it saved {write.path}{at_line(write.line)}, and so did {who}"
            if point.plan and _COPIES.search("\n".join([point.plan.command, *point.plan.teardown])):
                message += ", so its copy is its own only if they ran one after another"
                return [Finding(ID, "warn", message, fix=_OWN_DIRECTORY, reason="shared-by-points")]
            message += ", so they overwrite one another's checkpoints"
            return [Finding(ID, "fail", message, fix=_OWN_DIRECTORY, reason="shared-by-points")]
    return []


def _within_the_run(data: RunData, writes: Writes) -> list[Finding]:
    writes.sort(key=lambda pair: (pair[1].step, not pair[1].renamed))  # a file is known by its final name
    partial = [(rank, write) for rank, write in writes if _has_empty_weights(write) or write.shards > 1]
    if problems := [finding for finding in (_shared_file(writes), _lone_shard(data, writes, partial)) if finding]:
        return problems
    if any(rank.training.may_shard for rank, _ in partial):
        message = "the ranks save a sharding library's own files, and hpckit cannot tell whether those are complete"
        return [Finding(ID, "unknown", message, fix="load the checkpoint once, to be sure of it")]
    if partial and not any(_went_on(data, rank, write) for rank, write in partial):
        message = "the ranks save shards, and it is not known whether all have finished"
        return [Finding(ID, "unknown", message, fix="check again when the job has come further")]
    writers = name_ranks(rank_numbers([rank for rank, _ in writes]))
    return [Finding(ID, "pass", f"each file that {writers} saved has one writer, and lacks no shard")]


def _shared_file(writes: Writes) -> Finding | None:
    """Find a file that several ranks write in one step, or from one line."""
    at_one_step = group_by(writes, lambda pair: (pair[1].file, pair[1].step))
    from_one_line = group_by(writes, lambda pair: (pair[1].file, pair[1].line))
    for group in (*at_one_step, *from_one_line):
        writers = list({id(rank): rank for rank, _ in group}.values())
        if len(writers) < 2:
            continue
        write, ranks = group[0][1], rank_numbers(writers)
        message = f"{name_ranks(ranks)} each write {write.path}{at_line(write.line)}, first after step {write.step:,}"
        evidence = [rank.evidence(f"wrote {each.path} after step {each.step}") for rank, each in group[:2]]
        is_guarded = all(rank.local_rank == 0 for rank in writers) and (writers[0].world_size or 0) > len(writers)
        fix = _GLOBAL_RANK if is_guarded else _ONE_WRITER
        return Finding(ID, "warn", message + ", so they overwrite one another", ranks, evidence, fix, "shared-file")
    return None


def _has_empty_weights(write: CheckpointWrite) -> bool:
    return write.empty > 0 and write.empty >= _MIN_EMPTY_SHARE * write.weights


def _lone_shard(data: RunData, writes: Writes, partial: Writes) -> Finding | None:
    """Find a save of shards or placeholders, where the ranks that hold the rest saved nothing."""
    judged = {(write.step, write.line, write.shards): (rank, write) for rank, write in reversed(partial)}
    for rank, write in reversed(judged.values()):
        savers = _savers_of_the_rest(writes, write)
        needed = write.shards if write.shards > 1 else 2
        is_own_format = rank.training.may_shard and data.world_size == 1
        if len(savers) >= needed or is_own_format or not _went_on(data, rank, write):
            continue
        if write.shards > 1:
            lacks = f"only 1 of the {write.shards} shards of its tensors"
        else:
            lacks = f"no elements in {write.empty:,} of its {counted(write.weights, 'weight')}"
        ranks = rank_numbers([rank])
        message = (
            f"{write.path}, which {name_ranks(ranks)} saved{at_line(write.line)} after step {write.step:,}, "
            f"has {lacks}, and the rest was not saved"
        )
        evidence = [rank.evidence(f"saved {counted(write.elements, 'element')} in {write.path}")]
        return Finding(ID, "warn", message, ranks, evidence, _GATHER + if_meant(ID), "partial")
    return None


def _savers_of_the_rest(writes: Writes, write: CheckpointWrite) -> set[int]:
    """Return the ids of the ranks that saved their own part at about that point. A generator's state is no part."""
    nearby = ((rank, each) for rank, each in writes if each.step == write.step or each.line == write.line)
    if write.shards > 1:
        return {id(rank) for rank, each in nearby if each.shards > 1}
    return {id(rank) for rank, each in nearby if each.elements or each.empty}


def _went_on(data: RunData, rank: Process, write: CheckpointWrite) -> bool:
    """Whether the job came past this save, so that the other ranks had time for theirs."""
    later = (rank.last(ev.Weights), rank.last(ev.Saved), rank.last(ev.Exit))
    return data.state == "completed" or any(event.step > write.step for event in later if event)
