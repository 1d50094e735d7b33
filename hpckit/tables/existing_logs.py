"""The log files of a job that hpckit did not launch, and what they say about its ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from hpckit.readers.rank_labels import RankLabel, WorldSizeClaim
from hpckit.readers.registry import read_files
from hpckit.readers.rows import Reading
from hpckit.store.files import Record
from hpckit.tables.metrics import reported
from hpckit.tables.printed import printed_table
from hpckit.tables.ranks import ranks_frame
from hpckit.tables.rules.jobs import LoggedCurve, LoggedJob, find_jobs
from hpckit.tables.rules.log_order import number_attempts, put_in_order
from hpckit.tables.steps import printed_steps, training_rows

Statement = tuple[Path, WorldSizeClaim]


class ExistingLogs:
    def __init__(self, job: LoggedJob) -> None:
        self.readings = job.readings
        self.world = _read_world(self.readings)
        _continue_attempts(job.attempts)

    @property
    def text_files(self) -> list[Path]:
        return [reading.path for reading in self.readings if reading.is_text]

    @property
    def accounting(self) -> list[Record]:
        """The jobs and steps in saved output of sacct or scontrol."""
        return [record for reading in self.readings for record in reading.records]

    @property
    def has_unknown_format(self) -> bool:
        """Whether a file has lines of text, and no format reads metrics from them."""
        return any(reading.skipped and reading.skipped.reason == "no-metric-lines" for reading in self.readings)

    def rank_table(self, run: str) -> pd.DataFrame:
        """Build the `ranks` table. If nothing tells the processes apart, it has one row, without a rank."""
        return _rank_table(run, self.world, next((each.stages for each in self.readings if each.stages), []))

    def unreadable(self) -> list[str]:
        """Name each file that is not text, if others are; a failure that it shows would go unseen."""
        skipped = [(each.path, each.skipped) for each in self.readings if each.skipped and self.text_files]
        return [f"{path} {why.message}" for path, why in skipped if why.reason == "binary"]

    def skip_reasons(self) -> list[str]:
        """Say why each of the first files without metrics gave none."""
        empty = [reading for reading in self.readings if not reading.rows.size]
        reasons = [f"{reading.path} {reading.skipped.message}" for reading in empty[:3] if reading.skipped]
        return [*reasons, f"{len(empty) - 3:,} more files gave no metrics either"] if len(empty) > 3 else reasons


@dataclass(frozen=True)
class World:
    """What the last job in each file says about its size. None is "not known"."""

    statements: list[Statement]
    writers: set[RankLabel]
    launched: int | None  # ranks, according to the launcher
    tasks: int | None  # Slurm's, each of which may start several ranks
    stated: Statement | None  # the best statement of the size of the process group

    @property
    def seen(self) -> set[int]:
        """The ranks that labelled a line, or named themselves."""
        named = {claim.rank for _, claim in self.statements if self.stated and claim.size == self.stated[1].size}
        return {rank for rank in named | {writer.rank for writer in self.writers} if rank is not None}

    @property
    def size(self) -> int | None:
        seen = self.seen
        counted = len(seen) if len(seen) > 1 and len(seen) == max(seen) + 1 else None
        stated = self.stated[1].size if self.stated else None
        return self.launched or (max(stated, counted or 0) if stated else counted)


def _read_world(readings: Sequence[Reading]) -> World:
    """Work out the world. Local ranks become global ones where the job is known to have been on one node."""
    statements = [(reading.path, claim) for reading in readings for claim in _of_last_job(reading)]
    launcher = [claim for _, claim in statements if claim.origin == "launcher"]
    records = [record for reading in readings for record in reading.records]
    stages = [len({rank for ranks in each.stages for rank in ranks}) for each in readings if each.stages]
    launched = next(
        (claim.size for claim in reversed(launcher) if not claim.counts_tasks), stages[0] if stages else None
    )
    tasks = [claim.size for claim in launcher if claim.counts_tasks] or [record["tasks"] for record in records]
    stated = _best_statement(statements)
    writers = {writer for reading in readings for writer in reading.writers}
    size = stated[1].size if stated and stated[1].origin != "setting" else launched
    locals_seen = {writer.local_rank for writer in writers} - {None}
    per_node = next((claim.per_node for claim in reversed(launcher) if claim.per_node), len(locals_seen))
    if locals_seen and size == per_node and len({writer.task for writer in writers} - {None}) <= 1:
        writers = {replace(each, rank=each.local_rank) if each.local_rank is not None else each for each in writers}
        for rows in (reading.rows for reading in readings if "_local_rank" in reading.rows):
            rows["_rank"] = np.where(np.isnan(rows["_local_rank"]), rows.column("_rank"), rows["_local_rank"])
    if locals_seen or any(writer.task not in (None, writer.rank) for writer in writers):
        # The tasks are torchrun's agents, and their numbers are no ranks.
        writers = {
            each for each in writers if each.task is None or each.rank != each.task or each.local_rank is not None
        }
    return World(statements, writers, launched, max(filter(None, tasks), default=None), stated)


def _rank_table(run: str, world: World, stages: list[list[int]]) -> pd.DataFrame:
    stage_of = {rank: stage for stage, ranks in enumerate(stages) for rank in ranks}
    labels = {RankLabel(rank): None for rank in sorted(world.seen | stage_of.keys())}
    local_of = {writer.rank: writer.local_rank for writer in world.writers if writer.local_rank is not None}
    if not labels:
        labels = dict.fromkeys(
            sorted(world.writers, key=lambda each: (each.task or 0, each.local_rank or 0)) or [RankLabel()]
        )
    claims = [claim for _, claim in world.statements if claim.origin != "launcher"]
    own = {
        _rank_of(claim): claim for claim in sorted(claims, key=lambda claim: (claim.rank is not None, claim.size or 0))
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


def _rank_of(claim: WorldSizeClaim) -> int | None:
    return claim.rank if claim.label.rank is None else claim.label.rank


def _best_statement(statements: list[Statement]) -> Statement | None:
    """Pick the largest process group; else the commonest setting, as a setting may be only a default."""
    if groups := [each for each in statements if each[1].origin in ("library", "group") and each[1].size]:
        return max(groups, key=lambda each: (each[1].size, each[1].origin == "library"))
    settings = [each for each in statements if each[1].origin == "setting"]
    sizes = Counter(claim.size for _, claim in settings)
    return max(reversed(settings), key=lambda each: (each[1].size != 1, sizes[each[1].size]), default=None)


def _of_last_job(reading: Reading) -> list[WorldSizeClaim]:
    """Return the world-size statements that belong to the last job in this file."""
    if not reading.rows.size:
        return reading.claims
    lines = np.array([claim.line for claim in reading.claims])
    trained = np.searchsorted(reading.rows["_line"][reading.rows["_split"] == 0], lines)
    # Claims with much training between them belong to different jobs, unless they are part of every report.
    starts = np.flatnonzero(np.diff(trained) > max(len(reading.writers), 2)) + 1
    return reading.claims[starts[-1] :] if len(starts) and "_attempt" in reading.rows else reading.claims


def read_jobs(name: str, files: list[Path], only: frozenset[str] | None) -> dict[str, ExistingLogs]:
    """Read log files, and sort them into jobs by name. With `only`, just those metrics, and of long files a sample."""
    readings = read_files(files, only)
    for reading in readings:
        put_in_order(reading)
        number_attempts(reading)
    return {job.name: ExistingLogs(job) for job in find_jobs(name, readings, _curve_of)}


def _curve_of(readings: list[Reading]) -> LoggedCurve:
    table = printed_table("", readings)
    steps, _, unit = printed_steps(table)
    if unit == "report" and len(rows := training_rows(table)) and rows["epoch"].notna().all():
        by_epoch = rows.groupby("epoch")["loss"].mean()
        return LoggedCurve(by_epoch.index.to_numpy(float), by_epoch.to_numpy(float), "epoch")
    steps = steps[reported(steps, "loss")]
    return LoggedCurve(steps["step"].to_numpy(float), steps["loss"].to_numpy(float), unit)


def _continue_attempts(attempts: list[list[Reading]]) -> None:
    """Number the attempts of a job that has files of its own for each."""
    earlier = 0
    for files in attempts if len(attempts) > 1 else ():
        own = [reading.rows for reading in files if reading.rows.size]
        for rows in own:
            rows["_attempt"] = np.nan_to_num(rows.column("_attempt")) + earlier
        earlier = max((int(rows["_attempt"].max()) + 1 for rows in own), default=earlier)
