"""Turns a job's `sweep` into its points."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError
from hpckit.model.job import Job
from hpckit.model.limits import LARGEST_NUMBER, MAX_POINTS, MAX_SWEPT_VALUES

_OF_THE_WHOLE_SWEEP = ("sweep", "max_parallel", "snapshot", "workdir")
_NESTED = ("params", "env", "sbatch", "srun")

Values = dict[str, Any]


def expand(job: Job, source: Document, grid: Mapping[str, Any], fixed: Collection[str]) -> list[Values]:
    """`grid` is the command line's, which multiplies the file's sweep. Keys that it has `fixed` are not swept."""
    of_file = job.sweep or {}
    listed = [_flat(point, source) for point in of_file] if isinstance(of_file, list) else [{}]
    axes = {} if isinstance(of_file, list) else _flat(of_file, source)
    beaten = {*fixed, *grid} if not source.overridden("sweep") else set(grid)
    listed = [{key: value for key, value in point.items() if key not in beaten} for point in listed]
    axes = {key: values for key, values in axes.items() if key not in beaten} | _flat(grid, source)
    axes = {key: values if isinstance(values, list) else [values] for key, values in axes.items()}
    if empty := next((key for key, values in axes.items() if not values), None):
        raise source.error(("sweep", empty), "has no values. List some, or remove the key.")
    count = len(listed) * math.prod(map(len, axes.values()))
    if count > MAX_POINTS:
        many = f"{count:,}" if count <= LARGEST_NUMBER else f"more than {LARGEST_NUMBER:,}"
        raise source.error(("sweep",), f"has {many} points, and the limit is {MAX_POINTS:,}. Split it.")
    if count * (len(axes) + max(map(len, listed))) > MAX_SWEPT_VALUES:
        raise source.error(("sweep",), f"the limit for points times keys is {MAX_SWEPT_VALUES:,}. Sweep fewer keys.")
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    points = [point | combination for point in listed for combination in combinations]
    for key, value in (item for point in points for item in point.items()):
        if key.startswith("params.") and (not isinstance(value, str) or "\0" in value):
            raise source.error(("sweep", key), f"each value must be one piece of text. Found {value!r:.60}.")
    return points


def with_objects(sweep: Any, source: Document) -> list[Values]:
    """The points of a sweep that was given in Python, with its objects as they are."""
    if isinstance(sweep, Mapping):
        axes = _flat(sweep, source)
        listed = (_some(values) if _is_listed(values) else [values] for values in axes.values())
        sweep = (dict(zip(axes, values, strict=True)) for values in itertools.product(*listed))
    points = _some(sweep) if _is_listed(sweep) else [sweep]
    if len(points) > MAX_POINTS:
        raise source.error(("sweep",), f"has too many points: the limit is {MAX_POINTS:,}. Split it.")
    return [_flat(point, source) for point in points]


def _some(values: Iterable[Any]) -> list[Any]:
    """Enough to see whether they are past the limit."""
    return list(itertools.islice(values, MAX_POINTS + 1))


def params_of(values: Values) -> Values:
    return {key.removeprefix("params."): value for key, value in values.items() if key.startswith("params.")}


def describe(values: Values) -> str:
    return " ".join(f"{key.removeprefix('params.')}={value}" for key, value in values.items())


def parse_grid(settings: Collection[str]) -> dict[str, list[str]]:
    """From `KEY=A,B,C`."""
    grid: dict[str, list[str]] = {}
    for setting in settings:
        key, equals, values = setting.partition("=")
        if not (equals and key.strip() and values):
            raise HpckitError(f"--sweep takes KEY=A,B,C, like params.lr=0.1,0.01, not '{setting}'.")
        grid.setdefault(key.strip(), []).extend(values.split(","))
    return grid


def _is_listed(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes)


def _flat(values: Any, source: Document) -> Values:
    """`params: {lr: ...}` is `params.lr`."""
    if not isinstance(values, Mapping):
        raise source.error(("sweep",), "must be a grid like {params.lr: [0.1, 0.01]}, or a list of such mappings.")
    flat: Values = {}
    for key, value in values.items():
        if key in _OF_THE_WHOLE_SWEEP:
            raise source.error(("sweep", key), "is the same for all points. Set it outside the sweep.")
        nested = key in _NESTED and isinstance(value, Mapping)
        flat |= {f"{key}.{name}": item for name, item in value.items()} if nested else {key: value}
    return flat
