"""How many ranks a job had, as far as its log files say."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from hpckit.readers.rank_labels import Label
from hpckit.readers.rows import Reading, count, get
from hpckit.readers.world_size import Claim
from hpckit.tables.ranks import ranks_frame

Said = tuple[Path, Claim]


@dataclass(frozen=True)
class World:
    """Of the last job in each file. None is "not known"."""

    said: list[Said]
    writers: set[Label]
    launched: int | None  # by the launcher's own words
    tasks: int | None  # Slurm's, each of which may start several ranks
    stated: Said | None  # the best word on the size of the process group

    @property
    def seen(self) -> set[int]:
        """The ranks that labelled a line, or said who they are."""
        named = {claim.rank for _, claim in self.said if self.stated and claim.size == self.stated[1].size}
        return {rank for rank in named | {writer.rank for writer in self.writers} if rank is not None}

    @property
    def size(self) -> int | None:
        seen = self.seen
        counted = len(seen) if len(seen) > 1 and len(seen) == max(seen) + 1 else None
        stated = self.stated[1].size if self.stated else None
        return self.launched or (max(stated, counted or 0) if stated else counted)


def read_world(readings: Sequence[Reading]) -> World:
    """Also makes local ranks global, where the whole job is known to have been on one node."""
    said = [(reading.path, claim) for reading in readings for claim in _of_last_job(reading)]
    launcher = [claim for _, claim in said if claim.witness == "launcher"]
    records = [record for reading in readings for record in reading.records]
    stages = [len({rank for ranks in each.stages for rank in ranks}) for each in readings if each.stages]
    launched = next((claim.size for claim in reversed(launcher) if not claim.of_tasks), stages[0] if stages else None)
    tasks = [claim.size for claim in launcher if claim.of_tasks] or [record["tasks"] for record in records]
    stated = _best_statement(said)
    writers = {writer for reading in readings for writer in reading.writers}
    size = stated[1].size if stated and stated[1].witness != "setting" else launched
    locals_seen = {writer.local_rank for writer in writers} - {None}
    per_node = next((claim.per_node for claim in reversed(launcher) if claim.per_node), len(locals_seen))
    if locals_seen and size == per_node and len({writer.task for writer in writers} - {None}) <= 1:
        writers = {replace(each, rank=each.local_rank) if each.local_rank is not None else each for each in writers}
        for rows in (reading.rows for reading in readings if "_local_rank" in reading.rows):
            rows["_rank"] = np.where(np.isnan(rows["_local_rank"]), get(rows, "_rank"), rows["_local_rank"])
    if locals_seen or any(writer.task not in (None, writer.rank) for writer in writers):
        # The tasks are torchrun's agents, and their numbers are no ranks.
        writers = {
            each for each in writers if each.task is None or each.rank != each.task or each.local_rank is not None
        }
    return World(said, writers, launched, max(filter(None, tasks), default=None), stated)


def world_ranks(run: str, world: World, stages: list[list[int]]) -> pd.DataFrame:
    """The `ranks` table. If nothing tells the processes apart, it has one row, without a rank."""
    stage_of = {rank: stage for stage, ranks in enumerate(stages) for rank in ranks}
    labels = {Label(rank): None for rank in sorted(world.seen | stage_of.keys())}
    local_of = {writer.rank: writer.local_rank for writer in world.writers if writer.local_rank is not None}
    if not labels:
        labels = dict.fromkeys(
            sorted(world.writers, key=lambda each: (each.task or 0, each.local_rank or 0)) or [Label()]
        )
    claims = [claim for _, claim in world.said if claim.witness != "launcher"]
    own = {
        _speaker(claim): claim for claim in sorted(claims, key=lambda claim: (claim.rank is not None, claim.size or 0))
    }
    stated = world.stated[1].size if world.stated else None
    rows = []
    for label in labels:
        claim = own.get(label.rank) if label.rank is not None else None
        rows.append(
            {
                "rank": label.rank,
                "local_rank": label.local_rank if label.rank is None else local_of.get(label.rank),
                "host": claim and claim.label.host,
                "world_size": world.size,
                "library_rank": claim and claim.rank,
                "library_world_size": claim.size if claim and claim.rank is not None else stated,
            }
        )
    frame = ranks_frame(run, rows)
    return frame.assign(stage=frame["rank"].map(stage_of).astype("Int64")) if stages else frame


def _speaker(claim: Claim) -> int | None:
    return claim.rank if claim.label.rank is None else claim.label.rank


def _best_statement(said: list[Said]) -> Said | None:
    """The largest group is the world. Of settings, which may be defaults, the commonest."""
    if groups := [each for each in said if each[1].witness in ("library", "group") and each[1].size]:
        return max(groups, key=lambda each: (each[1].size, each[1].witness == "library"))
    settings = [each for each in said if each[1].witness == "setting"]
    sizes = Counter(claim.size for _, claim in settings)
    return max(reversed(settings), key=lambda each: (each[1].size != 1, sizes[each[1].size]), default=None)


def _of_last_job(reading: Reading) -> list[Claim]:
    """Those since the training before the last start; if that start has none, those of the one before."""
    if not count(reading.rows):
        return reading.claims
    lines = np.array([claim.line for claim in reading.claims])
    trained = np.searchsorted(reading.rows["_line"][reading.rows["_split"] == 0], lines)
    # Claims with much training between them belong to different jobs, unless they are part of every report.
    starts = np.flatnonzero(np.diff(trained) > max(len(reading.writers), 2)) + 1
    return reading.claims[starts[-1] :] if len(starts) and "_attempt" in reading.rows else reading.claims
