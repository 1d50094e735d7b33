"""All that the log files of one job say, where hpckit did not launch it. Each part is read when first used."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from hpckit.model.errors import warn
from hpckit.readers.registry import read_files
from hpckit.readers.rows import Reading, count, get
from hpckit.store.files import Record
from hpckit.tables.printed import printed_table
from hpckit.tables.printed_curve import printed_curve, printed_steps, training_rows
from hpckit.tables.world import World, read_world, world_ranks

_JOB_ID = re.compile(r"^slurm[-_](\d+)\.")
_ARRAY_TASK = re.compile(r"slurm-\d+_\d+(?=\.)")


class ForeignLogs:
    def __init__(self, name: str, files: list[Path], only: frozenset[str] | None = None) -> None:
        """With `only`, just those metrics are read, and of long files a sample."""
        self.name = name
        self.readings = read_files(files, only)
        self.world: World = read_world(self.readings)
        _number_attempts(self.readings)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return printed_table(self.name, self.readings)

    @cached_property
    def training(self) -> pd.DataFrame:
        return training_rows(self.metrics)

    @cached_property
    def steps(self) -> tuple[pd.DataFrame, str]:
        return printed_steps(self.training)

    @property
    def step_unit(self) -> str:
        """What the curve's `step` counts."""
        return self.steps[1]

    @cached_property
    def timed_steps(self) -> tuple[pd.DataFrame, str]:
        return printed_steps(training_rows(self.metrics, for_rates=True))

    @cached_property
    def curve(self) -> pd.DataFrame:
        if len({match[0] for reading in self.readings if (match := _ARRAY_TASK.match(reading.path.name))}) > 1:
            warn("these are several tasks of an array, and one curve is their mean. Give each task's log on its own.")
        return printed_curve(self.name, self.steps[0], self.replicas)

    @property
    def replicas(self) -> int | None:
        """How many ranks a printed rate is multiplied by: it is their own if all print one, and not the same one."""
        rates = self.metrics[self.metrics["split"] == "train"].groupby("rank")["samples_per_s"].mean().dropna()
        own = self.world.size == 1 or (len(rates) == self.world.size and rates.nunique() > 1)
        return self.world.size if own else None

    @property
    def ranks(self) -> pd.DataFrame:
        return world_ranks(self.name, self.world, next((each.stages for each in self.readings if each.stages), []))

    @property
    def records(self) -> list[Record]:
        return [record for reading in self.readings for record in reading.records]

    def lacks(self) -> list[str]:
        """A sentence for each file that gave no metrics. Many such files share one."""
        empty = [reading for reading in self.readings if not count(reading.rows)]
        said = [f"{reading.path} {reading.lack}" for reading in empty[:3]]
        return [*said, f"{len(empty) - 3:,} more files gave no metrics either"] if len(empty) > 3 else said


def job_id_of(path: Path) -> int | None:
    match = _JOB_ID.match(path.name)
    return int(match[1]) if match else None


def _number_attempts(readings: list[Reading]) -> None:
    """`slurm-12.out` and `slurm-15.out` are one after the other, and not two ranks."""
    jobs: dict[int, list[Reading]] = {}
    for reading in readings:
        if count(reading.rows) and (job_id := job_id_of(reading.path)):
            jobs.setdefault(job_id, []).append(reading)
    earlier = 0
    for job in sorted(jobs) if len(jobs) > 1 else ():
        for reading in jobs[job]:
            reading.rows["_attempt"] = np.nan_to_num(get(reading.rows, "_attempt")) + earlier
        earlier = int(max(reading.rows["_attempt"].max() for reading in jobs[job])) + 1
