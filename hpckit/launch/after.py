"""The earlier stages of a job: the runs of `--after`, and the sweep of `--after-each`."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hpckit.launch.sweeps import AFTER_DIR, Values, comparable, describe
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError
from hpckit.model.job import Job
from hpckit.model.limits import MAX_POINTS
from hpckit.store.files import Record
from hpckit.store.lookup import find_run
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point, SweepDirectory

Reference = str | os.PathLike[str]


@dataclass(frozen=True)
class After:
    runs: Sequence[RunDirectory] = ()  # runs and sweeps that must complete first
    each: SweepDirectory | None = None  # the job gets a point for each of this sweep's

    @classmethod
    def find(cls, runs: Sequence[Reference], each: Reference | None) -> "After":
        sweep = None if each is None else find_run(each)
        if sweep is not None and not isinstance(sweep, SweepDirectory):
            raise HpckitError(f"--after-each takes a sweep, and {sweep.short_path} is a single run. Use --after.")
        if sweep and not (sweep.index and all(point.plan for point in sweep.points)):
            raise HpckitError(f"--after-each: {sweep.short_path} is damaged, so its points are not known.")
        return cls(list({run.path: run for run in map(find_run, runs)}.values()), sweep)

    def __bool__(self) -> bool:
        return bool(self.runs or self.each)

    @property
    def directory(self) -> str | None:
        """What `{{ after_dir }}` stands for, unless each point has its own."""
        return str(self.runs[0].path) if len(self.runs) == 1 else None

    def to_record(self) -> Record:
        """Return the contents of after.json."""
        return {"runs": [str(run.path) for run in self.runs], "each": str(self.each.path) if self.each else None}

    def passes_on(self, parameter: str) -> bool:
        return f"params.{parameter}" in map(_as_parameter, self._swept)

    def inherited_by(self, job: Job) -> Job:
        """Give a job the parameters and the `repeats` of the sweep of `--after-each`, where it has none of its own."""
        if self.each is None or self.each.plan is None:
            return job
        shared = {name: value for name, value in self.each.plan.params.items() if f"params.{name}" not in self._swept}
        update: dict[str, object] = {"params": shared | job.params}
        seeds = [key for key in self.each.plan.seed_keys if key in self._swept]
        repeats = list(map(_as_parameter, seeds))
        if job.repeats is None and (self.each.plan.repeats is not None or repeats != seeds):  # else the default holds
            update["repeats"] = repeats
        return job.model_copy(update=update)

    def points(self, own: list[Values], source: Document) -> list[Values]:
        """Combine the job's own points with those of `--after-each`. A key that both sweep selects from the latter."""
        if self.each is None:
            return own
        inherited = list(map(self._values_of, self.each.points))
        keys = {key for values in inherited for key in values}
        if fixed := sorted(key for key in keys if source.overridden(*key.split(".", 1))):
            problem = f"{fixed[0]} comes from each point of {self.each.short_path}, so it cannot be set."
            raise HpckitError(f"{problem} To follow only the points with some values, use --sweep {fixed[0]}=A,B.")
        points: list[Values] = []
        indexes: dict[tuple[str, ...], dict[str, list[Values]]] = {}
        for values in {json.dumps(values, sort_keys=True): values for values in own}.values():
            common = tuple(sorted(keys.intersection(values)))
            if common not in indexes:
                indexes[common] = defaultdict(list)
                for each in inherited:
                    indexes[common][comparable({key: each.get(key) for key in common})].append(each)
            wanted = {key: values[key] for key in common}
            matches = indexes[common].get(comparable(wanted))
            if not matches:
                fix = f"Add it there first: hpckit resume {self.each.short_path} --sweep KEY=VALUE"
                raise HpckitError(f"--after-each: {self.each.short_path} has no point with {describe(wanted)}. {fix}")
            points += (match | values | match for match in matches)  # its keys first, and spelled as it has them
            if len(points) > MAX_POINTS:
                raise source.error(("sweep",), f"with --after-each, it has over {MAX_POINTS:,} points. Split it.")
        order = {values[AFTER_DIR]: number for number, values in enumerate(inherited)}
        return sorted(points, key=lambda values: order[values[AFTER_DIR]])

    @cached_property
    def _swept(self) -> list[str]:
        return list(dict.fromkeys(key for point in (self.each.points if self.each else ()) for key in point.values))

    def _values_of(self, point: Point) -> Values:
        """Return what a point passes on: all that its sweep varies, as parameters, and its directory."""
        known: Values = {f"params.{name}": value for name, value in (point.plan.params if point.plan else {}).items()}
        known |= point.values
        values = {_as_parameter(key): str(known[key]) for key in self._swept if key in known}
        return values | {AFTER_DIR: str(point.path)}


def _as_parameter(key: str) -> str:
    """Name a swept key for the next stage, which must not get the earlier one's `nodes` or `time` as its own."""
    return key if key.startswith("params.") else f"params.after.{key}"
